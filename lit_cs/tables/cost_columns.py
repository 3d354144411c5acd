"""The columns that costs and the policy name, and which of them are known only with the outcome."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lit_cs.data.requirements import DataRequirements
from lit_cs.data.rows import Rows
from lit_cs.decisions.amounts import require_learned, revealing
from lit_cs.decisions.formulas import FORM, columns_in, odd_names_among
from lit_cs.errors import UserError, listed, note
from lit_cs.tables import cells
from lit_cs.tables.headers import clean_name
from lit_cs.tables.numbers import numbers
from lit_cs.tables.table import Table
from lit_cs.targets import Target


def with_amounts(
    table: Table, rows: Rows, needs: DataRequirements, kind: type[Target], names: list[str], declared: Sequence[str]
) -> tuple[Rows, list[str]]:
    """The table's labelled rows with their amounts, and the names of the columns that are known later."""
    trained = needs.trained_on
    named = columns_in(needs.decisions.costs, trained.odd_names if trained else odd_names_among(table.frame))
    amounts = {name: _read(table, name) for name in named}
    found = revealing({name: amounts[name] for name in named if name not in declared}, kind.outcome_masks(rows.y))
    later = sorted({*declared, *found})
    if trained:
        require_learned(later, trained)
        later = trained.known_later
    elif found:
        note(f"{listed(found)} is 0 or empty for one outcome, so it is taken as known only later, and is no feature")
    amounts |= {name: _read(table, name) for name in later if name in table.frame and name not in amounts}
    for name in amounts:
        if name in later:
            amounts[name] = _zero_where_it_never_is(amounts[name], kind.outcome_masks(rows.y))
        if name in named or not (trained or kind.numeric):
            _require_filled(table, name, amounts[name])
    class_names = [] if kind.numeric else names
    if policy := needs.decisions.policy_column(class_names):
        amounts[policy] = policy_in(table, policy, needs.decisions.answers(class_names))
    return replace(rows, amounts=amounts), later


def known_amounts(table: Table, columns: Sequence[str]) -> Tensor | None:
    """For new rows."""
    amounts = [_require_filled(table, name, _read(table, name)) for name in columns]
    return torch.stack(amounts, 1) if amounts else None


def policy_in(table: Table, column: str, answers: list[str]) -> Tensor:
    """Each row's answer, by its number; or, with no `answers`, its predicted number."""
    name = clean_name(column)
    role = f"--model.policy, which is none of the answers {listed(answers)}" if answers else "--model.policy"
    table.require_columns([name], role)
    if not answers:
        values = numbers(table, name, feature=False)
        if np.isnan(values).any():
            raise table.error(name, np.isnan(values), "{} is no prediction: --model.policy needs one in every row")
        return torch.tensor(values)
    found = cells.positions(table, cells.text(table, name), cells.numbered(answers))
    if (found < 0).any():
        raise table.error(name, found < 0, f"{{}} is no answer of --model.policy. The answers are {listed(answers)}")
    return torch.tensor(found, dtype=torch.float64)


def _read(table: Table, column: str) -> Tensor:
    try:
        table.require_columns([clean_name(column)], "--model.costs")
    except UserError as error:
        raise UserError(f"{error}. {FORM}") from error
    return torch.tensor(numbers(table, clean_name(column), feature=False))


def _zero_where_it_never_is(values: Tensor, outcomes: Iterable[Tensor]) -> Tensor:
    for rows in outcomes:
        if not values[rows].nan_to_num(0.0).any():
            values = values.masked_fill(rows, 0.0)
    return values


def _require_filled(table: Table, column: str, values: Tensor) -> Tensor:
    if (empty := values.isnan().numpy()).any():
        raise table.error(clean_name(column), empty, "{} is no cost: --model.costs needs a number in every row")
    return values
