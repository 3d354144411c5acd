"""A last layer that gives cosines, so that a class with many rows cannot win by the length of its weights."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from lit_cs.errors import require


class CosineLinear(nn.Module):
    """`scale` times the cosine between the input and each class's weights.

    >>> layer = CosineLinear(2, 3, scale=30)
    >>> bool(layer(100 * torch.randn(8, 2)).abs().max() <= 30.001)
    True
    """

    def __init__(self, in_features: int, out_features: int, *, scale: float = 30.0) -> None:
        super().__init__()
        require(scale > 0, f"a cosine head's scale must be positive, got {scale}")
        self.scale = scale
        self.weight = nn.Parameter(normalize(torch.randn(out_features, in_features)))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * linear(normalize(x, dim=-1), normalize(self.weight))


def with_cosine_head(network: nn.Module, outputs: int, scale: float) -> nn.Module:
    """Replace, in place, the last linear layer with this many outputs; or both of a distilled timm network."""
    linear_layers = [(name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Linear)]
    heads = [(name, layer) for name, layer in linear_layers if layer.out_features == outputs]
    require(
        heads,
        f"model.cosine_head replaces an nn.Linear that gives the {outputs:,} scores, and {type(network).__name__} has "
        "none. In a network of your own, use lit_cs.nn.CosineLinear",
    )
    classifiers = [one.get_classifier() for one in network.modules() if hasattr(one, "get_classifier")]  # type: ignore[operator]
    paired = {layer for pair in classifiers if isinstance(pair, tuple) for layer in pair}
    for name, layer in [(name, layer) for name, layer in heads if layer in paired] or heads[-1:]:
        head = CosineLinear(layer.in_features, outputs, scale=scale)
        if not name:
            return head
        network.set_submodule(name, head)
    return network
