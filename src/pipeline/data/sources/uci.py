"""The catalogue of UCI datasets. Each is described without a download, and fetched by a job."""

from pipeline.data.catalogue import CATALOGUE
from pipeline.data.sources.source import Request, Source
from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.record.schema import Dataset
from pipeline.validation import Frozen, validated


def _describe(request: Request) -> tuple[Dataset, None]:
    validated(Frozen, request.options, also=request.other_keys)
    entry = CATALOGUE[request.source_name]
    facts = {key: value for key, value in vars(entry).items() if key in Dataset.model_fields}
    facts |= {"name": request.name, "source": entry.name, "key": entry.fingerprint()[:16]}
    return Dataset(kind=UCI.name, splits=request.splits, **facts), None


def _fetch(dataset: Dataset) -> Table:
    from pipeline.data.downloading import cache_folder
    from pipeline.data.fetching import load_catalogue

    return load_catalogue(dataset.source, cache_folder())


def _at_hand(dataset: Dataset) -> Table | None:
    from pipeline.data.downloading import cache_folder
    from pipeline.data.fetching import load_catalogue

    try:
        return load_catalogue(dataset.source, cache_folder(), download=False)
    except InputError:
        return None


UCI: Source = Source(
    name="catalogue", names=CATALOGUE, describe=_describe, fetch=_fetch, at_hand=_at_hand
)
