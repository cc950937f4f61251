"""The annotations that numafit reads and writes, its own and other systems'."""
