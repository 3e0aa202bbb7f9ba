rule fetch:
    """Put a dataset into the record. It stays on the submitting host, which has a network."""
    output:
        ".work/done/fetch/{job}",
    log:
        ".work/logs/fetch/{job}.log",
    localrule: True
    run:
        RUN.work("fetch", wildcards.job)
