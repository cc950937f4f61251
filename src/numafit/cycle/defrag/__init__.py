"""Moves of running pods that let a waiting one start."""
