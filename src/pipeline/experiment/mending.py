"""Catch a final fit that went wrong without diverging, and fit it again.

A final fit has trained on the rows that its trial held out. Where it errs clearly more on them than
the fits that never saw them, its training failed. No test row is involved.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from pipeline.data.table import Table
from pipeline.errors import FitError
from pipeline.methods.method import Trained
from pipeline.record.schema import HeldOut

ATTEMPTS = 2  # from new seeds, after the first
EXCESS = 0.25  # of the held-out loss, that a fit may have on top of it
STANDARD_ERRORS = 2  # by which the difference must also pass 0
MOST_ROWS = 2000  # that a fit predicts for this
_STILL_WRONG = "a final fit errs more on its own training rows than the fits that left them out"


def mended(fit: Trained, others: Iterable[Trained], held_out: HeldOut, train: Table) -> Trained:
    """Return the first fit that did not go wrong, from `fit` on, or else the best of all."""
    some = slice(None, None, -(-len(held_out.rows) // MOST_ROWS))
    rows = train.take(held_out.rows[some])
    expected = _losses(held_out.values[some], rows)

    def excess(one: Trained) -> np.ndarray:
        """Return each row's loss beyond the expected, which is NaN if it cannot be judged."""
        try:
            return _losses(one.predict(rows.x).ensemble[0], rows) - expected
        except FitError:
            return np.full(len(rows), np.nan)

    def wrong(losses: np.ndarray) -> bool:
        error = losses.std() / np.sqrt(len(losses))
        return bool(losses.mean() > max(EXCESS * expected.mean(), STANDARD_ERRORS * error))

    best, least, others = fit, excess(fit), iter(others)
    while wrong(least):
        if (other := next(others, None)) is None:
            return replace(best, warning=_STILL_WRONG)
        if (losses := excess(other)).mean() < least.mean():
            best, least = replace(other, n_replaced=1, parts=[*other.parts, "mending"]), losses
    return best


def _losses(values: np.ndarray, rows: Table) -> np.ndarray:
    """Compute each row's squared error or log loss."""
    if rows.classes:
        return -log_softmax(values, axis=-1)[np.arange(len(rows)), rows.y]
    return (values - rows.y) ** 2
