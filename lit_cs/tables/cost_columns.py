"""The columns that costs and the policy name, and which of them are known only with the outcome."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lit_cs.data.requirements import DataRequirements
from lit_cs.data.rows import Rows
from lit_cs.decisions.amounts import STRAY_SHARE, require_learned, revealing
from lit_cs.decisions.formulas import FORM, columns_in, odd_names_among
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, note
from lit_cs.tables import cells, levels
from lit_cs.tables.names import clean_name
from lit_cs.tables.numbers import numbers
from lit_cs.tables.roles import Roles
from lit_cs.tables.table import Table
from lit_cs.targets import Target


def with_amounts(
    table: Table, rows: Rows, needs: DataRequirements, kind: type[Target], names: list[str], roles: Roles
) -> tuple[Rows, list[str]]:
    """The table's labelled rows with their amounts, and the names of the columns that are known later."""
    trained = needs.trained_on
    named = columns_in(needs.decisions.costs, trained.odd_names if trained else odd_names_among(table.frame))
    amounts = {name: _read(table, name) for name in named}
    undeclared = {name: amounts[name] for name in named if name not in roles.known_later}
    found = revealing(undeclared, kind.outcome_masks(rows.y), sure=roles.numbers)
    later = sorted({*roles.known_later, *found})
    if trained:
        require_learned(later, trained)
        later = trained.known_later
    elif found:
        note(
            f"{listed(found)} is 0 or empty for all or nearly all rows of one outcome, so it is taken as known only "
            "later. If it is known before, and only nearly so, name it in --data.numbers"
        )
    for name in named:
        if name not in later:
            _require_filled(table, name, amounts[name])
    for name in later:
        if name in named or not (trained or kind.numeric or name not in table.frame):
            amounts[name] = _later_amounts(table, name, rows.y, kind, trained)
    class_names = [] if kind.numeric else names
    if policy := needs.decisions.policy_column(class_names):
        amounts[policy] = policy_in(table, policy, needs.decisions.answers(class_names))
    return replace(rows, amounts=amounts), later


def _later_amounts(table: Table, column: str, y: Tensor, kind: type[Target], trained: DataDescription | None) -> Tensor:
    """An empty cell is 0 for an outcome that has no such amount, but for strays."""
    values = _read(table, column)
    learned = trained.later_amounts if trained else []
    having = [one["class"] for one in learned if one["column"] == column and not one["is_stray"]]
    for rows in kind.outcome_masks(y) if values.isfinite().any() else ():
        is_seldom = (values[rows].nan_to_num(0.0) != 0).double().mean() <= STRAY_SHARE
        if is_seldom and not (having and int(y[rows][0]) in having):
            values = values.masked_fill(rows & values.isnan(), 0.0)
    if (empty := values.isnan().numpy()).any():
        problem = (
            "{} is no amount. This column is known later, and each row of a class that has it needs a number, or 0"
        )
        raise table.error(clean_name(column), empty, problem)
    return values


def known_amounts(table: Table, columns: Sequence[str]) -> Tensor | None:
    """For new rows."""
    amounts = [_require_filled(table, name, _read(table, name)) for name in columns]
    return torch.stack(amounts, 1) if amounts else None


def policy_in(table: Table, column: str, answers: list[str]) -> Tensor:
    """Each row's answer, by its number; or, with no `answers`, its predicted number."""
    name = clean_name(column)
    role = f"--model.policy, which is none of the answers {listed(answers)}" if answers else "--model.policy"
    role += "; with --model.policy null, none is needed"
    table.require_columns([name], role)
    if not answers:
        values = numbers(table, name, feature=False)
        if np.isnan(values).any():
            raise table.error(name, np.isnan(values), "{} is no prediction: --model.policy needs one in every row")
        return torch.tensor(values)
    found = levels.positions(table, cells.text(table, name), cells.numbered(answers))
    if (found < 0).any():
        raise table.error(name, found < 0, f"{{}} is no answer of --model.policy. The answers are {listed(answers)}")
    return torch.tensor(found, dtype=torch.float64)


def _read(table: Table, column: str) -> Tensor:
    try:
        table.require_columns([clean_name(column)], "--model.costs")
    except UserError as error:
        raise UserError(f"{error}. {FORM}") from error
    return torch.tensor(numbers(table, clean_name(column), feature=False))


def _require_filled(table: Table, column: str, values: Tensor) -> Tensor:
    if (empty := values.isnan().numpy()).any():
        raise table.error(clean_name(column), empty, "{} is no cost: --model.costs needs a number in every row")
    return values
