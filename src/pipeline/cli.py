"""The commands. Each imports what it needs, so that --help answers at once."""

import errno
import gc
import io
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from pipeline.errors import MISTAKE, InputError

app = typer.Typer(
    help="Tune, decompose and compare neural ensembles.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Experiment = Annotated[str, typer.Argument(help="A YAML file, or a shipped name such as quick.")]
Folder = Annotated[Path, typer.Argument(help="A results folder.")]
Out = Annotated[Path | None, typer.Option(help="The results folder. [default: results/NAME]")]
Cores = Annotated[int | None, typer.Option(min=1, help="Cores to use. [default: all]")]
Folders = Annotated[list[Path], typer.Argument(help="Results folders.")]
Dataset = Annotated[str | None, typer.Option(help="Needed if there are several.")]
Method = Annotated[str | None, typer.Option(help="[default: the best mean]")]


@app.command()
def run(
    experiment: Experiment,
    snakemake_args: Annotated[
        list[str] | None, typer.Argument(help="After --, arguments for Snakemake, such as -n.")
    ] = None,
    out: Out = None,
    cores: Cores = None,
    profile: Annotated[str | None, typer.Option(help="slurm, or a Snakemake profile.")] = None,
    account: Annotated[str | None, typer.Option(help="The Slurm account.")] = None,
    partition: Annotated[str | None, typer.Option(help="The Slurm partition.")] = None,
    gpu_partition: Annotated[str | None, typer.Option(help="That of jobs with a GPU.")] = None,
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Replace results that an older version made.")
    ] = False,
) -> None:
    """Fetch, tune, resample, report and track. Only what is not yet done is run."""
    from pipeline.stages.session import open_session
    from pipeline.stages.snakemake import launch

    if (account or partition or gpu_partition) and not profile:
        raise InputError("--account, --partition and --gpu-partition go with --profile slurm")
    session = open_session(experiment, out, retrain=retrain)
    for name, dataset in session.experiment.plan.datasets.items():
        for note in dataset.notes:
            print(f"{name}: {note}", file=sys.stderr)
    for note in (*session.experiment.plan.notes, *session.notices()):
        print(note, file=sys.stderr)
    slurm = {"slurm_account": account, "slurm_partition": partition}
    resources = {key: value for key, value in slurm.items() if value}
    extra = snakemake_args or []
    succeeded = launch(
        session,
        cores=cores,
        profile=profile,
        resources=resources,
        gpu_partition=gpu_partition,
        extra=extra,
    )
    folder, waiting = _shown(session.folder), {job.rule for job in session.waiting()}
    if "report" not in waiting and (session.started or not extra):
        _summarise(session.folder)
    elif not succeeded and session.started:
        print(
            "Finished work is kept, and the same command runs the rest. Any report and tables in "
            "the folder are still an earlier run's. For a report of what "
            f"there is: nclbench report {folder}",
            file=sys.stderr,
        )
    if not succeeded:
        failures = session.failures()
        raise typer.Exit(2 if failures and all(failures.values()) else 1)


@app.command()
def status(folder: Folder) -> None:
    """Say what is done, running, failed and left, and how long the rest may take."""
    from pipeline.stages.progress import status

    print(*status(folder.absolute()), sep="\n")


@app.command()
def clean(
    folder: Folder,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Remove the results that the experiment no longer names, after saying how much."""
    from pipeline.record.store import Record
    from pipeline.stages.commands.clean import remove, unused_files
    from pipeline.stages.session import lock_folder

    name = Record(folder).plan.name
    with lock_folder(folder):
        if not (files := unused_files(record := Record(folder))):
            print(f"{name} names everything in its record.")
            return
        size = sum(path.stat().st_size for path in files) / 1e6
        print(f"{name} no longer names {len(files):,} files, of {size:,.1f} MB.")
        if yes or typer.confirm("Remove them? Going back to earlier settings would then retrain"):
            remove(record, files)
            print("Removed.")


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path()) -> None:
    """Write a commented experiment file and an example loss."""
    from pipeline.record.files import write_whole
    from pipeline.shipped import SHIPPED

    templates = [
        SHIPPED / "config" / "template" / name for name in ("experiment.yaml", "my_loss.py")
    ]
    for template in templates:
        if (folder / template.name).exists():
            raise InputError(f"{folder / template.name} exists already. Choose another folder")
    for template in templates:
        write_whole(folder / template.name, template.read_bytes())
        print(f"Wrote {folder / template.name}")
    print(f"Next: nclbench check {_shown(folder / templates[0].name)}")


@app.command()
def check(experiment: Experiment, out: Out = None, cores: Cores = None) -> None:
    """Check an experiment file, its data and its code, and say what would run and for how long."""
    from pipeline.experiment.plan import find_experiment
    from pipeline.stages.commands.check import overview
    from pipeline.stages.machine import usable_cores
    from pipeline.stages.session import load_for, results_folder

    loaded = load_for(find_experiment(experiment), out)
    print(
        *overview(loaded, results_folder(loaded.plan.name, out), cores or usable_cores()), sep="\n"
    )


@app.command()
def report(folder: Folder) -> None:
    """Build the tables, figures and page again from the record."""
    from pipeline.report.build import build_report
    from pipeline.report.terminal import print_summary
    from pipeline.stages.machine import usable_cores

    print_summary(build_report(folder, min(4, usable_cores())))
    print(f"Report: {folder / 'report.html'}")


@app.command()
def track(folder: Folder) -> None:
    """Bring MLflow up to date with the record."""
    from pipeline.tracking.sync import track

    print(track(folder))


@app.command()
def ui(
    folders: Folders,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = None,
) -> None:
    """Serve one MLflow dashboard of these experiments."""
    from pipeline.tracking.dashboard import serve

    serve(folders, port)


@app.command()
def compare(folders: Folders) -> None:
    """Set experiments side by side, paired where their splits agree."""
    from pipeline.report.terminal import compare

    if len(folders) < 2:
        raise InputError("compare needs two or more results folders")
    compare(folders)


@app.command()
def verify(
    folder: Folder,
    sample: Annotated[int, typer.Option(min=0, help="How many results to train again.")] = 4,
) -> None:
    """Check the record's digests, and train a sample again. This runs the record's own code."""
    from pipeline.record.store import Record
    from pipeline.stages.commands.verify import check_files, choose_sample, retrain

    record = Record(folder)
    if faults := list(check_files(record)):
        print(*faults, sep="\n", file=sys.stderr)
        raise typer.Exit(1)
    print("Every file is as it was written.")
    for arm, split in choose_sample(record, sample):
        difference = retrain(record, arm, split)
        where = f", sweep {arm.sweep} at {arm.point}" if arm.sweep else ""
        print(f"{arm.method} on {arm.dataset}{where}, split {split}: {difference or 'identical'}")
        faults += [difference] if difference else []
    raise typer.Exit(1 if faults else 0)


@app.command()
def table(
    folders: Folders,
    methods: Annotated[str | None, typer.Option(help="As A,B. [default: all]")] = None,
    datasets: Annotated[str | None, typer.Option(help="As A,B. [default: all]")] = None,
    metric: Annotated[str | None, typer.Option(help="[default: the deciding one]")] = None,
    against: Annotated[str | None, typer.Option(help="Give differences from this method.")] = None,
    leaderboard: Annotated[
        bool, typer.Option("--leaderboard", help="Give relative errors and ranks across datasets.")
    ] = False,
    beside: Annotated[
        Path | None, typer.Option(help="A CSV file of dataset, fold, method and metric_error.")
    ] = None,
    blends: Annotated[bool, typer.Option("--blends", help="List each blend's picks.")] = False,
    form: Annotated[str, typer.Option("--format", help="tex, md or csv.")] = "tex",
) -> None:
    """Print one table for a paper, with methods and datasets in the order given."""
    from pipeline.report.table_command import table_text

    text = table_text(
        *folders,
        methods=methods,
        datasets=datasets,
        metric=metric,
        against=against,
        leaderboard=leaderboard,
        beside=beside,
        blends=blends,
        form=form,
        tell=_tell,
    )
    print(text, end="")


@app.command()
def fit(
    folder: Folder,
    out: Annotated[Path, typer.Option(help="A new folder for the model.")],
    dataset: Dataset = None,
    method: Method = None,
) -> None:
    """Tune and fit one method on all rows, and save it as a model. This runs the record's code."""
    from pipeline.record.store import Record
    from pipeline.stages.commands.fit import fit

    fit(Record(folder), out, dataset=dataset, method=method, tell=_tell)


@app.command()
def predict(
    source: Annotated[Path, typer.Argument(help="A saved model, or a results folder.")],
    file: Annotated[Path, typer.Argument(help="New rows, with the dataset's input columns.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    dataset: Dataset = None,
    method: Method = None,
    level: Annotated[float, typer.Option(help="The share that an interval should cover.")] = 0.9,
) -> None:
    """Predict new rows. A results folder first fits its model, once. This runs the model's code."""
    from pipeline.stages.commands.predict import predict

    predict(source, file, out, dataset=dataset, method=method, level=level, tell=_tell)


@app.command()
def export(folder: Folder) -> None:
    """Write the test rows' predictions as Parquet, and the searches as an Optuna storage."""
    from pipeline.api.results import export

    predictions, studies = export(folder)
    print(f"Predictions:  {predictions}")
    print(f"Studies:      optuna-dashboard {shlex.quote(f'sqlite:///{studies}')}")


def _tell(note: str) -> None:
    print(note, file=sys.stderr)


def _summarise(folder: Path) -> None:
    from pipeline.record.store import Record
    from pipeline.report.terminal import print_summary
    from pipeline.results.frames import Results

    print_summary(Results(Record(folder)))
    print(f"Report:     {_shown(folder / 'report.html')}")
    print(f"Tables:     {_shown(folder / 'tables')}")
    print(f"Dashboard:  nclbench ui {_shown(folder)}")


def _shown(path: Path) -> str:
    """Shorten a path, and quote it for a shell."""
    return shlex.quote(
        str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    )


def main() -> None:
    gc.set_threshold(100_000)  # as in a worker
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack the letters of the data.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if sys.platform == "win32":  # Jobs need fork and POSIX signals.
            raise InputError("nclbench does not run on Windows itself. Install it in WSL")
        app()
    except InputError as error:
        print(f"{MISTAKE}{error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        print(f"{MISTAKE}the disk is full. Finished work is kept", file=sys.stderr)
        sys.exit(2)
