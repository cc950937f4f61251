"""Measures every pod on the node when `numafit audit` asks, and at no other time."""
