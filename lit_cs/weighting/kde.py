"""Gaussian kernel sums that keep their relative accuracy in the tails, in about linear time.

One grid over all points, as FFT libraries use, is wrecked by one far outlier and is rounding noise in the tails.
Here space is cut into tiles. A sparse tile is summed exactly, and a crowded one on a fine grid of its own.
All coordinates are in bandwidths.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.ndimage import convolve1d
from scipy.spatial.distance import cdist

REACH = 9.0
MAX_GRID_DIMENSIONS = 2
_CELLS_PER_BANDWIDTH = 10
_TILE_SIDE = {1: 4096.0, 2: 96.0}
_EXACT_PAIRS = 2**21
_MANY_POINTS = 4096


def kernel_sums(points: np.ndarray, counts: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """sum(counts * exp(-|query - point|^2 / 2)) for each query. `points` is sorted along its first axis."""
    if points.shape[1] > MAX_GRID_DIMENSIONS:
        return _exact(points, counts, queries)
    sums = np.zeros(len(queries))
    first_axis = np.ascontiguousarray(points[:, 0])
    for tile in _tiles(queries):
        tile_queries = queries[tile]
        low = tile_queries.min(0) - REACH
        high = tile_queries.max(0) + REACH
        strip = slice(np.searchsorted(first_axis, low[0]), np.searchsorted(first_axis, high[0], side="right"))
        near = (points[strip, -1] >= low[-1]) & (points[strip, -1] <= high[-1])
        is_cheap = near.sum() * len(tile) <= _EXACT_PAIRS
        is_a_batch = points.shape[1] == 1 and near.sum() > _MANY_POINTS and len(tile) > 1  # as a stream asks each step
        method = _exact if is_cheap and not is_a_batch else _gridded
        sums[tile] = method(points[strip][near], counts[strip][near], tile_queries)
    return sums


def _tiles(queries: np.ndarray) -> list[np.ndarray]:
    corners = np.floor(queries / _TILE_SIDE[queries.shape[1]] + 0.5)
    order = np.lexsort(corners.T)
    return np.split(order, np.flatnonzero(np.diff(corners[order], axis=0).any(1)) + 1) if len(order) else []


def _exact(points: np.ndarray, counts: np.ndarray, queries: np.ndarray) -> np.ndarray:
    chunks = np.array_split(queries, 1 + len(points) * len(queries) // _EXACT_PAIRS)
    return np.concatenate([np.exp(-0.5 * cdist(chunk, points, "sqeuclidean")) @ counts for chunk in chunks])


def _gridded(points: np.ndarray, counts: np.ndarray, queries: np.ndarray) -> np.ndarray:
    origin = np.minimum(points.min(0), queries.min(0))
    points, queries = ((values - origin) * _CELLS_PER_BANDWIDTH + 1 for values in (points, queries))
    shape = tuple(np.maximum(points.max(0), queries.max(0)).astype(int) + 3)
    grid = np.zeros(np.prod(shape))
    for cells, shares in _stencil(points, shape):
        grid += np.bincount(cells, shares * counts, len(grid))
    taps = int(REACH * _CELLS_PER_BANDWIDTH)
    kernel = np.exp(-0.5 * (np.arange(-taps, taps + 1) / _CELLS_PER_BANDWIDTH) ** 2)
    for axis in range(len(shape)):
        grid = convolve1d(grid.reshape(shape), kernel, axis=axis, mode="constant").ravel()
    return np.sum([grid[cells] * shares for cells, shares in _stencil(queries, shape)], axis=0)


def _stencil(positions: np.ndarray, shape: tuple[int, ...]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The cells around each position, and their cubic Lagrange coefficients. Linear ones fail in the tails."""
    corner = positions.T.astype(np.intp)
    t = positions.T - corner
    inner = t * (t - 1) / 6
    outer = (t + 1) * (t - 2) / 2
    shares = {-1: inner * (2 - t), 0: outer * (t - 1), 1: outer * -t, 2: inner * (t + 1)}
    corner_cells = np.ravel_multi_index(tuple(corner - 1), shape)
    for steps in product(shares, repeat=len(shape)):
        cells = corner_cells + np.ravel_multi_index(tuple(step + 1 for step in steps), shape)
        yield cells, np.prod([shares[step][axis] for axis, step in enumerate(steps)], axis=0)
