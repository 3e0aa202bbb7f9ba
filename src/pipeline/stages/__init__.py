"""What the workflow runs: which jobs there are, and what each does with the record."""
