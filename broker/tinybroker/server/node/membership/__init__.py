"""How a node comes to belong to a cluster, and to no other."""
