"""The web console. It is loaded when a browser first asks for it, and all of it is internal.

It is a client of the cluster, on threads of its own, so a node and the supervisor serve the same
one. `app` answers HTTP: with the page in `static/`, or with one of the `routes`, whose screens have
a module each. These send Kafka's requests as the user (`sessions`). `watch` samples every node
while a page is open, and `timeline` puts what changed into words.
"""
