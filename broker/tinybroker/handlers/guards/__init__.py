"""Enforcing the permissions in the handlers' table. Imported only when security is on."""
