"""Absorbing states: those that a log enters and never leaves, as when a machine is beyond repair.

Smoothed together with its neighbours, such a state would seem to lead back to them. That can
change every value and the gain, however few its rows are, while one backup's error hardly shows
it. So the automatic fit keeps it apart. A value of one coordinate can absorb too, while the other
coordinates go on changing. A state that is seldom left, where others seldom stay, is treated alike.
So is one that a single action seldom leaves, as when a machine is down until it is repaired.
"""

import math

import numpy as np
from scipy.special import bdtr

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.smoothing.duplicates import row_labels
from kbrl_stats.transitions import Transitions

_LEVEL = 0.01  # the chance of taking a state for absorbing that is no stickier than the others
_FEWEST = 7  # rows; a wall or a limit may hold the state half of the time, and still let it go
_EVIDENCE = 4  # standard errors
_SELDOM = 0.25  # a state nearly absorbs if it is left, and others stay, at most so often
_NEIGHBOURS = 20  # distinct states, which show what an action does around another
_HABIT = 3  # rows of one state that do the same


def absorbing_states(data: Transitions, kept: Bools | None = None, fewest: int = _FEWEST) -> Floats:
    """(j, d), if they have `fewest` rows in all. NaN stands for any value of a coordinate.

    A whole state is one of the `kept` coordinates, by default of all.
    """
    kept = np.ones(data.dim, dtype=bool) if kept is None else kept
    live, found = np.flatnonzero(~data.terminated), np.empty((0, data.dim))
    covered = np.zeros(len(data), dtype=bool)
    for columns in [*np.eye(data.dim, dtype=bool), kept] if data.dim > 1 else [kept]:
        now, later = (each[:, columns][live] for each in (data.states, data.next_states))
        if np.count_nonzero((now == later).all(axis=1)) < 2:
            continue
        held = live[_held(now, later, data.codes[live], whole=columns is kept)]
        if len(held) and columns is not kept:
            held = held[_pays_otherwise(data, held, int(columns.argmax()))]
        new = np.unique(data.states[held[~covered[held]]][:, columns], axis=0)
        found = np.vstack([found, np.full((len(new), data.dim), np.nan)])
        found[len(found) - len(new) :, columns], covered[held] = new, True
    return found if covered.sum() >= fewest else found[:0]


def absorbed_in(absorbing: Floats, states: Floats) -> Ints:
    """A label for the set of absorbing states that each state matches; 0 if it matches none."""
    labels, fixed = np.zeros(len(states), dtype=np.int64), ~np.isnan(absorbing)
    for columns in np.unique(fixed, axis=0):
        values = absorbing[(fixed == columns).all(axis=1)][:, columns]
        rows = np.flatnonzero(np.isin(states[:, columns.argmax()], values[:, 0]))
        same = row_labels(np.vstack([values, states[rows][:, columns]]))
        number = np.zeros(same.max() + 1, dtype=np.int64)
        number[same[: len(values)]] = 1 + np.arange(len(values))
        labels *= len(values) + 1
        labels[rows] += number[same[len(values) :]]
    return labels


def region_radii(held: Floats, left: Floats) -> Floats:
    """How far around each absorbing point all others are taken to absorb too, (j,).

    That is halfway to the nearest point that was `left`, if more absorbing ones lie nearer than
    that one than chance allows. Otherwise it is 0: episodes that end at random leave their padding
    anywhere.
    """
    from scipy.spatial import cKDTree

    if len(held) < 2 or not len(left):
        return np.zeros(len(held))
    crowd = math.ceil(math.log(_LEVEL / len(held), len(held) / (len(held) + len(left))))
    gaps = cKDTree(left).query(held)[0]
    return gaps / 2 * (cKDTree(held).query(held, [min(crowd, len(held)) + 1])[0][:, 0] < gaps)


def nearest_in_region(held: Floats, radii: Floats, points: Floats) -> tuple[Ints, Ints]:
    """The points that lie within the radius of the nearest `held` point; and that point."""
    from scipy.spatial import cKDTree

    distances, nearest = cKDTree(held).query(points, distance_upper_bound=radii.max())
    inside = np.flatnonzero(distances < np.append(radii, 0)[nearest])
    return inside, nearest[inside]


def _pays_otherwise(data: Transitions, rows: Ints, column: int) -> Bools:
    """Whether each row's value in `column` moves the reward, as a clock that stops need not."""
    others = np.delete(data.states, column, axis=1)
    others = (others - others.mean(axis=0)) / (np.ptp(others, axis=0) + 1e-300)
    rewards = data.rewards / (np.abs(data.rewards).max() or 1.0)
    rewards -= (np.bincount(data.codes, rewards) / data.counts)[data.codes]
    residuals = rewards - others @ np.linalg.lstsq(others, rewards)[0]
    value = np.unique(data.states[rows, column], return_inverse=True)[1]
    totals, counts = np.bincount(value, residuals[rows]), np.bincount(value)
    noise = residuals.std() * np.sqrt(counts * (1 - counts / len(data)))
    return (np.abs(totals) > _EVIDENCE * noise + 1e-9)[value]


def _held(now: Floats, later: Floats, actions: Ints, whole: bool) -> Bools:
    """The rows whose value stays more often than chance allows. It may be the `whole` state's."""
    source, target = np.split(row_labels(np.vstack([now, later])), 2)
    stays, count = source == target, max(source.max(), target.max()) + 1
    rows, exits, entries = (
        np.bincount(labels, minlength=count) for labels in (source, source[~stays], target[~stays])
    )
    # An action may be one that keeps any state as it is, so each has its own chance of staying.
    left = exits[source] > 0
    usual = (np.bincount(actions, stays & left) + 1) / (np.bincount(actions, left) + 2)
    expected = np.bincount(source, usual[actions], count) / np.maximum(rows, 1)
    holds = (exits == 0) | ((exits <= _SELDOM * rows) & (expected <= _SELDOM))
    # A reading that is carried forward is entered once. So is a last state that pads an episode.
    holds &= (rows > 1) & ((entries > 1) | ((entries == 1) & (exits == 0) & whole))
    chance = bdtr(exits[holds], rows[holds], 1 - expected[holds])
    holds[holds] = chance * (rows > 1).sum() < _LEVEL
    others = ~holds & (entries > 1)
    for action in np.unique(actions[stays & others[source]]):
        own = actions == action
        holds |= _held_by_one_action(now[own], source[own], target[own], others)
    return holds[source]


def _held_by_one_action(now: Floats, source: Ints, target: Ints, eligible: Bools) -> Bools:
    """The labels that one action's rows seldom leave, while those nearby neither stay nor go there.

    A wall holds the state too, but its neighbours run into it, so smoothing does it no harm.
    """
    from scipy.spatial import cKDTree

    rows, stays = (
        np.bincount(each, None, len(eligible)) for each in (source, source[source == target])
    )
    holds = eligible & (rows >= _FEWEST) & (rows - stays <= _SELDOM * rows)
    around = np.flatnonzero((rows > 0) & ~holds)
    if not holds.any() or len(around) < 2:
        return np.zeros_like(holds)
    places = np.zeros((len(rows), now.shape[1]))
    places[source] = now / (now.std(axis=0) + 1e-300)
    tree = cKDTree(places[around], balanced_tree=False, compact_nodes=False)
    nearest = around[tree.query(places[holds], min(_NEIGHBOURS, len(around)))[1]]
    alike = np.bincount(source, (source == target) | holds[target], len(rows))[nearest]
    usual = (alike.sum(axis=1) + 1) / (rows[nearest].sum(axis=1) + 2)
    # On a lattice, a single neighbour runs into a wall.
    wall = (usual > _SELDOM) | (alike >= np.maximum(rows[nearest] / 2, _HABIT)).any(axis=1)
    chance = bdtr((rows - stays)[holds], rows[holds], 1 - usual)
    holds[holds] = ~wall & (chance * (rows > 1).sum() < _LEVEL)
    return holds
