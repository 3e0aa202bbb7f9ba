rule tune:
    """The searches of one method on a pack of one dataset's splits."""
    input:
        RUN.needs("tune"),
    output:
        ".work/done/tune/{job}",
    log:
        ".work/logs/tune/{job}.log",
    threads: RUN.threads("tune")
    resources:
        **RUN.resources("tune"),
    run:
        RUN.work("tune", wildcards.job, threads)


rule resample:
    """Fit each split's best setting on all training rows, and on resamples of them."""
    input:
        RUN.needs("resample"),
    output:
        ".work/done/resample/{job}",
    log:
        ".work/logs/resample/{job}.log",
    threads: RUN.threads("resample")
    resources:
        **RUN.resources("resample"),
    run:
        RUN.work("resample", wildcards.job, threads)


rule sweep:
    """Tune where asked, fit and resample at a pack of grid points."""
    input:
        RUN.needs("sweep"),
    output:
        ".work/done/sweep/{job}",
    log:
        ".work/logs/sweep/{job}.log",
    threads: RUN.threads("sweep")
    resources:
        **RUN.resources("sweep"),
    run:
        RUN.work("sweep", wildcards.job, threads)
