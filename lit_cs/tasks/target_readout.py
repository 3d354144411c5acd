"""From standardized outputs to the targets' own units, and regression scores."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs.batch import Batch, DataDescription
from lit_cs.metrics.regression import error_scores
from lit_cs.tasks.readout import Evaluation, Readout, weighted_mean


class TargetReadout(Readout):
    """The loss is taken in standard deviations of each target, so that several targets count alike."""

    baseline_name = "always median"

    def __init__(self, data: DataDescription, loss: Callable[..., Tensor]) -> None:
        self.names, self.common_ranges, self.loss = data.target_names, data.target_common_ranges, loss
        values = torch.tensor([data.target_mean, data.target_std, data.target_median], dtype=torch.float64)
        self.mean, self.std, self.median = values
        self._scaling = values[:2]

    def row_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        if self._scaling.device != y.device:  # kept there, as a copy in every step would stall a GPU
            self._scaling = torch.stack([self.mean, self.std]).to(y.device, y.dtype)
        mean, std = self._scaling.to(y.dtype)
        standardized = (y - mean) / std
        standardized = standardized[:, None].expand_as(outputs) if outputs.dim() == 3 else standardized
        return self.loss(outputs.to(y.dtype), standardized, reduction="none").flatten(1).mean(1)

    def predictions(self, outputs: Tensor) -> dict[str, Tensor]:
        return {"prediction": outputs * self.std.to(outputs) + self.mean.to(outputs)}

    def table(self, outputs: Tensor) -> pd.DataFrame:
        columns = ["prediction"] if len(self.names) == 1 else [f"prediction_{name}" for name in self.names]
        return pd.DataFrame(self.predictions(outputs.double())["prediction"].numpy(), columns=columns)

    def evaluate(self, rows: Batch) -> Evaluation:
        return Evaluation(
            rows,
            self._scores(rows, rows.x),
            self._scores(rows, ((self.median - self.mean) / self.std).expand_as(rows.x)),
        )

    def _scores(self, rows: Batch, outputs: Tensor) -> dict[str, float]:
        y, predicted = rows.y.double().numpy(), self.predictions(outputs)["prediction"].numpy()
        each = [
            error_scores(y[:, i], predicted[:, i], rows.weight.numpy(), self.common_ranges[i])
            for i in range(len(self.names))
        ]
        scores = {"loss": weighted_mean(self.row_loss(outputs, rows.y.double()), rows.weight)}
        for figure in dict.fromkeys(figure for target in each for figure in target):
            scores[figure] = float(np.mean([target[figure] for target in each if figure in target]))
        if len(self.names) > 1:
            scores |= {
                f"{figure}/{name}": value
                for name, target in zip(self.names, each, strict=True)
                for figure, value in target.items()
            }
        return scores
