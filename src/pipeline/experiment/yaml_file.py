"""YAML as an experiment's author means it."""

import re
from pathlib import Path
from typing import Any

import yaml

from pipeline.errors import InputError

MOST_KILOBYTES = 250
MOST_VALUES = 100_000  # with every alias written out
MOST_LEVELS = 30

_TAG = "tag:yaml.org,2002:"
# YAML 1.1 reads 1e-6 as text, 010 as 8, 1:30 as 90, and a column called "no" as false.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9][0-9_]*\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, KeyError, AttributeError):  # as from `!!int many`
            problem = f"the value is no {node.tag.removeprefix(_TAG)} that can be read"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Keys are always text, and none may come twice."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                if key.value in seen:
                    problem = f"the key {key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = _TAG + "str"
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {}
for _kind, _pattern in _SCALARS.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"^({_pattern})$"), None)


def read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > 1000 * MOST_KILOBYTES:
            raise InputError(f"is larger than the limit of {MOST_KILOBYTES} kB for an experiment")
        content = path.read_bytes()
        _check_size(content)
        return yaml.load(content, _Loader)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = ". It holds no-break spaces: retype them" * (b"\xc2\xa0" in content)
        raise InputError(f"is not valid YAML: {line}{error.problem}{hint}") from None
    except yaml.YAMLError:
        raise InputError("is not UTF-8 text. Save it as UTF-8") from None


def _check_size(content: bytes) -> None:
    """Count what the file would become without building it, as aliases multiply and can loop."""
    count = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # each anchor's values and levels
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and the count there
    deepest = [0]  # the level reached in the document, and in each open collection
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            anchored[event.anchor] = (MOST_VALUES, 0)  # A collection within itself has no end.
            opened.append((event.anchor, count))
            deepest.append(len(opened))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start), level = opened.pop(), deepest.pop()
            anchored[anchor] = (count - start, level - len(opened))
            deepest[-1] = max(deepest[-1], level)
        elif isinstance(event, yaml.AliasEvent):
            values, levels = anchored.get(event.anchor, (1, 0))
            count, deepest[-1] = count + values, max(deepest[-1], len(opened) + levels)
        elif isinstance(event, yaml.ScalarEvent):
            count += 1
        line = f"line {event.start_mark.line + 1}" if event.start_mark else "its end"
        if count > MOST_VALUES:
            raise InputError(f"{line}: it passes the limit of {MOST_VALUES:,} values with aliases")
        if deepest[-1] > MOST_LEVELS:
            raise InputError(f"{line}: it is nested deeper than the limit of {MOST_LEVELS} levels")
