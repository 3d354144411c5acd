"""Images with their masks: crops of them for training, and whole ones for scoring."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from lit_cs.batch import Batch
from lit_cs.data.rows import Rows
from lit_cs.data.self_served import SelfServed
from lit_cs.errors import require
from lit_cs.nn import Standardizer
from lit_cs.segmentation.format import MaskFormat
from lit_cs.segmentation.target import IGNORED

_PLACES_PER_CROP = 8
_IMAGES_TO_STANDARDIZE_BY = 512
_PIXELS_OF_EACH = 1024


class MaskedImages(SelfServed):
    """Images with their masks. A subclass writes `read`. With a `crop_size`, the images may have any sizes."""

    def __init__(self, count: int, mask_format: MaskFormat, crop_size: int | None) -> None:
        require(crop_size is None or crop_size > 0, f"crop_size must be positive, got {crop_size}")
        self.numbers = torch.arange(count)
        self.format = mask_format
        self.crop_size = crop_size

    @abstractmethod
    def read(self, number: int) -> tuple[Tensor, Tensor]:
        """A (channels, height, width) float image, and its (height, width) class numbers."""

    def pair(self, row: int) -> tuple[Tensor, Tensor]:
        return self.read(int(self.numbers[row]))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return torch.stack([self.pair(row)[0] for row in rows.tolist()])

    def take(self, rows: Tensor) -> Self:
        some = copy.copy(self)
        some.numbers = self.numbers[rows]
        return some

    def describe(self) -> dict[str, Any]:
        channels, height, width = self.pair(0)[0].shape
        shape = [channels, self.crop_size or height, self.crop_size or width]
        return {"input_shape": shape, "any_size": self.crop_size is not None}

    def reader(
        self, rows: Rows, standardizer: Any, augmentation: Sequence[Any] = (), weighting: Any = None
    ) -> "MaskReader":
        return MaskReader(rows, standardizer, augmentation, weighting and weighting.pixel_weights)

    def fit_standardizer(self, unfitted: Standardizer, rows: Rows, weighting: Any) -> Standardizer:
        """One mean and scale for each channel, from a sample of the pixels that are not ignored."""
        class_weights = weighting.pixel_weights if weighting else torch.ones(rows.y.shape[1])
        generator = torch.Generator().manual_seed(0)
        pixels = []
        weights = []
        column = rows.column_weight()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            for row in torch.randperm(len(rows), generator=generator)[:_IMAGES_TO_STANDARDIZE_BY].tolist():
                image, mask = self.pair(row)
                chosen = torch.randint(mask.numel(), (_PIXELS_OF_EACH,), generator=generator)
                pixels.append(image.flatten(1).T[chosen])
                weights.append(_weights_of(mask.flatten()[chosen], class_weights) * mask.numel() * column[row])
        fitted = unfitted.fit(torch.cat(pixels), torch.cat(weights))
        fitted.mean = fitted.mean.view(-1, 1, 1)
        fitted.scale = fitted.scale.view(-1, 1, 1)
        return fitted


@dataclass
class MaskReader:
    """Makes a step's batch of whole images or, given the `pixel_weights` of training, of crops.

    A crop is drawn in proportion to its pixels' weight with all classes balanced, and its row's weight undoes that.
    So the rare classes are seen often, while the loss is on average that of all pixels under `pixel_weights`.
    """

    rows: Rows
    standardizer: Any = None
    augmentation: Sequence[Any] = ()
    pixel_weights: Tensor | None = None

    def __post_init__(self) -> None:
        from torchvision.transforms import v2

        from lit_cs.data.mixing import mixes_rows

        wrong = [one for one in self.augmentation if not isinstance(one, v2.Transform) or mixes_rows(one)]
        require(
            not wrong,
            "an image and its mask must move together: give torchvision.transforms.v2's, but no MixUp or CutMix",
        )
        self._balanced = 1 / self.rows.y.sum(0).clamp(min=1).double()

    def __getitem__(self, step: Any) -> Batch:
        images: Any = self.rows.x
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(step.seed)
            pairs = [images.pair(row) for row in step.rows.clamp(min=0).tolist()]
            factors = [1.0] * len(pairs)
            if self.pixel_weights is not None:
                pairs, factors = map(list, zip(*(self._for_training(*pair) for pair in pairs), strict=True))
        require(len({mask.shape for _, mask in pairs}) == 1, "the images differ in size: give a crop_size")
        x, y = map(torch.stack, zip(*pairs, strict=True))
        x = self.standardizer(x) if self.standardizer else x
        return Batch(x, y.long(), step.weight * torch.tensor(factors), step.rows)

    def _for_training(self, image: Tensor, mask: Tensor) -> tuple[tuple[Tensor, Tensor], float]:
        assert self.pixel_weights is not None
        size = self.rows.x.crop_size  # type: ignore[union-attr]
        if size and min(mask.shape) < size:
            sides = (0, max(0, size - mask.shape[1]), 0, max(0, size - mask.shape[0]))
            image = pad(image, sides, mode="replicate")
            mask = pad(mask, sides, value=IGNORED)
        # The row's weight holds its pixels' total, and the loss is about to weight each pixel again.
        mean_weight = float(_weights_of(mask, self.pixel_weights).mean())
        factor = 1 / mean_weight if mean_weight else 0.0
        if size:
            top, left, correction = self._crop(mask, size)
            image = image[:, top : top + size, left : left + size]
            mask = mask[top : top + size, left : left + size]
            factor *= correction
        return self._augmented(image, mask), factor

    def _crop(self, mask: Tensor, size: int) -> tuple[int, int, float]:
        """A crop's corner, and how much more seldom than the average it is drawn."""
        stride = max(1, size // _PLACES_PER_CROP)
        cells = avg_pool2d(_weights_of(mask, self._balanced / self._balanced.min())[None], stride)
        chances = avg_pool2d(cells, size // stride, stride=1)[0] + 1e-9
        place = int(torch.searchsorted(chances.flatten().cumsum(0)[:-1], torch.rand(()) * chances.sum()))
        corner = torch.tensor(divmod(place, chances.shape[1])) * stride + torch.randint(stride, (2,)) - stride // 2
        top, left = corner.clamp(min=0).minimum(torch.tensor(mask.shape) - size).tolist()
        return top, left, float(chances.mean() / chances.flatten()[place])

    def _augmented(self, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        from torchvision import tv_tensors

        if not self.augmentation:
            return image, mask
        # Shifted by one, so that the corners which a transform fills with 0 are ignored.
        pair = tv_tensors.Image(image), tv_tensors.Mask((mask + 1).clamp(min=0))
        for transform in self.augmentation:
            pair = transform(*pair)
        moved_image, shifted = (part.as_subclass(Tensor) for part in pair)
        require(moved_image.shape == image.shape, f"augmentation must keep a crop's shape {tuple(image.shape)}")
        return moved_image, torch.where((shifted > 0) & (shifted <= len(self._balanced)), shifted - 1, IGNORED)


def _weights_of(mask: Tensor, class_weights: Tensor) -> Tensor:
    with_ignored = torch.cat([class_weights.new_zeros(1), class_weights]).float()
    return with_ignored.index_select(0, (mask.flatten().int() + 1).clamp_(min=0)).view(mask.shape)
