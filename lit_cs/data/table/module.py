"""The DataModule for your own table."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning.utilities import rank_zero_only

from lit_cs.batch import DataDescription
from lit_cs.data import splitting
from lit_cs.data.base import WeightedDataModule
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.table import labels
from lit_cs.data.table.columns import fit_column
from lit_cs.data.table.encoding import TableEncoding
from lit_cs.data.table.profile import profile_of
from lit_cs.data.table.reading import clean_name, read_table, unnamed
from lit_cs.data.table.table import Dialect, Table
from lit_cs.errors import listed, require, warn

log = logging.getLogger(__name__)


class TableDataModule(WeightedDataModule):
    """A CSV, TSV, Parquet or xlsx file, or a DataFrame, of numbers, categories, booleans and dates.

    Args:
        path: The table. In Python it may be a DataFrame, as may `test_path` and `unlabeled_path`.
        target: The column to predict; for regression, also a list of columns.
        test_path: A table to test on, in place of a share of `path`.
        unlabeled_path: Rows from where the model will be used, for the DensityRatio weighting.
        weight_column: A column that says how much each row counts, in training and in every score.
        id_column: A column that predictions repeat, and that is no feature.
        group_column: Keep the rows of each group, such as one patient's, in the same split.
        time_column: Train on the earliest rows, validate on the next, and test on the latest.
        features: The columns to use. By default, all that have no other role.
        exclude: Columns to leave out.
        categorical: Columns to read as categories, whatever they look like.
        val_fraction: The share of the rows that validates, in place of `folds`. By default 0.15, or none with those.
        test_fraction: The share of the rows that tests, unless there is a `test_path`.
        numeric_target: Whether the target is a number, not a class. By default the task decides.
        separator: The character between cells. By default a comma, semicolon or tab.
        encoding: The text encoding, such as cp1252, cp932 or utf-16.
        skip_rows: The number of rows above the header.
        sheet: The sheet of an xlsx file. By default the first.
        decimal: The decimal mark, '.' or ','.
        thousands: The thousands mark.
        missing_values: Cells that mean "no value", beside empty ones.
        date_format: How dates are written, such as '%d/%m/%Y'.
        ignore_case: Whether labels and categories that differ only in case, width or a last full stop are the same.
    """

    def __init__(
        self,
        *,
        path: str | Path | pd.DataFrame,
        target: str | list[str | int],
        test_path: str | Path | pd.DataFrame | None = None,
        unlabeled_path: str | Path | pd.DataFrame | None = None,
        weight_column: str | None = None,
        id_column: str | None = None,
        group_column: str | None = None,
        time_column: str | None = None,
        features: str | list[str | int] | None = None,
        exclude: str | list[str | int] | None = None,
        categorical: str | list[str | int] | None = None,
        val_fraction: float | None = None,
        test_fraction: float = 0.2,
        numeric_target: bool | None = None,
        separator: str | None = None,
        encoding: str = "utf-8",
        skip_rows: int = 0,
        sheet: str | None = None,
        decimal: str | None = None,
        thousands: str | None = None,
        missing_values: str | list[str | int | float] | None = None,
        date_format: str | None = None,
        ignore_case: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.test_path, self.unlabeled_path = path, test_path, unlabeled_path
        self.targets, self.numeric_target = _names(target), numeric_target
        self.weight_column, self.id_column, self.group_column, self.time_column = (
            clean_name(name) or None for name in (weight_column, id_column, group_column, time_column)
        )
        self.features, self.exclude, self.categorical = _names(features), _names(exclude), _names(categorical)
        self.val_fraction, self.test_fraction = val_fraction, test_fraction if test_path is None else 0.0
        self.dialect = Dialect(
            separator="\t" if separator == r"\t" else separator,
            encoding=encoding,
            skip_rows=skip_rows,
            sheet=sheet,
            decimal=decimal,
            thousands=thousands,
            missing_values=tuple(_names(missing_values)),
            date_format=date_format,
            ignore_case=ignore_case,
        )
        splitting.check_fractions(self.val_fraction, self.test_fraction)
        self._check_roles()

    def _roles(self) -> list[tuple[str, str]]:
        options = ("weight_column", "id_column", "group_column", "time_column")
        return [(name, "target") for name in self.targets] + [
            (name, option) for option in options if (name := getattr(self, option))
        ]

    def _check_roles(self) -> None:
        require(self.targets, "--data.target names no column")
        require(
            not (self.group_column and self.time_column), "give --data.group_column or --data.time_column, not both"
        )
        uses = Counter(name for name, _ in self._roles())
        require(
            all(uses[name] == 1 for name in self.targets), f"the target {listed(self.targets)} is given a second role"
        )
        for name, role in self._roles():
            allowed = role in ("group_column", "time_column") and uses[name] == 1
            require(
                allowed or name not in self.features, f"{name!r} is the {role}, so it cannot be among --data.features"
            )
        require(
            not (self.id_column or "").startswith(("prediction", "probability_")),
            f"the id column {self.id_column!r} would be taken for a column of the predictions: rename it",
        )

    def load_splits(self) -> Splits:
        numeric = self.needs.numeric_target if self.numeric_target is None else self.numeric_target
        require(
            numeric or len(self.targets) == 1, "several targets need the Regressor: use configs/table_regression.yaml"
        )
        text_columns = {
            *self.categorical,
            *filter(None, [self.id_column, self.group_column]),
            *([] if numeric else self.targets),
        }
        table = read_table(self.path, self.dialect, text_columns=text_columns, expected=self.targets)
        for name, role in [
            *self._roles(),
            *((name, option) for option in ("features", "exclude", "categorical") for name in getattr(self, option)),
        ]:
            table.require_columns([name], f"--data.{role}")
        classes = [] if numeric else labels.find_classes(table, self.targets[0])
        table, _, y, weight = self._labelled(table, classes)
        if numeric and len(np.unique(y[:10_000].numpy())) == 2:
            warn(
                f"the target {listed(self.targets)} has two values and is read as a number. For classes, "
                "give --model Classifier"
            )
        amounts = labels.amounts(table, self.needs.cost_columns)
        groups = labels.group_numbers(table, self.group_column) if self.group_column else None
        parts = self._split(table, y.numpy(), groups, classes)
        if not (len(parts.val) or self._may_fold or self.needs.whole_set):
            warn(
                "no rows are held out, so nothing stops the network from overfitting, and its probabilities may be far "
                f"off. Raise --data.val_fraction{'' if self.time_column else ', or give --data.folds 5'}"
            )
        encoding, x = self._encode(table, parts)
        keys = self._keys(table)
        train, val, test = (
            Rows(
                inputs,
                y[part],
                None if weight is None else weight[part],
                group=None if groups is None else torch.from_numpy(groups[part]),
                amounts={name: values[part] for name, values in amounts.items()},
                keys=keys.iloc[part],
            )
            for part, inputs in zip(parts, x.split([len(part) for part in parts]), strict=True)
        )
        return Splits(
            train=train,
            val=val,
            test=test if self.test_path is None else self._separate_test(encoding, classes),
            unlabeled=None
            if self.unlabeled_path is None
            else torch.cat([x for _, x in encoding.read(self.unlabeled_path, self.dialect)]),
            class_names=classes,
            target_names=self.targets if numeric else [],
            encoding=encoding.as_dict(),
            profile=profile_of(encoding, x[: len(parts.train)]) if len(parts.train) else {},
        )

    def _labelled(
        self, table: Table, classes: list[str]
    ) -> tuple[Table, np.ndarray, torch.Tensor, torch.Tensor | None]:
        """The rows that have a target, a mask of them, their targets and their weights."""
        y = (
            labels.class_numbers(table, self.targets[0], classes)
            if classes
            else labels.numeric_targets(table, self.targets).astype(np.float32)
        )
        keep = labels.labelled(table, y)
        table = table if keep.all() else replace(table, frame=table.frame[keep])
        weight = torch.tensor(labels.row_weights(table, self.weight_column)) if self.weight_column else None
        return table, keep, torch.from_numpy(y[keep]), weight

    def _keys(self, table: Table) -> pd.DataFrame:
        keys = pd.DataFrame({"row": table.frame.index})
        if self.id_column in table.frame:
            taken = self.id_column in ("split", "row", "truth")
            keys[f"{self.id_column}{'_id' * taken}"] = table.frame[self.id_column].array
        return keys

    @property
    def _may_fold(self) -> bool:
        # Folds would train on rows that are later than those they score.
        return super()._may_fold and not self.time_column

    def _split(self, table: Table, y: np.ndarray, groups: np.ndarray | None, classes: list[str]) -> splitting.Parts:
        fractions = self._val_fraction(self.val_fraction, 0.15), self.test_fraction
        strata = y if classes else splitting.target_strata(y[:, 0])
        if groups is not None:
            return splitting.grouped(strata, groups, *fractions, self.rng())
        if not self.time_column:
            return splitting.stratified(strata, *fractions, self.rng())
        parts = splitting.time_ordered(labels.times(table, self.time_column), *fractions)
        late = [classes[number] for number in np.setdiff1d(y, y[parts.train])] if classes else []
        require(
            not late,
            f"{table.name}: class {listed(late)} first occurs after the training period. "
            "Lower --data.val_fraction and --data.test_fraction",
        )
        return parts

    def _encode(self, table: Table, parts: splitting.Parts) -> tuple[TableEncoding, torch.Tensor]:
        """The encoding, learned from the training rows, and the inputs of one part after another."""
        notes, columns, values = {name: role.replace("_", " ") for name, role in self._roles()}, [], []
        for position, name in enumerate(table.frame):
            if name in self.exclude or (name not in self.features and (self.features or name in notes)):
                notes.setdefault(name, "left out")
            elif name == unnamed(position) and not self.features:
                notes[name] = "left out: it has no name"
            elif isinstance(fitted := fit_column(table, name, parts.train, categorical=name in self.categorical), str):
                notes[name] = f"left out: {fitted}"
            else:
                columns.append(fitted[0])
                values.append(fitted[1])
                notes[name] = fitted[0].summary(fitted[1])
        _log_columns(table, notes)
        require(columns, f"{table.name} has no column left to use as a feature")
        encoding = TableEncoding(columns=columns, id_column=self.id_column, dialect=self.dialect)
        return encoding, encoding.inputs(values, np.concatenate(parts))

    def test_rows(self, trained: DataDescription) -> Rows | None:
        loaded = vars(self).get("splits")
        if self.test_path is None or (loaded and loaded.encoding is trained.encoding):
            return super().test_rows(trained)
        require(trained.encoding, "this model was not trained on a table")
        return self._separate_test(TableEncoding.from_dict(trained.encoding or {}), trained.class_names)

    def _separate_test(self, encoding: TableEncoding, classes: list[str]) -> Rows:
        assert self.test_path is not None
        ((table, x),) = encoding.read(self.test_path, self.dialect, also_text=self.targets if classes else ())
        table.require_columns(self.targets, "--data.target")
        table.require_columns([self.weight_column] if self.weight_column else [], "--data.weight_column")
        table, keep, y, weight = self._labelled(table, classes)
        require(weight is None or weight.any(), f"{table.name}: every row has the weight 0")
        return Rows(x[keep], y, weight, amounts=labels.amounts(table, self.needs.cost_columns), keys=self._keys(table))


def _names(names: Any) -> list[str]:
    if names is None:
        return []
    return [clean_name(name) for name in (names if isinstance(names, list | tuple) else [names])]


@rank_zero_only
def _log_columns(table: Table, notes: dict[str, str]) -> None:
    # repr keeps a control character in a header from acting on the terminal.
    shown = {name: name if name.isprintable() else repr(name) for name in table.frame}
    width = min(30, max(map(len, shown.values())))
    lines = [f"  {label:{width}}  {notes[name]}" for name, label in shown.items()]
    log.info("\n".join([f"Read {len(table):,} rows of {table.name}:", *lines]))
