"""A sample in an order that depends on its contents alone.

The bandwidth search goes from one coordinate or action to the next, and folds and groups are dealt
out row by row. Done on the canonical sample, none of that depends on the order of the rows or the
columns, on the names of actions, categories and episodes, or on units.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.estimators.core.absorbing import absorbed_in, absorbing_states
from kbrl_stats.estimators.core.copies import originals
from kbrl_stats.estimators.core.criteria import StateFunction
from kbrl_stats.estimators.core.layout import Axes, Cube, Layout
from kbrl_stats.policies import chances
from kbrl_stats.transitions import Transitions

_DIGITS = 10  # of the statistics that set the order, so that rounding does not


@dataclass(frozen=True, eq=False)
class Canonical:
    """A sample put in order, with actions and episodes numbered from 0.

    Attributes
    ----------
    whole : the sample in order
    original : (N,) which of its rows are not mere copies of others
    rows, columns, actions : where each of its rows, coordinates and actions is in the given sample
    levels : for each categorical coordinate of the given sample, its categories in order
    """

    whole: Transitions
    original: Bools
    rows: Ints
    columns: Ints
    actions: Ints
    levels: dict[int, Ints]

    @cached_property
    def data(self) -> Transitions:
        """The sample in order, without copies."""
        return self.whole if self.original.all() else self.whole.subset(self.original)

    def cube(self, given: Cube) -> Cube:
        """The given sample's cube, for these states."""
        order = self.columns.argsort()[given.columns].argsort(kind="stable")
        absorbing = None if given.absorbing is None else given.absorbing[:, self.columns]
        axes = given.axes and self.axes(given.axes)
        return Cube(given.low[order], given.width[order], axes, absorbing, given.radii)

    def axes(self, given: Axes) -> Axes:
        """The given sample's axes, for these states."""
        columns, levels = self.columns.argsort()[given.columns], given.levels.copy()
        for column, in_order in self.levels.items():
            levels[given.columns == column] = in_order[levels[given.columns == column]]
        order = columns.argsort(kind="stable")
        return Axes(given.dim, columns[order], levels[order])

    def smoothing(self, given: Cube, bandwidths: Floats) -> tuple[Cube, Floats]:
        """The given sample's cube and its (M, k) bandwidths, for these states and actions."""
        cube = self.cube(given)
        return cube, cube.bandwidths(self.table(given.widths(bandwidths)))

    def function(self, given: StateFunction) -> StateFunction:
        """A function of the given sample's states, as one of these."""
        return OfColumns(given, self.columns.argsort())

    def chances(self, given: StateFunction, labels: NDArray[Any]) -> Callable[[Floats], Floats]:
        """A policy over the given sample's `labels`, as the chances of these actions, (n, M)."""
        policy = self.function(given)
        return lambda states: chances(policy(states), len(states), labels)[:, self.actions]

    def policy(self, given: StateFunction | None, labels: NDArray[Any]) -> StateFunction | None:
        """The same as a policy for this sample, in which one column would be read as labels."""
        if given is None:
            return None
        return self.chances(given, labels) if len(labels) > 1 else lambda _: 0

    def table(self, given: Floats) -> Floats:
        """An (M, d) table about the given sample, in this order."""
        return given[np.ix_(self.actions, self.columns)]

    def restored(self, table: Floats) -> Floats:
        """An (M, d) table about this sample, in the given one's order."""
        return table[np.ix_(self.actions.argsort(), self.columns.argsort())]


@dataclass(frozen=True, eq=False)
class OfColumns:
    """`function`, applied to some columns of the states."""

    function: StateFunction
    columns: Ints

    def __call__(self, states: Floats) -> ArrayLike:
        return self.function(states.take(self.columns, axis=1))


_KNOWN: WeakKeyDictionary[Transitions, Canonical] = WeakKeyDictionary()


def canonical(data: Transitions) -> Canonical:
    if data not in _KNOWN:
        _KNOWN[data] = _ordered(data)
    return _KNOWN[data]


def thinned(sample: Transitions, most: int) -> Transitions:
    """A canonical sample with at most so many rows of each action, drawn at random."""
    if sample.counts.max() <= most:
        return sample
    rows = np.random.default_rng(0).permutation(len(sample))
    codes = sample.codes[rows]
    return sample.subset(np.sort(np.concatenate([rows[codes == a][:most] for a in sample.labels])))


def shuffled_samples(layout: Layout) -> Ints:
    """A canonical sample's places in its layout, shuffled within each action."""
    order, rng = np.arange(len(layout.order)), np.random.default_rng(0)
    for own in layout.slices:
        rng.shuffle(order[own])
    return order


def episode_codes(data: Transitions, layout: Layout) -> Ints | None:
    """Each sample's episode, from 0; None if episodes do not group the rows, or there is one."""
    if data.episodes is None:
        return None
    labels, codes = np.unique(data.episodes, return_inverse=True)
    return codes[layout.order] if 1 < len(labels) < len(data) else None


def _ordered(data: Transitions) -> Canonical:
    successors = np.where(data.terminated[:, None], data.states, data.next_states)
    (r,) = _in_unit_range(data.rewards[:, None])
    levels = _levels_in_order(data, r)
    now, later = _renumbered(data.states, levels), _renumbered(successors, levels)
    x, y = _in_unit_range(now), _in_unit_range(later)
    columns = _by_keys((x * r).mean(axis=1), (x * y).mean(axis=1), x.mean(axis=1))
    means = [np.bincount(data.codes, each) / data.counts for each in (r, x.sum(axis=0))]
    actions = _by_keys(data.counts, *means)
    codes, episodes = actions.argsort()[data.codes], None
    if data.episodes is not None:
        episodes = np.unique(data.episodes, return_inverse=True)[1]
    now, later = now[:, columns], later[:, columns]
    rows = now[:, 0].argsort()
    original = np.ones(len(rows), dtype=bool)
    if not np.diff(now[rows, 0]).all():
        table = np.column_stack([codes, now, data.rewards, later, data.terminated])
        rows = np.lexsort([*([] if episodes is None else [episodes]), *table.T[::-1], now[:, 0]])
        at_rest = absorbed_in(absorbing_states(data, fewest=2), data.states[rows]) > 0
        original = originals(
            table[rows], data.dim, at_rest, None if episodes is None else episodes[rows]
        )
    states, successors = data.states[:, columns], successors[:, columns]
    whole = Transitions(
        *(states[rows], codes[rows], data.rewards[rows], successors[rows], data.terminated[rows]),
        None if episodes is None else _by_first_appearance(episodes[rows]),
        state_names=[data.state_names[column] for column in columns],
        categories=data.categories,
    )
    return Canonical(whole, original, rows, columns, actions, levels)


def _levels_in_order(data: Transitions, rewards: Floats) -> dict[int, Ints]:
    """Each categorical coordinate's categories, by their rows' number and then their reward."""
    levels = {}
    for name, labels in data.categories.items():
        column = data.state_names.index(name)
        held = data.states[:, column].astype(np.intp)
        counts, totals = (np.bincount(held, each, len(labels)) for each in (None, rewards))
        levels[column] = _by_keys(counts, totals / np.maximum(counts, 1))
    return levels


def _renumbered(states: Floats, levels: dict[int, Ints]) -> Floats:
    states = states.copy() if levels else states
    for column, in_order in levels.items():
        states[:, column] = in_order.argsort()[states[:, column].astype(np.intp)]
    return states


def _in_unit_range(columns: Floats) -> Floats:
    """Each column as a row, moved onto [0, 1]."""
    rows = np.array(columns.T, order="C")
    rows -= rows.min(axis=1, keepdims=True)
    return rows / np.maximum(rows.max(axis=1, keepdims=True), 1e-300)


def _by_keys(*keys: Any) -> Ints:
    return np.lexsort(np.round(keys[::-1], _DIGITS))


def _by_first_appearance(codes: Ints) -> Ints:
    first = np.unique(codes, return_index=True)[1]
    return first.argsort().argsort()[codes]
