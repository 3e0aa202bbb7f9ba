"""Replace the report's tables and figures without destroying a file that it did not write.

The manifest lists the digests of the files that the report wrote. It lies outside `tables/`,
because the digest of timing.csv differs between equal runs.
"""

import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pipeline.analysis.metrics import METRICS
from pipeline.display.text import listed
from pipeline.errors import InputError
from pipeline.record.files import content_digest, seal, unseal, write_whole
from pipeline.report.tables import sweep_stem
from pipeline.results.stored import StoredTables

MANIFEST = ".report-files.json"
# It is never copied to `kept/`, since a release's may hold private files of the user's.
_PROVENANCE = "tables/provenance.json"

# The tables of the releases that kept no manifest. These lists do not grow with the report.
_ALWAYS = (
    *("summary", "scores", "decomposition", "diversity", "best_params", "fits", "paired", "ranks"),
    *("rank_tests", "trials", "edges", "importance", "checkpoints", "missing", "timing"),
)
_ROUNDED = ("summary", "paired", "ranks", "decomposition", "diversity", "protocol")
_OF_SWEEPS = ("advantage", "lambda_effects", "lambda_terms", "steering_targets")
_OF_ANALYSIS = {
    "stability": ("stability", "stability_rates", "stability_points"),
    "measures": ("measures",),
    "variance": ("variance", "variance_points"),
}


def replace_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write `files`, given by their paths in the folder, and delete the last report's others.

    A file is deleted only if it is as the report wrote it, and never through a link. One that
    must make way and may hold the user's work is first copied to `kept/`.
    """
    written = _read_manifest(folder)
    unverified = _listed_by_release(folder) if written is None else set()
    known = {*files, *(written or ()), *unverified}
    # Names are taken from the folders, so that no manifest can lead out of them.
    paths = [*folder.glob("tables/*"), *folder.glob("figures/*")]
    own, stale, copied = {}, [], []
    for path in sorted(paths):
        name = path.relative_to(folder).as_posix()
        if name not in known or not path.is_file():
            continue
        if name not in files and (path.is_symlink() or path.parent.is_symlink()):
            continue
        content = path.read_bytes()
        digest = content_digest(content)
        unchanged = digest in (written or {}).get(name, ())
        if not (name in files or unchanged or name in unverified):
            continue
        if not (unchanged or content == files.get(name) or name == _PROVENANCE):
            write_whole((folder / "kept" / name).with_stem(f"{path.stem}.{digest[:8]}"), content)
            copied.append(name)
        own[name] = [digest]
        if name not in files:
            stale.append(path)
    if copied:
        names = listed(copied, most=4)
        print(f"{names} may hold your edits, so {folder / 'kept'} has copies", file=sys.stderr)

    # Until the last step it lists both reports' files, so that an interruption orphans none.
    new = {name: [content_digest(content)] for name, content in files.items()}
    both = {name: own.get(name, []) + new.get(name, []) for name in own | new}
    write_whole(folder / MANIFEST, seal({"files": both}))
    for name, content in files.items():
        write_whole(folder / name, content)
    for path in stale:
        path.unlink(missing_ok=True)
    write_whole(folder / MANIFEST, seal({"files": new}, indent=1))


def _read_manifest(folder: Path) -> dict[str, list[str]] | None:
    """Return each file's digests, or None if the manifest is absent or damaged."""
    try:
        return unseal((folder / MANIFEST).read_bytes())["files"]
    except (OSError, ValueError, KeyError):
        return None


def _listed_by_release(folder: Path) -> set[str]:
    """Name the files of a report that has no manifest, from its figures' index and its plan."""
    names = set()
    with suppress(OSError, ValueError, KeyError, TypeError):
        index = json.loads((folder / "figures" / "index.json").read_bytes())
        names |= {f"figures/{entry['stem']}.{kind}" for entry in index for kind in ("png", "pdf")}
        names.add("figures/index.json")
    try:
        plan = StoredTables(folder).plan
    except (InputError, OSError):
        return names
    stems = list(_ALWAYS)
    for sweep in plan.sweeps.values():
        stems += [sweep_stem(sweep.name), *_OF_SWEEPS, *_OF_ANALYSIS.get(sweep.analysis or "", ())]
    if plan.published:
        stems += ["published", "published_deviation"]
    if len(plan.datasets) >= 5:
        stems.append("effects")
    if any(method.chooses for method in plan.methods.values()):
        stems.append("steering")
    rounded = [*_ROUNDED, *(f"summary_{metric}" for metric in METRICS)]
    names |= {f"tables/{stem}.csv" for stem in stems}
    names |= {f"tables/{stem}.{kind}" for stem in rounded for kind in ("tex", "md")}
    return names | {"tables/datasets.bib", "tables/methods.bib", _PROVENANCE}
