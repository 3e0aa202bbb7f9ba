"""The Penn Machine Learning Benchmarks, by name. Files are fetched when a run is planned."""

import gzip
import io
import zlib
from typing import Any

import yaml
from pydantic import Field

from pipeline.data.sources.file import Choices, describe_published
from pipeline.data.sources.source import Request, Source
from pipeline.data.table import Table
from pipeline.errors import InputError, at
from pipeline.record.schema import Dataset
from pipeline.validation import validated

ADDRESS = "https://github.com/EpistasisLab/pmlb/raw/master/datasets/"
# PMLB now keeps each of these as _deprecated_NAME.
_RENAMED = """
    195_auto_price 207_autoPrice australian auto breast breast_cancer_wisconsin breast_w buggyCrx
    car cleve cleveland cleveland_nominal cmc colic contraceptive credit_a credit_g crx diabetes
    flare german glass heart_c heart_h heart_statlog horse_colic house_votes_84 hungarian pima
    prnn_fglass solar_flare_1 solar_flare_2 vote wdbc
"""


class _Choices(Choices):
    pmlb: str = Field(pattern=r"^\w[\w.+-]*$")


def _describe(request: Request) -> tuple[Dataset, Table]:
    from pipeline.data.download import Shelf, cache_folder

    choices = validated(_Choices, request.options, also=request.other_keys)
    name = f"_deprecated_{choices.pmlb}" if choices.pmlb in _RENAMED.split() else choices.pmlb
    shelf = Shelf(cache_folder(), f"pmlb/{name}")
    path = shelf.require(f"{name}.tsv.gz", f"{ADDRESS}{name}/{name}.tsv.gz", None, _features)
    with at(path):
        features = _features(path.read_bytes(), whole=False)
    url = f"{ADDRESS}{name}/metadata.yaml"
    metadata = shelf.require("metadata.yaml", url, None, lambda text: _metadata(text, features))
    with at(metadata):
        settled = _metadata(metadata.read_bytes(), features)
    return describe_published(
        request,
        path,
        choices,
        settled | {"target": "target", "delimiter": "\t", "decimal": "."},
        ["target"],
        kind=PMLB.name,
        source=f"pmlb-{name}",
        title=name,
        description="It is from the Penn Machine Learning Benchmarks (PMLB)."
        + (" PMLB has deprecated it." if name.startswith("_deprecated_") else ""),
        reference="romano2022",
        credit="Romano et al.",
        year=2022,
        terms="PMLB is under the MIT licence. Most of its datasets state no licence of their own.",
    )


def _features(content: bytes, *, whole: bool = True) -> list[str]:
    """Return the inputs' names. PMLB has no hashes, so `whole` checks gzip's own checksum."""
    try:
        with gzip.open(io.BytesIO(content)) as file:
            names = file.readline().decode().rstrip("\r\n").split("\t")
            while whole and file.read(1 << 20):
                pass
    except (OSError, EOFError, zlib.error, UnicodeError):
        names = []
    if "target" not in names:
        raise InputError("not a whole table of PMLB: an error page, or a file that is cut off")
    return [name for name in names if name != "target"]


def _metadata(content: bytes, features: list[str]) -> dict[str, Any]:
    """Return the reading options that metadata.yaml settles."""
    try:
        metadata = yaml.load(content, yaml.BaseLoader)  # All is text: a column may be called `no`.
        task, types = metadata["task"], {one["name"]: one["type"] for one in metadata["features"]}
    except (yaml.YAMLError, KeyError, TypeError):
        task, types = None, {}
    if task is None or len(types) < len(features):
        raise InputError("not the table's metadata: an error page, or a file that is cut off")
    # PMLB calls any few whole numbers categorical, pixels and ratings too, so that says nothing.
    labels = [name for name in features if types.get(name) == "nominal"]
    return {"task": task, "categorical": labels}


PMLB: Source = Source(name="pmlb", key="pmlb", reads_splits=True, describe=_describe)
