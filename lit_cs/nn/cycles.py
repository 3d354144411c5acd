"""Where a date lies in its day, its week or its year."""

import math

import torch
from torch import Tensor

INPUTS_OF_A_CYCLE = 3


def cycle_inputs(x: Tensor, dates: Tensor, cycles: Tensor) -> Tensor:
    """For each of the inputs that `dates` numbers, with its (period, phase) in days: a sawtooth, a cosine and a sine.

    Trees cut the first at any hour or weekday, and the other two join a cycle's ends. Each has a variance of about 1.
    """
    period, phase = cycles.T
    # This is `remainder`, which exports with another rounding: enough to move a row across a tree's threshold.
    rest = (x[:, dates] + phase).fmod(period)
    turn = torch.where(rest < 0, rest + period, rest) / period
    angle = 2 * math.pi * turn
    return torch.cat([math.sqrt(12) * (turn - 0.5), math.sqrt(2) * angle.cos(), math.sqrt(2) * angle.sin()], 1)
