"""Absorbing states: those that a log enters and never leaves, as when a machine is beyond repair.

Smoothed together with its neighbours, such a state would seem to lead back to them. That can
change every value and the gain, however few its rows are, while one backup's error hardly shows
it. So the automatic fit keeps it apart. A value of one coordinate can absorb too, while the other
coordinates go on changing. A state that is seldom left, where others seldom stay, is treated alike.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import bdtr

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.smoothing.duplicates import row_labels
from kbrl_stats.transitions import Transitions

_LEVEL = 0.01  # the chance of taking a state for absorbing that is no stickier than the others
_FEWEST = 7  # rows; a wall or a limit may hold the state half of the time, and still let it go
_SELDOM = 0.25  # a state nearly absorbs if it is left, and others stay, at most so often
_MOST = 64  # states; those that are entered most often


def absorbing_states(data: Transitions, fewest: int = _FEWEST) -> Floats:
    """Those with at least `fewest` rows, (j, d). NaN stands for any value of a coordinate."""
    live, found = ~data.terminated, []
    unchanged = (data.states == data.next_states) & live[:, None]
    singly = np.eye(data.dim, dtype=bool)
    for columns in [*singly, singly.any(axis=0)] if data.dim > 1 else singly:
        if np.count_nonzero(unchanged[:, columns].all(axis=1)) < 2:
            continue
        now, later = (each[live][:, columns] for each in (data.states, data.next_states))
        for values, entries in _holding(now, later, data.codes[live], fewest):
            found.append((entries, np.full(data.dim, np.nan)))
            found[-1][1][columns] = values
    found.sort(key=lambda pair: -pair[0])
    return np.reshape([state for _, state in found[:_MOST]], (-1, data.dim))


def absorbed_in(absorbing: Floats, states: Floats) -> Ints:
    """Which of the absorbing states each state is, from 1; or 0 for none."""
    which = np.zeros(len(states), dtype=np.int64)
    for number, state in enumerate(absorbing, 1):
        fixed = ~np.isnan(state)
        which[(states[:, fixed] == state[fixed]).all(axis=1)] = number
    return which


def _holding(
    now: Floats, later: Floats, actions: Ints, fewest: int
) -> Iterator[tuple[Floats, int]]:
    """The values that stay more often than chance allows, with how often each was entered."""
    source, target = np.split(row_labels(np.vstack([now, later])), 2)
    stays, count = source == target, max(source.max(), target.max()) + 1
    rows, exits, entries = (
        np.bincount(labels, minlength=count) for labels in (source, source[~stays], target[~stays])
    )
    # An action may be one that keeps any state as it is, so each has its own chance of staying.
    left = exits[source] > 0
    usual = (np.bincount(actions, stays & left) + 1) / (np.bincount(actions, left) + 2)
    expected = np.bincount(source, usual[actions], count) / np.maximum(rows, 1)
    nearly = (exits <= _SELDOM * rows) & (expected <= _SELDOM)
    candidates = np.flatnonzero((rows >= fewest) & (entries > 0) & ((exits == 0) | nearly))
    chance = bdtr(exits[candidates], rows[candidates], 1 - expected[candidates])
    absorbing = candidates[chance * (rows > 1).sum() < _LEVEL]
    a_row = np.empty(count, dtype=np.int64)
    a_row[source] = np.arange(len(source))
    return zip(now[a_row[absorbing]], entries[absorbing].tolist(), strict=True)
