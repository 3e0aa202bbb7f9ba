"""Put a finished experiment's tables, main figures and provenance under results/reference/."""

import shutil
import sys
from pathlib import Path

from pipeline import load_results
from pipeline.record.store import Record

REFERENCE = Path(__file__).parents[1] / "results" / "reference"
FIGURES = (
    *("errors_*", "ranks_*", "published*", "advantage", "measures_*", "stability_*", "steering*"),
    *("variance_estimates", "checkpoints_*", "sweep_lambda.friedman.*", "cost_concrete"),
    *("effects*", "decomposition_concrete"),
)
# These run to megabytes, and the findings rest on none of them.
BULKY = {"trials.csv", "timing.csv", "diversity.csv"}


def keep(folder: Path) -> Path:
    tables = load_results(folder)
    if len(tables["missing"]):
        sys.exit(f"{folder} is not finished: see its tables/missing.csv")
    target = REFERENCE / Record(folder).plan.name
    files = [path for name in FIGURES for path in folder.glob(f"figures/{name}.png")]
    for path in folder.glob("tables/*"):
        # A sweep of many splits has a study's table that sums it up.
        # `nclbench table --against` gives the pairs again.
        large = path.name.startswith(("sweep_", "paired.")) and path.stat().st_size > 500_000
        empty = path.suffix == ".csv" and tables[path.stem].empty
        if not (path.name in BULKY or large or empty):
            files.append(path)
    shutil.rmtree(target, ignore_errors=True)
    for path in files:
        copy = target / path.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    return target


if __name__ == "__main__":
    print(f"Wrote {keep(Path(sys.argv[1]))}")
