# Every run uses this profile, beside any other.
keep-going: true
rerun-incomplete: true
# A job's name holds the keys of its settings, data and code, so nothing else need trigger it.
rerun-triggers: mtime
# The run holds a lock of its own, which the system frees when the process dies.
nolock: true
scheduler: greedy
# A rule only hands its job to a worker process, and needs no process of its own for that.
force-use-threads: true
