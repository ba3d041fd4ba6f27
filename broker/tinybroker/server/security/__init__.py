"""Who a client is, and what it may do. Internal, and imported only when security is on."""
