"""Commands for operators that look at a live cluster."""
