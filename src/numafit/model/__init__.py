"""CPU sets, topology, requests, placements and refusals: plain values with no behaviour beyond arithmetic."""
