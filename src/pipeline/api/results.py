"""A results folder as DataFrames."""

from os import PathLike
from pathlib import Path

import pandas as pd

from pipeline.record.store import Record
from pipeline.report.results import Results
from pipeline.report.tables import result_tables


def load_results(folder: str | PathLike[str]) -> dict[str, pd.DataFrame]:
    """The tables of a results folder by name, such as "summary", "scores" and "trials".

    They are computed from `record/`, and equal the CSV files of the same names in `tables/`.
    """
    return result_tables(Results(Record(Path(folder))))
