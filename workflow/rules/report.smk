rule build_report:
    """Tables, figures and the page, from the record."""
    input:
        RUN.report.needs,
    output:
        RUN.report.marker,
        report("report.html", caption="../report/page.rst", category="Report"),
        report(
            directory("figures"),
            patterns=["{stem}.png"],
            caption="../report/figure.rst",
            category="Figures",
        ),
    log:
        RUN.report.log,
    localrule: True
    params:
        stage=STAGE,
        job=RUN.report.name,
        captions=RUN.captions,
    shell:
        "{params.stage} report {params.job} 1 >{log} 2>&1"
