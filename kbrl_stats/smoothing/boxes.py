"""Points grouped into small boxes, to find the samples near a group of queries."""

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.smoothing.compiled import compiled, compiled_helper

LANES = 16  # points that compiled loops take at once
_LEAF = 32
_LEAVES_PER_BRANCH = 32


def spatial_groups(points: Floats, scale: Floats, size: int) -> tuple[Ints, Ints]:
    """An order of the points, and edges that cut it into compact groups of about `size` at most.

    The groups are the leaves of a balanced tree, and all but the last fill whole `LANES`.
    """
    blocks = -(-len(points) // LANES)
    groups = 1 << ((blocks - 1) // max(size // LANES, 2)).bit_length()
    edges = np.minimum(np.arange(groups + 1) * blocks // groups * LANES, len(points))
    order, columns = np.arange(len(points)), np.multiply(points.T, scale[:, None], order="C")
    _halve(columns, order, edges)
    return order, edges


@compiled_helper
def _halve(columns: Floats, order: Ints, edges: Ints) -> None:
    """Rearrange the points, cutting each box across its longest side, down to these edges."""
    groups = step = len(edges) - 1
    while step > 1:
        for first in range(0, groups, step):
            start, stop, longest, across = edges[first], edges[first + step], -1.0, 0
            for axis in range(len(columns)):
                low, high = extremes(columns[axis, start:stop])
                if high - low > longest:
                    longest, across = high - low, axis
            _select(columns, order, columns[across], start, edges[first + step // 2], stop - 1)
        step //= 2


@compiled_helper
def extremes(values: Floats) -> tuple[float, float]:
    low = high = values[0]
    for i in range(len(values)):
        low, high = values[i] if values[i] < low else low, values[i] if values[i] > high else high
    return low, high


@compiled_helper
def _select(columns: Floats, order: Ints, keys: Floats, left: int, middle: int, right: int) -> None:
    """Hoare's selection: no key before `middle` is left larger than any from there on."""
    draw = np.uint64(1)
    while left < right:
        # Pivots are drawn by a fixed generator, so that no order of the points is slow.
        draw = draw * np.uint64(6364136223846793005) + np.uint64(1)
        pivot = keys[left + np.int64(draw >> np.uint64(33)) % (right - left + 1)]
        i, j = left, right
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while keys[j] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for axis in range(len(columns)):
                    columns[axis, i], columns[axis, j] = columns[axis, j], columns[axis, i]
                i, j = i + 1, j - 1
        left, right = i if j < middle else left, j if middle < i else right


class Boxes:
    """Two levels of bounding boxes over the samples."""

    def __init__(self, sources: Floats, scale: Floats) -> None:
        order, edges = spatial_groups(sources, scale, _LEAF)
        points = sources[order]
        leaves = _enclose(points, points, edges[:-1])
        branches = _enclose(*leaves, np.arange(0, len(edges) - 1, _LEAVES_PER_BRANCH))
        self._tree = (points, order.astype(np.int64), edges, *leaves, *branches, scale)

    def near(self, queries: Floats, radius: float) -> Ints:
        """Every sample within `radius` bandwidths of the queries' bounding box."""
        return _near(*self._tree, queries, radius**2)


def _enclose(low: Floats, high: Floats, starts: Ints) -> tuple[Floats, Floats]:
    return np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)


@compiled_helper
def _gap(lows: Floats, highs: Floats, box: int, low: Floats, high: Floats, scale: Floats) -> float:
    total = 0.0
    for axis in range(len(scale)):
        apart = max(lows[box, axis] - high[axis], low[axis] - highs[box, axis], 0.0)
        total += (apart * scale[axis]) ** 2
    return total


@compiled
def _near(
    points: Floats,
    order: Ints,
    edges: Ints,
    leaf_lows: Floats,
    leaf_highs: Floats,
    branch_lows: Floats,
    branch_highs: Floats,
    scale: Floats,
    queries: Floats,
    limit: float,
) -> Ints:
    low, high = queries[0].copy(), queries[0].copy()
    for i in range(len(queries)):
        for axis in range(len(scale)):
            low[axis] = min(low[axis], queries[i, axis])
            high[axis] = max(high[axis], queries[i, axis])
    found, count = np.empty(len(points) + 1, dtype=np.int32), 0
    for branch in range(len(branch_lows)):
        if _gap(branch_lows, branch_highs, branch, low, high, scale) > limit:
            continue
        first = branch * _LEAVES_PER_BRANCH
        for leaf in range(first, min(first + _LEAVES_PER_BRANCH, len(leaf_lows))):
            if _gap(leaf_lows, leaf_highs, leaf, low, high, scale) <= limit:
                for s in range(edges[leaf], edges[leaf + 1]):
                    found[count] = order[s]
                    count += _gap(points, points, s, low, high, scale) <= limit
    return found[:count].copy()
