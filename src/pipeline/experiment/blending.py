"""Blend the trials of other methods' searches by greedy selection (Caruana et al. 2004)."""

import numpy as np
from scipy.special import softmax

STEPS = 25


def greedy_weights(values: np.ndarray, y: np.ndarray, classes: bool) -> np.ndarray:
    """Weight trials by their predictions `(trial, row)`, or their logits `(trial, row, class)`.

    Each step adds, with replacement, the trial that most lowers the squared error of the average,
    or the log loss of the averaged probabilities. A tie goes to the earliest trial. A trial's
    weight is its share of the picks, and one that is not finite is never picked.
    """
    usable = np.flatnonzero(np.isfinite(values).reshape(len(values), -1).all(axis=1))
    terms = values[usable].astype(float)
    # What is averaged: each row's probability of its own class, or its error.
    terms = softmax(terms, axis=-1)[:, np.arange(len(y)), y.astype(int)] if classes else terms - y
    total, picks = np.zeros(len(y)), np.zeros(len(values))
    for _ in range(STEPS):
        with np.errstate(over="ignore"):
            sums = total + terms  # Dividing by the number of picks would change no choice.
            losses = -np.log(sums + np.finfo(float).tiny) if classes else sums**2
            best = losses.mean(axis=1).argmin()
        total = sums[best]
        picks[usable[best]] += 1
    return picks / STEPS
