"""Copy what the docs need of a finished experiment to results/reference/.

That is the tables that `table` and `compare` read, the tables whose figures the docs quote, the
files that the docs link to, and a short provenance.
"""

import json
import re
import shutil
import sys
from pathlib import Path

from pipeline import load_results
from pipeline.record.migrations import read_plan
from pipeline.record.schema import FORMAT

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "results" / "reference"
READ = ("summary", "scores", "fits")
QUOTED = {
    "brown2005": ("advantage", "paired", "published", "published_deviation", "sweep_wide"),
    "classification": ("best_params", "effects", "measures", "paired", "ranks"),
    "lambda": ("lambda_effects", "lambda_terms"),
    "protein": ("best_params", "edges", "paired"),
    "quick": ("paired", "sweep_lambda"),
    "size": ("size_effects", "size_points", "size_terms"),
    "stability": ("stability", "stability_points", "stability_rates"),
    "steering": ("steering", "steering_targets"),
    "tabarena": ("leaderboard", "timing"),
    "uci": ("best_params", "edges", "effects", "paired"),
    "variance": ("checkpoints", "sweep_training", "variance", "variance_points"),
}


def linked(name: str) -> set[str]:
    """Return the paths in this experiment's folder that the README and the docs link to."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    return set(re.findall(rf"results/reference/{re.escape(name)}/(\S+?\.\w+)\)", text))


def shortened(provenance: dict) -> dict:
    """Leave out the sweeps' arms, each fit's seed and every field that has its default value."""
    plan = read_plan(provenance["plan"], provenance["format"])
    plan = plan.model_copy(update={"arms": tuple(arm for arm in plan.arms if not arm.sweep)})
    return provenance | {
        "format": FORMAT,
        "seeds": {name: seeds for name, seeds in provenance["seeds"].items() if name != "fits"},
        "plan": plan.model_dump(mode="json", exclude_defaults=True),
    }


def keep(folder: Path) -> Path:
    """Replace the experiment's reference folder with the needed part of `folder`."""
    tables = load_results(folder)
    if len(tables.get("missing", ())):
        sys.exit(f"{folder} is not finished: see its tables/missing.csv")
    provenance = shortened(json.loads((folder / "tables" / "provenance.json").read_bytes()))
    name = provenance["plan"]["name"]
    stems = [*(stem for stem in READ if len(tables.get(stem, ()))), *QUOTED.get(name, ())]
    paths = linked(name) | {f"tables/{stem}.csv" for stem in stems}
    files = {path: (folder / path).read_bytes() for path in paths}
    text = json.dumps(provenance, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    files["tables/provenance.json"] = f"{text}\n".encode()
    target = REFERENCE / name
    shutil.rmtree(target, ignore_errors=True)
    for path, content in files.items():
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        (target / path).write_bytes(content)
    return target


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(f"Wrote {keep(Path(argument))}")
