"""Maximum Bayes boundary-ness training of a prototype classifier."""

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple, cast

import torch
from torch import Tensor, nn

from lit_cs._util import distributed
from lit_cs._util.stats import derived_seed, heavy_row_sample
from lit_cs.batch import Batch
from lit_cs.cross_fit import CrossFit
from lit_cs.data.requirements import DataRequirements, Serving
from lit_cs.description import DataDescription
from lit_cs.errors import require, warn
from lit_cs.mbb import Oriented, PosteriorEstimator
from lit_cs.mbb.start import best_temperature, start_by_k_means, start_with_relevance
from lit_cs.model.networks import prototypes_for
from lit_cs.nn.prototypes import Prototypes, RelevantPrototypes, nearest_prototypes
from lit_cs.tasks.classes import ClassTask
from lit_cs.tasks.own_code import MAKE_THE_MODEL, may_mix_rows, overrides, transforms_batches

_ROWS_FOR_RELEVANCE = 8192
_FOLDS_FOR_RELEVANCE = 5  # unless the data is cross-fitted
_ROWS_TO_COUNT_IN_FULL = 10


class _Rows(NamedTuple):
    """What one set of prototypes learns from, in its own space."""

    x: Tensor
    y: Tensor
    weight: Tensor


class PrototypeClassifier(ClassTask):
    """Answers the nearest prototype's class, and moves prototypes until classes are equally likely on the boundary.

    An epoch is one estimate of the posterior on the whole training set (step 1) and the descent that follows (step 2).
    The estimator sets their number, and the batch size plays no part. With `--data.folds`, one more set of prototypes
    trains without each fold. Those sets give the held-out scores, and are no part of the model.

    Args:
        loss: weighted is the original, whose weights of the segments have a gradient; simplified holds them constant.
        estimator: The posterior estimator, with the number of prototypes and steps. By default Oriented.
        relevance: Learn a scale for each column, and how many prototypes to use, up to the estimator's number.
    """

    needs_whole_set = True

    def __init__(
        self,
        *,
        loss: Literal["weighted", "simplified"] = "simplified",
        estimator: PosteriorEstimator | None = None,
        relevance: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(loss in ("weighted", "simplified"), f"loss is weighted or simplified, not {loss!r}")
        self.weighted_loss = loss == "weighted"
        self.estimator = estimator or Oriented()
        self.relevance = relevance
        self.automatic_optimization = False
        self._rows: list[_Rows] = []

    @property
    def prototypes(self) -> Prototypes:
        return cast(Prototypes, self.model.network)

    @property
    def _sets(self) -> list[Prototypes]:
        return cast(list[Prototypes], [self.prototypes, *self.fold_sets])

    def data_requirements(self, of_callback: DataRequirements) -> DataRequirements:
        return replace(super().data_requirements(of_callback), ranks=self.relevance)

    def serving(self, of_callback: Serving) -> Serving:
        return replace(of_callback, one_fold_batches=("val",) if may_mix_rows(self, PrototypeClassifier, "val") else ())

    @property
    def scores_are_log_odds(self) -> bool:
        return not (self.relevance or self.model.description.wants_calibration)

    def build(self, data: DataDescription) -> None:
        super().build(data)
        self.fold_sets = nn.ModuleList(self.build_network(data) for _ in range(data.folds))

    def build_network(self, data: DataDescription) -> Prototypes:
        return prototypes_for(data, self.estimator.prototypes, relevance=self.relevance)

    def forward(self, x: Tensor) -> Tensor:
        if not self.model.members.chooses:
            return self.model(x)
        x = self.model.standardizer(x)
        scores = torch.stack([one(x) for one in self.fold_sets], 1)
        return self.model.members.mean(self.model.members.taking_part(scores))

    def blueprint(self) -> dict[str, Any] | None:
        if overrides(self, PrototypeClassifier, MAKE_THE_MODEL):
            return None
        options = {"target": self.target_kind, "prototypes": self.estimator.prototypes, "relevance": self.relevance}
        return options | vars(self.model.target.decisions)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=1.0)  # the estimator scales each step

    def check_fit(self) -> None:
        super().check_fit()
        if self.model.description.folds and transforms_batches(self, PrototypeClassifier):
            warn(
                "prototypes get all folds in one batch: if your batch hook mixes rows, out-of-fold scores are too good"
            )
        require(
            getattr(self.trainer.precision_plugin, "scaler", None) is None,
            "prototypes train in full precision: use --trainer.precision 32",
        )
        if (fitting := self.prototypes.centres.shape[1]) < self.estimator.prototypes:
            warn(
                f"every class gets {fitting} prototypes, not {self.estimator.prototypes}: "
                "the smallest has no more training rows"
            )
        epochs = max(1, math.ceil(self.estimator.steps / self.estimator.estimate_every))
        limit = self.trainer.max_epochs
        self.trainer.fit_loop.max_epochs = epochs if limit in (None, -1) else min(epochs, limit or 0)
        self._rows = []

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        with torch.autocast(self.device.type, enabled=False):
            self._rows = self._rows or self._started_on(batch)
            seed = derived_seed(self.model.description.seed, "anchors", self.current_epoch)
            self._estimate_and_descend(torch.Generator().manual_seed(seed))

    def _started_on(self, batch: Batch) -> list[_Rows]:
        data = self.model.description
        rows = (batch.weight > 0).nonzero()[:, 0]
        weight = batch.weight[rows]
        if self.relevance:
            # A class of a few stray rows would otherwise choose the columns and the prototypes for all.
            weight = weight * (batch.y[rows].bincount() / _ROWS_TO_COUNT_IN_FULL).clamp(max=1).square()[batch.y[rows]]
            chosen, weight = heavy_row_sample(weight.cpu(), _ROWS_FOR_RELEVANCE, data.seed)
            rows = rows[chosen]
            weight = (weight / weight.mean()).to(batch.weight)
        x = self.model.standardizer(batch.x[rows])
        y = batch.y[rows]
        require(
            len(y.unique()) == data.num_outputs,
            "prototypes need rows of every class, and the weighting gives one class the weight 0",
        )
        folds = data.folds or _FOLDS_FOR_RELEVANCE
        held = CrossFit(self.data.folded(folds), folds).held_out(batch.index[rows]).T
        if not self.prototypes.started:
            start = start_with_relevance if self.relevance else start_by_k_means
            start(self._sets, x, y, weight, held, data)
            for tensor in self.state_dict().values():
                distributed.copy_from_first(tensor)
        learned = [slice(None), *~held[: data.folds]]
        return [_Rows(one.embed(x[own]), y[own], weight[own]) for one, own in zip(self._sets, learned, strict=True)]

    def _estimate_and_descend(self, generator: torch.Generator) -> None:
        estimator = self.estimator
        optimizer = cast(torch.optim.Optimizer, self.optimizers())
        first = self.current_epoch * estimator.estimate_every
        steps = range(first, min(first + estimator.estimate_every, estimator.steps))
        pairs = list(zip(self._sets, self._rows, strict=True)) if steps else []
        found = [(one, rows, estimator.estimate(one.in_use.detach(), *rows, generator)) for one, rows in pairs]
        if found and found[0][2] is None:
            warn(
                "too few rows lie along the boundary to estimate the posterior there, "
                "so the prototypes are kept as they are"
            )
        moving = [(one, rows, objective) for one, rows, objective in found if objective]
        if not moving:
            optimizer.step()  # moves nothing; Lightning saves no checkpoint of a run without steps
            return
        for step in steps:
            for one, _, objective in moving:
                loss, gap = objective.loss(one.in_use, weighted=self.weighted_loss)
                if step == first and one is self.prototypes:
                    self.cost_sensitive.log_metrics(
                        "train", {"loss": loss.item(), "boundaryness": 1 - gap.mean().item()}
                    )
                one.centres.grad = objective.step(torch.autograd.grad(loss, one.centres)[0], step / estimator.steps)
            optimizer.step()
        for one, rows, _ in moving:
            one.centres.grad = None
            require(one.centres.isfinite().all(), "the prototypes diverged: lower --model.estimator.step_size")
            if self.relevance:  # beyond the rows, a rank has no value in the table's units
                one.centres.detach().clamp_(rows.x.amin(0), rows.x.amax(0))
            # Step 2 is cheap, so every process runs it. This keeps rounding from driving them apart.
            distributed.copy_from_first(one.centres)

    def after_steps(self) -> None:
        """Drop the prototypes that win no row; or, where no scales were learned, fit a temperature."""
        with torch.autocast(self.device.type, enabled=False):
            for one, rows in zip(self._sets, self._rows, strict=True):
                if isinstance(one, RelevantPrototypes):
                    one.keep_winners(rows.x)
                else:
                    one.temperature.fill_(best_temperature(one.centres, *rows))

    def after_training(self) -> None:
        answers = nearest_prototypes(self._rows[0].x, self.prototypes.in_use)[0].argmax(1).unique()
        if len(answers) == 1:
            warn(f"the model collapsed: it answers {self.model.names[int(answers)]!r} for every training row")
