"""The rows of one split: what each fit trains on, and what it predicts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.data.columns import Encoder
from pipeline.data.sources import SOURCES
from pipeline.data.splits import Partition, folds, holdout, partition, resample_rows
from pipeline.data.table import Indices, Table
from pipeline.errors import InputError, at
from pipeline.methods.method import Sample
from pipeline.record.schema import Arm, Dataset, Resampling
from pipeline.seeds import generator, seed_from

ALL_ROWS = -1  # the split that trains on every row, and tests on none


class Fold(NamedTuple):
    sample: Sample
    judge: Table  # the rows that score a fit on the sample
    rows: Indices  # their positions among the split's training rows


@dataclass(frozen=True, eq=False)
class Split:
    """One split's rows. Its seeds never depend on the method, so that comparisons are paired."""

    dataset: Dataset
    index: int
    seed: int
    train: Table
    test: Table
    test_rows: Indices | None
    holdout: Table | None = None  # training rows that are kept from every fit

    @property
    def parts(self) -> list[str]:
        """The parts of nclbench that decide its rows: see record/versions.py."""
        return ["splits", "encoding", *([self.dataset.kind] if self.dataset.generated else [])]

    @cached_property
    def encoder(self) -> Encoder:
        """The encoder of all training rows, which the final fits share."""
        return Encoder.fit(self.train, self.dataset.encoding)

    def final(self, initialisation: int, *attempt: int) -> Sample:
        """Return all training rows. Each further attempt at the same fit has a seed of its own."""
        seed = seed_from(self.seed, "final", initialisation, *attempt)
        return self._sample(self.train, seed, self.train.groups)

    def validations(self, arm: Arm) -> list[Fold]:
        """Make the folds. All trials get the same rows and starting weights, to keep luck out."""
        if arm.tuning.validation == "early_stopping" and arm.search:
            # The fit says which of these rows it held out.
            return [Fold(self.final(0), self.train, np.arange(len(self.train)))]
        made = []
        for number, (kept, left_out) in enumerate(self.validation_rows(arm)):
            fit, seed = self.train.take(kept), seed_from(self.seed, "fold", number)
            made.append(
                Fold(self._sample(fit, seed, fit.groups), self.train.take(left_out), left_out)
            )
        return made

    def validation_rows(self, arm: Arm) -> list[Partition]:
        rng, tuning = generator(self.seed, "folds"), arm.tuning
        try:
            if tuning.validation == "folds":
                return folds(self.train, tuning.folds, rng)
            return [holdout(self.train, tuning.holdout_fraction, rng)]
        except InputError as error:
            raise InputError(
                f"the training side of split {self.index} is too short for tuning: {error}. "
                "Lower tuning.folds, or give fewer rows to the test side"
            ) from None

    def resamples(
        self, resampling: Resampling, purpose: str = "repeat", first: int = 0
    ) -> Iterator[Sample]:
        train, scheme = self.train, resampling.scheme
        for repeat in range(first, resampling.repeats):
            seed = seed_from(self.seed, purpose, repeat)
            rng = generator(seed, "rows")
            if scheme == "fresh":
                yield self._sample(_draw(self.dataset, len(train), rng), seed, None)
                continue
            rows = resample_rows(
                len(train), scheme=scheme, rng=rng, share=resampling.share, groups=train.groups
            )
            yield self._sample(
                train.take(rows), seed, rows if train.groups is None else train.groups[rows]
            )

    def _sample(self, rows: Table, seed: int, origin: Indices | None) -> Sample:
        """Encode the rows of one fit, by what those rows alone show."""
        encoder = self.encoder if rows is self.train else Encoder.fit(rows, self.dataset.encoding)
        encode = encoder.features
        classes, timed = np.arange(len(rows.classes)), rows.times is not None
        origin = rows.times if timed else origin
        return Sample(encode(rows.x), rows.y, classes, seed, origin, encode, timed, rows)


def make_split(dataset: Dataset, table: Table | None, arm: Arm, index: int, seed: int) -> Split:
    """Build a split from a table as `as_split` gives it, or from None for a synthetic task.

    The rows depend on `splits.seed`, and not on `seed`.
    """
    train, test, test_rows = _rows(dataset, table, index)
    split = Split(dataset, index, seed_from(seed, dataset.name, index), train, test, test_rows)
    if not arm.holds_out:
        return split
    kept, held = holdout(train, arm.tuning.holdout_fraction, generator(split.seed, "held"))
    return replace(split, train=train.take(kept), holdout=train.take(held))


def _rows(dataset: Dataset, table: Table | None, index: int) -> tuple[Table, Table, Indices | None]:
    splits, synthetic = dataset.splits, table is None
    if index == ALL_ROWS:
        rng = generator(splits.seed, dataset.source, 0, "train")
        whole = _draw(dataset, dataset.options["n_train"], rng) if table is None else table
        return whole, whole.take(np.arange(0)), None
    if table is None:
        names = (splits.seed, dataset.source, index // (splits.folds or 1))
        table = _draw(dataset, dataset.options["n_train"], generator(*names, "train"))
        if not splits.folds:
            return table, _draw(dataset, dataset.options["n_test"], generator(*names, "test")), None
    with at("the whole table is too short to split"):
        train, test = partition(table, splits, index)
    return table.take(train), table.take(test), None if synthetic else test


def _draw(dataset: Dataset, n_rows: int, rng: np.random.Generator) -> Table:
    draw = SOURCES[dataset.kind].draw
    assert draw
    return draw(dataset, n_rows, rng)
