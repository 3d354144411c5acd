"""What `CostSensitive` does for a blend: fit the learners before the first epoch, and their shares after each."""

import logging

import torch
from torch import Tensor

from lit_cs.batch import Scored
from lit_cs.callbacks.calibration import HeldOutScores, levelled
from lit_cs.data import WeightedDataModule
from lit_cs.data.held_out import balanced_sample
from lit_cs.errors import require, warn
from lit_cs.model import TrainedModel
from lit_cs.model.learner import Fitted
from lit_cs.tables.blend.fold_data import FoldData
from lit_cs.tables.blend.kinds import blend_of
from lit_cs.tables.blend.model import NETWORK, Blend
from lit_cs.targets import Target
from lit_cs.targets.base import RowLosses

log = logging.getLogger(__name__)

_SCORES_FOR_SHARES = 2**17
_LEAST_ROWS_FOR_SHARES = 4096
_ROWS_AT_ONCE = 2**14


class Blending:
    """Fits a blend, and caches its learners' held-out scores, which do not change between epochs."""

    def __init__(self, blend: Blend) -> None:
        self.blend = blend
        self.scores: dict[str, Tensor] = {}
        """Each learner's own held-out scores in the last validation, the network's included."""
        self._taking_part: list[str] = []
        self._by_fold: dict[str, Tensor] = {}
        self._scored_by: dict[str, list[list[Fitted]]] = {}
        self._rows: object = None
        self._index = torch.zeros(0, dtype=torch.long)

    def start(self, model: TrainedModel, data: WeightedDataModule, obstacle: str | None) -> None:
        """Fit the learners that a checkpoint has not restored. With an `obstacle`, the network stays alone."""
        blend = self.blend
        blend.is_final = False
        obstacle = obstacle or _obstacle(model, data)
        fold_data = None if obstacle else FoldData(data, model.target, blend.monotone)
        if fold_data is None or not fold_data.is_enough:
            obstacle = obstacle or "the rows are too few"
            require(not blend.monotone, f"model.monotone needs learners beside the network, but {obstacle}")
            warn(f"the network trains alone, with no blend, since {obstacle}. --model.blend '[]' says so")
            return
        for name, learner in blend.learners.items():
            if blend.monotone and not learner.keeps_directions:
                continue
            if refusal := fold_data.refusal(learner):
                log.info("The blend leaves out %s: %s", learner.title, refusal)
                continue
            if name not in blend.fitted:
                blend.add(learner, fold_data.fitted(learner, shared_out=True))
            self._taking_part.append(name)
        if blend.monotone:
            require(self._taking_part, "model.monotone: no learner in model.blend can keep a direction")
            titles = " and ".join(blend.learners[name].title for name in self._taking_part)
            if not blend.shares:  # so that even a model that was never validated keeps them
                outputs = model.target.num_outputs(model.description)
                blend.shares = {name: [1 / len(self._taking_part)] * outputs for name in self._taking_part}
            log.info("A network cannot keep model.monotone, so the model blends only %s", titles)
            _say_directions(model.target, blend.monotone)

    @property
    def is_needed(self) -> bool:
        return bool(self._taking_part or self.blend.in_use)

    def for_restored(self, blend: Blend) -> "Blending":
        """What to use after loading a checkpoint: this object and its scores, only if the learners are the same."""
        is_same = blend is self.blend and all(
            _are_equal(blend.fitted.get(name), one) for name, one in self._scored_by.items()
        )
        return self if is_same else Blending(blend)

    def blended(
        self,
        model: TrainedModel,
        data: WeightedDataModule,
        of_network: HeldOutScores,
        losses: RowLosses,
        *,
        refit: bool,
    ) -> HeldOutScores:
        """The same held-out rows with the blend's scores. With `refit`, its shares are first fitted to them."""
        self._score(model, data, of_network.weighted)
        if refit:
            self._fit_shares(model, of_network.weighted, losses)
        scores = self.blend.mixed(self.scores)
        by_fold = of_network.by_fold
        return HeldOutScores(
            of_network.weighted._replace(scores=scores),
            of_network.by_column._replace(scores=scores),
            None if by_fold is None else self.blend.mixed(self._by_fold | {NETWORK: by_fold}).double(),
        )

    def _score(self, model: TrainedModel, data: WeightedDataModule, of_network: Scored) -> None:
        """Score the held-out rows with each learner, unless their scores of the same rows are cached."""
        names = self._taking_part or list(self.blend.fitted)
        index = of_network.index
        x = (data.splits.val or data.splits.train).x
        if not (x is self._rows and index.equal(self._index) and set(names) <= set(self._by_fold)):
            self._index = index
            self._scored_by = {name: self.blend.fitted[name] for name in names}
            self._rows = x
            self._by_fold = {
                name: torch.cat(
                    [self.blend.by_fold(name, x[rows], model.target) for rows in index.split(_ROWS_AT_ONCE)]
                )
                for name in names
            }
        fold = data.cross_fit.fold[index] if data.cross_fit else torch.zeros_like(index)
        self.scores = {}
        for name in names:
            own = of_network._replace(scores=self._by_fold[name][torch.arange(len(index)), fold].double())
            self.scores[name] = levelled(HeldOutScores(own, own, self._by_fold[name]), data).weighted.scores
        self.scores[NETWORK] = of_network.scores

    def _fit_shares(self, model: TrainedModel, weighted: Scored, losses: RowLosses) -> None:
        names = [name for name in self.scores if name != NETWORK or not self.blend.monotone]
        choices = blend_of(model.target)
        weight, losses = choices.objective(weighted, losses)
        limit = max(_LEAST_ROWS_FOR_SHARES, _SCORES_FOR_SHARES // weighted.scores.shape[1])
        rows, sampling_weight = balanced_sample(type(model.target), weighted.y, weight, limit, model.description.seed)
        scores = torch.stack([self.scores[name][rows] for name in names])
        selections = [_selections(self.blend, name) for name in names]
        shares = choices.shares(scores, weighted.y[rows], weight[rows] * sampling_weight, losses, selections)
        self.blend.shares = {NETWORK: [0.0] * scores.shape[2]} | dict(zip(names, shares.tolist(), strict=True))


def _are_equal(first: list[list[Fitted]] | None, second: list[list[Fitted]]) -> bool:
    tensors = [
        [values for fold in one for fitted in fold for values in fitted.values()] for one in (first or [], second)
    ]
    return len(tensors[0]) == len(tensors[1]) and all(a.cpu().equal(b.cpu()) for a, b in zip(*tensors, strict=True))


def _selections(blend: Blend, name: str) -> int:
    """The number of choices made by held-out rows: the network's best epoch, or a learner's last round in each fold."""
    if name == NETWORK:
        return 1
    return len(blend.fitted[name]) if blend.learners[name].stops_early else 0


def _say_directions(target: Target, monotone: dict[str, int]) -> None:
    moves = [f"never {'falls' if sign > 0 else 'rises'} with {name!r}" for name, sign in monotone.items()]
    log.info("So %s %s", blend_of(target).what_is_monotone(), ", and ".join(moves))


def _obstacle(model: TrainedModel, data: WeightedDataModule) -> str | None:
    description = model.description
    if description.inputs == "parts" or len(description.input_shape) != 1:
        return "learners take rows of numbers"
    if not model.target.problems(data.splits.train.y[:1]):
        return f"learners do not take {type(model.target).__name__}"
    if not data.validates:
        return "the shares are fitted on held-out rows, and there are none"
    return None
