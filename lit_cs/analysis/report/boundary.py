"""A prototype classifier's boundary in two dimensions."""

import copy
from typing import Any

import numpy as np
import torch
from matplotlib.lines import Line2D
from torch import Tensor

from lit_cs._util.plotting import drawing, rendered
from lit_cs.analysis.prototype_positions import positions_by_class
from lit_cs.data import GaussianMixtureDataModule, WeightedDataModule
from lit_cs.model import TrainedModel
from lit_cs.nn.prototypes import nearest_prototypes

_GRID_SIDE = 240
_ROWS_SHOWN = 2000


@torch.no_grad()
def boundary_picture(trained: TrainedModel, datamodule: WeightedDataModule) -> bytes:
    train = datamodule.splits.train
    shown = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))[:_ROWS_SHOWN]
    x = train.x[shown].double()
    y = train.y[shown]
    model = copy.deepcopy(trained).cpu().double()
    scale = datamodule.description.standardizer["scale"].double()
    network: Any = model.network
    low = x.amin(0) - 0.3 * scale
    high = x.amax(0) + 0.3 * scale
    ticks = [torch.linspace(float(low[axis]), float(high[axis]), _GRID_SIDE, dtype=torch.float64) for axis in range(2)]
    grid = torch.cartesian_prod(*ticks)

    boundaries: list[tuple[str, Tensor, dict[str, Any]]] = [
        (
            "start",
            nearest_prototypes(network.embed(model.standardizer(grid)), network.start[:, : network.in_use.shape[1]])[0],
            {"color": "0.6", "linewidth": 1.0, "linestyle": "solid"},
        ),
        (
            "after training",
            model(grid),
            {"color": "black", "linewidth": 1.6, "linestyle": "solid"},
        ),
    ]
    if isinstance(datamodule, GaussianMixtureDataModule):
        boundaries.append(
            ("Bayes", datamodule.bayes_scores(grid), {"color": "C3", "linewidth": 1.4, "linestyle": "dashed"})
        )

    with drawing(6.4, 4.0) as axes:
        for number, centres in enumerate(positions_by_class(model)):
            colour = f"C{number}"
            axes.scatter(x[y == number, 0], x[y == number, 1], s=9, color=colour, alpha=0.5, linewidths=0)
            axes.scatter(
                centres[:, 0],
                centres[:, 1],
                s=70,
                color=colour,
                marker="*",
                edgecolors="black",
                linewidths=0.5,
                zorder=3,
            )
        for _, scores, style in boundaries:
            for margin in _margins(scores):
                axes.contour(*ticks, margin, [0], **{f"{key}s": value for key, value in style.items()})
        handles = [Line2D([], [], label=name, **style) for name, _, style in boundaries]
        handles.append(Line2D([], [], label="prototype", marker="*", color="0.3", linestyle="none", markersize=9))
        axes.legend(handles=handles, ncols=len(handles), loc="lower center", bbox_to_anchor=(0.5, 1.0))
        axes.set(xlim=(float(low[0]), float(high[0])), ylim=(float(low[1]), float(high[1])))
        return rendered(axes, "png")


def _margins(scores: Tensor) -> list[np.ndarray]:
    """For all classes but one, its lead over the best other class on the grid: 0 on its boundary."""
    best, second = scores.topk(2).values.T
    leads = (own - torch.where(own == best, second, best) for own in scores.T[1:])
    return [lead.view(_GRID_SIDE, _GRID_SIDE).T.numpy() for lead in leads if lead.min() < 0 < lead.max()]
