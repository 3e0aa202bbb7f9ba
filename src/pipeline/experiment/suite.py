"""An OpenML suite as an experiment's datasets, and the protocols that some suites come with."""

from collections.abc import Callable
from dataclasses import dataclass

from pipeline.data.sources.openml import OPENML_TASK, read_suite, task_name
from pipeline.errors import InputError, at, unknown
from pipeline.experiment.file import Config, DatasetEntry
from pipeline.record.schema import Dataset


@dataclass(frozen=True)
class Customs:
    """The number of splits and the metric that a suite's makers use on each of its tasks."""

    n_splits: Callable[[Dataset], int | None] = lambda dataset: None
    metric: Callable[[Dataset], str] = lambda dataset: ""


TABARENA = Customs(  # It takes 10, 3 or 1 of a task's repeats of three folds.
    lambda dataset: 3 * (10 if dataset.n_rows < 2_500 else 3 if dataset.n_rows <= 250_000 else 1),
    lambda dataset: {0: "rmse", 2: "auc"}.get(dataset.n_classes, "log_loss"),
)
CUSTOMS = {457: TABARENA}  # by the suite's number


def with_suite(config: Config) -> tuple[Config, dict[str, Customs]]:
    """Add the suite's tasks to the datasets. Also return their customs, by name."""
    if config.suite is None:
        return config, {}
    with at("suite"):
        suite = read_suite(config.suite.name)
        tasks = _chosen(suite.tasks.task_id, config.suite.tasks)
    datasets = dict(config.datasets)
    for name, number in tasks.items():
        task = {OPENML_TASK.key: number}
        options = datasets[name].model_dump(exclude_unset=True) if name in datasets else task
        if not options or options | task != task | options:
            raise InputError(
                f"datasets.{name}: the suite has a task of this name, and an entry can only add "
                "options to it. Rename another dataset, or choose among the suite's with "
                f"`suite: {{name: {config.suite.name}, tasks: [{name}]}}`"
            )
        datasets[name] = DatasetEntry.model_validate(options | task)
    customs = dict.fromkeys(tasks, CUSTOMS.get(suite.id, Customs()))
    return config.model_copy(update={"datasets": datasets}), customs


def _chosen(numbers: list[int], wanted: list[str] | None) -> dict[str, int]:
    """Name the wanted tasks after their datasets. Two that share a name also get their numbers."""
    if wanted and all(map(str.isdecimal, wanted)):  # Then no other task need be asked about.
        numbers = [number for number in numbers if str(number) in wanted]
    titles = {number: task_name(number) for number in numbers}
    shared = {title for title in titles.values() if [*titles.values()].count(title) > 1}
    tasks = {f"{title}-{n}" if title in shared else title: n for n, title in titles.items()}
    known = {str(number): name for name, number in tasks.items()} | {name: name for name in tasks}
    for one in wanted or ():
        if one not in known:
            raise unknown("task", one, tasks, "It should be one of the suite's names or numbers")
    return {known[one]: tasks[known[one]] for one in wanted or tasks}
