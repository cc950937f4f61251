"""What controllers do with the workloads in the files: which pods they make, keep and replace."""
