"""An example loss: squared error, less a reward for each member's distance from the mean."""


def loss(outputs, target, *, strength):
    """For one ensemble: outputs (member, row, output) and target (row, output) give (row,).

    Keyword parameters come from the method's `space`. One named `hidden` gets the last hidden
    layer, (member, row, unit). A regression target is standardised. For classification the target
    is one-hot and the outputs are logits.
    """
    spread = outputs - outputs.mean(0)
    return (0.5 * (outputs - target) ** 2 - strength * spread.abs()).sum((0, 2))
