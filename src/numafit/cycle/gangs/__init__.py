"""What a gang needs to start, and what time does to one that waits."""
