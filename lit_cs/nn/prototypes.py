"""The multi-prototype classifier."""

import torch
from torch import Tensor, nn

_CHUNK_ROWS = 8192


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

    start: Tensor
    started: Tensor
    temperature: Tensor

    def __init__(self, num_classes: int, per_class: int, num_features: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.zeros(num_classes, per_class, num_features))
        self.register_buffer("start", torch.zeros_like(self.centres))
        self.register_buffer("started", torch.tensor(False))
        self.register_buffer("temperature", torch.tensor(1.0))

    @torch.no_grad()
    def start_at(self, centres: Tensor) -> None:
        self.centres.copy_(centres)
        self.start.copy_(centres)
        self.started.fill_(True)

    def forward(self, x: Tensor) -> Tensor:
        return prototype_scores(x.flatten(1), self.centres).amax(2) / self.temperature
