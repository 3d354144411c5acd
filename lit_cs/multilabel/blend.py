"""A blend for several labels. It needs `lit_cs.tables`, which loads it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lit_cs._util.stats import effective_sample_size, smoothed_log_odds
from lit_cs.batch import Scored
from lit_cs.description import DataDescription
from lit_cs.errors import UserError
from lit_cs.multilabel.weighting import heaviest_cells
from lit_cs.tables.blend.kinds import BlendOf
from lit_cs.tables.blend.shares import BIAS_STD, SELECTION_BIAS, SHARE_STD, as_shares
from lit_cs.targets.base import RowLosses

_LABEL_STD = 0.15
"""How far one label's share is expected to stray from that of all labels."""


class OfLabels(BlendOf):
    def learner_weights(self, weight: Tensor, y: Tensor, data: DataDescription) -> Tensor:
        """The weights without the labels' factors: a learner sees all rows at once, and is then calibrated."""
        return weight / heaviest_cells(y, data.class_weights) ** data.temper

    def objective(self, weighted: Scored, losses: RowLosses) -> tuple[Tensor, RowLosses]:
        return weighted.weight / heaviest_cells(weighted.y, self.target.data.class_weights), losses

    def rising_direction(self) -> int:
        raise UserError("model.monotone is for two classes or a numeric target")

    def shares(self, scores: Tensor, y: Tensor, weight: Tensor, losses: RowLosses, selections: Sequence[int]) -> Tensor:
        """Each label has its own, shrunk towards those of all labels, so that a rare label borrows from the rest."""
        from scipy.optimize import minimize  # here, since predicting needs no SciPy

        learners, _, labels = scores.shape
        weight = weight * effective_sample_size(weight) / weight.sum()
        usual = smoothed_log_odds(y, weight.double())
        cells = weight[:, None] * ~y.isnan()
        y = y.double().nan_to_num()
        centred = scores - ((scores * cells).sum(1, keepdim=True) / cells.sum(0)).nan_to_num()
        terms = torch.cat([centred, torch.ones_like(centred[:1])])
        selection_bias = SELECTION_BIAS * torch.tensor(selections, dtype=torch.float64)[:, None]
        # Each value is measured in its standard error, or the rare labels' would converge last.
        variance = cells * usual.sigmoid() * (-usual).sigmoid()
        unit = ((terms.square() * variance).sum(1) + _LABEL_STD**-2).rsqrt()

        def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            values = torch.from_numpy(scaled).view_as(unit) * unit
            factors = values[:-1]
            logits = torch.einsum("trl,tl->rl", terms, values) + usual
            common = factors.mean(1, keepdim=True)
            apart = (factors - common) / _LABEL_STD
            uneven = (common - 1 / learners) / SHARE_STD
            bias = values[-1] / BIAS_STD
            loss = (
                binary_cross_entropy_with_logits(logits, y, cells, reduction="sum") + (selection_bias * factors).sum()
            )
            loss += (apart.square().sum() + uneven.square().sum() + bias.square().sum()) / 2
            gradient = torch.einsum("trl,rl->tl", terms, (logits.sigmoid() - y) * cells)
            gradient[:-1] += apart / _LABEL_STD + uneven / SHARE_STD / labels + selection_bias
            gradient[-1] += bias / BIAS_STD
            return float(loss), (gradient * unit).flatten().numpy()

        start = torch.cat([torch.full((learners, labels), 1 / learners), torch.zeros(1, labels)]) / unit
        bounds = [(0.0, None)] * (learners * labels) + [(None, None)] * labels
        options = {"maxiter": 60, "gtol": 1e-2}
        found = minimize(
            objective, start.flatten().numpy(), jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return as_shares((torch.from_numpy(found.x).view_as(unit) * unit)[:-1])
