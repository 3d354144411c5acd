"""How each column's values are spread in the training rows. It holds counts and quantiles, and no row."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_cs.data.table.columns import Column
from lit_cs.data.table.encoding import TableEncoding

_ROWS = 20_000
_QUANTILES = np.linspace(0, 1, 21)


def column_values(column: Column, block: Tensor) -> np.ndarray:
    """From a column's inputs back to one number a row: its value or its category's position, and NaN for neither."""
    inputs = block.numpy()
    if column.kind == "category":
        levels = inputs[:, : len(column.categories)]
        return np.where(levels.any(1), levels @ np.arange(levels.shape[1], dtype=levels.dtype), np.nan)
    return np.where(inputs[:, -1] > 0, np.nan, inputs[:, 0]) if column.flags_empty else inputs[:, 0]


def bin_counts(values: np.ndarray, spread: dict[str, Any]) -> np.ndarray:
    """The rows that are empty, then those in each category; or those at the commonest value, then in each range."""
    filled = values[~np.isnan(values)]
    if "edges" in spread:
        others = filled[filled != spread["commonest"]]
        ranges = np.bincount(np.searchsorted(spread["edges"], others), minlength=len(spread["edges"]) + 1)
        return np.array([len(values) - len(filled), len(filled) - len(others), *ranges])
    return np.array([len(values) - len(filled), *np.bincount(filled.astype(int), minlength=spread["levels"])])


def profile_of(encoding: TableEncoding, x: Tensor, stands_for: Tensor | None) -> dict[str, Any]:
    """For each column its bins and their counts, the inputs of a typical row, and each input's column."""
    if stands_for is not None or len(x) > _ROWS:
        chances = None if stands_for is None else (stands_for / stands_for.sum()).numpy()
        x = x[np.random.default_rng(0).choice(len(x), min(len(x), _ROWS), chances is not None, chances)]
    typical, spreads = x.mean(0), {}
    for column, inputs in encoding.spans():
        values = column_values(column, x[:, inputs])
        spread: dict[str, Any] = {"levels": len(column.categories)}
        if column.kind != "category":
            distinct, counts = np.unique(np.append(values[~np.isnan(values)], x[0, inputs.start]), return_counts=True)
            others = values[~np.isnan(values) & (values != (commonest := distinct[counts.argmax()]))]
            edges = np.unique(np.quantile(others, _QUANTILES, method="lower")) if len(others) else np.array([])
            spread = {"commonest": float(commonest), "edges": edges.tolist()}
            typical[inputs.start] = x[:, inputs.start].median() if len(distinct) > 2 else typical[inputs.start]
        spreads[column.name] = spread | {"counts": bin_counts(values, spread).tolist()}
    column_of = torch.repeat_interleave(torch.tensor([column.width for column in encoding.columns]))
    return {"columns": spreads, "typical": typical, "column_of": column_of}
