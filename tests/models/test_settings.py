"""docs/settings.md says what the code does."""

import re
from pathlib import Path

from pipeline.models.settings import Settings

PAGE = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")


def test_every_setting_is_listed_with_its_default():
    tables = PAGE.partition("## Methods")[0]
    rows = re.findall(r"^\| `(\w+)` \| `([\w.()]+)` \|", tables, flags=re.MULTILINE)
    # The estimators have None for these.
    defaults = dict(Settings()) | dict.fromkeys(["gamma", "loss_params", "network_params"])
    assert dict(rows) == {name: str(value) for name, value in defaults.items()}
