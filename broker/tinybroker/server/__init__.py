"""One node as a server: Kafka's protocol and HTTP over the three layers.

A package imports only those before it:

- `security`: who a client is, and what it may do
- `network`: from a socket to a request, and from a response back
- `apis`: a handler for each API
- `http`: HTTP, for the routes that it is handed
- `node`: builds all of the above and the three layers, and starts and stops them
"""

import tinybroker_protocol.compiled  # noqa: F401
