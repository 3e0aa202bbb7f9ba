"""The exceptions that the commands show as a short message, without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

MISTAKE = "error: "  # Starts its message, in a terminal and in a job's log.
NEAR = 0.72  # by difflib's ratio, in which two swapped letters of four give 0.75


class InputError(ValueError):
    """Something the user can put right. The message names the file, key or column."""


class StopError(InputError):
    """What would fail all of a job's other work too, such as a full disk."""


class FitError(InputError):
    """Someone else's code refused its arguments, as it will whenever it gets the same ones."""


@contextmanager
def at(place: object) -> Iterator[None]:
    """Say where a mistake is."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown(kind: str, name: str, valid: Iterable[str], advice: str = "") -> InputError:
    """Suggests a valid name only if it is near: a slip of the keys, or the start of the other."""
    names = sorted(valid)
    starts = [other for other in names if other.startswith(name) or name.startswith(other)]
    near = get_close_matches(name, names, n=1, cutoff=NEAR)
    near += [other for other in starts if min(len(name), len(other)) > 2]
    hint = f"; did you mean {near[0]!r}?" if near else "." * bool(advice)
    return InputError(f"unknown {kind} {name!r}{hint} {advice}".strip())
