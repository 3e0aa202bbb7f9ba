"""A results folder as DataFrames."""

from os import PathLike
from pathlib import Path

import pandas as pd

from pipeline.record.store import Record
from pipeline.report.tables import csv_tables
from pipeline.results.frames import Results
from pipeline.studies import study_sections


def load_results(folder: str | PathLike[str]) -> dict[str, pd.DataFrame]:
    """The tables of a results folder by name, such as "summary", "scores" and "trials".

    They are computed from `record/`, and equal the CSV files of the same names in `tables/`.
    """
    results = Results(Record(Path(folder)))
    return csv_tables(results, study_sections(results))
