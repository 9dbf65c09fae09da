"""A categorical coordinate, which has an axis for each category, at the cost of one axis.

Let z be the distance along the other axes, and g the bandwidths between any two categories. With
κ = 1 − g², a sample of another category has the weight (1 − g² − z²)^k = κ^k (1 − z²/κ)^k: the same
kernel, narrowed by √κ. So a sum over all samples is the sum within the category, plus the narrowed
sum over all, less the narrowed sum within the category. If g ≥ 1 only the first is left.
"""

from collections.abc import Callable
from copy import copy

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.smoothing.compiled import compiled
from kbrl_stats.smoothing.fast import FastWeights
from kbrl_stats.smoothing.weights import EPSILON, Weights

#: A point's height on its own category's axis. It is 0 on the others, so categories lie 1 apart.
HEIGHT = 0.5**0.5
_FEWEST = 5  # categories
_PROBES = 64  # samples
_APART = 2.0  # bandwidths between categories, where one axis numbers them


def category_axes(sources: Floats, queries: Floats, scale: Floats) -> slice | None:
    """The longest run of axes that holds one categorical coordinate, if it is worth replacing."""
    if len(scale) <= _FEWEST or HEIGHT not in sources[:: 1 + len(sources) // _PROBES]:
        return None
    longest, first, units = range(0), 0, scale.tolist()
    for axis, clash in enumerate(_clashes(sources).tolist()):
        if clash >= first or units[axis] != units[first]:
            first = max(axis, clash + 1)
        longest = max(longest, range(first, axis + 1), key=len)
    if not _FEWEST <= len(longest) < len(scale):
        return None
    # A sample in no one category, such as an absorbing state, must be out of reach of them all.
    axes = slice(longest.start, longest.stop)
    others = sources[_categories(sources, axes.start, axes.stop) < 0, axes]
    apart = ((np.abs(others).max(axis=1) - HEIGHT) * scale[axes.start] > 1).all()
    asked = _categories(queries, axes.start, axes.stop).max() >= 0
    return axes if apart and asked and len(others) < len(sources) else None


@compiled
def _clashes(points: Floats) -> Ints:
    """For each axis, the last before it that cannot share its coordinate; itself if numeric."""
    clashes = np.full(points.shape[1], -1)
    for point in points:
        last, categorised = -1, False
        for axis in range(len(point)):
            if point[axis] == HEIGHT:
                clashes[axis], last, categorised = max(clashes[axis], last), axis, True
        for axis in range(len(point) if categorised else 0):
            if point[axis] != 0 and point[axis] != HEIGHT:
                clashes[axis] = axis
    return clashes


@compiled
def _categories(points: Floats, start: int, stop: int) -> Ints:
    """Each point's category on these axes, or −1 if it is not in just one."""
    found = np.full(len(points), -1)
    for i in range(len(points)):
        block, raised, place = points[i, start:stop], 0, 0
        for level in range(len(block)):
            raised, place = raised + (block[level] != 0), place + level * (block[level] != 0)
        if raised == 1 and block[place] == HEIGHT:
            found[i] = place
    return found


def _numbered(points: Floats, axes: slice) -> tuple[Ints, Floats]:
    """The points that have a category; and their other axes, followed by its number."""
    found = _categories(points, axes.start, axes.stop)
    kept = np.flatnonzero(found >= 0)
    return kept, np.column_stack([points[:, : axes.start], points[:, axes.stop :], found])[kept]


class CategoryWeights(FastWeights):
    """Equation (4) for φ = (1 − z²)^order, from weights that `build` makes on fewer axes.

    `build` takes samples, queries and bandwidths.
    """

    def __init__(
        self,
        build: Callable[[Floats, Floats, Floats], Weights],
        order: int,
        sources: Floats,
        queries: Floats,
        scale: Floats,
        axes: slice,
    ) -> None:
        self.shape = (len(queries), len(sources))
        self._samples, theirs = _numbered(sources, axes)
        self._rows, ours = _numbered(queries, axes)
        widths, left = 1 / np.delete(scale, axes), 1 - scale[axes.start] ** 2
        terms = [(1.0, build(theirs, ours, np.r_[widths, 1 / _APART]))]
        if left > 0:
            narrow, factor = widths * left**0.5, left**order
            terms.append((factor, build(theirs[:, :-1], ours[:, :-1], narrow)))
            terms.append((-factor, build(theirs, ours, np.r_[narrow, 1 / _APART])))
        self.mass, errors = np.zeros((2, len(queries)))
        for factor, weights in terms:
            self.mass[self._rows] += factor * weights.mass
            errors[self._rows] += abs(factor) * weights.mass * (weights.error + EPSILON)
        good = self.mass > 0
        inverse = self._keep(good, errors / np.where(good, self.mass, 1))[self._rows]
        self._terms = [(factor * weights.mass * inverse, weights) for factor, weights in terms]

    def coarse(self) -> Weights | None:
        found = [(share, weights.coarse() or weights) for share, weights in self._terms]
        if all(new is old for (_, new), (_, old) in zip(found, self._terms, strict=True)):
            return None
        coarse = copy(self)
        coarse._terms = found
        return coarse

    def _forward(self, values: Floats) -> Floats:
        result, values = np.zeros(self.shape[0]), values[self._samples]
        result[self._rows] = sum(share * weights.apply(values) for share, weights in self._terms)
        return result

    def _backward(self, values: Floats) -> Floats:
        result, values = np.zeros(self.shape[1]), values[self._rows]
        result[self._samples] = sum(w.transpose(share * values) for share, w in self._terms)
        return result
