"""A cost as a sum of numbers, and of numbers times columns. It is parsed, and never evaluated as code."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from lit_cs.errors import UserError, require

FORM = "A cost is a sum of numbers and of numbers times columns, such as 40 - 0.05 * amount"

_END = r"\s*(?=[-+*]|$)"
_NUMBER = rf"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?{_END}"
_NAME = r"(?:[^-+*]|(?<=\w)-(?=[^\W\d]))+"  # loan-amount is one name
_SIGNS = re.compile(r"[-+\s]*")


class Formula(NamedTuple):
    constant: float
    factors: dict[str, float]
    """By column."""


def parsed(cost: Any, odd_names: Collection[str] = ()) -> Formula:
    """`odd_names` are the columns that could be taken for formulas."""
    if not isinstance(cost, str):
        require(math.isfinite(cost), f"model.costs must be finite, got {cost}")
        return Formula(float(cost), {})
    if cost.strip() in odd_names:
        return Formula(0.0, {cost.strip(): 1.0})
    constant = 0.0
    factors: dict[str, float] = {}
    for factor, names in _terms(cost.strip(), odd_names):
        require(len(names) <= 1, f"model.costs: {cost!r} multiplies two columns. {FORM}")
        require(math.isfinite(factor), f"model.costs must be finite, got {cost!r}")
        if names:
            factors[names[0]] = factors.get(names[0], 0.0) + factor
        else:
            constant += factor
    return Formula(constant, factors)


def _terms(text: str, odd_names: Collection[str]) -> list[tuple[float, list[str]]]:
    """Each term's number, and its columns."""
    in_text = [name for name in odd_names if name in text and not re.fullmatch(_NUMBER, name)]
    known = "".join(f"{re.escape(name)}{_END}|" for name in sorted(in_text, key=len, reverse=True))
    operand = re.compile(rf"(?P<known>{known}(?!))|(?P<number>{_NUMBER})|(?P<name>{_NAME})")
    terms: list[tuple[float, list[str]]] = []
    rest = text
    while rest or not terms:
        factor, names = terms.pop() if terms and rest.startswith("*") else (1.0, [])
        rest = rest.removeprefix("*") if rest is not text else rest
        after_signs = _SIGNS.sub("", rest, count=1)
        factor *= (-1) ** rest.removesuffix(after_signs).count("-")
        found = operand.match(after_signs)
        if found is None:
            raise UserError(f"model.costs: cannot read {text!r}. {FORM}")
        if found["number"]:
            factor *= float(found["number"])
        else:
            names.append(found[0].strip())
        terms.append((factor, names))
        rest = after_signs[found.end() :]
    return terms


def costs_in(costs: Mapping[Any, Any] | None) -> Iterator[Any]:
    """Each cost of a mapping, however deep it lies."""
    for value in (costs or {}).values():
        yield from costs_in(value) if hasattr(value, "items") else [value]


def columns_in(costs: Mapping[Any, Any] | None, odd_names: Collection[str] = ()) -> tuple[str, ...]:
    """In alphabetical order, which does not depend on how the costs were written."""
    texts = {cost for cost in costs_in(costs) if isinstance(cost, str)}
    return tuple(sorted({name for text in texts for name in parsed(text, odd_names).factors}))


def odd_names_among(columns: Iterable[str]) -> list[str]:
    return [name for name in columns if re.search(r"[-+*]|^[\d.]", name)]
