"""The fit on a pin node, where numafit picks the CPUs."""
