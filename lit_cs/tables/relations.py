"""Which of a training table's rows belong together, and which of its columns only tell rows or people apart."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from lit_cs.data.copies import copies_among_rows, warn_of_parted_copies, with_copies
from lit_cs.data.grouping import TargetCodes, are_people, cluster, groups_of, linked
from lit_cs.data.rows import Rows
from lit_cs.errors import note, require
from lit_cs.tables import cells, labels
from lit_cs.tables.columns import Fitted
from lit_cs.tables.disguises import numbers_the_rows, people_in
from lit_cs.tables.roles import Roles
from lit_cs.tables.table import Table, as_flags
from lit_cs.tables.text.identity import halves
from lit_cs.targets import Target


class Relations:
    """The groups and times of a table's rows.

    `rows` starts with the groups and times that the options name, and gains those that the columns show.
    """

    def __init__(self, table: Table, rows: Rows, roles: Roles, target: type[Target]) -> None:
        self.table = table
        self.roles = roles
        self.strata = target.strata(rows.y)
        self.targets = TargetCodes.of(rows.y, numeric=target.numeric)
        self.rows = rows
        self.left_out: dict[str, str] = {}
        """Columns that must not be features, and why."""
        self.people: list[str] = []
        """Columns that name people, whom a separate test file must not share with training."""
        if roles.time_column:
            self.rows = replace(self.rows, time=torch.tensor(labels.times(table, roles.time_column)))
        if roles.group_column:
            self.rows = self.rows.grouped_by(labels.group_numbers(table, roles.group_column))
            self.people.append(roles.group_column)
        if roles.id_column and roles.id_column != roles.group_column:
            self._group_by_id(roles.id_column)

    def find(self, found: Mapping[str, Fitted | str], free_text: Sequence[str], *, may_leave_out: bool) -> bool:
        """Look for row numbers, copies and people in the fitted columns. Returns whether rows were grouped anew."""
        features = {name: one for name, one in found.items() if isinstance(one, Fitted)}
        if may_leave_out and len(features) + len(free_text) > 1:
            self._leave_out_row_numbers(features)
        columns = [one.values for name, one in features.items() if name not in self.left_out]
        columns += [half for name in free_text for half in halves(self.table, name)]
        has_copies = self._group_copies(columns)
        has_people = self._group_people(found, may_leave_out=may_leave_out)
        return has_copies or has_people

    def leave_out_people_of(self, held_out: Table, option: str) -> None:
        """Drop the rows of the people whom the table of that option has too."""
        apart = np.arange(len(self.table))
        for name in held_out.frame:
            others = cells.text(held_out, name).values
            apart = np.intersect1d(apart, self._apart_from(name, others, held_out.name, option))
        if len(apart) < len(self.table):
            self.table = self.table.take(apart)
            self.rows = self.rows.take(apart)

    def _apart_from(self, column: str, tested: pd.Series, test_name: str, option: str) -> np.ndarray:
        """The numbers of the rows whose group has none of the `tested` values in this column."""
        text = cells.text(self.table, column)
        groups = np.asarray(self.rows.group)
        is_shared = np.isin(groups, groups[text.spread(text.values.isin(tested), False)])
        count = f"{is_shared.sum():,} of the {len(groups):,} rows"
        shared = f"{count} of {self.table.name} whose {column!r} is in {test_name} too"
        require(
            is_shared.mean() <= 0.5,
            f"the held-out scores would be too good, for the {shared}. To score new people, give no {option}, "
            "and a share of them is held out. If the model is for the same ones, join the files and give "
            "--data.time_column",
        )
        if is_shared.any():
            note(f"Training leaves out the {shared}")
        return np.flatnonzero(~is_shared)

    @property
    def _groups(self) -> np.ndarray | None:
        return None if self.rows.group is None else self.rows.group.numpy()

    def _link(self, groups: np.ndarray, what: str) -> None:
        self.rows = self.rows.grouped_by(linked(self._groups, groups, what))

    def _group_by_id(self, name: str) -> None:
        if not self.table.frame[name].dropna().duplicated().any():
            return
        levels = cells.text(self.table, name).codes
        groups = groups_of(levels)
        if levels.max() < 1 or groups.max() == len(groups) - 1:
            return
        finding = f"The id column {name!r} repeats"
        if self.rows.time is None:
            self._group_as_people(name, groups, finding)
        elif name not in self.roles.categorical:
            is_pure = are_people(levels, self.targets, None)
            if is_pure or (cluster(levels, self.targets, None) and self._first_times(groups) is not None):
                self._group_as_people(
                    name, groups, finding, f". To test on returning ones, give {as_flags(categorical=[name])}"
                )
            else:
                note(f"{finding}, and time decides the split, so the scores are for ids that return, not for new ones")

    def _leave_out_row_numbers(self, features: Mapping[str, Fitted]) -> None:
        for name, one in features.items():
            is_bare_number = one.column.kind == "number" and not one.column.unit
            is_asked_for = name in self.roles.numbers or name in self.roles.features
            if is_bare_number and not is_asked_for and numbers_the_rows(name, one.values, self.strata):
                self.left_out[name] = "it numbers the rows"
                flag = as_flags(numbers=[*self.roles.numbers, name])
                note(f"Column {name!r} numbers the rows, and is left out. If it is a real quantity, give {flag}")

    def _group_copies(self, columns: list[np.ndarray]) -> bool:
        """Returns whether there are copies to keep together. Under a split in time, they only give a warning."""
        if not columns:
            return False
        if self.rows.time is not None:
            warn_of_parted_copies(columns, self.strata, self.rows.time.numpy())
            return False
        copies = copies_among_rows(columns, self.strata, self.table.name)
        if copies is None:
            return False
        self.rows = self.rows.grouped_by(with_copies(self._groups, copies, self.strata))
        return True

    def _group_people(self, found: Mapping[str, Fitted | str], *, may_leave_out: bool) -> bool:
        """Returns whether a column names people."""
        # A guess about a column that the user has left out must not move rows in time.
        columns = self.table.frame if self.rows.time is None else found
        names = [name for name in columns if self.roles.may_name_people(name) and name not in self.left_out]
        people = people_in(self.table, names, found, self.targets, self._groups)
        if people is None:
            return False
        name = people.name
        one = found.get(name)
        is_number = isinstance(one, Fitted) and one.column.kind == "number"
        option = "numbers" if is_number else "categorical"
        flag = as_flags(**{option: [*getattr(self.roles, option), name]})
        self._group_as_people(name, people.groups, people.finding, f". If they are no people, give {flag}")
        if may_leave_out and people.is_id and name in found:
            self.left_out[name] = "its levels are people, whose rows stay together"
        return True

    def _group_as_people(self, name: str, groups: np.ndarray, finding: str, advice: str = "") -> None:
        self._link(groups, f"the levels of {name!r}")
        if self.rows.time is None:
            self.people.append(name)
            note(f"{finding}, so each one's rows stay in one split and one fold{advice}")
            return
        first_times = self._first_times(groups)
        require(
            first_times is not None,
            f"{finding}. Most are there from the start and keep their target, so a later period "
            f"would test on people whom the model knows. To test on new ones, give {as_flags(group_column=name)} in "
            f"place of --data.time_column. To test on the same ones, give {as_flags(categorical=[name])}",
        )
        self.rows = replace(self.rows, time=first_times)
        note(f"{finding}, so each one's rows all lie in the period of its first{advice}")

    def _first_times(self, groups: np.ndarray) -> torch.Tensor | None:
        """Each row's group's first time, or None if most are there from the start."""
        first = pd.Series(np.asarray(self.rows.time)).groupby(groups).transform("min")
        return torch.tensor(first.to_numpy()) if first.value_counts().max() <= len(groups) / 2 else None
