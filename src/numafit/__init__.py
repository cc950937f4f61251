"""A NUMA- and CPU-topology-aware scheduler."""
