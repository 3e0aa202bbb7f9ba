"""The store behind a dashboard of several folders, which shares its notes with theirs."""

import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os.path import commonpath
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME
from platformdirs import user_cache_path, user_data_path

from pipeline.errors import InputError
from pipeline.record.files import digest, write_whole
from pipeline.record.store import Record
from pipeline.tracking.client import connect
from pipeline.tracking.store import Store
from pipeline.tracking.sync import KEY, Tracked, notes, our_runs, synchronise
from pipeline.tracking.views import METHODS, save_views, table_view


class Joint:
    """A store in the user's data folder that tracks several folders by name, beside their own."""

    def __init__(self, folders: Sequence[Path]) -> None:
        records = {folder: Record(folder) for folder in folders}
        # Copies of one folder have one identity, and are told apart by where they are.
        identities = {at: digest([str(at), records[at].identity])[:32] for at in folders}
        home = _dashboards() / digest(sorted(identities.values()))[:16]
        self.store, self.tracked = Store.at(home / "mlflow.db"), dict[Path, Tracked]()
        self._own: dict[Path, Tracked] = {}
        plans, top = [record.plan for record in records.values()], commonpath(folders)
        for at in folders:
            is_unique = [folder.name for folder in folders].count(at.name) == 1
            name = at.name if is_unique else str(at.relative_to(Path(top).parent))
            self.tracked[at] = synchronise(at, self.store, identities[at], name, plans)
            with _or_warn(at):
                self._own[at] = synchronise(at, Store.at(at / "mlflow.db"), records[at].identity)
        # The page of several experiments looks for its view in any one of them.
        runs = [run for tracked in self.tracked.values() for run in tracked.runs]
        self.view = table_view([run for run in runs if run.tags["kind"] == "method"], METHODS)
        with connect(self.store) as client:
            for tracked in self.tracked.values() if runs else ():
                save_views(client, tracked.experiment, [self.view, *tracked.views[1:]])
        self.share_notes()

    def share_notes(self, run_id: str = "") -> None:
        """Bring the notes of one run, or of all, into agreement with the folders' own stores."""
        for at in filter(Path.exists, self._own):
            store, own = Store.at(at / "mlflow.db"), self._own[at]
            with _or_warn(at), connect(self.store) as joint, connect(store) as client:
                key = run_id and joint.get_run(run_id).data.tags.get(KEY)
                search = f"tags.`{KEY}` = '{key}'" if run_id else ""
                sides = (joint, self.tracked[at].experiment), (client, own.experiment)
                here, there = (our_runs(*side, search) for side in sides)
                # An experiment that was begun afresh has deleted no note, so it gets another file.
                began = [one.get_experiment(number).creation_time for one, number in sides]
                path = self.store.lock.with_name(f"{digest(began)[:16]}.json")
                agreed = json.loads(path.read_bytes()) if path.exists() else {}
                for run in (run for run in own.runs if run.key in here and run.key in there):
                    last = agreed.setdefault(run.key, {MLFLOW_RUN_NAME: run.name})
                    _merge(last, (joint, here[run.key][0]), (client, there[run.key][0]))
                write_whole(path, json.dumps(agreed).encode())


def _dashboards() -> Path:
    """Return the folder of all joint stores, and move into it those that were kept in the cache."""
    cached, folder = (at("nclbench") / "dashboards" for at in (user_cache_path, user_data_path))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            for old in [database.parent for database in cached.glob("*/mlflow.db")]:
                if not (new := folder / old.name).exists():
                    # A move between disks may be interrupted, so a store is whole before it counts.
                    shutil.rmtree(partial := new.with_suffix(".part"), ignore_errors=True)
                    shutil.copytree(old, partial, symlinks=True)
                    partial.rename(new)
                    shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        raise InputError(f"cannot keep the dashboard's store in {folder}: {error}") from error
    return folder


@contextmanager
def _or_warn(folder: Path) -> Iterator[None]:
    """Go on without a folder's own store if that cannot be used, as in a colleague's folder."""
    try:
        yield
    except InputError as error:
        print(f"warning: notes are not shared with {folder}: {error}", file=sys.stderr)


def _merge(last: dict[str, str | None], *sides: tuple[MlflowClient, Run]) -> None:
    """Give two runs each note that changed in one since they `last` agreed, and update `last`."""
    by_side = [notes(run) for _, run in sides]
    for name in by_side[0] | by_side[1] | last:
        changed = {side.get(name) for side in by_side} - {last.get(name)}
        if len(changed) > 1:
            about = f"{name} of {sides[0][1].info.run_name}"
            print(f"warning: {about} was also changed in its folder. Both stay.", file=sys.stderr)
        elif changed:
            last[name] = value = changed.pop()
            for (client, run), side in zip(sides, by_side, strict=True):
                if value is None and name in side:
                    client.delete_tag(run.info.run_id, name)
                elif side.get(name) != value:
                    client.set_tag(run.info.run_id, name, value)
