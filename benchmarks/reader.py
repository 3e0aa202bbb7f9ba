"""`nclbench check` on a large file, against a process that only calls `pandas.read_csv`.

python benchmarks/reader.py [ROWS ...]
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

COLUMNS = 30
REPEATS = 3
# Each form's decimals, and the options with which pandas writes and reads it.
FORMS = {
    "4 decimals": (4, {}),
    "15 decimals": (15, {}),
    "decimal commas": (4, {"sep": ";", "decimal": ","}),
    "spaces": (4, {"sep": " "}),
}


def seconds(command, folder):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(n_rows, decimals, options, folder):
    """Return the least CPU time of each command. They take turns, to meet the same load."""
    values = np.random.default_rng(0).normal(size=(n_rows, COLUMNS)).round(decimals)
    pd.DataFrame(values).add_prefix("x").to_csv(folder / "table.csv", index=False, **options)
    (folder / "e.yaml").write_text("datasets: {d: {path: table.csv, target: x0}}\nmethods: [ncl]")
    commands = (
        [Path(sys.executable).with_name("nclbench"), "check", "e.yaml"],
        [sys.executable, "-c", f"import pandas; pandas.read_csv('table.csv', **{options})"],
    )
    return np.min([[seconds(command, folder) for command in commands] for _ in range(REPEATS)], 0)


def main():
    sizes = [int(word) for word in sys.argv[1:]] or [200_000, 1_000_000]
    print("| Form | Rows | check (CPU s) | pandas (CPU s) | Ratio |\n|---|---|---|---|---|")
    for n_rows in sizes:
        for form in FORMS if n_rows == sizes[0] else ["4 decimals"]:
            with tempfile.TemporaryDirectory() as folder:
                check, pandas = measure(n_rows, *FORMS[form], Path(folder))
            print(f"| {form} | {n_rows:,} | {check:.1f} | {pandas:.1f} | {check / pandas:.1f} |")


if __name__ == "__main__":
    main()
