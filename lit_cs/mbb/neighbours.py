"""Nearest rows, in time linear in the number of rows and in bounded memory."""

import torch
from torch import Tensor

from lit_cs._util import distributed

_ANCHORS_PER_BLOCK = 64
_ROWS_PER_CHUNK = 16_384


def nearest_rows(x: Tensor, anchors: Tensor, count: int) -> Tensor:
    """The numbers of each anchor row's `count` nearest rows, itself first.

    Processes share out whole blocks of anchors, so ties fall the same way however many there are.
    """
    count = min(count, len(x))
    half_norms = x.square().sum(1) / 2
    found = anchors.new_zeros(len(anchors), count)
    blocks = list(zip(anchors.split(_ANCHORS_PER_BLOCK), found.split(_ANCHORS_PER_BLOCK), strict=True))
    for block, destination in blocks[distributed.rank() :: distributed.world_size()]:
        closeness = []
        rows = []
        for start in range(0, len(x), _ROWS_PER_CHUNK):
            chunk = slice(start, start + _ROWS_PER_CHUNK)
            scores = torch.addmm(half_norms[chunk], x[block], x[chunk].T, beta=-1)
            inside = ((block >= start) & (block < chunk.stop)).nonzero()[:, 0]
            scores[inside, block[inside] - start] = torch.inf  # itself, even among duplicates
            best = scores.topk(min(count, scores.shape[1]))
            closeness.append(best.values)
            rows.append(best.indices + start)
        destination.copy_(torch.cat(rows, 1).gather(1, torch.cat(closeness, 1).topk(count).indices))
    return distributed.summed(found)
