"""One module for each message, written by `python -m tools.codegen`."""
