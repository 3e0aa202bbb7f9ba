"""Ensembles of networks: architectures, heads, the one training loop and the engines under it."""
