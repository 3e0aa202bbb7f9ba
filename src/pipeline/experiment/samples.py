"""The rows of one split: what each fit trains on, and what it predicts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipeline.data.splits import folds, holdout, outer_split, resample_rows, rotating_split
from pipeline.data.synthetic import SYNTHETIC
from pipeline.data.table import Rows, Table
from pipeline.record.schema import Dataset, Resampling, Unit
from pipeline.seeds import generator, seed_from


@dataclass(frozen=True, eq=False)
class Sample:
    """The training rows of one fit."""

    rows: Table
    seed: int
    origin: Rows | None  # (row,): equal for copies of a row, and within a group


@dataclass(frozen=True, eq=False)
class Split:
    """Its seeds come from names and never from the method, so that comparisons are paired."""

    dataset: Dataset
    index: int
    seed: int
    train: Table
    test: Table
    test_rows: Rows | None
    held: Table | None = None  # training rows that are kept from every fit

    def final(self, initialisation: int) -> Sample:
        return Sample(self.train, seed_from(self.seed, "final", initialisation), self.train.groups)

    def validations(self, unit: Unit) -> list[tuple[Sample, Table]]:
        """Every trial gets the same rows and starting weights, so luck decides fewer of them."""
        rng, tuning = generator(self.seed, "folds"), unit.tuning
        if tuning.validation == "folds":
            pairs = folds(self.train, tuning.folds, rng)
        else:
            pairs = [holdout(self.train, tuning.holdout_fraction, rng)]
        parts = [(self.train.take(fit), self.train.take(judge)) for fit, judge in pairs]
        return [
            (Sample(fit, seed_from(self.seed, "fold", fold), fit.groups), judge)
            for fold, (fit, judge) in enumerate(parts)
        ]

    def resamples(self, resampling: Resampling, purpose: str = "repeat") -> Iterator[Sample]:
        train, scheme = self.train, resampling.scheme
        for repeat in range(resampling.repeats):
            seed = seed_from(self.seed, purpose, repeat)
            rng = generator(seed, "rows")
            if scheme == "fresh":
                yield Sample(_draw(self.dataset, len(train), rng), seed, None)
                continue
            assert scheme != "auto"
            rows = resample_rows(
                len(train), scheme=scheme, rng=rng, share=resampling.share, groups=train.groups
            )
            yield Sample(
                train.take(rows), seed, rows if train.groups is None else train.groups[rows]
            )


def make_split(dataset: Dataset, table: Table | None, unit: Unit, index: int, seed: int) -> Split:
    """`table` is None for a synthetic task. The rows depend on `splits.seed`, and not on `seed`."""
    train, test, test_rows = _rows(dataset, table, index)
    split = Split(dataset, index, seed_from(seed, dataset.name, index), train, test, test_rows)
    if unit.analysis != "measures":
        return split
    kept, held = holdout(train, unit.tuning.holdout_fraction, generator(split.seed, "held"))
    return replace(split, train=train.take(kept), held=train.take(held))


def _rows(dataset: Dataset, table: Table | None, index: int) -> tuple[Table, Table, Rows | None]:
    splits, synthetic = dataset.splits, table is None
    sample, fold = divmod(index, splits.folds or 1)
    if table is None:
        names = (splits.seed, dataset.source, sample)
        table = _draw(dataset, dataset.options["n_train"], generator(*names, "train"))
        if not splits.folds:
            return table, _draw(dataset, dataset.options["n_test"], generator(*names, "test")), None
    if splits.folds:
        seed = seed_from(splits.seed, sample)
        train, test = rotating_split(table, fold, count=splits.folds, seed=seed)
    else:
        train, test = outer_split(
            table, index, test_fraction=splits.test_fraction, seed=splits.seed
        )
    return table.take(train), table.take(test), None if synthetic else test


def _draw(dataset: Dataset, n_rows: int, rng: np.random.Generator) -> Table:
    return SYNTHETIC[dataset.source].draw(n_rows, rng, noise=dataset.noise)
