"""The share of each table's test rows that a saved model would call unlike its training rows.

python benchmarks/flags.py EXPERIMENT...
"""

import sys

import numpy as np
from scipy.stats import kurtosis

from pipeline.data.checks import as_split
from pipeline.data.ranges import Ranges
from pipeline.data.sources import SOURCES
from pipeline.data.splits import partition
from pipeline.experiment.plan import find_experiment, load_experiment


def main(names):
    print(f"{'table':<28}{'rows':>7}{'inputs':>7}{'kurtosis':>9}{'far':>8}{'unknown':>8}")
    for name in names:
        experiment = load_experiment(find_experiment(name))
        for dataset in experiment.plan.datasets.values():
            if dataset.generated:
                continue
            table = experiment.tables.get(dataset.name) or SOURCES[dataset.kind].fetch(dataset)
            table, found = as_split(table, dataset.splits), []
            for split in range(dataset.splits.total):
                train, test = partition(table, dataset.splits, split)
                ranges, x = Ranges.fit(table.take(train)), table.x[test]
                found.append([ranges.far(x).any(1).mean(), ranges.unknown(x).any(1).mean()])
            far, unknown = np.mean(found, axis=0)
            heaviest = np.nanmax(kurtosis(table.x, nan_policy="omit"))
            size = f"{len(table):>7}{len(table.columns):>7}"
            print(f"{dataset.name:<28}{size}{heaviest:>9.0f}{far:>8.2%}{unknown:>8.2%}")


if __name__ == "__main__":
    main(sys.argv[1:])
