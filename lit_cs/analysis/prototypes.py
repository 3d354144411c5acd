"""Prototypes as people can read them, in the table's own units."""

from typing import cast

import pandas as pd
import torch
from torch import Tensor

from lit_cs._util.files import write_table
from lit_cs.analysis.findings import DetailedFindings
from lit_cs.analysis.prototype_positions import positions_by_class
from lit_cs.data import Rows
from lit_cs.model import TrainedModel
from lit_cs.nn.prototypes import Prototypes, RelevantPrototypes
from lit_cs.tables.encoding import TableEncoding

_CHUNK_ROWS = 8192


@torch.no_grad()
def analyse(findings: DetailedFindings) -> None:
    model = findings.task.model
    train = findings.data.splits.train
    if not (isinstance(network := model.network, Prototypes) and model.description.encoding):
        return
    classes = network.kept.cpu().nonzero()[:, 0]
    (winner, example) = _winners_and_examples(model, train)
    weight = train.column_weight()
    size = len(classes)
    own = weight * (train.y == classes[winner])
    table = pd.DataFrame({"prototype": range(1, size + 1), "class": [model.names[number] for number in classes]})
    table["rows"] = winner.bincount(train.multiplicity(), size).round().long().numpy()
    table["purity"] = (winner.bincount(own, size) / winner.bincount(weight, size)).numpy()
    table = table.join(pd.DataFrame(train.keys_of(example.numpy())).reset_index(drop=True).add_prefix("nearest_"))

    x = cast(Tensor, train.x)
    facts = list(table)
    scales = {}
    mass = winner.bincount(own, size)[:, None]
    typical = (x.new_zeros(size, x.shape[1]).index_add_(0, winner, x * own[:, None].to(x)) / mass).to(x)
    typical = typical.where(mass > 0, x[example])
    positions = torch.cat(positions_by_class(model))
    for column, span in TableEncoding.from_dict(model.description.encoding).spans():
        name = f"{column.name} (column)" if column.name in facts else column.name
        scales[name] = float(network.scales[span.start])
        # Training pushes a prototype away from its rivals' levels, so its nearest level may be one that no row has.
        inputs = (positions if scales[name] and column.kind != "category" else typical)[:, span].clone()
        if column.kind == "number":
            inputs[:, 0] = _nearest_values(inputs[:, 0], x[:, span.start])
        table[name] = column.cells_of(inputs.numpy())
    relevance = (pd.Series(scales) / max(scales.values())).sort_values(ascending=False, kind="stable")
    write_table(table[[*facts[:3], *scales, *facts[3:]]], findings.folder / "prototypes.csv")
    if isinstance(network, RelevantPrototypes):
        findings.tables["relevance"] = relevance.rename_axis("column").reset_index(name="relevance")
        write_table(findings.tables["relevance"], findings.folder / "relevance.csv")
    used = list(relevance.index[relevance > 0])
    findings.tables["prototypes"] = table[[*facts, *used]]
    findings.figures |= {"model/prototypes": size, "model/columns": len(used)}


def _winners_and_examples(model: TrainedModel, train: Rows) -> tuple[Tensor, Tensor]:
    """Each row's nearest prototype, and each prototype's nearest row of its class."""
    network = cast(Prototypes, model.network)
    parts = []
    classes = network.kept.cpu().nonzero()[:, 0]
    for rows in torch.arange(len(train)).split(_CHUNK_ROWS):
        x = network.embed(model.standardizer(train.x[rows].to(model.standardizer.mean)))
        distances = torch.cdist(x, network.centres[network.kept]).cpu()
        least, nearest = distances.masked_fill(train.y[rows, None] != classes, torch.inf).min(0)
        parts.append((distances.argmin(1), least, rows[nearest]))
    winners, least, nearest = zip(*parts, strict=True)
    return torch.cat(winners), torch.stack(nearest).gather(0, torch.stack(least).argmin(0)[None])[0]


def _nearest_values(wanted: Tensor, values: Tensor) -> Tensor:
    """The nearest of the values that occur, since a column such as a count has nothing between them."""
    values = values.unique()
    return values[torch.bucketize(wanted.contiguous(), (values[1:] + values[:-1]) / 2)]
