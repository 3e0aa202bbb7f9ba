"""From an experiment file to a plan, and from a plan to trials and fits."""
