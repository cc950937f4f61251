"""Chooses the network domain for a gang and for each of its subgroups."""
