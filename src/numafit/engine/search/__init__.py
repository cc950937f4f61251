"""Finds the best of all nodes, or says why there is none."""
