"""One sigmoid a class, or one in all for two classes, with cross-entropy or squared error."""

from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.models.heads.head import Head, blended
from pipeline.models.heads.linear import LINEAR


def _cross_entropy(outputs: Any, target: Any) -> Any:
    from torch.nn.functional import softplus

    return (softplus(outputs) - outputs * target).sum(-2, keepdim=True)


def _logits(outputs: np.ndarray, target: object) -> np.ndarray:
    if outputs.shape[-1] == 1:
        return np.concatenate([np.zeros_like(outputs), outputs], axis=-1)
    return -np.logaddexp(0, -outputs)  # A softmax of these is the sigmoids over their sum.


SIGMOID = Head(
    name="sigmoid",
    task="classification",
    prediction="logits",
    n_outputs=lambda n_classes: 1 if n_classes == 2 else n_classes,
    losses=lambda outputs, target: (np.logaddexp(0, outputs) - outputs * target).sum(axis=-2),
    objective=blended(_cross_entropy),
    decode=_logits,
)
SIGMOID_SQUARED = replace(
    SIGMOID,
    name="sigmoid_squared",
    losses=lambda outputs, target: LINEAR.losses(0.5 + 0.5 * np.tanh(0.5 * outputs), target),
    objective=blended(
        lambda outputs, y: (0.5 * (outputs.sigmoid() - y) ** 2).sum(-2, keepdim=True)
    ),
)
