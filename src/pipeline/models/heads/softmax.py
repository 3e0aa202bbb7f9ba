"""One logit a class, trained on the cross-entropy."""

import numpy as np

from pipeline.models.heads.head import Head, blended


def _losses(outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
    shifted = outputs - outputs.max(axis=-2, keepdims=True)
    return np.log(np.exp(shifted).sum(axis=-2)) - (shifted * target).sum(axis=-2)


SOFTMAX = Head(
    name="softmax",
    task="classification",
    prediction="logits",
    n_outputs=lambda n_classes: n_classes,
    losses=_losses,
    objective=blended(lambda outputs, y: (-y * outputs.log_softmax(-2)).sum(-2, keepdim=True)),
    decode=lambda outputs, target: outputs,
)
