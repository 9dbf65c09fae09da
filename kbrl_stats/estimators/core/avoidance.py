"""Stretches of the states where the log avoids an action, as where it was not available.

A sample within a bandwidth does not show that an action was possible: the state may lie just past
the threshold of its use. But along that direction the other actions' rows then form a run far
longer than the runs beside it, and the run's ends mark the threshold.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.estimators.core.canonical import canonical
from kbrl_stats.estimators.core.layout import Cube
from kbrl_stats.estimators.core.scale import cube_around
from kbrl_stats.transitions import Transitions

_BESIDE = 30  # runs on each side, whose mean length says how long chance makes them
_CHANCE = 1e-3  # of finding a stretch where there is none, for each action and direction
_ENTERED = 10  # successors
_PART = 0.2  # of the largest coordinate's part in a direction, below which another's is noise
_ROWS_PER_AXIS = 50  # with fewer, a fitted direction could part the actions by chance


@dataclass(frozen=True, eq=False)
class Avoidance:
    """`stretches` holds an action's column, a direction in the cube, and an open range along it."""

    actions: int
    stretches: list[tuple[int, Floats, float, float]]

    @classmethod
    def of(cls, data: Transitions, cube: Cube) -> "Avoidance":
        order, stretches = canonical(data), []
        sample = order.data
        points = cube.map(sample.states[:, order.columns.argsort()])
        # Rows that tie are dealt at random, but an episode's stay together: they may share one
        # choice of action, and then long runs are usual.
        ties = [np.random.default_rng(0).permutation(len(sample))]
        ties += [] if sample.episodes is None else [sample.episodes]
        for direction, codes in _directions(points, sample.codes):
            values = _along(direction, points)
            rows = np.lexsort([*ties, values])
            for code in codes:
                runs = _long_runs(values[rows], sample.codes[rows] == code)
                stretches += [(order.actions[code], direction, low, high) for low, high in runs]
        return cls(len(data.labels), stretches)

    def at(self, points: Floats) -> Bools:
        """Whether each action is avoided at each point of the cube, (n, M)."""
        avoided = np.zeros((len(points), self.actions), dtype=bool)
        for action, direction, low, high in self.stretches:
            values = _along(direction, points)
            avoided[:, action] |= (low < values) & (values < high)
        return avoided

    def entered(self, successors: Floats) -> Bools:
        """The same, for the actions whose stretches hold more than a few of these successors.

        A stretch's end is inexact, so a few there do not show that it can be reached.
        """
        avoided = self.at(successors)
        return avoided & (avoided.sum(axis=0) >= _ENTERED)


def avoided_along(data: Transitions) -> Bools:
    """The coordinates that mark off a stretch where some action is avoided, (d,).

    A fit must keep them, however idle, to know where the action was tried.
    """
    marking = np.zeros(data.dim, dtype=bool)
    cube = cube_around(data.states, Cube.of(data, None)).keeping(data, ~marking)
    for _, direction, _, _ in Avoidance.of(data, cube).stretches:
        parts = np.abs(direction) * cube.map(data.states).std(axis=0)
        marking[cube.columns[parts > _PART * parts.max()]] = True
    return marking


def _directions(points: Floats, codes: Ints) -> Iterator[tuple[Floats, Ints]]:
    """Directions, with the actions to look for: each axis, and each action's linear discriminant.

    The last finds a threshold on a sum or difference of coordinates.
    """
    actions, dim = np.unique(codes), points.shape[1]
    yield from ((axis, actions) for axis in np.eye(dim))
    if dim > 1 and len(points) >= _ROWS_PER_AXIS * dim:
        slopes = np.linalg.lstsq(points - points.mean(axis=0), 1.0 * (codes[:, None] == actions))[0]
        yield from zip(slopes.T, actions[:, None], strict=True)


def _along(direction: Floats, points: Floats) -> Floats:
    """Summed axis by axis, so that equal points get equal values wherever they stand."""
    terms = (direction[axis] * points[:, axis] for axis in np.flatnonzero(direction))
    return sum(terms, np.zeros(len(points)))


def _long_runs(ordered: Floats, own: Bools) -> Floats:
    """Pairs of the action's values, (k, 2), with more other rows between than chance allows."""
    places = np.flatnonzero(own)
    ends = np.r_[-np.inf, ordered[places], np.inf]
    lengths = np.diff(places, prepend=-1, append=len(own)) - 1
    runs = np.flatnonzero(lengths)
    low, high = ends[runs], ends[runs + 1]
    between = ordered.searchsorted(high) - ordered.searchsorted(low, "right")
    # Were lengths exponential, one would pass c times the mean of m with chance (1 + c/m)^(−m).
    tests = max(int((between > 0).sum()), 1)
    times = _BESIDE * ((tests / _CHANCE) ** (1 / _BESIDE) - 1)
    usual = np.maximum(_mean_before(lengths[runs]), _mean_before(lengths[runs][::-1])[::-1])
    return np.column_stack([low, high])[between > times * np.maximum(usual, 1)]


def _mean_before(lengths: Ints) -> Floats:
    """The mean of the few entries before each; 0 for the first."""
    totals, stop = np.r_[0, lengths.cumsum()], np.arange(len(lengths))
    start = np.maximum(stop - _BESIDE, 0)
    return (totals[stop] - totals[start]) / np.maximum(stop - start, 1)
