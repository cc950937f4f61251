"""This machine: its files, sysfs, cgroups, container runtime and kubelet."""
