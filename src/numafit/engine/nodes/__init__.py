"""What each node has, and who holds it."""
