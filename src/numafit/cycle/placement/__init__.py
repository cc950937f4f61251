"""Finds room for a gang, of one pod or many."""
