"""How a blend is presented. It trains nothing of its own: see experiment/blending.py."""

STEPS = 25  # of greedy selection
DESCRIPTION = "is a weighted mean of settings that greedy selection picks among the trials of {}"
REFERENCES = ("caruana2004",)
LOOKS = (("#EE3377", "H"), ("#663333", "D"))  # of an experiment's first blends, from Paul Tol
