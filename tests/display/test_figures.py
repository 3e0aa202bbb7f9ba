"""Scales and fonts."""

import pytest

from pipeline.display import figures
from pipeline.display.figures import render
from pipeline.methods import BUILT_IN


@pytest.mark.parametrize(
    ("low", "high", "ticks"),
    [
        (-61.6, 0.9, [-100, -30, -10, -3, -1, 0, 1]),
        (0, 2e4, [0, 1, 10, 100, 1e3, 1e4, 1e5]),
        (-50, 5e9, [-100, -1, 0, 1, 100, 1e4, 1e6, 1e8, 1e10]),
    ],
)
def test_a_symlog_axis_has_labels_on_both_sides_of_every_value(low, high, ticks):
    assert figures.symlog_ticks(low, high, 1.0) == pytest.approx(ticks)


def test_a_name_that_the_font_lacks_is_reported_and_others_are_drawn(recwarn):
    def draw():
        figure, (axes,) = figures.panels()
        axes.set(title="住宅", xlabel="Жильё λ −1", ylabel="שלום")
        return figure

    assert render(draw).unreadable == ["住宅"]
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


@pytest.mark.parametrize("count", [1, 7, 40])
def test_no_two_methods_or_series_share_a_colour(count):
    names = [*BUILT_IN, *(f"mine {at}" for at in range(count))]
    for chosen in (figures.looks(names, names[-min(count, 3) :]), figures.series_looks(names)):
        colours = {look.color for look in chosen.values()}
        assert len(colours) == len(names)
        assert colours <= figures.PALETTE
