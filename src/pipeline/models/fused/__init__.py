"""The fused CPU engine: one hidden layer, with each ensemble's whole step in cache."""
