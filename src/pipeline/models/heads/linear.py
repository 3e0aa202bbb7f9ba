"""One linear output, trained on half the squared error."""

from pipeline.models.heads.head import Head, blended

LINEAR = Head(
    name="linear",
    task="regression",
    prediction="points",
    n_outputs=lambda n_classes: 1,
    losses=lambda outputs, target: 0.5 * ((outputs - target) ** 2).sum(axis=-2),
    objective=blended(lambda outputs, target: 0.5 * (outputs - target) ** 2),
    decode=lambda outputs, target: outputs[..., 0] * target.scale + target.shift,
    shown=lambda loss, scale: loss * (2 * scale**2),
)
