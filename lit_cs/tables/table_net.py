"""A network for tables."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from lit_cs.errors import require

# Periodic features start at zero and grow at this pace, so a small table stops early before it can overfit them.
_EMBEDDING_GAIN = 0.2


class TableNet(nn.Module):
    """An ensemble of small MLPs, on softly clipped inputs and learned periodic features of them.

    Clipping tames outliers, the periodic features let an MLP draw the sharp edges that trees do, and the ensemble
    averages out the luck of few rare rows. In training it returns every member's outputs, so each has its own loss.

    Args:
        input_shape: The shape of one row.
        num_outputs: The number of classes or targets.
        hidden_sizes: Each member's hidden layers.
        members: The size of the ensemble.
        frequencies: Periodic features for each input, which are mixed down to `embedding_size`.
        embedding_size: Learned features for each input. 0 turns them off.
        frequency_scale: The spread of the initial frequencies, in cycles per standard deviation.
        clip: The bound that inputs approach smoothly, in standard deviations.
        dropout: The dropout rate after each hidden layer.
    """

    takes_one_tensor = True

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        *,
        hidden_sizes: Sequence[int] = (64, 64),
        members: int = 8,
        frequencies: int = 12,
        embedding_size: int = 3,
        frequency_scale: float = 0.3,
        clip: float = 2.0,
        dropout: float = 0.15,
    ) -> None:
        super().__init__()
        require(
            min(members, frequencies, *hidden_sizes) > 0 and hidden_sizes,
            "TableNet needs members, frequencies and hidden layers",
        )
        require(clip > 0, f"clip must be positive, got {clip}")
        inputs = math.prod(input_shape)
        self.members = members
        self.clip = clip
        self.embedding = (
            _PeriodicEmbedding(inputs, frequencies, embedding_size, frequency_scale)
            if embedding_size
            else nn.Identity()
        )
        layers: list[nn.Module] = [nn.Linear(inputs * (1 + embedding_size), members * hidden_sizes[0], bias=False)]
        for before, after in pairwise([*hidden_sizes, num_outputs]):
            layers += [
                nn.BatchNorm1d(members * before),
                nn.SiLU(),
                nn.Dropout(dropout),
                _LinearPerMember(members, before, after),
            ]
        self.layers = nn.Sequential(*layers)
        self.bias = nn.Parameter(torch.zeros(members, num_outputs))

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        x = x * (1 + (x / self.clip).square()).rsqrt()
        outputs = self.layers(self.embedding(x)).unflatten(1, (self.members, -1)) + self.bias
        return outputs if self.training else outputs.mean(1)

    def head_parameters(self) -> list[nn.Parameter]:
        return [*self.layers[-1].parameters(), self.bias]


class _PeriodicEmbedding(nn.Module):
    def __init__(self, inputs: int, frequencies: int, size: int, scale: float) -> None:
        super().__init__()
        self.frequency = nn.Parameter(torch.randn(inputs, frequencies, 1) * scale)
        self.phase = nn.Parameter(torch.rand(inputs, frequencies, 1) * 2 * math.pi)
        self.mix = nn.Parameter(torch.zeros(inputs, size, frequencies))

    def forward(self, x: Tensor) -> Tensor:
        waves = torch.addcmul(self.phase, 2 * math.pi * self.frequency, x.T.contiguous()[:, None]).cos()
        return torch.cat([x, (_EMBEDDING_GAIN * self.mix @ waves).flatten(0, 1).T], dim=1)


class _LinearPerMember(nn.Module):
    """Rows hold the members' features side by side, so that one batch norm layer serves them all."""

    def __init__(self, members: int, before: int, after: int) -> None:
        super().__init__()
        self.weight = nn.Parameter((2 * torch.rand(members, before, after) - 1) / math.sqrt(before))

    def forward(self, x: Tensor) -> Tensor:
        return (x.unflatten(1, self.weight.shape[:2]).transpose(0, 1) @ self.weight).transpose(0, 1).flatten(1)
