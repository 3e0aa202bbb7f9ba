"""A record as tidy DataFrames and standings, which the report, the studies and tracking read."""
