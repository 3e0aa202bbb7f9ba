"""The plurality vote, with the one tie rule: a tie goes to the lowest class code.

That is also what `argmax` does with equal logits. The rule never looks at the true label.
"""

import numpy as np

from pipeline.analysis.checks import Integers


def count_votes(codes: Integers, n_classes: int) -> Integers:
    """Count the voters for each class: (voter, ...) -> (..., class)."""
    shape = codes.shape[1:]
    n_ballots = codes[0].size
    cells = codes + n_classes * np.arange(n_ballots).reshape(shape)
    return np.bincount(cells.ravel(), minlength=n_ballots * n_classes).reshape(*shape, n_classes)


def plurality(codes: Integers, n_classes: int) -> Integers:
    """Return the most frequent class: (voter, ...) -> (...)."""
    return count_votes(codes, n_classes).argmax(axis=-1)
