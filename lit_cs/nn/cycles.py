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
    turn = (x[:, dates] + phase).remainder(period) / period
    angle = 2 * math.pi * turn
    return torch.cat([math.sqrt(12) * (turn - 0.5), math.sqrt(2) * angle.cos(), math.sqrt(2) * angle.sin()], 1)
