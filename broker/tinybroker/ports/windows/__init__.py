"""Windows. Import these modules from `ports.native`."""
