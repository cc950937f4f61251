"""Pods, nodes, workloads and the objects that constrain them."""
