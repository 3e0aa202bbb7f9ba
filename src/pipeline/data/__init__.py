"""Datasets: the catalogue, fetching, reading a user's file, encoding, splits, synthetic tasks."""
