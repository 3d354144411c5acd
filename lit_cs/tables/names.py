"""A table's column names, and those that its reader wants."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

from lit_cs.errors import listed, require, warn


@dataclass(frozen=True)
class Wanted:
    """The columns that will be read. They find a file's header and sheet, and match a name in any case."""

    needed: Sequence[str] = ()
    optional: Sequence[str] = ()
    no_numbers: Collection[str] = ()
    """Columns that are not read as numbers, whatever they look like."""
    is_complete: bool = False
    """Whether no other column will be read, as by a trained model. A name may then repeat, as it did in training."""

    @cached_property
    def names(self) -> set[str]:
        return {*self.needed, *self.optional} - {""}

    @cached_property
    def _by_folded(self) -> dict[str, str]:
        return {folded_name(name): name for name in sorted(self.names)}

    @cached_property
    def _folded_needed(self) -> set[str]:
        return set(map(folded_name, self.needed))

    def count_in(self, cells: Iterable[str]) -> int:
        """How many of the needed names are among the cells."""
        return len(self._folded_needed.intersection(map(folded_name, cells)))

    def may_hold_numbers(self, name: str) -> bool:
        return name not in self.no_numbers and (name in self.names or not self.is_complete)

    def respelled(self, names: list[str]) -> dict[str, str]:
        """For those of a table's names that are a wanted one in another case, that one."""
        absent = self.names.difference(names)
        if not absent:
            return {}
        found = {name: self._by_folded.get(folded_name(name), "") for name in names if name not in self.names}
        times = Counter(found.values())
        return {name: other for name, other in found.items() if other in absent and times[other] == 1}


def clean_name(name: object) -> str:
    return "" if name is None or name != name else unicodedata.normalize("NFC", str(name)).strip()


def folded_name(name: object) -> str:
    return unicodedata.normalize("NFKC", clean_name(name)).casefold()


def unnamed(position: int) -> str:
    return f"Unnamed: {position}"  # as pandas names it, so that a file and its DataFrame agree


def is_unnamed(name: str) -> bool:
    """Whether a column had no name. That includes an index that pandas has saved, read, and saved again."""
    return bool(re.fullmatch(r"Unnamed: \d+(\.\d+)*", name))


def column_names(cells: Iterable[Any]) -> list[str]:
    return [clean_name(cell) or unnamed(position) for position, cell in enumerate(cells)]


def distinct_names(names: Iterable[str], source: object, unique: Collection[str]) -> list[str]:
    """The names, with repeats numbered.

    A second `a` is `a.1`, as pandas names it. Those in `unique` must not repeat: a target's copy gives it away.
    """
    names = list(names)
    repeated = [name for name, times in Counter(names).items() if times > 1]
    barred = [name for name in repeated if name in unique]
    require(not barred, f"{source} has several columns named {listed(barred)}: rename all but the one that is meant")
    taken = set(names)
    for name in repeated:
        free = (new for number in count(1) if (new := f"{name}.{number}") not in taken)
        places = [place for place, other in enumerate(names) if other == name][1:]
        for place in places:
            names[place] = next(free)
            taken.add(names[place])
        new_names = listed(names[place] for place in places)
        warn(f"{source} has several columns named {name!r}. After the first, they are named {new_names}")
    return names
