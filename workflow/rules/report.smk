rule build_report:
    """Tables, figures and the page, from the record. The last ones stay until these are whole."""
    input:
        ancient(RUN.report.needs),
    output:
        RUN.report.marker,
        report(".work/shown/report.html", caption="../report/page.rst", category="Report"),
        report(
            directory(".work/shown/figures"),
            patterns=["{stem}.png"],
            caption="../report/figure.rst",
            category="Figures",
        ),
    log:
        RUN.report.log,
    localrule: True
    threads: 4
    params:
        captions=RUN.captions,
    run:
        RUN.work("report", RUN.report.name, threads)
        RUN.show_report()
