"""A categorical coordinate, which has an axis for each category, at the cost of one axis.

Let z be the distance along the other axes, and g the bandwidths between any two categories. With
κ = 1 − g², a sample of another category has the weight (1 − g² − z²)^k = κ^k (1 − z²/κ)^k: the same
kernel, narrowed by √κ. So a sum over all samples is the sum within the category, plus the narrowed
sum over all, less the narrowed sum within the category. If g ≥ 1 only the first is left.
"""

from collections.abc import Callable
from copy import copy

import numpy as np

from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.smoothing.fast import FastWeights
from kbrl_stats.smoothing.weights import EPSILON, Weights

#: A point's height on its own category's axis. It is 0 on the others, so categories lie 1 apart.
HEIGHT = 0.5**0.5
_FEWEST = 5  # categories
_APART = 2.0  # bandwidths between categories, where one axis numbers them


def category_axes(sources: Floats, queries: Floats, scale: Floats) -> slice | None:
    """The longest run of axes that holds one categorical coordinate, if it is worth replacing."""
    if len(scale) <= _FEWEST or not (marks := sources == HEIGHT).any():
        return None
    columns = sources[marks.any(axis=1)].T.copy()
    marks = columns == HEIGHT
    indicates = (marks | (columns == 0)).all(axis=1)
    longest, first, seen = range(0), 0, np.zeros(columns.shape[1], dtype=bool)
    for axis in np.flatnonzero(indicates).tolist():
        if not indicates[first:axis].all() or scale[axis] != scale[first] or seen @ marks[axis]:
            first, seen[:] = axis, False
        seen |= marks[axis]
        longest = max(longest, range(first, axis + 1), key=len)
    if not _FEWEST <= len(longest) < len(scale):
        return None
    axes = slice(longest.start, longest.stop)
    # A sample in no one category, such as an absorbing state, must be out of reach of them all.
    others = sources[~_in_one(sources[:, axes]), axes]
    apart = ((np.abs(others).max(axis=1) - HEIGHT) * scale[axes.start] > 1).all()
    return (
        axes if apart and len(others) < len(sources) and _in_one(queries[:, axes]).any() else None
    )


def _in_one(block: Floats) -> Bools:
    return (block == HEIGHT) @ np.ones(block.shape[1]) * np.abs(block).sum(axis=1) == HEIGHT


def _numbered(points: Floats, axes: slice) -> Floats:
    """The other axes, and then the category's number."""
    return np.column_stack([np.delete(points, axes, axis=1), points[:, axes].argmax(axis=1)])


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
        self._samples, self._rows = (
            np.flatnonzero(_in_one(p[:, axes])) for p in (sources, queries)
        )
        theirs, ours = _numbered(sources, axes)[self._samples], _numbered(queries, axes)[self._rows]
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
