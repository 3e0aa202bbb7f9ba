executor: slurm
# The most jobs in the queue at a time.
jobs: 100
local-cores: 2
# Each retry doubles the memory, and the time up to jobs.max_minutes.
retries: 2
latency-wait: 60
