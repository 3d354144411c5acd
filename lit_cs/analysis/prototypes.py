"""Prototypes as people can read them: in the table's own units, and as the reasons for a prediction."""

from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.analysis.findings import Findings
from lit_cs.data.table.encoding import TableEncoding
from lit_cs.files import write_table
from lit_cs.model import TrainedModel
from lit_cs.nn.prototypes import Prototypes, RelevantPrototypes

_CHUNK_ROWS = 8192
_OWN_COLUMNS = ("prototype", "class", "rows", "purity", "nearest_row")


@torch.no_grad()
def analyse(findings: Findings) -> None:
    model, train = findings.task.model, findings.data.splits.train
    if not (isinstance(network := model.network, Prototypes) and model.description.encoding):
        return
    encoding, kept = TableEncoding.from_dict(model.description.encoding), _kept(network)
    classes, parts = kept.nonzero()[:, 0], []
    for rows in torch.arange(len(train)).split(_CHUNK_ROWS):
        x = network.embed(model.standardizer(train.x[rows].to(model.standardizer.mean)))
        distances = torch.cdist(x, network.centres[kept]).cpu()
        least, nearest = distances.masked_fill(train.y[rows, None] != classes, torch.inf).min(0)
        parts.append((distances.argmin(1), least, rows[nearest]))
    winners, least, nearest = zip(*parts, strict=True)
    winner, example = torch.cat(winners), torch.stack(nearest).gather(0, torch.stack(least).argmin(0)[None])[0]
    weight, size = train.column_weight(), len(classes)
    table = pd.DataFrame({"prototype": range(1, size + 1), "class": [model.names[number] for number in classes]})
    table["rows"] = winner.bincount(train.multiplicity(), size).round().long().numpy()
    inputs = torch.cat(positions_by_class(model)).where(_used(network), train.x[example]).numpy()
    for column, span in encoding.spans():
        table[f"{column.name}{' (column)' * (column.name in _OWN_COLUMNS)}"] = column.cells_of(inputs[:, span])
    table["purity"] = (
        winner.bincount(weight * (train.y == classes[winner]), size) / winner.bincount(weight, size)
    ).numpy()
    table["nearest_row"] = train.keys_of(example.numpy())["row"]
    write_table(table, findings.folder / "prototypes.csv")
    shown = list(table.columns[3:-2])
    if isinstance(network, RelevantPrototypes):
        scales = pd.Series([float(network.scales[span.start]) for _, span in encoding.spans()], shown)
        scales = (scales / scales.max()).sort_values(ascending=False, kind="stable")
        findings.tables["relevance"] = scales.rename_axis("column").reset_index(name="relevance")
        shown = list(scales.index[scales > 0])
    findings.tables["prototypes"] = table[[*_OWN_COLUMNS, *shown]]
    findings.figures |= {"model/prototypes": size, "model/columns": len(shown)}


def _kept(network: Prototypes) -> Tensor:
    return getattr(network, "kept", torch.ones(network.centres.shape[:2], dtype=torch.bool)).cpu()


def _used(network: Prototypes) -> Tensor:
    return getattr(network, "scales", torch.ones(1)).cpu() > 0


def positions_by_class(model: TrainedModel) -> tuple[Tensor, ...]:
    """The kept prototypes as unstandardized inputs. An input whose scale is 0 has its mean."""
    network, state = cast(Prototypes, model.network), model.description.standardizer
    centres = network.centres.detach().cpu()[_kept(network)].float()
    if isinstance(network, RelevantPrototypes):
        centres = (centres / (network.unit * network.scales).cpu().float()).nan_to_num(0.0, 0.0, 0.0)
    inputs = centres * state["scale"] + state["mean"]
    for number, place in enumerate(state.get("ranked", ())):
        inputs[:, place] = torch.tensor(np.interp(centres[:, place], state["levels"][number], state["knots"][number]))
    return inputs.split(_kept(network).sum(1).tolist())


@torch.no_grad()
def contrast(model: TrainedModel, x: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's nearest prototype of its answer, by number, and each input's part in its lead over the best rival."""
    network: Any = model.network
    x = model.standardizer(x.to(model.standardizer.mean))
    scores, centres = network.each_score(x), network.centres.flatten(0, 1)
    answered = (answers.to(x.device)[:, None] == torch.arange(scores.shape[1], device=x.device))[:, :, None]
    own, rival = (scores.masked_fill(barred, -torch.inf).flatten(1).argmax(1) for barred in (~answered, answered))
    x = network.embed(x)
    parts = ((x - centres[rival]).square() - (x - centres[own]).square()) / 2
    return _kept(network).flatten().cumsum(0)[own.cpu()], parts.cpu()
