"""The methods of a `Cluster` over HTTP, for tests in other languages.

`server` listens on a `port`, and loads the rest at the first request.
`methods` finds the routes in the classes
themselves, and `shapes` gives each annotation its form in JSON, so a new method or argument needs
nothing here. `calls` runs one, and `openapi` describes all.
"""

URL_VARIABLE = "TINYBROKER_CONTROL_URL"
URL_FILE = "control-url"  # in the data directory, while `serve --nodes` runs
