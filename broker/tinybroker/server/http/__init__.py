"""HTTP/1.1 over the ports, for the handlers that are given to it.

`server` keeps the connections, and `connection` speaks the protocol through h11, which is loaded
when the first client connects. `messages` has all that a handler sees. `gateway` is the handler on
a node's own listeners, with the guards of `origins` and `logins`. `pages` says which requests are
the console's.
"""
