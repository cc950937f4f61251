"""Resource claims: which devices a node can give, which of them are best, and who holds them."""
