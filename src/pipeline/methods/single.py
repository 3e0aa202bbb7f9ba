"""One network, which may be wider than an ensemble's members."""

from collections.abc import Sequence

from pipeline.errors import at
from pipeline.methods.recipe import PENALTY_SETTINGS, Recipe
from pipeline.methods.spaces import Parsed, SearchSpace, Space, extremes
from pipeline.record.schema import Dimension


def _widened(space: SearchSpace, parsed: Parsed, layers: Sequence[Space]) -> Parsed:
    given = [layer["n_members"] for layer in layers if "n_members" in layer]
    with at("space: n_members"):
        members = extremes(space.parse_value("n_members", given[-1]))
    widths = extremes(parsed.get("n_hidden"))
    if not all(type(count) is int and count > 0 for count in (*widths, *members)):
        return parsed
    # A second layer's parameters grow with the square of its width. A default space that has one
    # allows for that.
    deep = "n_layers" in layers[0] and not {*extremes(parsed.get("n_layers", 1))} <= {0, 1}
    low, high = min(widths), round(max(widths) * max(members) ** (0.5 if deep else 1))
    widened = Dimension(low=low, high=high, scale="log", integer=True)
    return parsed | {"n_hidden": widened if low < high else low}


SINGLE = Recipe(
    name="single",
    description="is one network",
    colour="#333333",
    marker="D",
    forced={"lam": 0.0, "n_members": 1},
    closed=PENALTY_SETTINGS | {"bootstrap"},
    adapt_space=_widened,
    first_trial={"n_hidden": 128},
)
