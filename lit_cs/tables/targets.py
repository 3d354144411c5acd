"""A table's target columns: how they are read, and all else about a table that depends on the kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lit_cs._util.stats import in_enough_digits
from lit_cs.errors import UserError, listed, require, warn
from lit_cs.parts import for_kind
from lit_cs.tables import labels
from lit_cs.tables.encoding import TableEncoding
from lit_cs.tables.missing_codes import refuse_missing_codes
from lit_cs.tables.profile import text_inputs_by_class
from lit_cs.tables.table import Table
from lit_cs.tables.target_encoding import MOST_OUTPUTS, TargetEncoder
from lit_cs.tables.text.subtask import TextSubtask
from lit_cs.targets import Classes, Numbers, Target


class TargetColumns(ABC):
    """A kind of target outside the core names its subclass under "columns" in its `extensions`."""

    are_text = True
    """Whether the cells are names, even where they look like numbers."""
    may_span_rows = False
    """Whether a labels file may list one file in several rows, whose targets are then joined."""

    def __init__(self, columns: list[str]) -> None:
        self.columns = columns

    @classmethod
    def of_options(cls, columns: list[str], separator: str | None) -> "TargetColumns":
        """The columns that `--data.target` and `--data.label_separator` describe."""
        require(
            separator is None, "--data.label_separator gives several labels a row: add --model MultiLabelClassifier"
        )
        return cls(columns)

    @classmethod
    def of_labels_file(cls, table: Table, candidates: list[str], separator: str | None) -> "TargetColumns":
        """The target columns of a table that lists files. `candidates` are its columns that have no other role."""
        table.require_columns(["label"], "--data.labels")
        return cls.of_options(["label"], separator)

    # Reading.

    def names(self, table: Table) -> list[str]:
        """The names of the classes, labels or numbers in a training table."""
        return self.columns

    @abstractmethod
    def read(self, table: Table, names: list[str]) -> np.ndarray:
        """y, for every row of the table."""

    @abstractmethod
    def is_known(self, y: np.ndarray) -> np.ndarray:
        """Which rows have a target."""

    @abstractmethod
    def strata(self) -> Callable[[Table], np.ndarray]:
        """A function that numbers a chunk's rows, for a sample that keeps the rare ones. No target gives -1."""

    def for_training(self, y: Tensor) -> Tensor:
        """y in the dtype that a model gets."""
        return y

    # Checks.

    def check_values(self, table: Table, y: Tensor, real_quantities: Sequence[str]) -> None:  # noqa: B027
        """Refuse values that cannot be meant as they are read, unless their column is among `real_quantities`."""

    def check_training_period(self, table: Table, y: Tensor, train: np.ndarray, names: list[str]) -> None:  # noqa: B027
        """Refuse a split in time whose training rows lack something that later rows have."""

    def warn_of_other_kind(self, y: Tensor) -> None:  # noqa: B027
        """Warn if the values look like another kind of target."""

    # Features that are learned from the target.

    @abstractmethod
    def target_encoder(self, y: np.ndarray, weight: np.ndarray, fold: np.ndarray) -> TargetEncoder:
        """The encoder for columns with many levels."""

    def text_subtasks(self, y: np.ndarray, weight: np.ndarray, names: list[str]) -> list[TextSubtask]:
        """What the model of a column of free text learns."""
        raise UserError("--data.text is for classes, labels and numbers, and the target is of another kind")

    def profile(self, encoding: TableEncoding, names: list[str]) -> dict[str, Any]:
        """Entries to add to the description's `profile`."""
        return {}


class NameColumn(TargetColumns):
    """One column that holds one name in each row."""

    def __init__(self, columns: list[str]) -> None:
        require(
            len(columns) == 1,
            "several targets need configs/table_labels.yaml or, for numbers, the Regressor of "
            "configs/table_regression.yaml",
        )
        super().__init__(columns)

    def names(self, table: Table) -> list[str]:
        return labels.find_classes(table, self.columns[0])

    def read(self, table: Table, names: list[str]) -> np.ndarray:
        return labels.class_numbers(table, self.columns[0], names)

    def is_known(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def strata(self) -> Callable[[Table], np.ndarray]:
        return labels.ClassStrata(self.columns[0])

    def target_encoder(self, y: np.ndarray, weight: np.ndarray, fold: np.ndarray) -> TargetEncoder:
        mass = np.bincount(y, weight)
        rarest = [number for number in np.argsort(mass, kind="stable") if mass[number]]
        one_hot = y[:, None] == np.array(rarest[:-1][:MOST_OUTPUTS], int)
        return TargetEncoder(one_hot, weight, fold, in_log_odds=True)


class ClassColumn(NameColumn):
    """The column of `Classes`."""

    def check_training_period(self, table: Table, y: Tensor, train: np.ndarray, names: list[str]) -> None:
        late = [names[number] for number in np.setdiff1d(y, y[train])]
        require(
            not late,
            f"{table.name}: class {listed(late)} first occurs after the training period. "
            "Lower --data.val_fraction and --data.test_fraction",
        )

    def text_subtasks(self, y: np.ndarray, weight: np.ndarray, names: list[str]) -> list[TextSubtask]:
        return [TextSubtask(names[1:] if len(names) == 2 else names, y, weight, len(names))]

    def profile(self, encoding: TableEncoding, names: list[str]) -> dict[str, Any]:
        return {"text_inputs": text_inputs_by_class(encoding, names)} if encoding.text_columns else {}


class NumberColumns(TargetColumns):
    """One column for each number."""

    are_text = False

    def read(self, table: Table, names: list[str]) -> np.ndarray:
        return labels.numeric_targets(table, self.columns)

    def is_known(self, y: np.ndarray) -> np.ndarray:
        return ~np.isnan(y).any(1)

    def strata(self) -> Callable[[Table], np.ndarray]:
        return labels.NumberStrata(self.columns[0])

    def for_training(self, y: Tensor) -> Tensor:
        return in_enough_digits(y)

    def check_values(self, table: Table, y: Tensor, real_quantities: Sequence[str]) -> None:
        for name, values in zip(self.columns, y.T.numpy(), strict=True):
            refuse_missing_codes(table, name, values, real_quantities)

    def target_encoder(self, y: np.ndarray, weight: np.ndarray, fold: np.ndarray) -> TargetEncoder:
        return TargetEncoder(y, weight, fold)

    def text_subtasks(self, y: np.ndarray, weight: np.ndarray, names: list[str]) -> list[TextSubtask]:
        return [TextSubtask([name], values, weight) for name, values in zip(names, y.astype(float).T, strict=True)]


class RegressionColumns(NumberColumns):
    """The columns of `Numbers`."""

    def warn_of_other_kind(self, y: Tensor) -> None:
        if len(y[:10_000].unique()) == 2:
            warn(
                f"the target {listed(self.columns)} has two values and is read as a number. For classes, "
                "give --model Classifier"
            )


def columns_of(target: type[Target]) -> type[TargetColumns]:
    """The class that reads this kind of target. A user's own kind is read as numbers or as names, as it says."""
    stock: dict[type, type[TargetColumns]] = {
        Classes: ClassColumn,
        Numbers: RegressionColumns,
        Target: NumberColumns if target.numeric else NameColumn,
    }
    return for_kind(target, "columns", stock)
