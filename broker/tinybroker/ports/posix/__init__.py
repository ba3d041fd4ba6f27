"""Linux and macOS. Import these modules from `ports.native`."""
