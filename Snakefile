# snakemake --cores N [--configfile EXPERIMENT.yaml] [--config out=DIR]
import shlex
import sys

from pipeline.stages.snakefile import JobBoard

RUN = JobBoard(workflow)
# -P keeps a user's own pipeline.py from shadowing ours.
STAGE = f"{shlex.quote(sys.executable)} -P -m pipeline.stages"


workdir: str(RUN.folder)


report: "workflow/report/workflow.rst"


rule all:
    input:
        RUN.markers(),


include: "workflow/rules/fetch.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/track.smk"


onstart:
    RUN.begin()


onerror:
    RUN.explain_failures()
