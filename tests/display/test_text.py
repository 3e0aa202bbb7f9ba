"""Numbers as text."""

import numpy as np
import pytest

from pipeline.display.text import brief, described, plus_minus, span


@pytest.mark.parametrize(
    ("mean", "se", "text"),
    [
        (2.71828, 0.1234, "2.72 ± 0.12"),
        (2.71828, 0.0996, "2.72 ± 0.10"),
        (0.012345, 0.00071, "0.01235 ± 0.00071"),
        (12345.6, 234, "12350 ± 230"),
        (-0.001, 0.5, "0.00 ± 0.50"),
        (-1.26, 1.1, "−1.3 ± 1.1"),
        (2.71828, np.nan, "2.718"),
        (np.nan, np.nan, "–"),
    ],
)
def test_a_number_is_rounded_by_its_uncertainty(mean, se, text):
    assert plus_minus(mean, se) == text


def test_a_setting_keeps_its_digits():
    assert (
        described({"n_hidden": 1048576, "lam": 0.9999999})
        == "hidden units = 1048576, λ = 0.9999999"
    )
    assert [brief(1024), brief(1024.4), brief(0.012345)] == ["1024", "1024", "0.0123"]
    assert span([16, 16384]) == "16 to 16384"
