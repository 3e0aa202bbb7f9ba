"""Where runs go: a SQLite file with its artifacts beside it, or a tracking server."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import FileLock
from mlflow import MlflowClient, MlflowException
from mlflow.entities import ViewType
from mlflow.store.entities import PagedList
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from sqlalchemy import URL, make_url
from sqlalchemy.exc import SQLAlchemyError

from pipeline.errors import InputError
from pipeline.tracking.moving import IDENTITY, artifacts_of, follow_move

_ANSWER_SECONDS = 5
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Store:
    uri: str
    lock: Path
    database: Path | None = None  # where the store is a SQLite file

    @classmethod
    def at(cls, database: Path) -> Self:
        database = database.resolve()
        return cls(_sqlite(database), database.with_name(f".{database.name}.lock"), database)

    @classmethod
    def of(cls, folder: Path) -> Self:
        """The store that MLFLOW_TRACKING_URI names, or else the results folder's database."""
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            return cls.at(folder / "mlflow.db")
        if uri.startswith("sqlite:///"):
            return cls.at(Path(make_url(uri).database or ""))
        return cls(uri, folder / ".mlflow.db.lock")

    def __str__(self) -> str:
        return str(self.database or re.sub(r"//[^/]*@", "//", self.uri))

    @property
    def artifacts(self) -> Path | None:
        return self.database and artifacts_of(self.database)

    @contextmanager
    def opened(self) -> Iterator[MlflowClient]:
        """Give a client to one process at a time. The system frees the lock if its holder dies."""
        try:
            with FileLock(self.lock):
                if self.database:
                    self._create(self.database)
                    follow_move(self.database)
                elif self.uri.startswith(("http://", "https://")):
                    host = get_default_host_creds(self.uri)
                    http_request(host, "/health", "GET", max_retries=0, timeout=_ANSWER_SECONDS)
                yield MlflowClient(self.uri)
        except ModuleNotFoundError as error:
            raise InputError(
                f"cannot track to {self}: that needs the Python module {error.name}, which is not "
                "installed. The results are safe in the record. Install the driver that provides "
                "it, and run `nclbench track` on the folder"
            ) from error
        except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError) as error:
            remedy = (
                "Put this right, or delete that file," if self.database else "Check the server,"
            )
            raise InputError(
                f"cannot track to {self}: {_cause(error)}. The results are safe in the record. "
                f"{remedy} and run `nclbench track` on the folder later"
            ) from error

    def experiment(self, client: MlflowClient, name: str, identity: str) -> str:
        """Find or create this record's experiment and give its id. A taken name gets a number."""
        ours = client.search_experiments(
            filter_string=f"tags.`{IDENTITY}` = '{identity}'", order_by=["creation_time ASC"]
        )
        if ours:
            return ours[0].experiment_id
        search = client.search_experiments
        taken = {experiment.name for experiment in pages(search, view_type=ViewType.ALL)}
        names = (name[:480] + (f" ({number})" if number > 1 else "") for number in count(1))
        return client.create_experiment(
            next(free for free in names if free not in taken),
            (self.artifacts / identity).as_uri() if self.artifacts else None,
            {IDENTITY: identity, "mlflow.experimentKind": "custom_model_development"},
        )

    def _create(self, database: Path) -> None:
        """Build the database under another name, as MLflow cannot finish a half-made schema."""
        if database.exists():
            return
        for left in database.parent.glob(".mlflow-*.part*"):
            left.unlink()
        partial = database.with_name(f".mlflow-{os.urandom(8).hex()}.part")
        MlflowClient(_sqlite(partial)).get_experiment("0")
        partial.replace(database)


def pages(search: Callable[..., PagedList[_Item]], *args: Any, **options: Any) -> list[_Item]:
    """Every result of one of the client's searches."""
    page = search(*args, **options)
    items = list(page)
    while page.token:
        page = search(*args, **options, page_token=page.token)
        items += page
    return items


@contextmanager
def if_supported() -> Iterator[None]:
    """Skip the rest of the block if the server is too old to know one of its calls."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != "ENDPOINT_NOT_FOUND":
            raise


def _sqlite(database: Path) -> str:
    uri = URL.create("sqlite", database=str(database)).render_as_string()
    if make_url(uri).database != str(database):
        raise InputError(
            f"MLflow cannot keep a database in {database.parent}, since the path has a ? in it. "
            "Rename the folder, and run `nclbench track` on it"
        )
    return uri


def _cause(error: BaseException) -> str:
    """The first line of the innermost error: MLflow wraps "Connection refused" four times."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return re.sub(r"//[^/\s]*@", "//", text.splitlines()[0])[:300].rstrip(".")
