"""What an API server does with a pod before it stores it."""
