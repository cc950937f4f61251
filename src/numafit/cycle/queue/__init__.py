"""The pods that need a node, and when each is tried."""
