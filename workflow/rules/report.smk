rule build_report:
    """Tables, figures and the page, from the record.

    Snakemake deletes a job's outputs before it starts. So those are copies for Snakemake's own
    report, and the last good report stays until a new one replaces it.
    """
    input:
        RUN.report.needs,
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
    params:
        stage=STAGE,
        job=RUN.report.name,
        captions=RUN.captions,
    shell:
        "{params.stage} report {params.job} 1 >{log} 2>&1"
        " && cp -R report.html figures .work/shown"
