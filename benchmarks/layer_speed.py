"""Weighted batch norm against nn.BatchNorm, forward and backward: alone, in a U-Net and in a ResNet-18."""

import argparse
import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
from common import race
from torch import Tensor, nn
from torchvision.models import resnet18

from lit_cs.nn import UNet, convert_batchnorm, sample_weights


def saved_bytes(forward: Callable[[], Tensor]) -> int:
    sizes = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    return sum(sizes.values())


def compare(label: str, plain: nn.Module, x: Tensor, calls: int, half: bool = False) -> None:
    weighted = convert_batchnorm(copy.deepcopy(plain))
    weight = torch.rand(len(x), device=x.device)
    upstream = torch.randn_like(plain(x))

    def forward(network: nn.Module) -> Tensor:
        if not half:
            return network(x)
        with torch.autocast(x.device.type, torch.bfloat16):
            return network(x).float()

    def step(network: nn.Module) -> Callable[[], object]:
        inputs = [x] * x.requires_grad + list(network.parameters())
        return lambda: torch.autograd.grad(forward(network), inputs, upstream)

    with sample_weights(weighted, weight):
        race(label, step(weighted), step(plain), rounds=21, calls=calls)
        memory = saved_bytes(partial(forward, weighted)) / saved_bytes(partial(forward, plain))
    print(f"  and {memory:.2f} times its memory saved for backward")


def compare_positions(device: torch.device) -> None:
    """A whole training step of the segmentation recipe's network, with a weight for each pixel."""
    plain = UNet([3, 64, 64], 2).to(device)
    weighted = convert_batchnorm(copy.deepcopy(plain))
    x = torch.randn(8, 3, 64, 64, device=device)
    mask = (torch.rand(8, 64, 64, device=device) < 0.1).long()

    def step(network: nn.Module) -> Callable[[], object]:
        optimizer = torch.optim.AdamW(network.parameters(), fused=True)

        def run() -> None:
            positions = 1.0 + 6 * mask
            with (
                sample_weights(network, x.new_ones(len(x)), positions=positions)
                if network is weighted
                else nullcontext()
            ):
                scores = network(x)
            optimizer.zero_grad()
            (nn.functional.cross_entropy(scores, mask, reduction="none") * positions).mean().backward()
            optimizer.step()

        return run

    race("a U-Net's step with a weight for each pixel", step(weighted), step(plain), rounds=21, calls=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    device = parser.parse_args().device
    for kind, shape, calls in ((nn.BatchNorm2d, (64, 32, 28, 28), 30), (nn.BatchNorm1d, (128, 300), 500)):
        compare(str(shape), kind(shape[1]).to(device), torch.randn(shape, device=device, requires_grad=True), calls)
    compare_positions(device)
    if device.type == "cuda":
        for half, rows in ((False, 64), (False, 256), (True, 64), (True, 256)):
            label = f"ResNet-18, {rows} images of 224 x 224, {'bf16 autocast' if half else 'float32'}"
            compare(label, resnet18().to(device), torch.randn(rows, 3, 224, 224, device=device), 3, half)


if __name__ == "__main__":
    main()
