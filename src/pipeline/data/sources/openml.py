"""OpenML's datasets, tasks and suites. Files are fetched when a run is planned."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from pipeline.data.sources.file import Choices, describe_published
from pipeline.data.sources.source import Request, Source
from pipeline.data.table import Table
from pipeline.errors import InputError, at
from pipeline.record.schema import Dataset
from pipeline.validation import validated

ADDRESS = "https://www.openml.org"
_TASKS = {1: "classification", 2: "regression"}  # by OpenML's number for the type of task
_BROKEN = "an error page, or a file that is cut off"


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _names(value: Any) -> list[str]:
    """List the columns that these texts may name. A comma may part names, or be part of one."""
    texts = [part for text in map(str, _listed(value)) for part in (text, *text.split(","))]
    return list(dict.fromkeys(name for text in texts if (name := text.strip(" \"'"))))


Item = TypeVar("Item")
Many = Annotated[list[Item], BeforeValidator(_listed)]  # An element that occurs once is no list.
Names = Annotated[list[str], BeforeValidator(_names)]
Url = Annotated[str, Field(pattern="(?i)^https?://")]  # A reply must not name a local file.


class _Element(BaseModel):
    """The part of an element of OpenML's replies that is used. An empty one comes as []."""

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: part for key, part in value.items() if part not in ([], "", None)}
        return value


class _Reply(_Element):
    id: int

    def answers_to(self, name: str) -> bool:
        return name == str(self.id)


class _Description(_Reply):
    name: str
    version: str
    url: Url
    md5_checksum: str
    status: str = "active"
    licence: str = "OpenML states no licence."
    creator: Many[str] = []
    default_target_attribute: str = ""
    row_id_attribute: Names = []
    ignore_attribute: Names = []


class _Data(_Element):
    data_set_id: int
    target_feature: str = ""


class _Procedure(_Element):
    data_splits_url: Url | None = None


class _Input(_Element):
    data_set: _Data | None = None
    estimation_procedure: _Procedure = _Procedure()


class _Task(_Reply):
    id: int = Field(alias="task_id")
    task_type_id: int
    task_type: str = "another type"
    input: Many[_Input] = []

    @property
    def data(self) -> _Data:
        for one in self.input:
            if one.data_set:
                return one.data_set
        raise InputError(f"OpenML's task {self.id} names no dataset")


class _Members(_Element):
    task_id: Many[int] = []


class Suite(_Reply):
    """A study on OpenML, which is a suite if it collects tasks."""

    alias: str = ""
    main_entity_type: str = "task"
    tasks: _Members = _Members()

    def answers_to(self, name: str) -> bool:
        return name.lower() in (str(self.id), self.alias.lower())


Reply = TypeVar("Reply", bound=_Reply)
# By reply: its word in the address, its outermost key, and its folder and file in the cache.
_PLACES: dict[type[_Reply], tuple[str, str, str, str]] = {
    _Description: ("data", "data_set_description", "", "description"),
    _Task: ("task", "task", "tasks/", "task"),
    Suite: ("study", "study", "suites/", "suite"),
}


def _file(
    folder: str, file: str, url: str, md5: str = "", check: Callable[[bytes], object] = len
) -> Path:
    from pipeline.data.download import Shelf, cache_folder

    shelf = Shelf(cache_folder(), f"openml/{folder}")
    return shelf.require(file, url, f"md5:{md5}" if md5 else None, check)


def _ask(model: type[Reply], name: int | str) -> Reply:
    """Return OpenML's reply about a dataset, task or suite, from the cache if it is there."""
    word, key, folder, noun = _PLACES[model]

    def parsed(content: bytes) -> Reply:
        with suppress(ValueError, KeyError, TypeError):
            if (reply := model.model_validate(json.loads(content)[key])).answers_to(str(name)):
                return reply
        raise InputError(f"not OpenML's {noun} for {name}: {_BROKEN}")

    url = f"{ADDRESS}/api/v1/json/{word}/{name}"
    path = _file(f"{folder}{name}", f"{noun}.json", url, check=parsed)
    with at(path):
        return parsed(path.read_bytes())


def read_suite(name: str) -> Suite:
    """Return the suite with this alias or number."""
    suite = _ask(Suite, name)
    if suite.main_entity_type != "task":
        raise InputError(f"OpenML's study {name} collects runs, and is no suite of tasks")
    if not suite.tasks.task_id:
        raise InputError(f"OpenML's suite {name} has no tasks")
    return suite


def task_name(number: int) -> str:
    """Return the name of a task's dataset."""
    return _ask(_Description, _ask(_Task, number).data.data_set_id).name


class _DatasetChoices(Choices):
    openml: int = Field(ge=1, strict=True)


class _TaskChoices(Choices):
    openml_task: int = Field(ge=1, strict=True)


def _describe_dataset(request: Request) -> tuple[Dataset, Table]:
    choices = validated(_DatasetChoices, request.options, also=request.other_keys)
    about = _ask(_Description, choices.openml)
    return _described(request, choices, about, {"target": about.default_target_attribute}, OPENML)


def _describe_task(request: Request) -> tuple[Dataset, Table]:
    from pipeline.data.reader.typed import string_attributes

    choices = validated(_TaskChoices, request.options, also=request.other_keys)
    task = _ask(_Task, choices.openml_task)
    if task.task_type_id not in _TASKS:
        raise InputError(
            f"OpenML's task {task.id} is of the type {task.task_type!r}. Only supervised "
            "classification and regression can be run"
        )
    urls = [url for one in task.input if (url := one.estimation_procedure.data_splits_url)]
    if not urls:
        raise InputError(
            f"OpenML's task {task.id} publishes no splits, as with a custom test set. "
            f"`openml: {task.data.data_set_id}` gives its table alone"
        )
    about = _ask(_Description, task.data.data_set_id)
    path = _file(f"tasks/{task.id}", "splits.arff", urls[0], check=_check_splits)
    splits = request.splits.model_copy(update={"given_by": "OpenML"})
    # Others who run the task get its strings as labels, even those that we could read as dates.
    target, strings = task.data.target_feature, string_attributes(_table_file(about).read_bytes())
    labels = [name for name in strings if name != target]
    settled: dict[str, Any] = {
        "target": target,
        "task": _TASKS[task.task_type_id],
        "categorical": labels,
    }
    settled["not_missing"] = ["nan"]  # It is a declared label there too, and needs no warning.
    request, more = replace(request, splits=splits, splits_file=path), f", in its task {task.id}"
    return _described(request, choices, about, settled, OPENML_TASK, more)


def _table_file(about: _Description) -> Path:
    return _file(str(about.id), "dataset.arff", about.url, about.md5_checksum)


def _check_splits(content: bytes) -> None:
    """Refuse what is no ARFF file, or ends within a line. OpenML gives no checksum for it."""
    last = content.rstrip().rpartition(b"\n")[2]
    if not re.search(rb"(?i)@data\s", content) or not re.match(rb"%|([^,]+,){3}[^,]", last):
        raise InputError(f"not the task's splits: {_BROKEN}")


def _described(
    request: Request,
    choices: Choices,
    about: _Description,
    settled: dict[str, Any],
    source: Source,
    more: str = "",
) -> tuple[Dataset, Table]:
    """Read a dataset's table. No id, ignored column or other target becomes an input."""
    target = settled["target"]
    if choices.target is None and (not target or "," in target):
        raise InputError(f"OpenML gives {target or 'no column'} as the target. Set `target` to one")
    targets = _names([target, about.default_target_attribute])
    return describe_published(
        request,
        _table_file(about),
        choices,
        settled,
        [*targets, *about.row_id_attribute, *about.ignore_attribute],
        kind=source.name,
        source=f"openml-{about.id}",
        title=about.name,
        description=f"It is version {about.version}, OpenML's dataset {about.id}{more}."
        + ("" if about.status == "active" else f" OpenML marks it as {about.status}."),
        reference="vanschoren2013",
        credit=", ".join(about.creator) or "OpenML",
        terms=about.licence.rstrip(".") + ".",
    )


OPENML: Source = Source(name="openml", key="openml", reads_splits=True, describe=_describe_dataset)
OPENML_TASK: Source = Source(
    name="openml_task", key="openml_task", gives_splits=True, describe=_describe_task
)
