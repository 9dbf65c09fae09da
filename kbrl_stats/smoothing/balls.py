"""Kernels that are polynomials in z², in two or more dimensions.

The queries are quartered again and again into boxes, and each box sorts out the samples that its
parent left it. Those out of reach are dropped. Those within reach of the whole box count through
their moments, since inside its ball the kernel is an inner product of features of the query and
of the sample. Only those near the rim go on, and meet the queries one by one in the smallest boxes.
In the plane a row so costs about the square root of the number of its samples. Nothing is stored.
"""

from functools import cache, cached_property
from itertools import combinations_with_replacement

import numpy as np

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.smoothing.boxes import LANES, extremes, spatial_groups
from kbrl_stats.smoothing.compiled import compiled, compiled_helper
from kbrl_stats.smoothing.duplicates import most_repeats
from kbrl_stats.smoothing.fast import HARMLESS_CANCELLATION, FastWeights
from kbrl_stats.smoothing.kernels import Kernel
from kbrl_stats.smoothing.simd import load, store, unless_below
from kbrl_stats.smoothing.threads import thread_map
from kbrl_stats.smoothing.weights import EPSILON, Requirements

LEAF = 64  # the most queries in a smallest box
_WORK_PER_LEAF, _WORK_PER_SAMPLE = 5e4, 5  # in weights computed; the second too for each leaf
_MOST_TASKS, _LEAVES_PER_TASK = 16, 32  # for threads


def ball_order(kernel: Kernel) -> int | None:
    """k if the kernel is (1 − z²)^k, else None."""
    orders = {(1.0,): 0, (1.0, 0.0, -1.0): 1, (1.0, 0.0, -2.0, 0.0, 1.0): 2}
    return orders.get(kernel.polynomial)


@cache
def _features(dim: int, order: int) -> Ints:
    """Rows (i, j, multiplicity): products of the basic features 1, x and ‖x‖²."""
    pairs = [(0, 0, 1)] if order == 0 else [(0, j, 1) for j in range(dim + 2)]
    if order == 2:
        pairs = [(i, j, 2 - (i == j)) for i, j in combinations_with_replacement(range(dim + 2), 2)]
    return np.array(pairs)


class BallWeights(FastWeights):
    """Equation (4) for the uniform, Epanechnikov and biweight kernels."""

    row_by_row = True

    def __init__(
        self,
        kernel: Kernel,
        sources: Floats,
        queries: Floats,
        scale: Floats,
        requirements: Requirements,
    ) -> None:
        self.shape, self._given = (len(queries), len(sources)), (kernel, sources, queries, scale)
        self._sums = _Sums(*self._given)
        first = requirements.first
        first = first.copy() if first is not None and len(first) == len(sources) else None
        sums, self.mass, counts, reach = self._sums.of(
            np.ones(len(sources)) if first is None else first, measured=True
        )
        self._known = None if first is None else (first, sums)
        positive = (counts > 0) & (self.mass > 0)
        cancellation = counts * reach / np.where(positive, self.mass, 1)
        # Roundings mostly cancel, but those of equal terms add up.
        repeats = np.minimum(counts, most_repeats(sources))
        errors = EPSILON * cancellation * (2 + 0.25 * np.sqrt(counts) + 0.15 * repeats)
        good = positive & (
            (cancellation <= HARMLESS_CANCELLATION) | (errors <= requirements.accuracy)
        )
        self._inverse = self._keep(good, errors)

    def apply_where(self, values: Floats, wanted: Bools, out: Floats) -> None:
        result = self._sums.of(values, wanted)[0] * self._inverse
        if self._patch is not None:
            result[self.failed] = self._patch.apply(values)
        np.copyto(out, result, where=wanted)

    def _forward(self, values: Floats) -> Floats:
        if self._known is not None and np.array_equal(values, self._known[0]):
            return self._known[1] * self._inverse
        return self._sums.of(values)[0] * self._inverse

    def _backward(self, values: Floats) -> Floats:
        return self._swapped.of(values * self._inverse)[0]

    @cached_property
    def _swapped(self) -> "_Sums":
        """The kernel is symmetric, so its transpose has the samples as queries."""
        kernel, sources, queries, scale = self._given
        return _Sums(kernel, queries, sources, scale)


class _Sums:
    """Σ φ(z)·value over the samples, at each query."""

    def __init__(self, kernel: Kernel, sources: Floats, queries: Floats, scale: Floats) -> None:
        order = ball_order(kernel)
        assert order is not None
        self._form = (scale, kernel.radius(scale) ** 2, order, _features(len(scale), order))
        self._sources = sources
        self._order, self._edges = spatial_groups(queries, scale, LEAF)
        self._queries = queries.take(self._order, axis=0).T.copy()

    def of(self, values: Floats, wanted: Bools | None = None, measured: bool = False) -> Floats:
        """(1, n), right at the `wanted` queries at least.

        If `measured`, three more rows hold Σ φ(z), its number of terms, and a bound on their size.
        """
        samples = np.empty((self._sources.shape[1] + 1, len(values)))
        samples[:-1], samples[-1] = self._sources.T, values
        leaves = np.arange(count := len(self._edges) - 1)
        if wanted is not None:
            leaves = leaves[np.logical_or.reduceat(wanted[self._order], self._edges[:-1])]
        sums = np.zeros((4 if measured else 1, len(self._order)))
        tasks = min(_MOST_TASKS, max(count // _LEAVES_PER_TASK, 1))

        def add(task: int) -> None:
            # Each task has whole boxes of the top level, so that none is sorted out twice.
            own = leaves[leaves * tasks // count == task]
            _descend(samples, self._queries, self._edges, *self._form, tasks, own, sums)

        work = len(leaves) * (_WORK_PER_LEAF + _WORK_PER_SAMPLE * len(values))
        for _ in thread_map(add, range(tasks), work):
            pass
        result = np.empty_like(sums)
        result[:, self._order] = sums
        return result


@compiled
def _descend(
    samples: Floats,
    queries: Floats,
    edges: Ints,
    scale: Floats,
    edge: float,
    order: int,
    pairs: Ints,
    tasks: int,
    leaves: Ints,
    sums: Floats,
) -> None:
    """Add to `sums` in these leaves. `samples` is (d + 1, m), with the values last."""
    count, dim = len(edges) - 1, len(scale)
    depth = 0
    while count >> depth >= 4 * tasks:
        depth += 2
    left, previous = [samples for _ in range(depth + 3)], -1
    distances, places = np.empty((2, samples.shape[1])), np.empty((2, samples.shape[1]), np.uint32)
    low, high, centre = np.empty(dim), np.empty(dim), np.empty(dim)
    for leaf in leaves:
        for height in range(depth, -1, -2):
            if previous >> height == leaf >> height:
                continue
            first = leaf >> height << height
            start, stop, given = edges[first], edges[first + (1 << height)], left[height + 2]
            for axis in range(dim):
                low[axis], high[axis] = extremes(queries[axis, start:stop])
                centre[axis] = (low[axis] + high[axis]) / 2
            within, rim = _sort_out(given, low, high, scale, edge, distances, places)
            left[height] = _take_columns(given, places[1, :rim])
            if within:
                inside = _take_columns(given, places[0, :within])
                _add_moments(inside, queries, start, stop, centre, scale, pairs, order, sums)
            if height == 0:
                _add_pairs(left[0], queries, start, stop, centre, scale, edge, order, sums)
        previous = leaf


@compiled_helper
def _sort_out(
    samples: Floats,
    low: Floats,
    high: Floats,
    scale: Floats,
    edge: float,
    distances: Floats,
    places: Ints,
) -> tuple[np.int64, np.int64]:
    """List in `places` the samples in reach of all of a box, and of part; and count each."""
    count, nearest, farthest = samples.shape[1], distances[0], distances[1]
    for s in range(count):
        nearest[s] = farthest[s] = 0.0
    for axis in range(len(scale)):
        x, a, b, unit = samples[axis], low[axis], high[axis], scale[axis]
        for s in range(count):
            below, above = (a - x[s]) * unit, (x[s] - b) * unit
            gap = below if below > above else above
            nearest[s] += gap * gap if gap > 0 else 0.0
            farthest[s] += (below if below < above else above) ** 2
    inside, partly, within, rim = places[0], places[1], np.uint64(0), np.uint64(0)
    for s in range(count):
        inside[within] = partly[rim] = s
        whole = np.uint64(farthest[s] <= edge)
        within += whole
        rim += np.uint64(nearest[s] <= edge + 1e-8) - whole
    return np.int64(within), np.int64(rim)


@compiled
def _take_columns(columns: Floats, chosen: Ints) -> Floats:
    taken = np.empty((len(columns), len(chosen)))
    for axis in range(len(columns)):
        source, target = columns[axis], taken[axis]
        for j in range(len(chosen)):
            target[j] = source[chosen[j]]
    return taken


@compiled
def _basic(columns: Floats, start: int, stop: int, centre: Floats, scale: Floats) -> Floats:
    """1, x and ‖x‖² for some of the points, in bandwidths from the centre: (d + 2, ·).

    An odd number of points is made even by one that weighs nothing and is out of all reach.
    """
    basic = np.zeros((len(scale) + 2, (stop - start + 1) // 2 * 2))
    ones, norms = basic[0], basic[-1]
    norms[-1:] = 1e100
    for j in range(stop - start):
        ones[j], norms[j] = 1.0, 0.0
    for axis in range(len(scale)):
        given, x, middle, unit = (
            columns[axis, start:stop],
            basic[axis + 1],
            centre[axis],
            scale[axis],
        )
        for j in range(len(given)):
            x[j] = (given[j] - middle) * unit
            norms[j] += x[j] * x[j]
    return basic


@compiled
def _add_moments(
    samples: Floats,
    queries: Floats,
    start: int,
    stop: int,
    centre: Floats,
    scale: Floats,
    pairs: Ints,
    order: int,
    sums: Floats,
) -> None:
    """For samples in reach of all these queries, by 1 − ‖q − x‖² = (1 − ‖q‖²) + 2q·x − ‖x‖²."""
    theirs = _basic(samples, 0, samples.shape[1], centre, scale)
    ours = _basic(queries, start, stop, centre, scale)
    for i in range(stop - start):
        ours[0, i], ours[-1, i] = 1 - ours[-1, i], -1.0
    for row in range(min(len(sums), 2)):
        values, own = theirs[0] if row else samples[-1], sums[row, start:stop]
        for k in range(len(pairs)):
            a, b, moment = pairs[k, 0], pairs[k, 1], 0.0
            first, second = theirs[a], theirs[b]
            for s in range(len(values)):
                moment += values[s] * first[s] * second[s]
            moment *= pairs[k, 2] * (1 + (0 < a <= len(scale))) * (1 + (0 < b <= len(scale)))
            first, second = ours[a], ours[b]
            for i in range(len(own)):
                own[i] += moment * (first[i] if order == 2 else 1.0) * (second[i] if order else 1.0)
    for i in range(start, stop if len(sums) > 1 else start):
        sums[2, i] += samples.shape[1]


@compiled
def _add_pairs(
    samples: Floats,
    queries: Floats,
    start: int,
    stop: int,
    centre: Floats,
    scale: Floats,
    edge: float,
    order: int,
    sums: Floats,
) -> None:
    """For samples that may reach only some of these queries."""
    dim, values = len(scale), samples[-1]
    theirs = _basic(samples, 0, len(values), centre, scale)
    ours, lanes = _basic(queries, start, stop, centre, scale), np.zeros((dim + 4, LANES))
    for s in range(len(values)):
        theirs[0, s] = values[s]
    for first in range(0, stop - start, LANES):
        used = min(LANES, stop - start - first)
        for i in range(used):
            lanes[0, i] = 1 - ours[-1, first + i]
            for axis in range(1, dim + 1):
                lanes[axis, i] = 2 * ours[axis, first + i]
        _sum_lanes(theirs, 1 - edge, order, len(sums) > 1, lanes)
        for row in range(min(len(sums), 3)):
            for i in range(used):
                sums[row, start + first + i] += lanes[dim + 1 + row, i]
    for i in range(start, stop if len(sums) > 1 else start):
        sums[3, i] = 2 + 2 * ours[-1, i - start]


@compiled_helper
def _sum_lanes(basic: Floats, rim: float, order: int, measured: bool, lanes: Floats) -> None:
    """For queries whose 1 − ‖q‖² and 2q fill `lanes`, write sums, masses and counts after those.

    `basic` has the values in place of the ones. Taking samples in twos halves the lanes' loads.
    """
    last = np.uint64(len(basic) - 1)
    total = mass = count = load(lanes, 0, LANES) * 0.0
    one = total + 1.0
    for pair in range(np.uint64(basic.shape[1] // 2)):
        s, t, query = pair + pair, pair + pair + np.uint64(1), load(lanes, 0, LANES)
        first, second = query - basic[last, s], query - basic[last, t]
        for axis in range(np.uint64(1), last):
            query = load(lanes, np.int64(axis) * LANES, LANES)
            first, second = first + query * basic[axis, s], second + query * basic[axis, t]
        if measured:
            count = count + (unless_below(first, rim, one) + unless_below(second, rim, one))
        if order == 1:
            first, second = unless_below(first, rim, first), unless_below(second, rim, second)
        else:
            first = unless_below(first, rim, first * first if order else one)
            second = unless_below(second, rim, second * second if order else one)
        total = total + first * basic[0, s] + second * basic[0, t]
        if measured:
            mass = mass + (first + second)
    store(lanes, np.int64(last) * LANES, total)
    store(lanes, (np.int64(last) + 1) * LANES, mass)
    store(lanes, (np.int64(last) + 2) * LANES, count)
