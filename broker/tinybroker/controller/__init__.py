"""The controller: it decides, and its decisions are metadata records. Internal."""
