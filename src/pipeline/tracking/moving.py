"""A SQLite store after its folder has moved. It does not import MLflow, which takes seconds."""

import sqlite3
from contextlib import closing
from pathlib import Path

IDENTITY = "nclbench.identity"  # the tag of an experiment that names its record
_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def artifacts_of(database: Path) -> Path:
    return database.with_name(f"{database.stem}-artifacts")


def follow_move(database: Path) -> None:
    """Artifact paths are absolute, and MLflow has no call that changes them."""
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        ours = connection.execute(
            "SELECT artifact_location, value FROM experiments "
            "JOIN experiment_tags USING (experiment_id) WHERE key = ?",
            [IDENTITY],
        )
        for old, identity in ours.fetchall():
            new = (artifacts_of(database.resolve()) / identity).as_uri()
            for table, column in _PATHS if new != old and old.startswith("file:") else ():
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column}, :old) = 1",
                    {"old": old, "new": new},
                )
