"""Where runs go: a SQLite file with its artifacts beside it, or a tracking server.

Every run imports this module, so it does not import MLflow, which takes seconds.
"""

import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pipeline.errors import InputError, without_passwords

IDENTITY = "nclbench.identity"  # the tag of an experiment that names its record
_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


@dataclass(frozen=True)
class Store:
    """The address of an MLflow store, and the lock that guards it."""

    uri: str
    lock: Path
    database: Path | None = None  # where the store is a SQLite file

    @classmethod
    def at(cls, database: Path) -> Self:
        """Return the store in this SQLite file."""
        database = database.resolve()
        return cls(sqlite_uri(database), database.with_name(f".{database.name}.lock"), database)

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Return the store that MLFLOW_TRACKING_URI names, or else the results folder's own."""
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        if not uri:
            return cls.at(folder / "mlflow.db")
        if uri.startswith("sqlite:///"):
            from sqlalchemy import make_url

            return cls.at(Path(make_url(uri).database or ""))
        return cls(uri, folder / ".mlflow.db.lock")

    def __str__(self) -> str:
        return str(self.database or without_passwords(self.uri))

    def artifacts(self, identity: str = "") -> str | None:
        """Return the address of an experiment's files, or None where a server chooses it."""
        folder = self.database and self.database.with_name(f"{self.database.stem}-artifacts")
        return (folder / identity).as_uri() if folder else None


def sqlite_uri(database: Path) -> str:
    from sqlalchemy import URL, make_url

    uri = URL.create("sqlite", database=str(database)).render_as_string()
    if make_url(uri).database != str(database):
        raise InputError(
            f"MLflow cannot keep a database in {database.parent}, since the path has a ? in it. "
            "Rename the folder, and run `nclbench track` on it"
        )
    return uri


def follow_move(database: Path) -> None:
    """Update the artifact paths of a moved store. They are absolute, and MLflow cannot do it."""
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        tracked = connection.execute(
            "SELECT artifact_location, value FROM experiments "
            "JOIN experiment_tags USING (experiment_id) WHERE key = ?",
            [IDENTITY],
        )
        for old, identity in tracked.fetchall():
            new = Store.at(database).artifacts(identity)
            # A server that shares the database chooses its own place for artifacts.
            if new == old or not (old.startswith("file:") and old.endswith(f"/{identity}")):
                continue
            for table, column in _PATHS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column}, :old) = 1",
                    {"old": old, "new": new},
                )
