"""What an experiment file may say about one of the user's data files."""

import re
import unicodedata
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt, field_validator

ColumnKey = StrictInt | str  # a name, or a position from 0; -1 is the last column

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": "whitespace", " ": "whitespace"}


def name_key(name: str) -> str:
    """Normalise a column's name for comparison: case, spaces, and the # that NumPy writes."""
    words = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub("^#+ ?(?=[^#])", "", words)


class FileOptions(BaseModel):
    """The options for reading a file. One left at None is detected, or refused if ambiguous."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    keeps_rows: ClassVar[bool] = False  # whether even a row with a single value needs an answer

    path: Path
    test_path: Path | None = None
    target: ColumnKey
    task: Literal["regression", "classification"] | None = None
    unit: str = ""
    drop: tuple[ColumnKey, ...] = ()
    group: ColumnKey | None = None

    format: str | None = None
    header: bool | None = None
    comments: bool | None = None
    skip_rows: int | None = Field(default=None, ge=0)
    skip_footer: int | None = Field(default=None, ge=0)
    sheet: StrictInt | str | None = None
    encoding: str | None = None
    delimiter: str | None = None

    decimal: Literal[".", ","] | None = None
    date_format: str | dict[str, str] | None = None  # for all dates, or by column
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    categorical: tuple[ColumnKey, ...] = ()

    max_rows: int = Field(default=2_000_000, ge=1)
    max_columns: int = Field(default=5_000, ge=1)
    max_cells: int = Field(default=100_000_000, ge=1)
    max_megabytes: float = Field(default=1_000, gt=0)

    def is_header(self, row: list[str]) -> bool:
        """Return whether a row of cells has the names that the file is known to have."""
        return isinstance(self.target, str) and name_key(self.target) in map(name_key, row)

    def is_value(self, cell: str) -> bool:
        """Return whether a cell is known to be data, though it may look like a title or a note."""
        return False

    def advise(self, note: str, advice: str) -> str:
        """Add to a note its advice on these options, if the user can set them."""
        return f"{note} {advice}"

    def known_delimiter(self, lines: list[str]) -> str | None:
        """Return the delimiter of a file that starts with these lines, if it is known."""
        return self.delimiter

    @field_validator("drop", "categorical", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value

    @field_validator("missing", "not_missing", mode="before")
    @classmethod
    def _markers_as_text(cls, value: Any) -> Any:
        markers = value if isinstance(value, list | tuple) else [value]
        return [str(marker) if type(marker) in (int, float) else marker for marker in markers]

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        if value is None:
            return None
        value = _DELIMITER_NAMES.get(value, value)
        if value != "whitespace" and (len(value) != 1 or value in '"\r\n'):
            raise ValueError("must be one character, 'tab' or 'whitespace'")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            if value is not None:
                "".encode(value)
        except LookupError:
            raise ValueError("is not a known encoding; try utf-8, utf-16 or cp1252") from None
        return value
