"""`numafit doctor`: `survey` asks the API server, and the rest judges what it found."""
