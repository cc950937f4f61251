"""The node agent: it reports what a machine has and who holds it, and enforces placements."""
