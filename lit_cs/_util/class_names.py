"""Finding classes by the keys that users write in YAML."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import yaml

from lit_cs.errors import UserError, listed, require

T = TypeVar("T")


def by_class_number(
    values: Mapping[Any, T], class_names: Sequence[str], option: str, what: str = "a class"
) -> dict[int, T]:
    """`values`, keyed by position in `class_names`."""
    numbered = {class_number(key, class_names, option, what): value for key, value in values.items()}
    require(len(numbered) == len(values), f"{option} names one class twice: {listed(values)}")
    return numbered


def class_number(key: Any, class_names: Sequence[str], option: str, what: str = "a class") -> int:
    """YAML turns `2`, `yes` and `010` into other types: such a key means the class whose name parses the same."""
    matches = matching(key, class_names)
    if len(matches) == 1:
        return matches[0]
    noun = what.split()[-1]
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    problem = f"could mean several {plural}; put it in quotes" if matches else f"is not {what}"
    raise UserError(f"{option}: {key!r} {problem}. The {plural} are {listed(class_names)}")


def matching(key: Any, names: Sequence[str]) -> list[int]:
    if isinstance(key, str):
        return [number for number, name in enumerate(names) if name == key]
    return [number for number, name in enumerate(names) if _parses_to(name, key)]


def _parses_to(name: str, key: Any) -> bool:
    value: Any = name
    with suppress(yaml.YAMLError, ValueError):
        value = yaml.safe_load(name)
        value = float(value) if isinstance(value, str) else value  # the CLI reads 1e3 as a number; PyYAML does not
    return bool(value == key) and isinstance(value, bool) == isinstance(key, bool)


def joining_mark(names: Sequence[str]) -> str | None:
    """The mark by which some names seem to be several labels joined, as `a|b` does beside `a` or `a|c`."""
    for mark in "|;,+":
        parts = Counter(part.strip() for name in names for part in set(name.split(mark)))
        joined = [name.split(mark) for name in names if mark in name.strip(mark)]
        # "Bank, retail" and "Bank, private" are ordinary names: only a bar speaks for itself.
        if any(mark == "|" or all(parts[part.strip()] > 1 for part in own) for own in joined):
            return mark
    return None
