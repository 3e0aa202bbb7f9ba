rule track:
    """Bring MLflow up to date. It comes last, so that a server that is down holds nothing up."""
    input:
        ancient(RUN.track.needs),
    output:
        RUN.track.marker,
    log:
        RUN.track.log,
    localrule: True
    run:
        RUN.work("track", RUN.track.name)
