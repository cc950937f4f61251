"""What scheduling knows of the cluster, each fact with one owner."""
