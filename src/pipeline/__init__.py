"""nclbench: tune, decompose and compare neural ensembles."""
