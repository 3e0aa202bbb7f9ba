"""MLflow's dashboard on loopback. It runs in this process, so nothing can outlive the command."""

import logging
import os
import re
import socket
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from flask import Response, request
from werkzeug.serving import BaseWSGIServer, make_server

from pipeline.errors import InputError
from pipeline.record.store import Record
from pipeline.tracking.joint import Joint
from pipeline.tracking.store import Store
from pipeline.tracking.sync import Tracked, synchronise

HOST = "127.0.0.1"
_SEARCH_LINKS = 4


def serve(folders: Sequence[Path], port: int | None) -> None:
    """Track these results folders and serve them until interrupted. No port means a free one."""
    identities = {folder.resolve(): Record(folder).identity for folder in folders}
    with _listen(port) as listener:
        if joint := Joint(list(identities)) if len(identities) > 1 else None:
            store, tracked = joint.store, joint.tracked
        else:
            store = Store.at(folders[0] / "mlflow.db")
            tracked = {at: synchronise(at, store, identities[at]) for at in identities}
        address = f"http://{HOST}:{listener.getsockname()[1]}"
        lines = [one.account for one in tracked.values()]
        lines += [_links(address, *item) for item in tracked.items()]
        if joint and joint.view.runs:
            link = joint.view.link(address, *sorted(one.experiment for one in tracked.values()))
            lines.append(f"\nEvery experiment's methods in one table\n    {link}")
        with _server(store, listener, joint) as server, suppress(KeyboardInterrupt):
            print(*lines, "\nPress Ctrl-C to stop.", sep="\n", flush=True)
            server.serve_forever()


def _listen(port: int | None) -> socket.socket:
    """Open the port. This comes before tracking, which can be slow, to show a busy one at once."""
    try:
        return socket.create_server((HOST, port or 0))
    except OSError as error:
        cause = f"cannot serve on port {port}: {os.strerror(error.errno or 0)}"
        raise InputError(f"{cause}. Give another --port, or none for a free one") from error


def _server(store: Store, listener: socket.socket, joint: Joint | None) -> BaseWSGIServer:
    # What `mlflow server` hands to its workers. The application reads it as it is imported.
    os.environ |= {
        "_MLFLOW_SERVER_FILE_STORE": store.uri,
        "_MLFLOW_SERVER_ARTIFACT_ROOT": str(store.artifacts()),
        "MLFLOW_TRACKING_URI": store.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    # The tracking application alone, without the gateway and the assistant that call out.
    from mlflow.server import app

    @app.after_request
    def amend(response: Response) -> Response:
        if request.path == "/":
            script = Path(__file__).with_name("navigation.js").read_text(encoding="utf-8")
            page = Path(app.static_folder or "", "index.html").read_text(encoding="utf-8")
            return Response(page.replace("</head>", f"<script>{script}</script></head>"))
        is_edit = re.search("/runs/(set-tag|delete-tag|update|log-batch)$", request.path)
        if joint and is_edit and response.status_code == 200:
            joint.share_notes(request.json.get("run_id") or request.json.get("run_uuid"))
        return response

    warnings.filterwarnings("ignore", module="mlflow")  # They are about MLflow's own code.
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    return make_server(HOST, 0, app, threaded=True, fd=listener.fileno())


def _links(address: str, folder: Path, tracked: Tracked) -> str:
    lines = [f"\n{folder}"]
    more = sum(view.runs[0].tags["kind"] == "trial" for view in tracked.views) - _SEARCH_LINKS
    for view in tracked.views[: -more if more > 0 else None]:
        lines += [f"  {view.title}", f"    {view.link(address, tracked.experiment)}"]
    if more > 0:
        lines.append(f"  The dashboard's Views menu has the trials of {more} more searches.")
    if not tracked.views:
        lines += ["  No results yet", f"    {address}/#/experiments/{tracked.experiment}/runs"]
    return "\n".join(lines)
