"""The exceptions that the commands show as a short message, without a traceback."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

MISTAKE = "error: "  # Starts its message, in a terminal and in a job's log.
NEAR = 0.72  # by difflib's ratio, in which two swapped letters of four give 0.75
_NO_MEMORY = re.compile(r"(?i)memory(?![_ ](format|location))|bad.m?alloc|alloc_failed")


class InputError(ValueError):
    """A mistake that the user can put right. The message names the file, key or column.

    Its `advice` ends the message, and is kept apart for a caller to whom it does not apply.
    """

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause}. {advice}" if advice else cause)
        self.cause, self.advice = cause, advice


class StopError(InputError):
    """A fault that ends a whole job, such as a full disk."""


class MachineError(InputError):
    """Someone else's code lacked memory, a file or a module. No result may record that."""


class FitError(InputError):
    """Someone else's code refused its arguments, as it will whenever it gets the same ones."""


def lacks_memory(error: Exception) -> bool:
    """Tell whether an error may come from a lack of memory.

    Torch and the boosting libraries say so only in the message. The pattern is wide on purpose: a
    false alarm fails a split, and a miss would store the machine's fault as a trial's.
    """
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def without_passwords(text: str) -> str:
    """Remove the user's name and password from every URL in a message."""
    return re.sub(r"//[^/\n]*@", "//", text)


@contextmanager
def at(place: object) -> Iterator[None]:
    """Put this place before the message of any InputError, which keeps its kind."""
    try:
        yield
    except InputError as error:
        error.cause, error.args = f"{place}: {error.cause}", (f"{place}: {error}",)
        raise


def unknown(kind: str, name: str, valid: Iterable[str], advice: str = "") -> InputError:
    """Make the error for an unknown name, suggesting a valid one only if it is near."""
    names = sorted(valid)
    starts = [other for other in names if other.startswith(name) or name.startswith(other)]
    near = get_close_matches(name, names, n=1, cutoff=NEAR)
    near += [other for other in starts if min(len(name), len(other)) > 2]
    message = f"unknown {kind} {name!r}"
    if near:
        return InputError(f"{message}; did you mean {near[0]!r}? {advice}".strip())
    return InputError(message, advice)
