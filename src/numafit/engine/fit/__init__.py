"""The exact fit of one pod on one node."""
