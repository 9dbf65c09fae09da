"""The Gaussian kernel in up to three dimensions, through a grid: linear in the points.

Each sample is spread over the 16^d nearest nodes with Lagrange weights, the grid is blurred one
axis at a time, and each query interpolates. The interpolation error is absolute, so it is
bounded row by row, and rows far from all data fail.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.smoothing.compiled import compiled, inlined
from kbrl_stats.smoothing.fast import FastWeights
from kbrl_stats.smoothing.simd import load, store, total
from kbrl_stats.smoothing.weights import EPSILON

STENCIL = 16
_BEFORE = STENCIL // 2 - 1  # nodes to the left of a point's cell
_NODES = np.arange(STENCIL, dtype=np.float64) - _BEFORE
_BARYCENTRIC = np.array([(-1.0) ** j * math.comb(STENCIL - 1, j) for j in range(STENCIL)])
# Interpolation errs by at most this times h^16 times the 16th derivative.
_REMAINDER = float(np.abs(np.prod(_NODES - 0.5))) / math.factorial(STENCIL)
# Cramér: that derivative of exp(−z²/2) is at most this times exp(−z²/4).
_DERIVATIVE = 1.087 * math.sqrt(math.factorial(STENCIL))
_BAND = 128  # nodes blurred per matrix product
#: By attempt: how much finer the grid is than accuracy needs amid the data, and the blur's reach.
_REFINEMENTS = ((1.25, 11.0), (3.0, 14.0), (9.0, 24.0), (18.0, 36.0))
ATTEMPTS = len(_REFINEMENTS)


@dataclass(frozen=True, eq=False)
class InterpolationGrid:
    """Nodes at `low + index/density`, `per_bandwidth` of them to a bandwidth.

    If it has a `box`, (2, d), it serves only the queries in that, and omits samples out of reach.
    """

    low: Floats
    density: Floats
    shape: tuple[float, ...]
    per_bandwidth: float
    reach: float
    box: Floats | None = None

    @classmethod
    def covering(
        cls,
        sources: Floats,
        queries: Floats,
        scale: Floats,
        accuracy: float,
        attempt: int,
        tail: float = 0.0,
    ) -> "InterpolationGrid":
        """A grid over the samples and the queries within their reach.

        With a `tail` it leaves out that share of the queries, at each end of each axis.
        """
        # In one dimension nodes cost so little that the coarsest grid is not worth trying.
        refinement, reach = _REFINEMENTS[min(attempt + (len(scale) == 1), ATTEMPTS - 1)]
        per_bandwidth = refinement * (_error_constant(len(scale)) / accuracy) ** (1 / STENCIL)
        box = _bulk(queries, tail, reach / scale) if tail else None
        if box is not None:
            near = _within(sources, box + np.outer([-reach, reach], 1 / scale))
            sources, queries = np.vstack([box, sources[near]]), box
        low, extent = _span(sources, queries, reach / 2 / scale)
        density = scale * per_bandwidth
        shape = tuple(np.floor(extent * density + STENCIL + 1).tolist())
        return cls(low, density, shape, per_bandwidth, reach, box)

    def serves(self, queries: Floats) -> Bools:
        return np.ones(len(queries), dtype=bool) if self.box is None else _within(queries, self.box)

    @property
    def nodes(self) -> float:
        return math.prod(self.shape)

    @property
    def blur_operations(self) -> float:
        band = 2 * self.reach * self.per_bandwidth + _BAND
        return self.nodes * sum(min(length, band) for length in self.shape)


def _bulk(points: Floats, share: float, gaps: Floats) -> Floats:
    """A box, (2, d), about most points: without the tails, nor what lies beyond such gaps."""
    ends, tail = [], int(share * len(points))
    for column, gap in zip(points.T, gaps, strict=True):
        values = np.sort(column)[tail : len(column) - tail]
        fullest = max(np.split(values, np.flatnonzero(np.diff(values) > gap) + 1), key=len)
        ends.append((fullest[0], fullest[-1]))
    return np.array(ends).T.copy()


def _within(points: Floats, box: Floats) -> Bools:
    return ((box[0] <= points) & (points <= box[1])).all(axis=1)


def _error_constant(dim: int) -> float:
    """Both ends of a pair interpolate along every axis; the bound is √2 wider than the kernel."""
    return 2 * dim * _REMAINDER * _DERIVATIVE * 2 ** (dim / 2)


class GriddedWeights(FastWeights):
    """Equation (4) with φ = exp(−z²/2)."""

    def __init__(
        self, sources: Floats, queries: Floats, grid: InterpolationGrid, accuracy: float
    ) -> None:
        self.shape = (len(queries), len(sources))
        self._nodes = tuple(int(length) for length in grid.shape)
        self._sources, self._queries = (_Points(p, grid, self._nodes) for p in (sources, queries))
        half = min(int(grid.reach * grid.per_bandwidth), max(self._nodes))
        z2 = (np.arange(-half, half + 1) / grid.per_bandwidth) ** 2
        self._gaussian = _Blur(np.exp(-z2 / 2), max(self._nodes))
        counts = self._sources.spread(np.ones(len(sources)))
        self.mass = self._queries.interpolate(self._gaussian(counts))
        # The derivative over Cramér's constant; the second form is the tighter far out.
        far = (z2 + STENCIL) ** (STENCIL / 2) * np.exp(-z2 / 2) / _DERIVATIVE
        envelope = _Blur(np.minimum(np.exp(-z2 / 4), far), max(self._nodes))
        remainder = 2 * len(self._nodes) * _REMAINDER * _DERIVATIVE / grid.per_bandwidth**STENCIL
        bound = remainder * np.abs(self._queries.interpolate(envelope(counts)))
        bound += len(sources) * math.exp(-((grid.reach - STENCIL / grid.per_bandwidth) ** 2) / 2)
        bound += 16 * EPSILON * self.mass
        good = self._queries.inside & (self.mass > 0) & (bound <= accuracy * self.mass)
        good &= grid.serves(queries)
        errors = bound / np.where(good, self.mass, 1)
        self._inverse = self._keep(good, errors)

    def _forward(self, values: Floats) -> Floats:
        sums = self._queries.interpolate(self._gaussian(self._sources.spread(values)))
        sums *= self._inverse
        return sums

    def _backward(self, values: Floats) -> Floats:
        spread = self._queries.spread(values * self._inverse)
        return self._sources.interpolate(self._gaussian(spread))


class _Points:
    """Points as the flat position of their stencil's corner and their offset in their cell."""

    def __init__(self, points: Floats, grid: InterpolationGrid, nodes: tuple[int, ...]) -> None:
        self._nodes = nodes
        *self._form, self.inside = _locate(points, grid.low, grid.density, nodes)
        self._outside = np.flatnonzero(~self.inside)

    def spread(self, values: Floats) -> Floats:
        grid = np.zeros(self._nodes)
        if len(self._outside):
            values = values * self.inside
        _spread(*self._form, self._nodes, values, grid.ravel())
        return grid

    def interpolate(self, grid: Floats) -> Floats:
        values = _interpolate(*self._form, self._nodes, grid.ravel())
        values[self._outside] = 0.0
        return values


class _Blur:
    """Convolution with one symmetric profile along every axis, as banded matrix products."""

    def __init__(self, profile: Floats, longest: int) -> None:
        self._half, self._rows = len(profile) // 2, min(longest, _BAND)
        padded = np.pad(profile, self._rows - 1)
        windows = np.lib.stride_tricks.sliding_window_view(padded, len(profile) + self._rows - 1)
        self._band = np.ascontiguousarray(windows[::-1])

    def __call__(self, grid: Floats) -> Floats:
        # Each pass blurs the first axis and makes it the last, so d passes restore the order.
        for length in grid.shape:
            lines = grid.reshape(length, -1)
            grid = np.empty(lines.shape[::-1])
            for start in range(0, length, self._rows):
                stop = min(start + self._rows, length)
                first, last = max(start - self._half, 0), min(stop + self._half, length)
                skip = self._half - start
                band = self._band[: stop - start, first + skip : last + skip]
                np.matmul(lines[first:last].T, band.T, out=grid[:, start:stop])
        return grid


@compiled
def _span(sources: Floats, queries: Floats, margin: Floats) -> tuple[Floats, Floats]:
    low, extent = np.empty(len(margin)), np.empty(len(margin))
    for axis in range(len(margin)):
        least = most = sources[0, axis]
        for s in range(len(sources)):
            least, most = min(least, sources[s, axis]), max(most, sources[s, axis])
        floor, ceiling = least - 2 * margin[axis], most + 2 * margin[axis]
        for i in range(len(queries)):
            if floor <= queries[i, axis] <= ceiling:
                least, most = min(least, queries[i, axis]), max(most, queries[i, axis])
        low[axis], extent[axis] = least, most - least
    return low, extent


@compiled
def _locate(
    points: Floats, low: Floats, density: Floats, nodes: tuple[int, ...]
) -> tuple[Ints, Any, Bools]:
    corners, offsets = np.zeros(len(points), dtype=np.int32), np.empty(points.shape)
    inside = np.ones(len(points), dtype=np.bool_)
    for i in range(len(points)):
        for axis in range(len(nodes)):
            position = (points[i, axis] - low[axis]) * density[axis]
            if not 0 <= position < nodes[axis] - STENCIL + 1:
                inside[i], position = False, 0.0
            corners[i] = corners[i] * nodes[axis] + int(position)
            offsets[i, axis] = max(position - int(position), 1e-30)  # never on a node
    return corners, offsets, inside


@compiled
def _lagrange(offset: float) -> Any:
    """The 16 interpolation weights, up to a common factor."""
    return load(_BARYCENTRIC, 0, 16) / (load(_NODES, 0, 16) - offset)


@inlined
def _stencil(offsets: Floats, i: int, dim: int, outer: Floats) -> tuple[Any, float]:
    """Point i's weights along the last axis, and the sum over its whole stencil.

    Those along the other axes go into `outer`, last axis first.
    """
    along = _lagrange(offsets[i, dim - 1])
    scale = total(along)
    for axis in range(dim - 1):
        across = _lagrange(offsets[i, dim - 2 - axis])
        store(outer, axis * STENCIL, across)
        scale *= total(across)
    return along, scale


@compiled
def _spread(
    corners: Ints, offsets: Floats, nodes: tuple[int, ...], values: Floats, grid: Floats
) -> None:
    dim = len(nodes)
    outer = np.ones(2 * STENCIL)
    for i in range(len(corners)):
        along, scale = _stencil(offsets, i, dim, outer)
        along = along * (values[i] / scale)
        for plane in range(STENCIL if dim > 2 else 1):
            scaled = along * outer[STENCIL + plane] if dim > 2 else along
            for row in range(STENCIL if dim > 1 else 1):
                at = corners[i] + (plane * nodes[dim - 2] + row) * nodes[dim - 1]
                store(grid, at, load(grid, at, 16) + (scaled * outer[row] if dim > 1 else scaled))


@compiled
def _interpolate(corners: Ints, offsets: Floats, nodes: tuple[int, ...], grid: Floats) -> Floats:
    dim = len(nodes)
    outer, result = np.ones(2 * STENCIL), np.empty(len(corners))
    zero = load(np.zeros(STENCIL), 0, 16)
    for i in range(len(corners)):
        along, scale = _stencil(offsets, i, dim, outer)
        lines = zero
        for plane in range(STENCIL if dim > 2 else 1):
            in_plane = zero
            for row in range(STENCIL if dim > 1 else 1):
                at = corners[i] + (plane * nodes[dim - 2] + row) * nodes[dim - 1]
                in_plane = in_plane + load(grid, at, 16) * outer[row]
            lines = lines + in_plane * outer[STENCIL + plane]
        result[i] = total(lines * along) / scale
    return result
