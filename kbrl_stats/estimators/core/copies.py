"""Rows that are mere copies of others, as in a log that was appended to itself.

A copy is no new evidence. Held out, it is predicted by its original, so validation would choose no
smoothing at all, and limits would be too narrow. But a discrete system repeats rows honestly, and
those are its evidence. So a repeat counts as a copy only where chance cannot explain it.
"""

import numpy as np

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.smoothing.duplicates import row_labels

_ENOUGH = 20  # distinct rows that must agree before a pattern is believed
_SPIKE = 10  # a Poisson mixture allows at most 1.5
_REVISITED = 0.05  # share of repeated rows whose state recurs otherwise, in a continuous system
_FILLED = 0.1  # share of a lattice's points that a discrete system's states occupy


def originals(rows: Floats, dim: int, at_rest: Bools, episodes: Ints | None) -> Bools:
    """Which rows are not copies.

    `rows` holds the action, the d coordinates and then the outcome. Equal rows are adjacent, and
    in order of episode. Those `at_rest` in an absorbing state repeat by its nature.
    """
    new = np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)]
    if new.all():
        return new
    place, counts = _runs(new)
    states = rows[new, 1 : 1 + dim]
    state_of, discrete = row_labels(states), _on_a_lattice(states)
    if discrete and _equally_often(row_labels(rows[:, : 1 + dim])):
        return np.ones(len(rows), dtype=bool)
    # Chance would make some count odd, unless every row was written the same number of times.
    times = int(np.gcd.reduce(counts)) if len(counts) >= _ENOUGH else 1
    kept, repeats = place < np.repeat(counts // times, counts), counts // times
    if episodes is not None and times > 1:
        place_in_episode, in_episode = _runs(new | np.r_[True, np.diff(episodes) != 0])
        if not (in_episode % times).any():  # the copies bear their originals' episode
            kept = place_in_episode % times == 0
    moving = ~at_rest[new]
    if _has_spike(repeats[moving]):
        return np.where(at_rest, kept, new)
    # In a continuous system only a copy returns to a state. Chance would return with another
    # action or outcome too.
    revisited = np.bincount(state_of)[state_of] > 1
    repeated = moving & (repeats > 1)
    if not discrete and repeated.any() and revisited[repeated].mean() < _REVISITED:
        return np.where(np.repeat(revisited, counts) | at_rest, kept, new)
    return kept


def _runs(new: Bools) -> tuple[Ints, Ints]:
    """Each entry's place in its run, and the runs' lengths, given where runs begin."""
    starts = np.flatnonzero(new)
    lengths = np.diff(starts, append=len(new))
    return np.arange(len(new)) - np.repeat(starts, lengths), lengths


def _equally_often(labels: Ints) -> bool:
    """Whether each state and action has the same number of rows, as in a designed experiment."""
    return not np.ptp(np.bincount(labels))


def _on_a_lattice(states: Floats) -> bool:
    """Whether the distinct states fill much of a grid, with each coordinate's smallest step."""
    log_points = 0.0
    for column in states.T:
        if len(levels := np.unique(column)) > 1:
            log_points += np.log1p(np.ptp(levels) / np.diff(levels).min())
    return bool(np.log(row_labels(states).max() + 1) - log_points >= np.log(_FILLED))


def _has_spike(repeats: Ints) -> bool:
    """Whether far more rows occur k times than sampling allows, given those at k − 1 and k + 1.

    Counts of sampled rows are a mixture of Poisson laws, so n_k² ≤ (1 + 1/k)·n_(k−1)·n_(k+1).
    """
    n = np.bincount(repeats, minlength=3).astype(np.float64)
    fewer, here, more = n[1:-1], n[2:], np.r_[n[3:], 0]
    # The added counts stand for what chance could have hidden.
    return bool(((here >= _ENOUGH) & (here**2 > _SPIKE * (fewer + 3) * (more + 3))).any())
