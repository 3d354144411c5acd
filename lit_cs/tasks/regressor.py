"""Regression by a neural network."""

from collections.abc import Callable
from typing import Any, Literal, cast

import torch
from torch import Tensor

from lit_cs.batch import DataDescription, Scored
from lit_cs.errors import require
from lit_cs.losses import Absolute, Huber, Loss, Squared
from lit_cs.losses.base import as_loss
from lit_cs.metrics.figures import target_figures
from lit_cs.model import TrainedModel
from lit_cs.model.calibrators import TargetUnits
from lit_cs.stats import weighted_mean
from lit_cs.tasks.network import NetworkTask
from lit_cs.tasks.scoring import Evaluation


class Regressor(NetworkTask):
    """A neural regressor for one or several targets. Its scores are in standard deviations of each target.

    Args:
        loss: A name, a Loss, or a function of scores and standardized targets that gives each row's loss.
        huber_delta: Where the loss named huber turns linear, in standard deviations of the target.
    """

    needs_numeric_target = True
    target_mean: Tensor
    target_std: Tensor

    def __init__(
        self,
        *,
        loss: Literal["squared", "absolute", "huber"] | Loss | Callable[[Tensor, Tensor], Any] = "squared",
        huber_delta: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        named = {"squared": Squared(), "absolute": Absolute(), "huber": Huber(delta=huber_delta)}
        require(not isinstance(loss, str) or loss in named, f"loss is one of {', '.join(named)}, not {loss!r}")
        self.loss = named[loss] if isinstance(loss, str) else as_loss(loss)

    def build_model(self, data: DataDescription) -> TrainedModel:
        self.loss.setup(data)
        self.register_buffer("target_mean", torch.tensor(data.target_mean), persistent=False)
        self.register_buffer("target_std", torch.tensor(data.target_std), persistent=False)
        return TrainedModel(
            description=data,
            network=self.build_network(data),
            calibrator=TargetUnits(),
        )

    def standardized(self, y: Tensor) -> Tensor:
        """Targets on the scale of the scores, which a training step of your own must compare them on."""
        return (y - self.target_mean) / self.target_std

    def row_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        y = self.standardized(y)
        return super().row_losses(scores.to(y.dtype), y)

    def learn_from(self, rows: Scored, weighted: Scored) -> None:
        if self.trainer.state.fn == "fit" and self.model.description.wants_calibration:
            cast(TargetUnits, self.model.calibrator).fit_line(weighted, self.held_out_losses)

    def held_out_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        return self.row_losses(scores.to(self.target_mean), y.to(self.target_mean)).cpu().double()

    def validation_loss(self, rows: Scored) -> float:
        return self._loss(self.model.calibrator(rows.scores), rows)

    def _loss(self, predicted: Tensor, rows: Scored) -> float:
        scores = self.standardized(predicted.to(self.target_mean))
        return weighted_mean(self.held_out_losses(scores, rows.y), rows.weight)

    def evaluate(self, rows: Scored, model: TrainedModel) -> Evaluation:
        data, predicted = model.description, model.calibrator(rows.scores)
        figures, baseline = (
            {"loss": self._loss(answers, rows)} | target_figures(rows, answers, data)
            for answers in (predicted, predicted.new_tensor(data.target_median).expand_as(predicted))
        )
        own = self.own_metrics(predicted.squeeze(1), rows.y.double().squeeze(1), rows.weight, model.names)
        return Evaluation(rows, figures, baseline, "always median").overridden(own)
