"""A class for each pixel. Each pixel is calibrated and decided as a row of `Classes` is.

A training batch holds crops and their masks. A held-out image is scored whole, and is then kept as a weighted sample
of its pixels, to calibrate on, and as the counts of all its pixels by true and predicted class.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_cs._util.estimates import Estimate
from lit_cs._util.per_device import PerDevice
from lit_cs.batch import Batch, Scored
from lit_cs.decisions.formulas import columns_in
from lit_cs.decisions.options import OF_CLASSES, Decisions
from lit_cs.description import DataDescription
from lit_cs.errors import UserError, listed, require, warn
from lit_cs.losses import CrossEntropy
from lit_cs.losses.base import Loss
from lit_cs.losses.classes import ForClasses
from lit_cs.segmentation.dice import BestDice
from lit_cs.targets.base import Evaluation, RowLosses, RowWeights, Target
from lit_cs.targets.classes import Classes
from lit_cs.targets.outcomes import Outcomes

if TYPE_CHECKING:
    from lit_cs.weighting import Weighting

IGNORED = -100
"""In a batch's masks. torch's cross-entropy passes it over too."""

_TILE = 512
_TILE_MARGIN = 64
_COARSEST_STRIDE = 32
_VALUES_KEPT_OF_AN_IMAGE = 8192
_PIXELS_TO_FIT_ON = 200_000

Window = tuple[Any, slice, slice]


class _Kept(NamedTuple):
    """What a `Scored` row's y holds of a held-out image, beside the sampled pixels' scores."""

    classes: Tensor
    sampling_weight: Tensor
    confusion: Tensor


class Pixels(Target):
    """A class for each pixel.

    A batch's y is (rows, height, width) class numbers. A split's is each image's number of pixels of each class.
    """

    numeric = False
    one_score_a_row = False
    extensions: ClassVar = {
        "dataset": "lit_cs.segmentation.dataset",
        "predict": "lit_cs.segmentation.writer:write_masks",
        "analysis": "lit_cs.segmentation.analysis:PixelsView",
    }

    def __init__(self, data: DataDescription, decisions: Decisions) -> None:
        super().__init__(data, decisions)
        by_dice = not (decisions.rule or decisions.costs or decisions.requirements())
        # An image's pixels are far from independent, so a required recall comes with no promise.
        self.of_pixel = Classes(
            data, replace(decisions, rule=BestDice() if by_dice else decisions.rule, confidence=0.0)
        )
        self.calibrator = self.of_pixel.calibrator
        self.rule = self.of_pixel.rule
        self.costs = self.of_pixel.costs
        self.commonest = data.commonest_class
        self._sample_size = max(256, _VALUES_KEPT_OF_AN_IMAGE // (len(self.names) + 2))
        self._counted_by: dict[str, Any] | None = None
        self._ignored_then_class_weights = PerDevice([0.0, *data.summary["pixel_weights"]])

    # The data.

    @classmethod
    def read(cls, labels: np.ndarray, names: Sequence[str], split: str) -> Tensor:
        raise UserError("masks come through a DatasetModule or a SegmentationDataModule")

    @classmethod
    def check(cls, y: Tensor, names: Sequence[str]) -> None:
        require(
            y.shape[1:] == (len(names),) and y.dtype == torch.long,
            "the Segmenter needs masks: use configs/segmentation.yaml, or a DatasetModule of (image, mask)",
        )

    @classmethod
    def strata(cls, y: Tensor) -> np.ndarray:
        """Each image's rarest class."""
        return torch.where(y > 0, y.sum(0), torch.iinfo(y.dtype).max).argmin(1).numpy()

    @classmethod
    def default_weighting(cls) -> "Weighting":
        from lit_cs.weighting import InverseClassFrequency

        return InverseClassFrequency(power=0.5)

    @classmethod
    def weighting_of_rows(cls, weighting: "Weighting", temper: float) -> tuple["Weighting", float]:
        from lit_cs.segmentation.weighting import OfPixels

        require(weighting.by_class, f"a pixel's weight is its class's, which {type(weighting).__name__} does not give")
        return OfPixels(weighting, temper), 1.0

    @classmethod
    def describe(cls, names: list[str], weights: RowWeights) -> dict[str, Any]:
        require(not weights.from_epoch, "masks take no --data.weights_from_epoch: for two stages, use init_from")
        rows = weights.splits.train
        mass = rows.column_weight().double() @ rows.y.double()
        require(mass.count_nonzero() >= 2, "the training masks need pixels of two classes that are not ignored")
        if absent := [name for name, total in zip(names, mass, strict=True) if not total]:
            warn(f"no training pixel counts for class {listed(absent)}, so the model cannot learn it")
        weighting: Any = weights.weighting
        masked: Any = rows.x
        return {
            "class_names": names,
            "class_counts": rows.y.sum(0).tolist(),
            "class_priors": (mass / mass.sum()).tolist(),
            "class_weights": weighting.class_weights.tolist(),
            "summary": {"masks": masked.format.as_dict(), "pixel_weights": weighting.pixel_weights.tolist()},
        }

    @classmethod
    def as_vectors(cls, y: Tensor, names: Sequence[str]) -> Tensor:
        return y

    @classmethod
    def check_decisions(cls, decisions: Decisions) -> None:
        Classes.check_decisions(decisions)
        decisions.require_only((*OF_CLASSES, "class_priors", "calibrator", "rule"), cls.__name__)
        require(not columns_in(decisions.costs), "a pixel's costs are numbers, not columns")
        require(not decisions.class_priors, "class_priors is not for masks: give costs to move the decisions")

    # Training.

    @classmethod
    def default_loss(cls) -> RowLosses:
        return CrossEntropy()

    def position_weights(self, y: Tensor) -> Tensor:
        return self._ignored_then_class_weights.on(y.device)[(y + 1).clamp(min=0)]

    def scores(self, outputs: Tensor) -> Tensor:
        maps = outputs[:, None] if outputs.dim() == 3 else outputs
        if maps.dim() == 4 and maps.shape[1] == 1 and len(self.names) == 2:
            return torch.cat([torch.zeros_like(maps), maps], 1)
        if maps.dim() != 4 or maps.shape[1] != len(self.names):
            raise UserError(
                f"the network must return (rows, {len(self.names)}, height, width), but returned {tuple(outputs.shape)}"
            )
        return maps

    def row_losses(self, loss: Loss, scores: Tensor, y: Tensor) -> Tensor:
        if loss.is_binary_cross_entropy:
            scores = self.scores(scores)
            require(len(self.names) == 2, "binary cross-entropy is for two classes")
            return (loss(scores[:, 1] - scores[:, 0], (y == 1).to(scores)) * self.position_weights(y)).mean((1, 2))
        scores = self.scores(scores) if loss.is_row_by_row else scores
        _check_size(scores, y)
        if isinstance(loss, ForClasses) and type(loss) is not CrossEntropy:
            losses = loss(_by_pixel(scores), y.flatten().clamp(min=0)).view_as(y)
        else:
            losses = loss(scores, y)
        if losses.shape != y.shape:  # of a whole image or batch, as a Dice loss is
            return losses.expand(len(y)) if losses.dim() == 0 else losses
        return (losses * self.position_weights(y)).mean((1, 2))

    # Whole images.

    def score(self, network: Callable[[Any], Tensor], x: Any) -> Tensor:
        if torch.compiler.is_exporting():
            return self._padded_scores(network, x)
        scores = x.new_empty(len(x), len(self.names), *x.shape[2:], dtype=torch.promote_types(x.dtype, torch.float32))
        for window, part in self._tiles(network, x):
            scores[window] = part
        return scores

    def masks(self, network: Callable[[Any], Tensor], x: Tensor) -> Tensor:
        """(rows, height, width) class numbers on the CPU. Only one tile's scores are held at a time."""
        masks = torch.empty(len(x), *x.shape[2:], dtype=torch.int16)
        for window, part in self._tiles(network, x):
            require(part.isfinite().all(), "a prediction is not finite: an input is extreme or NaN")
            masks[window] = self.predictions(part.cpu().double())["prediction"]
        return masks

    def _tiles(self, network: Callable[[Any], Tensor], x: Tensor) -> Iterator[tuple[Window, Tensor]]:
        """The scores of a large image, tile by tile. Each tile is scored with a margin of its surroundings."""
        if not self.data.any_size:
            yield (..., slice(None), slice(None)), self._checked_scores(network, x)
            return
        for (rows, seen_rows, kept_rows), (columns, seen_columns, kept_columns) in product(*map(_spans, x.shape[2:])):
            scores = self._padded_scores(network, x[..., seen_rows, seen_columns])
            yield (..., rows, columns), scores[..., kept_rows, kept_columns]

    def _padded_scores(self, network: Callable[[Any], Tensor], x: Tensor) -> Tensor:
        """The scores of images that are padded, since many networks need sides that their strides divide."""
        if not self.data.any_size:
            return self._checked_scores(network, x)
        stride = math.gcd(_COARSEST_STRIDE, *self.data.input_shape[1:])
        height, width = x.shape[2:]
        # By indexing, since an export of `pad` or of a slice takes only the sizes that need padding too.
        padded = x
        for axis, size in ((2, height), (3, width)):
            repeating_the_last = torch.arange((size + stride - 1) // stride * stride, device=x.device).clamp(
                max=size - 1
            )
            padded = padded.index_select(axis, repeating_the_last)
        scores = self._checked_scores(network, padded)
        for axis, size in ((2, height), (3, width)):
            scores = scores.index_select(axis, torch.arange(size, device=x.device))
        return scores

    def _checked_scores(self, network: Callable[[Any], Tensor], x: Tensor) -> Tensor:
        scores = self.scores(network(x))
        _check_size(scores, x)
        return scores

    def predictions(self, scores: Tensor, amounts: Tensor | None = None) -> dict[str, Tensor]:
        rows, classes, height, width = scores.shape
        found = self.of_pixel.predictions(_by_pixel(scores))
        return {
            "probabilities": found["probabilities"].view(rows, height, width, classes).movedim(3, 1),
            "prediction": found["prediction"].view(rows, height, width),
        }

    def table(self, scores: Tensor, amounts: Tensor | None = None) -> pd.DataFrame:
        """Each image's `prediction`, an array of class numbers, and its number of pixels of each class."""
        masks = self.predictions(scores)["prediction"]
        table = self.columns(
            "pixels", torch.stack([mask.flatten().bincount(minlength=len(self.names)) for mask in masks])
        )
        table.insert(0, "prediction", list(masks.short().numpy()))
        return table

    # Held-out images.

    def held_out(self, scores: Tensor, batch: Batch) -> Scored:
        self._counted_by = copy.deepcopy(self.state())
        images = [self._reduced(*image) for image in zip(scores.cpu(), batch.y.cpu(), strict=True)]
        sampled_scores, kept = map(torch.stack, zip(*images, strict=True))
        return Scored(sampled_scores, kept, batch.weight, batch.index)

    def _reduced(self, scores: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        classes = len(self.names)
        counts = mask.flatten() >= 0
        y = mask.flatten()[counts]
        scores = scores.flatten(1).T[counts]
        if not len(y):
            return scores.new_zeros(self._sample_size, classes), torch.zeros(
                2 * self._sample_size + classes**2
            ).double()
        confusion = torch.zeros(classes**2, dtype=torch.long)
        can_decide = getattr(self.rule, "is_tuned", True)
        for part_scores, part_y in zip(scores.split(_TILE**2), y.split(_TILE**2), strict=True) if can_decide else ():
            answers = self.of_pixel.predictions(part_scores.double())["prediction"]
            confusion += (part_y * classes + answers).bincount(minlength=classes**2)
        # Half of the sample is spread evenly over the classes. Half goes where false alarms are likely.
        alarm = (1 - scores.softmax(1)[:, self.commonest]).nan_to_num(0.0).double() + 1e-9
        importance = 1 / (y.bincount()[y] * len(y.unique())).double() + alarm / alarm.sum()
        edges = importance.cumsum(0)
        points = (torch.arange(self._sample_size) + 0.5) * (edges[-1] / self._sample_size)
        chosen = torch.searchsorted(edges[:-1], points.double())
        sampling_weight = edges[-1] / (self._sample_size * importance[chosen])
        sampled = scores[chosen] if scores.isfinite().all() else torch.full_like(scores[chosen], torch.nan)
        return sampled, torch.cat([y[chosen].double(), sampling_weight, confusion.double()])

    def _kept(self, rows: Scored) -> _Kept:
        classes, sampling_weight, confusion = rows.y.tensor_split([self._sample_size, 2 * self._sample_size], 1)
        return _Kept(classes.long(), sampling_weight, confusion.unflatten(1, (len(self.names), -1)))

    def _sample(self, rows: Scored) -> Scored:
        """The sampled pixels as rows, with their sampling weights."""
        kept = self._kept(rows)
        stride = math.ceil(kept.classes.numel() / _PIXELS_TO_FIT_ON)
        # Each image starts at another of its pixels, since a sample is in the order of the image's rows.
        first = torch.arange(len(rows.y))[:, None] % stride
        chosen = torch.arange(self._sample_size) % stride == first
        weight = (kept.sampling_weight * rows.weight[:, None])[chosen]
        require(weight.any(), "every pixel of the held-out images is ignored")
        image = rows.units()[:, None].expand_as(chosen)[chosen]
        return Scored(rows.scores[chosen], kept.classes[chosen], weight, torch.arange(len(weight)), image)

    def sample_to_keep(self, rows: Scored) -> Scored | None:
        return self.of_pixel.sample_to_keep(self._sample(rows))

    def outcomes(self, rows: Scored) -> Outcomes | None:
        return self.of_pixel.outcomes(self._sample(rows))

    def skill(self, rows: Scored) -> tuple[str, Estimate] | None:
        return self.of_pixel.skill(rows if rows is self.kept else self._sample(rows))

    def regret(self, rows: Scored) -> tuple[str, Estimate] | None:
        return self.of_pixel.regret(self._sample(rows))

    def fit_calibrator(self, rows: Scored, weighted: Scored, losses: RowLosses) -> None:
        self.of_pixel.calibrator.fit(self._sample(rows))

    def fit_rule(self, rows: Scored) -> None:
        self.of_pixel.fit_rule(self._sample(rows))

    def validation_loss(self, weighted: Scored, losses: RowLosses) -> float:
        return self.of_pixel.validation_loss(self._sample(weighted), losses)

    def confusions(self, rows: Scored) -> Tensor:
        """(images, true, predicted): all pixels' counts or, if the rule has since changed, the sample's estimate."""
        kept = self._kept(rows)
        if repr(self._counted_by) == repr(self.state()):
            return kept.confusion
        answers = torch.stack([self.of_pixel.predictions(scores)["prediction"] for scores in rows.scores])
        pairs = kept.classes * len(self.names) + answers
        counts = torch.zeros_like(kept.confusion).flatten(1)
        return counts.scatter_add_(1, pairs, kept.sampling_weight).view_as(kept.confusion)

    def figures(self, rows: Scored) -> dict[str, float]:
        from lit_cs.segmentation.metrics import mask_metrics

        sample = self._sample(rows)
        confusion = torch.tensordot(rows.weight, self.confusions(rows), 1)
        log_probabilities = self.of_pixel.log_probabilities(sample.scores)
        costs = self.of_pixel.costs.fixed if self.costs.given else None
        return mask_metrics(confusion, sample, log_probabilities, self.names, self.commonest, costs)

    def evaluate(self, rows: Scored, losses: RowLosses, *, with_baseline: bool = True) -> Evaluation:
        return Evaluation(rows, self.figures(rows), baseline={}, baseline_name="")

    def held_out_table(self, rows: Scored) -> pd.DataFrame:
        confusions = self.confusions(rows)
        true = confusions.sum(2)
        predicted = confusions.sum(1)
        dice = 2 * confusions.diagonal(dim1=1, dim2=2) / (true + predicted)
        dice[:, self.commonest] = torch.nan
        counts = [
            self.columns(name, values.round().long()) for name, values in (("true_pixels", true), ("pixels", predicted))
        ]
        return pd.concat([pd.DataFrame({"dice": dice.nanmean(1).numpy()}), *counts], axis=1)

    def check_fit(self, *, validates: bool) -> None:
        require(not self.data.folds, "masks are not cross-fitted: give --data.folds 0, and a --data.val_fraction")
        self.of_pixel.check_fit(validates=validates or isinstance(self.rule, BestDice))

    def caveats(
        self, *, needs_calibrator: bool = False, validated: Tensor | None = None, tested: Scored | None = None
    ) -> Iterator[str]:
        if needs_calibrator and not self.of_pixel.calibrator.learned:
            yield "the probabilities are not calibrated, nor the thresholds tuned: raise --data.val_fraction"
        yield from self.of_pixel.caveats(tested=None if tested is None else self._sample(tested))

    def state(self) -> dict[str, Any]:
        return self.of_pixel.state()

    def restore(self, state: dict[str, Any]) -> None:
        self.of_pixel.restore(state)
        self.rule = self.of_pixel.rule
        self.kept = self.of_pixel.kept
        if self.kept is not None and isinstance(self.rule, BestDice) and not self.rule.learned:
            self.of_pixel.fit_rule(self.kept)
        require(
            self.of_pixel.rule.learned or not isinstance(self.rule, BestDice) or state["rule"]["kind"] == "BestDice",
            "the threshold for the best Dice score is tuned by a `fit` without costs or a required recall",
        )


def _by_pixel(scores: Tensor) -> Tensor:
    return scores.movedim(1, 3).flatten(0, 2)


def _check_size(scores: Tensor, image: Tensor) -> None:
    if scores.shape[-2:] != image.shape[-2:]:
        raise UserError(
            f"the network gave scores of {tuple(scores.shape[-2:])} pixels for an image of {tuple(image.shape[-2:])}: "
            "end it with an interpolation to the input's size"
        )


def _spans(length: int) -> Iterator[tuple[slice, slice, slice]]:
    """Along one side: each tile, the same with its margins, and where in those the tile lies."""
    for start in range(0, length, _TILE):
        first_seen = max(0, start - _TILE_MARGIN)
        stop = min(length, start + _TILE)
        yield slice(start, stop), slice(first_seen, stop + _TILE_MARGIN), slice(start - first_seen, stop - first_seen)
