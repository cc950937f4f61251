"""The live scheduler: it feeds the cycle from the API server and carries its decisions out."""
