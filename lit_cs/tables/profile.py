"""How each column's values are spread in the training rows. It holds counts and quantiles, and no row."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lit_cs._util.stats import effective_sample_size, heavy_row_sample
from lit_cs.tables.columns import Column
from lit_cs.tables.encoding import TableEncoding

if TYPE_CHECKING:
    from lit_cs.data.rows import Rows

_ROWS = 20_000
_QUANTILES = np.linspace(0, 1, 21)


def column_values(column: Column, block: Tensor) -> np.ndarray:
    """From a column's inputs back to one number a row: its value, first score or category's position, or NaN."""
    inputs = block.numpy()
    if column.kind == "category":
        levels = inputs[:, : len(column.categories)]
        return np.where(levels.any(1), levels @ np.arange(levels.shape[1], dtype=levels.dtype), np.nan)
    return np.where(inputs[:, -1] > 0, np.nan, inputs[:, 0]) if column.flags_empty else inputs[:, 0]


def bin_counts(values: np.ndarray, spread: dict[str, Any], weight: np.ndarray) -> np.ndarray:
    """The weight that is empty, then that in each category; or that at the commonest value, then in each range."""
    if "edges" in spread:
        bins = np.where(values == spread["commonest"], 1, 2 + np.searchsorted(spread["edges"], values))
        size = len(spread["edges"]) + 3
    else:
        bins = 1 + values
        size = spread["levels"] + 1
    return np.bincount(np.where(np.isnan(values), 0, bins).astype(int), weight, size)


def profile_of(encoding: TableEncoding, rows: "Rows", weight_column: str | None) -> dict[str, Any]:
    """For each column its bins and their counts of effective rows, a typical row's inputs, and each input's column."""
    chosen, sampled_weight = heavy_row_sample(rows.column_weight().double(), _ROWS)
    x = rows.x[chosen]
    weight = (sampled_weight * effective_sample_size(sampled_weight) / sampled_weight.sum()).numpy()
    typical = torch.from_numpy(np.einsum("r,ri", weight, x) / weight.sum()).float()  # np.average would copy x
    spreads = {}
    for column, inputs in encoding.spans():
        values, mass = _tally(column_values(column, x[:, inputs]), weight)
        spread: dict[str, Any] = {"levels": len(column.categories)}
        if column.kind != "category":
            spread = _ranges(values, mass)
            filled, filled_mass = _tally(x[:, inputs.start].numpy(), weight) if column.flags_empty else (values, mass)
            if column.kind != "text" and len(filled) > 2:
                typical[inputs.start] = float(_quantiles(filled, filled_mass, 0.5))
        spreads[column.name] = spread | {"counts": bin_counts(values, spread, mass).tolist()}
    column_of = torch.repeat_interleave(torch.tensor([column.width for column in encoding.columns]))
    return {"columns": spreads, "typical": typical, "column_of": column_of, "weight_column": weight_column}


def text_inputs_by_class(encoding: TableEncoding, classes: list[str]) -> list[list[int]]:
    inputs = encoding.text_inputs()
    return [[place for place, scored in inputs if scored == name] for name in classes]


def _tally(values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, with NaN last, and the weight of each."""
    distinct, place = np.unique(values, return_inverse=True)
    return distinct, np.bincount(place, weight)


def _quantiles(distinct: np.ndarray, mass: np.ndarray, shares: Any) -> np.ndarray:
    """Weighted quantiles of values that are already sorted."""
    reached = mass.cumsum()
    return distinct[np.searchsorted(reached / reached[-1], shares)]


def _ranges(distinct: np.ndarray, mass: np.ndarray) -> dict[str, Any]:
    filled = ~np.isnan(distinct) & (mass > 0)
    distinct = distinct[filled]
    mass = mass[filled]
    if len(distinct) < 2:
        return {"commonest": float(distinct.sum()), "edges": []}
    commonest = mass.argmax()
    edges = _quantiles(np.delete(distinct, commonest), np.delete(mass, commonest), _QUANTILES)
    return {"commonest": float(distinct[commonest]), "edges": np.unique(edges).tolist()}
