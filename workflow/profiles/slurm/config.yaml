executor: slurm
# The most jobs in the queue at a time.
jobs: 100
local-cores: 2
# Each retry doubles the memory and the time, and goes on from what is finished.
retries: 2
latency-wait: 60
# sacct, the default, waits for ever on a cluster without accounting.
slurm-status-command: squeue
