"""The pods that each kind of workload stands for."""
