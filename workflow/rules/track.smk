rule track:
    """Bring MLflow up to date. It comes last, so that a server that is down holds nothing up."""
    input:
        RUN.track.needs,
    output:
        RUN.track.marker,
    log:
        RUN.track.log,
    localrule: True
    params:
        stage=STAGE,
        job=RUN.track.name,
    shell:
        "{params.stage} track {params.job} 1 >{log} 2>&1"
