"""The one exception that the commands show as a short message, without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

MISTAKE = "error: "  # Starts its message, in a terminal and in a job's log.


class InputError(ValueError):
    """Something the user can put right. The message names the file, key or column."""


@contextmanager
def at(place: object) -> Iterator[None]:
    """Say where a mistake is."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    nearest = get_close_matches(name, sorted(valid), n=1, cutoff=0)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}{hint}")
