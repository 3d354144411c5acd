"""What each of a table's columns is for."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd
import torch

from lit_cs.data.rows import Rows
from lit_cs.errors import UserError, listed, require
from lit_cs.tables import labels
from lit_cs.tables.names import is_unnamed
from lit_cs.tables.table import Table
from lit_cs.tables.targets import TargetColumns


@dataclass(frozen=True, kw_only=True)
class Roles:
    """TableDataModule's options that name columns."""

    targets: list[str]
    weight_column: str | None
    id_column: str | None
    group_column: str | None
    time_column: str | None
    features: list[str]
    exclude: list[str]
    categorical: list[str]
    numbers: list[str]
    text: list[str]
    known_later: list[str]

    def _named(self) -> list[tuple[str, str]]:
        options = ("weight_column", "id_column", "group_column", "time_column")
        return [(name, "target") for name in self.targets] + [
            (name, option) for option in options if (name := getattr(self, option))
        ]

    def check(self) -> None:
        require(self.targets, "--data.target names no column")
        require(
            not (self.group_column and self.time_column), "give --data.group_column or --data.time_column, not both"
        )
        uses = Counter(name for name, _ in self._named())
        require(
            all(uses[name] == 1 for name in self.targets), f"the target {listed(self.targets)} is given a second role"
        )
        for name, role in self._named():
            allowed = role in ("group_column", "time_column") and uses[name] == 1
            require(
                allowed or name not in self.features, f"{name!r} is the {role}, so it cannot be among --data.features"
            )
        both = [name for name in self.numbers if name in self.categorical]
        require(not both, f"{listed(both)} is in both --data.numbers and --data.categorical")
        for name in self.text:
            self._check_text(name)
        require(
            not (self.id_column or "").startswith(("prediction", "probability_")),
            f"the id column {self.id_column!r} would be taken for a column of the predictions: rename it",
        )

    def _check_text(self, name: str) -> None:
        others = [role for named, role in self._named() if named == name and name not in self.features]
        others += [option for option in ("exclude", "categorical", "numbers") if name in getattr(self, option)]
        if others:
            raise UserError(f"{name!r} is in both --data.text and --data.{others[0]}")
        require(not self.features or name in self.features, f"{name!r} is in --data.text, but not in --data.features")

    def _listed(self) -> list[tuple[str, str]]:
        options = ("features", "exclude", "categorical", "numbers", "text", "known_later")
        return [(name, option) for option in options for name in getattr(self, option)]

    @property
    def names(self) -> list[str]:
        """Every column that is named."""
        return [name for name, _ in [*self._named(), *self._listed()]]

    @property
    def no_numbers(self) -> list[str]:
        return [*self.categorical, *self.text, *self.exclude, self.id_column or "", self.group_column or ""]

    def found_in(self, table: Table) -> Table:
        """The table, if it has every column that is named."""
        for name, role in [*self._named(), *self._listed()]:
            table.require_columns([name], f"--data.{role}")
        return table

    def may_be_feature(self, name: str) -> bool:
        if name in self.exclude:
            return False
        return name in self.features if self.features else name not in dict(self._named())

    def may_name_people(self, name: str) -> bool:
        """Whether a column may identify people. One that is left out may too, since a person's rows are alike."""
        is_explained = name in (*self.categorical, *self.numbers, *self.text)
        return not is_explained and name not in dict(self._named())

    def feature_names(self, table: Table) -> tuple[list[str], dict[str, str]]:
        """The columns to use, and a note on each of the others."""
        names = []
        notes = {name: role.replace("_", " ") for name, role in self._named()}
        for name in table.frame:
            if not self.may_be_feature(name):
                notes.setdefault(name, "left out")
            elif is_unnamed(name) and not (self.features or name in (*self.text, *self.numbers, *self.categorical)):
                notes[name] = "left out: it has no name"
            else:
                names.append(name)
        return names, notes

    def labelled(self, table: Table, targets: TargetColumns, names: list[str]) -> tuple[Table, Rows]:
        """The table's rows that have a target, and those as `Rows` that have no inputs yet."""
        y = targets.read(table, names)
        keep = labels.labelled(table, targets.is_known(y))
        table = table if keep.all() else table.take(keep)
        weight = torch.tensor(labels.row_weights(table, self.weight_column)) if self.weight_column else None
        sampling_weight = None if table.sampling_weight is None else torch.from_numpy(table.sampling_weight)
        if sampling_weight is not None:
            weight = sampling_weight if weight is None else weight * sampling_weight
        keys = pd.DataFrame({"row": table.frame.index})
        if self.id_column in table.frame:
            taken = self.id_column in ("split", "row", "truth", "weight")
            name = f"{self.id_column}_id" if taken else self.id_column
            keys[name] = labels.ids(table, self.id_column or "").array
        x = torch.empty(len(table), 0)
        return table, Rows(x, torch.from_numpy(y[keep]), weight, stands_for=sampling_weight, keys=keys)
