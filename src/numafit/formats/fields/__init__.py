"""What numafit does with every field of the kinds that it reads: honours it, may pass over it, or warns of it."""
