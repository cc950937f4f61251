"""What nodes say about their hardware and their kubelets."""
