"""Scores, decompositions, diversity measures and significance tests, as pure NumPy functions."""
