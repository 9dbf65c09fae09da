"""A cheap stand-in for the weights of a large sample, with which a solver finds its way.

The samples, and the queries, are merged in cells of a fraction of a bandwidth. However many points
there are, a row then has a few dozen entries. Rows with little mass stay exact: they cost little,
and their few samples can form loops that merging would break.
"""

import math
from collections.abc import Callable

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.smoothing.duplicates import Collapsed
from kbrl_stats.smoothing.kernels import log_ball_volume
from kbrl_stats.smoothing.weights import Weights

_FINEST, _WIDEST = 0.25, 0.5  # a cell's side, in bandwidths
_FEWEST, _ENOUGH = 1.5, 8.0  # samples in a typical cell
_THIN = 10.0  # kernel mass


def cell_side(neighbours: float, dim: int) -> float | None:
    """In bandwidths, for so many samples in reach of a query; None if merging would save little."""
    spacing = math.exp((log_ball_volume(dim) - math.log(neighbours + 1e-9)) / dim)
    if spacing * _FEWEST ** (1 / dim) > _WIDEST or neighbours < 4 * _THIN:
        return None
    return min(max(spacing * _ENOUGH ** (1 / dim), _FINEST), _WIDEST)


def coarse_weights(
    build: Callable[[Floats, Floats], Weights],
    sources: Floats,
    queries: Floats,
    sides: Floats,
    mass: Floats,
) -> Weights | None:
    """Nearly `build(sources, queries)`, whose rows have this `mass`; None if most rows are thin."""
    thick, query_of = mass >= _THIN, np.full(len(queries), -1)
    if thick.mean() < 0.5:
        return None
    few_sources, source_of = _cells(sources, sides)
    few_queries, query_of[thick] = _cells(queries[thick], sides)
    weights = Collapsed(build(few_sources, few_queries), source_of, query_of)
    if len(weights.failed):
        weights.patch(build(sources, queries[weights.failed]))
    return weights


def _cells(points: Floats, sides: Floats) -> tuple[Floats, Ints]:
    """The mean of each cell's points, and each point's cell."""
    corners = np.floor(points / sides).clip(-1e18, 1e18).astype(np.int64)
    # One hash sorts ten times faster than rows do, and a collision would only cost a sweep.
    keys = corners @ np.random.default_rng(0).integers(2**62, size=len(sides))
    cells = np.unique(keys, return_inverse=True)[1]
    counts = np.bincount(cells)
    members = np.empty(len(counts), dtype=np.intp)
    members[cells] = np.arange(len(cells))
    # Measured from a member, so that a coordinate which they all share stays as it is.
    means = points[members]
    for mean, column in zip(means.T, points.T, strict=True):
        mean += np.bincount(cells, column - mean[cells]) / counts
    return means, cells
