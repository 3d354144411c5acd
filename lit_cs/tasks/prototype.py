"""Maximum Bayes boundary-ness training of a prototype classifier."""

import math
from typing import Any, Literal, cast

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy

from lit_cs import distributed
from lit_cs.batch import Batch, DataDescription
from lit_cs.errors import listed, require, warn
from lit_cs.mbb import Oriented, PosteriorEstimator
from lit_cs.mbb.start import k_means_start
from lit_cs.nn.prototypes import Prototypes, nearest_prototypes
from lit_cs.stats import derived_seed, heavy_row_sample, weighted_mean
from lit_cs.tasks.classes import ClassTask

_TEMPERATURE_ROWS = 20_000
_LOG_TEMPERATURE_RANGE = (-5.0, 10.0)


class PrototypeClassifier(ClassTask):
    """Answers the nearest prototype's class, and moves prototypes until classes are equally likely on the boundary.

    An epoch is one estimate of the posterior on the whole training set (step 1) and the descent that follows (step 2).
    The estimator sets their number, and the batch size plays no part.

    Args:
        loss: weighted is the original, whose weights of the segments have a gradient; simplified holds them constant.
        estimator: The posterior estimator, with the number of prototypes and steps. By default Oriented.
    """

    needs_whole_set = True

    def __init__(
        self,
        *,
        loss: Literal["weighted", "simplified"] = "simplified",
        estimator: PosteriorEstimator | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(loss in ("weighted", "simplified"), f"loss is weighted or simplified, not {loss!r}")
        self.weighted_loss, self.estimator = loss == "weighted", estimator or Oriented()
        self.automatic_optimization = False
        self._rows: tuple[Tensor, Tensor, Tensor] | None = None

    @property
    def prototypes(self) -> Prototypes:
        return cast(Prototypes, self.model.network)

    def build_network(self, data: DataDescription) -> Prototypes:
        absent = [name for name, prior in zip(data.class_names, data.class_priors, strict=True) if not prior]
        require(not absent, f"prototypes need a training row of every class, and none counts for {listed(absent)}")
        return Prototypes(
            data.num_outputs, min(self.estimator.prototypes, *data.class_counts), math.prod(data.input_shape)
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=1.0)  # the estimator scales each step

    def on_fit_start(self) -> None:
        super().on_fit_start()
        require(
            getattr(self.trainer.precision_plugin, "scaler", None) is None,
            "prototypes train in full precision: use --trainer.precision 32",
        )
        if (fitting := self.prototypes.centres.shape[1]) < self.estimator.prototypes:
            warn(
                f"every class gets {fitting} prototypes, not {self.estimator.prototypes}: "
                "the smallest has no more training rows"
            )
        epochs, limit = max(1, math.ceil(self.estimator.steps / self.estimator.estimate_every)), self.trainer.max_epochs
        self.trainer.fit_loop.max_epochs = epochs if limit in (None, -1) else min(epochs, limit or 0)
        self._rows = None

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        assert self.description is not None
        with torch.autocast(self.device.type, enabled=False):
            if self._rows is None:
                counting = batch.weight > 0
                self._rows = (
                    self.model.standardizer(batch.x[counting]).flatten(1),
                    batch.y[counting],
                    batch.weight[counting],
                )
            if not self.prototypes.started:
                self._start(*self._rows, derived_seed(self.description.seed, "k-means"))
            generator = torch.Generator().manual_seed(
                derived_seed(self.description.seed, "anchors", self.current_epoch)
            )
            self._estimate_and_descend(*self._rows, generator)

    def _start(self, x: Tensor, y: Tensor, weight: Tensor, seed: int) -> None:
        classes, per_class, _ = self.prototypes.centres.shape
        require(
            len(y.unique()) == classes,
            "prototypes need rows of every class, and the weighting gives one class the weight 0",
        )
        centres = k_means_start(x, y, weight, classes, per_class, seed)
        distributed.copy_from_first(centres)
        self.prototypes.start_at(centres)

    def _estimate_and_descend(self, x: Tensor, y: Tensor, weight: Tensor, generator: torch.Generator) -> None:
        centres, estimator, optimizer = (
            self.prototypes.centres,
            self.estimator,
            cast(torch.optim.Optimizer, self.optimizers()),
        )
        first = self.current_epoch * estimator.estimate_every
        steps = range(first, min(first + estimator.estimate_every, estimator.steps))
        objective = estimator.estimate(centres.detach(), x, y, weight, generator) if steps else None
        if objective is None:
            if steps:
                warn(
                    "too few rows lie along the boundary to estimate the posterior there, "
                    "so the prototypes are kept as they are"
                )
            optimizer.step()  # moves nothing; Lightning saves no checkpoint of a run without steps
            return
        for step in steps:
            loss, gap = objective.loss(centres, weighted=self.weighted_loss)
            if step == first:
                self.log_figures("train", {"loss": loss.item(), "boundaryness": 1 - gap.mean().item()})
            (gradient,) = torch.autograd.grad(loss, centres)
            centres.grad = objective.step(gradient, step / estimator.steps)
            optimizer.step()
        centres.grad = None
        require(centres.isfinite().all(), "the prototypes diverged: lower --model.estimator.step_size")
        # Step 2 is cheap, so every process runs it. This keeps rounding from driving them apart.
        distributed.copy_from_first(centres)

    def calibrate(self) -> None:
        """Fit the temperature that minimises the weighted log loss."""
        assert self._rows is not None
        x, y, weight = self._rows
        rows, weight = heavy_row_sample(weight.cpu(), _TEMPERATURE_ROWS)
        with torch.autocast(self.device.type, enabled=False):
            scores, y = nearest_prototypes(x[rows], self.prototypes.centres)[0].cpu().double(), y[rows].cpu()
        best = minimize_scalar(
            lambda log_temperature: weighted_mean(
                cross_entropy(scores / math.exp(log_temperature), y, reduction="none"), weight
            ),
            bounds=_LOG_TEMPERATURE_RANGE,
            method="bounded",
            options={"xatol": 1e-8},
        )
        self.prototypes.temperature.fill_(math.exp(best.x))

    def on_train_end(self) -> None:
        super().on_train_end()
        assert self._rows is not None
        answers = nearest_prototypes(self._rows[0], self.prototypes.centres)[0].argmax(1).unique()
        if len(answers) == 1:
            warn(f"the model collapsed: it answers {self.model.names[int(answers)]!r} for every training row")
