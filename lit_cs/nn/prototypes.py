"""The multi-prototype classifier."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

_CHUNK_ROWS = 8192
_DROPPED = -1e30


def prototype_scores(x: Tensor, centres: Tensor) -> Tensor:
    """x.a - |a|^2 / 2 for each row x and each of the (class, prototype) `centres` a: the nearest scores highest."""
    flat = centres.flatten(0, 1)
    return torch.addmm(flat.square().sum(1), x, flat.T, beta=-0.5).unflatten(1, centres.shape[:2])


@torch.no_grad()
def nearest_prototypes(x: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """For each row and class, the best prototype's score and its number within the class."""
    scores, numbers = zip(*(prototype_scores(chunk, centres).max(2) for chunk in x.split(_CHUNK_ROWS)), strict=True)
    return torch.cat(scores), torch.cat(numbers)


class Prototypes(nn.Module):
    """Scores each class by its nearest prototype, divided by one temperature."""

    scales: Tensor
    kept: Tensor
    start: Tensor
    started: Tensor
    temperature: Tensor

    def __init__(self, num_classes: int, per_class: int, num_features: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.zeros(num_classes, per_class, num_features))
        self.register_buffer("start", torch.zeros_like(self.centres))
        self.register_buffer("started", torch.tensor(False))
        self.register_buffer("temperature", torch.tensor(1.0))
        self.register_buffer("scales", torch.ones(num_features), persistent=False)
        self.register_buffer("kept", torch.ones(num_classes, per_class, dtype=torch.bool), persistent=False)

    @torch.no_grad()
    def start_at(self, centres: Tensor) -> None:
        self.centres.copy_(centres)
        self.start.copy_(centres)
        self.started.fill_(True)

    @property
    def in_use(self) -> Tensor:
        """The centres that training moves."""
        return self.centres

    def embed(self, x: Tensor) -> Tensor:
        """Standardized inputs, in the space of the centres."""
        return x.flatten(1)

    def each_score(self, x: Tensor) -> Tensor:
        """(rows, class, prototype)"""
        return prototype_scores(self.embed(x), self.centres)

    def forward(self, x: Tensor) -> Tensor:
        return self.each_score(x).amax(2) / self.temperature


class RelevantPrototypes(Prototypes):
    """Prototypes in a space where each input has a learned scale, and of which only some are kept.

    A number enters as its weighted rank, and an input with two values as those two apart by 2, so that neither a heavy
    tail nor a rare category can swamp the distance.
    """

    source: Tensor
    unit: Tensor
    count: Tensor

    def __init__(self, num_classes: int, most: int, standardizer: Mapping[str, Tensor], num_features: int) -> None:
        super().__init__(num_classes, most, num_features)
        ranked = standardizer.get("ranked", torch.arange(0))
        source = torch.arange(num_features)
        source[ranked] = num_features + torch.arange(len(ranked))
        self.register_buffer("source", source, persistent=False)
        self.register_buffer("unit", torch.ones(num_features))
        self.register_buffer("scales", self.scales)  # now saved, as is `kept`
        self.register_buffer("count", torch.tensor(most))
        self.register_buffer("kept", self.kept)

    def fit_units(self, x: Tensor) -> Tensor:
        """Learn them from standardized training rows, and return those rows before the scales."""
        spread = (x.amax(0) - x.amin(0))[self.source]
        self.unit.copy_(torch.where((self.source < len(self.source)) & (spread > 0), 2 / spread, 1.0))
        return x[:, self.source] * self.unit

    @torch.no_grad()
    def start_scaled(self, scales: Tensor, centres: Tensor) -> None:
        self.scales.copy_(scales)
        self.count.fill_(centres.shape[1])
        self.start_at(nn.functional.pad(centres * scales, (0, 0, 0, self.centres.shape[1] - centres.shape[1])))

    @torch.no_grad()
    def keep_winners(self, embedded: Tensor) -> None:
        """Keep the prototypes that are nearest to some of these rows, and at least one of each class."""
        scores = prototype_scores(embedded, self.in_use)
        wins = torch.zeros_like(self.kept, dtype=torch.long)
        won = scores.flatten(1).argmax(1).bincount(minlength=scores[0].numel())
        wins[:, : scores.shape[2]] = won.view_as(scores[0])
        self.kept.copy_((wins > 0).scatter(1, wins.argmax(1, keepdim=True), True))

    @property
    def in_use(self) -> Tensor:
        return self.centres[:, : int(self.count)]

    def embed(self, x: Tensor) -> Tensor:
        return x[:, self.source] * (self.unit * self.scales)

    def each_score(self, x: Tensor) -> Tensor:
        scores = super().each_score(x)
        return scores.masked_fill(~self.kept, max(_DROPPED, torch.finfo(scores.dtype).min))
