"""A sample arranged for fitting: on the unit cube, grouped by action, sorted."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arguments import finite_array, points
from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.absorbing import absorbed_in, nearest_in_region, region_radii
from kbrl_stats.smoothing.categories import HEIGHT
from kbrl_stats.smoothing.compiled import compiled
from kbrl_stats.smoothing.weights import Weights
from kbrl_stats.transitions import Transitions

Bounds = tuple[ArrayLike, ArrayLike]

_REAL = (int, float)
POOLED = 1e8  # a bandwidth that weighs the whole cube alike, to within rounding
_FARTHEST = 1e12  # cube widths; further out, rounding makes all samples equally near
_APART = 1e3  # cube widths, far past the reach of any bandwidth that validation tries


@dataclass(frozen=True, eq=False)
class Axes:
    """What the k axes of a cube read of a state's `dim` coordinates.

    An idle coordinate has no axis. A categorical one has an axis for each category, or one for a
    pair, such that any two categories lie 1 apart.

    Attributes
    ----------
    columns : (k,) each axis's coordinate, in rising order
    levels : (k,) the category that an axis indicates, or −1 if it reads a number
    """

    dim: int
    columns: Ints
    levels: Ints

    @classmethod
    def of(cls, data: Transitions, kept: Bools | None = None) -> "Axes":
        """The axes of the `kept` coordinates; by default of all."""
        pairs = []
        for column in range(data.dim) if kept is None else np.flatnonzero(kept):
            count = len(data.categories.get(data.state_names[column], ()))
            levels = range(1 if count == 2 else count) if count else [-1]
            pairs += [(column, level) for level in levels]
        return cls(data.dim, *np.array(pairs).T)

    @property
    def kept(self) -> Bools:
        return np.isin(np.arange(self.dim), self.columns)

    def read(self, states: Floats) -> Floats:
        """(n, d) states as a new array, (n, k)."""
        values, shared = states.take(self.columns, axis=1), np.bincount(self.columns) > 1
        for axis in np.flatnonzero(self.levels >= 0):
            height = HEIGHT if shared[self.columns[axis]] else 1.0
            values[:, axis] = height * (values[:, axis] == self.levels[axis])
        return values


@dataclass(frozen=True, eq=False)
class Cube:
    """The map of states onto the unit cube, where bandwidths apply.

    `low` and `width` are (k,). Without `axes` the cube's axes are the d coordinates.
    Each of the `absorbing` states, (j, d), is moved out of reach of all other states. Any state
    within one of their `radii`, (j,), is read as the nearest of them.
    """

    low: Floats
    width: Floats
    axes: Axes | None = None
    absorbing: Floats | None = None
    radii: Floats | None = None

    @property
    def kept(self) -> Bools:
        """The coordinates that have an axis, (d,)."""
        return np.ones(self.dim, dtype=bool) if self.axes is None else self.axes.kept

    @property
    def dim(self) -> int:
        """How many coordinates a state has."""
        return len(self.low) if self.axes is None else self.axes.dim

    @property
    def columns(self) -> Ints:
        """Each axis's coordinate, (k,)."""
        return np.arange(len(self.low)) if self.axes is None else self.axes.columns

    def map(self, states: ArrayLike) -> Floats:
        """States as points of the cube, (n, k)."""
        unit = np.array(self.read(points("The states", states, self.dim)), order="C")
        _to_cube(unit, self.low, self.width)
        return unit

    def read(self, states: Floats) -> Floats:
        """What the axes read of (n, d) states, in the states' own units: (n, k)."""
        if self.absorbing is None:
            return self._on_axes(states)
        if self.radii is not None:
            whole = self._are_whole(self.absorbing)
            held, states = self.absorbing[whole], states.copy()
            inside, nearest = nearest_in_region(
                self._in_widths(held), self.radii[whole], self._in_widths(states)
            )
            states[inside] = np.where(self.kept, held[nearest], states[inside])
        values = self._on_axes(states)
        which, step = absorbed_in(self.absorbing, states)[:, None], _APART * self.width
        near = values.clip(self.low - step / 4, self.low + step / 4)  # as a far code is not
        return np.where(which > 0, near + which * step, values)

    def keeping_apart(self, absorbing: Floats, data: Transitions) -> "Cube":
        """This cube, with some absorbing states of `data` and any regions that they fill."""
        moves = (data.states != data.next_states)[:, self.kept].any(axis=1) | data.terminated
        left = self._in_widths(data.states[moves])
        whole, radii = self._are_whole(absorbing), np.zeros(len(absorbing))
        if whole.sum() > 1:
            radii[whole] = region_radii(self._in_widths(absorbing[whole]), np.unique(left, axis=0))
        return replace(self, absorbing=absorbing, radii=radii if radii.any() else None)

    def _are_whole(self, absorbing: Floats) -> Bools:
        """Which fix every coordinate that has an axis."""
        return np.isnan(absorbing[:, self.kept]).sum(axis=1) == 0

    def _on_axes(self, states: Floats) -> Floats:
        return states if self.axes is None else self.axes.read(states)

    def _in_widths(self, states: Floats) -> Floats:
        return ((self._on_axes(states) - self.low) / self.width).clip(-_FARTHEST, _FARTHEST)

    def absorbed_in(self, points: Floats) -> Ints:
        """A label for the absorbing state at each point of the cube; 0 where there is none."""
        if self.absorbing is None:
            return np.zeros(len(points), dtype=np.int64)
        return np.round(points.min(axis=1).clip(min=0) / _APART).astype(np.int64)

    def by_coordinate(self, table: Floats) -> Floats:
        """(M, k) bandwidths as (M, d), infinite for a coordinate that has no axis."""
        result = np.full((len(table), self.dim), np.inf)
        result[:, self.columns] = table
        return result

    def widths(self, bandwidths: Floats) -> Floats:
        """(M, k) bandwidths as (M, d), in the states' own units."""
        return self.by_coordinate(bandwidths * self.width)

    def bandwidths(self, widths: Floats) -> Floats:
        """The inverse of `widths`. Along an axis, `POOLED` stands for infinity."""
        bandwidths = widths[:, self.columns] / self.width
        return np.where(np.isinf(bandwidths), POOLED, bandwidths)

    def keeping(self, data: Transitions, kept: Bools) -> "Cube":
        """This cube of all the coordinates, with axes for the `kept` ones and for categories."""
        if kept.all() and not data.categories:
            return self
        axes = Axes.of(data, kept)
        numeric = np.array([name not in data.categories for name in data.state_names])
        low, width = np.where(numeric, self.low, 0.0), np.where(numeric, self.width, 1.0)
        return Cube(low[axes.columns], width[axes.columns], axes)

    @classmethod
    def of(cls, data: Transitions, bounds: Bounds | None) -> "Cube":
        """The cube of `bounds`; by default it spans the states and the live successors."""
        if bounds is None:
            low, high = _range(data.states, data.next_states, data.terminated)
            return cls(low, np.where(high > low, high - low, 1.0))
        corners = checked_bounds(bounds)
        if corners.shape[1] not in (1, data.dim):
            raise InputError(f"bounds has {corners.shape[1]} coordinates, the states {data.dim}.")
        low, high = corners if corners.shape[1] == data.dim else corners.repeat(data.dim, axis=1)
        return cls(low, high - low)


@dataclass(frozen=True, eq=False)
class Layout:
    """The N samples in the order that the weights use, and their n live successors.

    Attributes
    ----------
    order : (N,) each sample's row in the data
    slices : the samples of each action
    sources, rewards : (N, k) in the cube, and (N,)
    successors : (n, k) in the cube; a terminated transition has none
    successor_rows : (n,) each successor's row in the data
    successor_of : (N,) each sample's successor, or n if it has none
    """

    cube: Cube
    order: Ints
    slices: tuple[slice, ...]
    sources: Floats
    rewards: Floats
    successors: Floats
    successor_rows: Ints
    successor_of: Ints

    @property
    def dim(self) -> int:
        """k, the number of the cube's axes."""
        return self.sources.shape[1]

    @cached_property
    def reward_span(self) -> float:
        """The range of the rewards, with the zeros that follow termination."""
        low, high = float(self.rewards.min()), float(self.rewards.max())
        return high - low if len(self.successors) == len(self.order) else max(high, 0) - min(low, 0)

    @property
    def absorbed(self) -> Bools:
        """Which samples start in one of the cube's absorbing states, (N,)."""
        return self.cube.absorbed_in(self.sources) > 0

    def logged_at(self, points: Floats) -> Bools:
        """The actions that have samples in each point's absorbing state, or else all: (n, M)."""
        label, own = self.cube.absorbed_in(points), self.cube.absorbed_in(self.sources)
        logged = np.column_stack([np.isin(label, own[rows]) for rows in self.slices])
        return logged | ((label == 0) | ~logged.any(axis=1))[:, None]

    @property
    def sources_in_place(self) -> Floats:
        """The sources, with absorbing ones moved back among the others."""
        return self.sources - self.absorbed[:, None] * _APART * np.round(self.sources / _APART)

    def smooth(self, weights: Iterable[Weights], samples: Floats) -> Floats:
        """Equation (3): each action's weighted mean of its samples' targets, (n, M)."""
        # Centred, so that a fast path's relative error applies to the spread and not the level.
        level, pairs = samples[0], zip(weights, self.slices, strict=True)
        return np.column_stack([w.apply(samples[own] - level) for w, own in pairs]) + level


# One arrangement serves all the bandwidths that are tried on a sample.
_LATEST: WeakKeyDictionary[Transitions, tuple[Any, Layout]] = WeakKeyDictionary()


def checked_bounds(bounds: Any) -> Floats:
    """Bounds as (2, 1) or (2, d)."""
    form = "bounds must be (low, high), each a number or a sequence with one per coordinate"
    try:
        low, high = bounds
        if isinstance(low, _REAL) and isinstance(high, _REAL) and -np.inf < low < high < np.inf:
            return np.array([[low], [high]], dtype=np.float64)
        corners = np.array(np.broadcast_arrays(low, high))
    except (TypeError, ValueError):
        raise InputError(f"{form}, not {bounds!r}.") from None
    corners = finite_array("bounds", corners).reshape(2, -1)
    if not (corners[0] < corners[1]).all():
        raise InputError(f"{form}, with low below high, not {bounds!r}.")
    return corners


def arrange(data: Transitions, bounds: Bounds | Cube | None) -> Layout:
    """The layout of `data` on a cube, or on that of some bounds."""
    if isinstance(bounds, Cube):
        parts = bounds.low, bounds.width, bounds.columns, bounds.absorbing, bounds.radii
        key: Any = [each.tobytes() for each in parts if each is not None]
    else:
        key = None if bounds is None else checked_bounds(bounds).tobytes()
    latest = _LATEST.get(data)
    if latest is None or latest[0] != key:
        cube = bounds if isinstance(bounds, Cube) else Cube.of(data, bounds)
        latest = _LATEST[data] = (key, _arranged(data, cube))
    return latest[1]


def _arranged(data: Transitions, cube: Cube) -> Layout:
    sources, successors = cube.read(data.states), cube.read(data.next_states)
    by_successor = successors[:, 0].argsort()
    if data.terminated.any():
        by_successor = by_successor[~data.terminated[by_successor]]
    successor_of = np.full(len(data), len(by_successor), dtype=np.uint32)
    successor_of[by_successor] = np.arange(len(by_successor), dtype=np.uint32)
    order = np.empty(len(data), dtype=np.int64)
    edges = _group(sources[:, 0].argsort(), data.codes, len(data.labels), order)
    slices = tuple(slice(*pair) for pair in pairwise(edges.tolist()))
    sources, successors = sources.take(order, 0), successors.take(by_successor, 0)
    for states in (sources, successors):
        _to_cube(states, cube.low, cube.width)
    rewards, successor_of = data.rewards.take(order), successor_of.take(order)
    return Layout(cube, order, slices, sources, rewards, successors, by_successor, successor_of)


@compiled
def _range(states: Floats, next_states: Floats, terminated: Bools) -> tuple[Floats, Floats]:
    low, high = np.empty(states.shape[1]), np.empty(states.shape[1])
    for axis in range(len(low)):
        low[axis] = high[axis] = states[0, axis]
    for row in range(len(states)):
        for axis in range(len(low)):
            x = states[row, axis]
            y = x if terminated[row] else next_states[row, axis]
            low[axis], high[axis] = min(low[axis], x, y), max(high[axis], x, y)
    return low, high


@compiled
def _to_cube(states: Floats, low: Floats, width: Floats) -> None:
    for i in range(len(states)):
        for axis in range(len(low)):
            position = (states[i, axis] - low[axis]) / width[axis]
            states[i, axis] = min(max(position, -_FARTHEST), _FARTHEST)


@compiled
def _group(rows: Ints, codes: Ints, actions: int, order: Ints) -> Ints:
    """Write `rows` into `order` action by action, and return where each action starts."""
    edges = np.zeros(actions + 1, dtype=np.int64)
    for code in codes:
        edges[code + 1] += 1
    for action in range(actions):
        edges[action + 1] += edges[action]
    free = edges.copy()
    for row in rows:
        order[free[codes[row]]] = row
        free[codes[row]] += 1
    return edges
