"""The console as the supervisor serves it: with `faults`, and a `demo` load to watch them by."""
