"""Small networks, written with ordinary batch norm: a task converts it.

A layer in front of batch norm has no bias. Its gradient would be rounding noise, which Adam amplifies.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from lit_cs.errors import require


class MLP(nn.Sequential):
    """Linear, batch norm and ReLU for each hidden layer.

    Args:
        input_shape: The shape of one row.
        num_outputs: The number of classes or targets.
        hidden_sizes: The hidden layers' widths. With none, the model is linear.
        dropout: The dropout rate after each hidden layer.
    """

    takes_one_tensor = True

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        *,
        hidden_sizes: Sequence[int] = (128, 128),
        dropout: float = 0.0,
    ) -> None:
        require(all(size > 0 for size in hidden_sizes), f"hidden_sizes must be positive, got {list(hidden_sizes)}")
        sizes = [math.prod(input_shape), *hidden_sizes]
        layers: list[nn.Module] = [nn.Flatten()]
        for before, after in pairwise(sizes):
            layers += [nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU(), nn.Dropout(dropout)]
        super().__init__(*layers, nn.Linear(sizes[-1], num_outputs))


class CNN(nn.Sequential):
    """Stride-2 convolutions with batch norm and ReLU, for small images.

    Args:
        input_shape: The channels, height and width of one image.
        num_outputs: The number of classes or targets.
        channels: Each convolution's output channels.
        dropout: The dropout rate before the last layer.
    """

    takes_one_tensor = True

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        *,
        channels: Sequence[int] = (16, 32, 64),
        dropout: float = 0.0,
    ) -> None:
        require(len(input_shape) == 3, f"CNN needs images, but a row has shape {tuple(input_shape)}; use MLP")
        depth, height, width = input_shape
        layers: list[nn.Module] = []
        for size in channels:
            layers += [nn.Conv2d(depth, size, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(size), nn.ReLU()]
            depth = size
            height = math.ceil(height / 2)
            width = math.ceil(width / 2)
        super().__init__(*layers, nn.Flatten(), nn.Dropout(dropout), nn.Linear(depth * height * width, num_outputs))


class SmallResNet(nn.Sequential):
    """The ResNet for 32-pixel images of He et al. 2016, with 16, 32 and 64 channels and shortcuts without parameters.

    Args:
        input_shape: The channels, height and width of one image.
        num_outputs: The number of classes or targets.
        depth: The number of layers: 8, 14, 20, 26, 32, ...
    """

    takes_one_tensor = True

    def __init__(self, input_shape: Sequence[int], num_outputs: int, *, depth: int = 32) -> None:
        require(len(input_shape) == 3, f"SmallResNet needs images, but a row has shape {tuple(input_shape)}")
        require(depth >= 8 and depth % 6 == 2, f"depth must be 8, 14, 20, ..., got {depth}")
        widths = [16, *(width for width in (16, 32, 64) for _ in range(depth // 6))]
        blocks = [_Residual(before, after) for before, after in pairwise(widths)]
        pooled = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, num_outputs)]
        super().__init__(*_normed_convolution(input_shape[0], 16), nn.ReLU(), *blocks, *pooled)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.stride = after // before
        self.added = after - before
        self.layers = nn.Sequential(
            *_normed_convolution(before, after, self.stride), nn.ReLU(), *_normed_convolution(after, after)
        )

    def forward(self, x: Tensor) -> Tensor:
        shortcut = nn.functional.pad(x[..., :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.added))
        return (self.layers(x) + shortcut).relu()


def _normed_convolution(before: int, after: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, stride, padding=1, bias=False), nn.BatchNorm2d(after)]
