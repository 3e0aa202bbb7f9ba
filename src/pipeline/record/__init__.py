"""The stored format: what a results folder holds, where, and in which version."""
