"""The DataModule for your own table."""

import logging
from contextlib import suppress
from dataclasses import asdict, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import torch

from lit_cs._util.stats import derived_seed
from lit_cs.data import splitting
from lit_cs.data.base import WeightedDataModule
from lit_cs.data.grouping import groups_of
from lit_cs.data.rows import Rows, Splits
from lit_cs.data.seen import overlap, sampled_digests
from lit_cs.decisions.formulas import columns_in
from lit_cs.description import DataDescription
from lit_cs.errors import listed, note, require, warn, without_notes
from lit_cs.parts import public_class
from lit_cs.tables import cells, features
from lit_cs.tables.calendar import cycles_of_features, fit_cycles
from lit_cs.tables.columns import Fitted, Training
from lit_cs.tables.cost_columns import with_amounts
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.kinds import Kind, text_by_default
from lit_cs.tables.names import Wanted, clean_name
from lit_cs.tables.profile import column_values, profile_of
from lit_cs.tables.reading import read_chunks
from lit_cs.tables.relations import Relations
from lit_cs.tables.roles import Roles
from lit_cs.tables.sampling import CHUNK_ROWS, joined, sampled
from lit_cs.tables.table import CellError, Dialect, Table
from lit_cs.tables.target_encoding import TargetEncoder
from lit_cs.tables.targets import TargetColumns, columns_of
from lit_cs.tables.text.identity import text_digests
from lit_cs.targets import Classes, Numbers, Target

log = logging.getLogger(__name__)

_TARGET_ENCODING_FOLDS = 10
_TEXT_FOLDS = 5


class _Features(NamedTuple):
    """The names of the feature columns."""

    plain: list[str]
    free_text: list[str]
    in_order: list[str]
    """Both, in the order of the inputs."""
    kept: TableEncoding | None
    """The encoding of the model that the run starts from, if there is one."""


class TableDataModule(WeightedDataModule):
    """A CSV or Parquet file, a workbook, a folder of them, or a DataFrame, of numbers, categories, dates and text.

    Args:
        path: The table. In Python it may be a DataFrame, as may the other paths.
        target: The column to predict; for several numbers or labels, a list of columns.
        label_separator: The mark between a row's labels, where one column lists them.
        val_path: A table to validate on, in place of `folds` or a share of `path`.
        test_path: A table to test on, in place of a share of `path`.
        unlabeled_path: Rows from where the model will be used, for the DensityRatio weighting.
        weight_column: A column that says how much each row counts, in training and in every score.
        id_column: A column that predictions repeat, and that is no feature. Rows with the same id are a group.
        group_column: Keep the rows of each group, such as one patient's, in the same split.
        time_column: Train on the earliest rows, validate on the next, and test on the latest. With a `val_fraction` of
            0, the `folds` are blocks of time. The model gets a date's hour, weekday and season where they tell, and
            never the date itself.
        features: The columns to use. By default, all that have no other role.
        exclude: Columns to leave out.
        categorical: Columns to read as categories, whatever they look like.
        numbers: Columns that hold real quantities, whatever they look like: no ids, codes or codes for no value.
        text: Columns to read as free text, by their words.
        known_later: Cost columns that are known only with the outcome, and so are no features. One that is 0 or empty
            in all rows of a class needs no naming.
        val_fraction: The share of the rows that validates, in place of `folds`. By default 0.15, or none with those.
        test_fraction: The share of the rows that tests, unless there is a `test_path`.
        numeric_target: Whether the target is a number, not a class. By default the task decides.
        max_rows: Of a larger table, keep the rows whose target is rare and a weighted sample of the others.
        separator: The character between cells. By default a comma, semicolon, tab or bar, as the header shows.
        encoding: The text encoding, such as cp1252, cp932 or utf-16.
        quotes: true if quotes may enclose any lines as one cell, and false if all quotes are text.
        skip_rows: The number of rows above the header. By default, the header is the row that names the target.
        header: false if the file has none. The columns are then named 1, 2, ...
        all_rows: true if every row under the header is data, and none is units, a total or a remark.
        sheet: The sheet of a workbook. By default the visible one that has the columns.
        decimal: The decimal mark, '.' or ','. By default, as the cells show.
        thousands: The thousands mark, likewise.
        missing_values: Cells that mean "no value", beside empty ones.
        date_format: How dates are written, such as '%d/%m/%Y'.
        first_year: Two-digit years lie in the hundred years from this one.
        ignore_case: Whether labels and categories that differ only in case, width or a last full stop are the same.
            By default they are, unless they look like ids.
    """

    def __init__(
        self,
        *,
        path: str | Path | pd.DataFrame,
        target: str | list[str | int],
        label_separator: str | None = None,
        val_path: str | Path | pd.DataFrame | None = None,
        test_path: str | Path | pd.DataFrame | None = None,
        unlabeled_path: str | Path | pd.DataFrame | None = None,
        weight_column: str | None = None,
        id_column: str | None = None,
        group_column: str | None = None,
        time_column: str | None = None,
        features: str | list[str | int] | None = None,
        exclude: str | list[str | int] | None = None,
        categorical: str | list[str | int] | None = None,
        numbers: str | list[str | int] | None = None,
        text: str | list[str | int] | None = None,
        known_later: str | list[str | int] | None = None,
        val_fraction: float | None = None,
        test_fraction: float = 0.2,
        numeric_target: bool | None = None,
        max_rows: int | None = 1_000_000,
        separator: str | None = None,
        encoding: str = "utf-8",
        quotes: bool | None = None,
        skip_rows: int = 0,
        header: bool | None = None,
        all_rows: bool = False,
        sheet: str | None = None,
        decimal: str | None = None,
        thousands: str | None = None,
        missing_values: str | list[str | int | float] | None = None,
        date_format: str | None = None,
        first_year: int | None = None,
        ignore_case: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path = path
        require(val_path is None or not val_fraction, "give --data.val_path or --data.val_fraction, not both")
        self.val_path = val_path
        self.test_path = test_path
        self.unlabeled_path = unlabeled_path
        self.label_separator = label_separator
        require(max_rows is None or max_rows >= 50, f"--data.max_rows must be 50 or more, or null; got {max_rows}")
        self.targets = _names(target)
        self.numeric_target = numeric_target
        self.max_rows = max_rows
        self.weight_column, self.id_column, self.group_column, self.time_column = (
            clean_name(name) or None for name in (weight_column, id_column, group_column, time_column)
        )
        self.features = _names(features)
        self.exclude = _names(exclude)
        self.categorical = _names(categorical)
        self.numbers = _names(numbers)
        self.text = _names(text)
        self.known_later = _names(known_later)
        self.val_fraction = val_fraction
        self.test_fraction = test_fraction if test_path is None else 0.0
        self.dialect = Dialect(
            separator="\t" if separator == r"\t" else separator,
            encoding=encoding,
            quotes=quotes,
            skip_rows=skip_rows,
            header=header,
            all_rows=all_rows,
            sheet=sheet,
            decimal=decimal,
            thousands=thousands,
            missing_values=tuple(_names(missing_values)),
            date_format=date_format,
            first_year=first_year,
            ignore_case=ignore_case,
        )
        splitting.check_fractions(self.val_fraction, self.test_fraction)
        self._roles.check()

    @property
    def _roles(self) -> Roles:
        return Roles(**{field.name: getattr(self, field.name) for field in fields(Roles)})

    @property
    def _target(self) -> type[Target]:
        wanted = self.requirements.target
        if wanted and self.numeric_target in (None, wanted.numeric):
            return wanted
        if self.numeric_target:
            return Numbers
        if wanted is None and (self.label_separator or len(self.targets) > 1):
            return public_class("lit_cs.targets.Labels")
        return Classes

    @property
    def _target_columns(self) -> TargetColumns:
        return columns_of(self._target).of_options(self.targets, self.label_separator)

    @property
    def _text_targets(self) -> list[str]:
        return self.targets if self._target_columns.are_text else []

    @property
    def _cost_columns(self) -> list[str]:
        """The columns that a trained model's costs and policy name."""
        trained = self.requirements.trained_on
        if trained is None:
            return []
        named = columns_in(self.requirements.decisions.costs, trained.odd_names)
        return [clean_name(name) for name in (*named, trained.policy_column)]

    def load_splits(self) -> Splits:
        kept = self._kept_encoding(self.requirements.basis.description) if self.requirements.basis else None
        table = self._read(kept)
        names, notes = self._roles.feature_names(table)
        if kept:
            notes |= dict.fromkeys(names, "left out, as in the model of init_from")
        text = self.text or ([] if kept else self._text_by_default(table, names))
        y_names, relations, later = self._names_and_relations(table, self._features(names, text, kept))
        withheld = self._withheld(later, y_names, kept)
        notes |= {name: why for name, why in withheld.items() if name in table.frame}
        columns = self._features([name for name in names if name not in withheld], text, kept)
        parts, found = self._split_and_fit(relations, columns, y_names)
        table = relations.table
        rows = relations.rows
        if columns.free_text:
            found |= self._fitted_text(table, columns, rows, parts.train, y_names)
            found = {name: found[name] for name in columns.in_order}
        if not kept:
            found |= self._cycles_of_time(table, rows, parts.train, found)
        self._target_columns.warn_of_other_kind(rows.y)
        self._warn_if_none_held_out(parts)

        encoding, x = features.encode(table, found, notes, parts, self.id_column)
        rows = replace(rows, text_digest=text_digests(table, list(encoding.text_columns)))
        train, val, test = (
            replace(rows.take(part), x=inputs)
            for part, inputs in zip(parts, x.split(list(map(len, parts))), strict=True)
        )
        return Splits(
            train=train,
            val=val if self.val_path is None else self._separate(self.val_path, encoding, y_names, later),
            test=test if self.test_path is None else self._separate(self.test_path, encoding, y_names, later),
            unlabeled=None if self.unlabeled_path is None else self._unlabeled(encoding),
            class_names=[] if self._target.numeric else y_names,
            target_names=y_names if self._target.numeric else [],
            target=self._target,
            known_later=later,
            columns=list(table.frame),
            encoding=encoding.as_dict(),
            profile=self._profile(encoding, found, train, y_names) if len(train) else {},
            derived_inputs=encoding.derived_inputs(),
            text_inputs=[place for place, _ in encoding.text_inputs()],
        )

    def _withheld(self, later: list[str], y_names: list[str], kept: TableEncoding | None) -> dict[str, str]:
        """The columns that a decision cannot, or need not, know; and why."""
        withheld = dict.fromkeys(map(clean_name, later), "known later")
        inherited = [column.name for column in kept.columns] if kept else []
        used = [name for name in (*self.features, *inherited) if name in withheld]
        require(not used, f"{listed(used)} is known only with the outcome, so it cannot be a feature")
        trained = self.requirements.trained_on
        policy = self.requirements.decisions.policy_column([] if self._target.numeric else y_names)
        policy = clean_name(trained.policy_column if trained else policy)
        if policy and policy not in (*self.features, *inherited):
            withheld[policy] = "the policy. To use it as a feature, name it in --data.features"
        return withheld

    def _text_by_default(self, table: Table, names: list[str]) -> list[str]:
        found = []
        with suppress(CellError):  # which comes again, with the other columns'
            found = [] if self.categorical else text_by_default(table, names)
        if found:
            note(f"{listed(found)} is read as free text, since no other column could be a feature")
        return found

    def _features(self, names: list[str], text: list[str], kept: TableEncoding | None) -> _Features:
        free_text = list(kept.text_columns) if kept else [name for name in names if name in text]
        plain = [name for name in names if name not in free_text]
        return _Features(plain, free_text, [column.name for column in kept.columns] if kept else names, kept)

    def _names_and_relations(self, table: Table, columns: _Features) -> tuple[list[str], Relations, list[str]]:
        """The target's names; the labelled rows, with their groups and times; and the columns that are known later."""
        try:
            y_names = self._target_columns.names(table)
            table, rows = self._labelled(table, y_names, is_new=self.requirements.trained_on is None)
            rows, later = with_amounts(table, rows, self.requirements, self._target, y_names, self._roles)
            if columns.kept:
                rows = self._as_encoded_before(table, rows, columns.kept)
            return y_names, Relations(table, rows, self._roles, self._target), later
        except CellError as error:  # the features' problems belong in the same message
            _, others = features.fit_columns(table, columns.plain, Training(np.arange(0)), self._asked_kinds)
            raise self._one_error([error, *others]) from None

    def _split_and_fit(
        self, relations: Relations, columns: _Features, y_names: list[str]
    ) -> tuple[splitting.Parts, dict[str, Fitted | str]]:
        """The split, and the columns but those of text, as fitted on its training rows.

        Only fitted columns show which rows belong together, and that changes the split. Both are then done again.
        """
        notes: dict[str, str] = {}
        parts = self._split(relations.table, relations.rows, y_names)
        found = self._fitted_columns(relations.table, columns, relations.rows, parts.train, notes)
        has_new_groups = relations.find(found, columns.free_text, may_leave_out=not columns.kept)
        has_lost_rows = self._leave_out_tested_people(relations)
        if has_new_groups or has_lost_rows:
            parts = self._split(relations.table, relations.rows, y_names)
            found = self._fitted_columns(relations.table, columns, relations.rows, parts.train, notes)
        for name, message in notes.items():
            if message and name not in relations.left_out:
                note(message)
        return parts, found | relations.left_out

    def _read(self, kept: TableEncoding | None) -> Table:
        targets = self._target_columns
        inherited = kept.columns if kept else []
        no_numbers = {*self._text_targets, *self._roles.no_numbers}
        no_numbers |= {column.name for column in inherited if column.kind != "number"}
        others = [*self._roles.names, *self._cost_columns, *(column.name for column in inherited)]
        dialect = replace(self.dialect, legacy=kept.dialect.legacy) if kept else self.dialect
        chunks = read_chunks(self.path, dialect, Wanted(self.targets, others, no_numbers), CHUNK_ROWS)
        seed = derived_seed(self.seed_of_split, "sample")
        return sampled(map(self._roles.found_in, chunks), self.max_rows, targets.strata(), seed, self.weight_column)

    def _profile(
        self, encoding: TableEncoding, found: dict[str, Fitted | str], train: Rows, y_names: list[str]
    ) -> dict[str, Any]:
        assert isinstance(train.x, torch.Tensor)
        expected = replace(train, x=features.as_expected(train.x, encoding, found))
        return profile_of(encoding, expected, self.weight_column) | self._target_columns.profile(encoding, y_names)

    def _labelled(self, table: Table, names: list[str], *, is_new: bool) -> tuple[Table, Rows]:
        """The rows that have a target and a weight above 0. If the table `is_new`, its targets are checked."""
        targets = self._target_columns
        table, rows = self._roles.labelled(table, targets, names)
        require(rows.column_weight().any(), f"{table.name}: every row has the weight 0")
        if is_new:
            targets.check_values(table, rows.y, self.numbers)
        rows = replace(rows, y=targets.for_training(rows.y))
        if rows.weight is not None and not rows.weight.all():
            counting = rows.weight.nonzero()[:, 0].numpy()
            log.info(f"{table.name}: left out {len(rows) - len(counting):,} of {len(rows):,} rows, whose weight is 0")
            return table.take(counting), rows.take(counting)
        return table, rows

    def _as_encoded_before(self, table: Table, rows: Rows, kept: TableEncoding) -> Rows:
        """The rows with the earlier model's inputs, by which it recognises those that it has seen."""
        table.require_columns([column.name for column in kept.columns], "the model of init_from was trained on it")
        ((_, x),) = kept.encoded([table])
        return replace(rows, x=x, text_digest=text_digests(table, list(kept.text_columns)))

    def _leave_out_tested_people(self, relations: Relations) -> bool:
        """Drop the rows of the people whom a file of held-out rows has too. Returns whether there were any."""
        rows = len(relations.table)
        for option, source in (("--data.val_path", self.val_path), ("--data.test_path", self.test_path)):
            if source is None or not relations.people:
                continue
            wanted = Wanted(self.targets, relations.people)
            with without_notes():
                chunks = read_chunks(source, self.dialect.after(self.dialect), wanted, CHUNK_ROWS)
                held_out = joined(replace(one, frame=one.frame.filter(relations.people)) for one in chunks)
            relations.leave_out_people_of(held_out, option)
        return len(relations.table) < rows

    @property
    def _asked_kinds(self) -> dict[str, Kind]:
        kinds: dict[str, Kind] = dict.fromkeys(self.numbers, "number")
        return kinds | dict.fromkeys(self.categorical, "category")

    def _fitted_columns(
        self, table: Table, columns: _Features, rows: Rows, train: np.ndarray, notes: dict[str, str]
    ) -> dict[str, Fitted | str]:
        groups = None if rows.group is None else rows.group.numpy()[train]
        training = Training(train, groups, cache(lambda: self._target_encoder(rows.take(train))), notes)
        if columns.kept:
            found, errors = features.keep_columns(table, columns.kept, training)
        else:
            found, errors = features.fit_columns(table, columns.plain, training, self._asked_kinds)
        if errors:
            raise self._one_error(errors)
        return found

    def _fitted_text(
        self, table: Table, columns: _Features, rows: Rows, train: np.ndarray, y_names: list[str]
    ) -> dict[str, Fitted | str]:
        from lit_cs.tables.text.fitting import TextLearning

        rows = rows.take(train)
        # The run's own folds, so that a member's held-out rows have scores from a model that never saw any of them.
        fold = rows.cross_fit(self._target, _TEXT_FOLDS, derived_seed(self.seed_of_split, "folds")).fold
        if self.folds:
            fold = self.division.folds(rows, self._target, self.folds)
        groups = None if rows.group is None else rows.group.numpy()
        subtasks = self._target_columns.text_subtasks(rows.y.numpy(), rows.column_weight().double().numpy(), y_names)
        learning = TextLearning(train, fold.numpy(), groups, subtasks)
        earlier = columns.kept.text_columns if columns.kept else {}
        return {name: learning.fitted(table, name, earlier.get(name)) for name in columns.free_text}

    def _cycles_of_time(
        self, table: Table, rows: Rows, train: np.ndarray, others: dict[str, Fitted | str]
    ) -> dict[str, Fitted]:
        """The time column's hour, weekday and season, unless the options say what the features are."""
        name = self.time_column
        if name is None or self.features or name in self.exclude:
            return {}
        cycles = None
        if trained := self.requirements.trained_on:
            cycles = [one for column in (trained.encoding or {}).get("columns", ()) for one in column.get("cycles", ())]
        training = Training(train, None, cache(lambda: self._target_encoder(rows.take(train))))
        fitted = fit_cycles(table, name, training, cycles, others.values())
        return {name: fitted} if fitted else {}

    def _kept_encoding(self, earlier: DataDescription) -> TableEncoding:
        require(earlier.encoding, "init_from: that model was not trained on a table")
        encoding = TableEncoding.from_dict(earlier.encoding or {})
        barred = [*self.targets, *self.exclude, self.weight_column, self.id_column]
        lost = [column.name for column in encoding.columns if column.name in barred]
        require(not lost, f"init_from: that model takes the column {listed(lost)} as a feature, so it must stay one")
        new = [name for name in self.text if name not in encoding.text_columns]
        require(not new, f"init_from: that model does not read {listed(new)} as text, so --data.text cannot name it")
        return encoding

    def _one_error(self, errors: list[CellError]) -> Exception:
        missing = list(self.dialect.missing_values)
        given = {"exclude": self.exclude, "categorical": self.categorical, "missing_values": missing}
        return CellError.of_all(errors, given)

    def _target_encoder(self, train: Rows) -> TargetEncoder:
        train = train if self.may_fold else replace(train, time=None)
        fold = train.cross_fit(self._target, _TARGET_ENCODING_FOLDS, derived_seed(self.seed_of_split, "effects")).fold
        weight = train.column_weight().double()
        return self._target_columns.target_encoder(train.y.numpy(), weight.numpy(), fold.numpy())

    def reading_options(self) -> dict[str, Any]:
        return asdict(self.dialect) | {"id_column": self.id_column}

    def cycles_of_dates(self) -> dict[str, torch.Tensor]:
        train = self.splits.train
        encoding = TableEncoding.from_dict(self.splits.encoding or {})
        x = cast(torch.Tensor, train.x)
        spans = [(column, span) for column, span in encoding.spans() if column.kind == "date"]
        dates = {span.start: (column, column_values(column, x[:, span])) for column, span in spans}
        return cycles_of_features(dates, cache(lambda: self._target_encoder(train)))

    def _warn_if_none_held_out(self, parts: splitting.Parts) -> None:
        if not (len(parts.val) or self.val_path is not None or self.may_fold or self.requirements.whole_set):
            warn(
                "no rows are held out, so nothing stops the network from overfitting, and its probabilities may be far "
                "off. Raise --data.val_fraction, or give --data.folds 5"
            )

    @property
    def may_fold(self) -> bool:
        # Folds in time train on rows that are later than those they score, so they must be asked for.
        folds_in_time = self.val_fraction == 0
        return super().may_fold and self.val_path is None and (folds_in_time or not self.time_column)

    def _split(self, table: Table, rows: Rows, names: list[str]) -> splitting.Parts:
        val_fraction = self._val_fraction(self.val_fraction, 0.15) if self.val_path is None else 0.0
        parts = self.division.split(rows, self._target, val_fraction, self.test_fraction)
        if rows.time is not None:
            self._target_columns.check_training_period(table, rows.y, parts.train, names)
        return parts

    def test_rows(self, trained: DataDescription) -> Rows | None:
        if self.test_path is None or (self._prepared and self.splits.encoding is trained.encoding):
            return super().test_rows(trained)
        require(trained.encoding, "this model was not trained on a table")
        encoding = TableEncoding.from_dict(trained.encoding or {})
        return self._separate(self.test_path, encoding, trained.names, trained.known_later)

    def check_before_training(self) -> None:
        super().check_before_training()
        if self.val_path is not None and (rows := self.splits.val):
            count = overlap(self.prepared_rows.seen, sampled_digests(rows, self.description), len(rows))
            require(
                not count,
                f"about {count:,} of the {len(rows):,} rows of --data.val_path are training rows too, so the "
                "calibration would be wrong. Give other rows, or no --data.val_path",
            )

    def _separate(
        self, source: str | Path | pd.DataFrame, encoding: TableEncoding, names: list[str], later: list[str]
    ) -> Rows:
        """A table of held-out rows."""
        targets = self._target_columns
        others = [*self.targets, *self._cost_columns, *later, self.weight_column or ""]
        chunks = encoding.chunks(
            source, self.dialect, CHUNK_ROWS, others, [*self._text_targets, self.group_column or ""]
        )
        seed = derived_seed(self.seed, "test sample")
        table = sampled(chunks, self.max_rows, targets.strata(), seed, self.weight_column)
        table.require_columns(self.targets, "--data.target")
        table.require_columns([self.weight_column] if self.weight_column else [], "--data.weight_column")
        table, rows = self._labelled(table, names, is_new=True)
        roles = replace(self._roles, known_later=later)
        rows, _ = with_amounts(table, rows, self.requirements, self._target, names, roles)
        ((_, x),) = encoding.encoded([table])
        if (
            name := self.group_column or self.id_column or ""
        ) in table.frame:  # so that the checks know what is independent
            groups = groups_of(cells.text(table, name).codes)
            rows = rows.grouped_by(groups if 0 < groups.max() < len(groups) - 1 else None)
        return replace(rows, x=x, text_digest=text_digests(table, list(encoding.text_columns)))

    def _unlabeled(self, encoding: TableEncoding) -> torch.Tensor:
        assert self.unlabeled_path is not None
        chunks = encoding.chunks(self.unlabeled_path, self.dialect, CHUNK_ROWS)
        ((_, x),) = encoding.encoded(
            [sampled(chunks, self.max_rows, lambda chunk: np.zeros(len(chunk), int), self.seed)]
        )
        return x


def _names(names: Any) -> list[str]:
    if names is None:
        return []
    return [clean_name(name) for name in (names if isinstance(names, list | tuple) else [names])]
