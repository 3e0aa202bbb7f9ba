"""MLflow's dashboard on loopback. It runs in this process, so nothing can outlive the command."""

import json
import logging
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlencode

import platformdirs
from werkzeug.serving import BaseWSGIServer, make_server

from pipeline.errors import InputError
from pipeline.record.files import digest
from pipeline.record.store import Record
from pipeline.tracking.store import Store
from pipeline.tracking.sync import Tracked, synchronise

HOST = "127.0.0.1"
_TRIAL_LINKS = 4


def serve(folders: Sequence[Path], port: int | None) -> None:
    """Track these results folders and serve them until interrupted. No port means a free one."""
    records = {folder.resolve(): Record(folder).identity for folder in folders}
    with _listen(port) as listener:
        if len(records) == 1:
            store = Store.at(folders[0] / "mlflow.db")
        else:
            # Copies of one folder have one identity, and are told apart by where they are.
            records = {at: digest([str(at), identity])[:32] for at, identity in records.items()}
            home = platformdirs.user_cache_path("nclbench") / "dashboards"
            store = Store.at(home / digest(sorted(records.values()))[:16] / "mlflow.db")
        tracked = {}
        for folder, identity in records.items():
            tracked[folder] = synchronise(folder, store, identity)
            print(tracked[folder].account, flush=True)
        server = _server(store, listener)
        address = f"http://{HOST}:{listener.getsockname()[1]}"
        with server, suppress(KeyboardInterrupt):
            print(_links(address, tracked), "Press Ctrl-C to stop.", sep="\n\n", flush=True)
            server.serve_forever()


def _listen(port: int | None) -> socket.socket:
    """Taken before tracking, which can be slow, so that a busy port is known at once."""
    try:
        return socket.create_server((HOST, port or 0))
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno or 0) if isinstance(error, OSError) else "no such port"
        raise InputError(
            f"cannot serve on port {port}: {cause}. Give another --port, or none for a free one"
        ) from error


def _server(store: Store, listener: socket.socket) -> BaseWSGIServer:
    # What `mlflow server` hands to its workers. The application reads it as it is imported.
    os.environ |= {
        "_MLFLOW_SERVER_FILE_STORE": store.uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": str(store.artifacts),
        "MLFLOW_TRACKING_URI": store.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    # The tracking application alone, without the gateway and the assistant that call out.
    from mlflow.server import app

    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    return make_server(HOST, 0, app, threaded=True, fd=listener.fileno())


def _links(address: str, tracked: dict[Path, Tracked]) -> str:
    lines = []
    for folder, tracking in tracked.items():
        trials = [view for view in tracking.views if view.kind == "trial"]
        shown = [view for view in tracking.views if view.kind != "trial"] + trials[:_TRIAL_LINKS]
        lines += ["", str(folder)]
        for view in shown:
            lines += [f"  {view.title}", f"    {view.link(address, tracking.experiment)}"]
        if more := len(trials[_TRIAL_LINKS:]):
            lines.append(f"  The dashboard's Views menu has the trials of {more} more.")
    if len(tracked) > 1 or not any(tracking.views for tracking in tracked.values()):
        query = {
            "workflowType": "machine_learning",
            "experiments": json.dumps([tracking.experiment for tracking in tracked.values()]),
            "searchFilter": "tags.kind = 'method'",
            "orderByKey": "tags.`pair`",
            "orderByAsc": "true",
        }
        link = f"{address}/#/compare-experiments/s?{urlencode(query, quote_via=quote)}"
        lines += ["", "Every experiment's methods in one table", f"    {link}"]
    return "\n".join(lines)
