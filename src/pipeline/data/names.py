"""From the names and positions in the options to a file's columns."""

from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from pipeline.data.cells import name_key, shorten
from pipeline.errors import InputError

_LISTED = 12


def find_column(key: str | int, names: Sequence[str], *, option: str) -> int:
    """The position that `key` means. Letter case and spaces matter only between rival names."""
    matches = [position for position, name in enumerate(names) if name == str(key)] or [
        position for position, name in enumerate(names) if name_key(name) == name_key(str(key))
    ]
    if isinstance(key, int) and -len(names) <= key < len(names):
        if matches and matches != [key % len(names)]:
            raise InputError(
                f"`{option}` is {key}, which is both a position and another column's name. Write "
                f"'{key}' for that name, or {names[key]!r} for the column at that position"
            )
        return key % len(names)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"`{option}` is {key!r}, which names the columns at positions {matches}. "
            "Give the position of the one that you mean"
        )
    if isinstance(key, int):
        raise InputError(f"`{option}` is {key}, but the positions run from 0 to {len(names) - 1}")
    listed = ", ".join(map(shorten, names[:_LISTED])) + (", …" if len(names) > _LISTED else "")
    keys = {name_key(name): name for name in names}
    nearest = get_close_matches(name_key(key), keys, n=1)
    hint = (
        f"Did you mean {keys[nearest[0]]!r}?"
        if nearest
        else "If they are not the names, set `header`, `skip_rows`, `delimiter` or `encoding`"
    )
    raise InputError(f"`{option}` is {key!r}, but the columns are {listed}. {hint}")


def unique_names(names: Sequence[str]) -> list[str]:
    """Empty and repeated names, filled in and numbered as pandas does it."""
    taken, repeats, result = set(names), Counter[str](), []
    for position, name in enumerate(names):
        unique = name or f"Unnamed: {position}"
        if name and repeats[name]:
            while (unique := f"{name}.{repeats[name]}") in taken:
                repeats[name] += 1
        repeats[name] += 1
        taken.add(unique)
        result.append(unique)
    return result
