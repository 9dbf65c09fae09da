"""Boundaries between states, by bisection: where the best action changes, or a function jumps."""

from collections.abc import Callable
from functools import partial

import numpy as np

from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.model import chosen
from kbrl_stats.problems.process import ValueFunction
from kbrl_stats.problems.quadrature import cube_rule
from kbrl_stats.problems.truth import Truth
from kbrl_stats.theory.backup_law import simulated_backups

#: A smaller jump, as a share of the function's range, is not reported.
_LEAST_JUMP = 1e-3
_EDGES, _DRAWS = 16, 128


def action_boundary(q: Truth, inner: Floats, outer: Floats, tie: float = 0.0) -> Floats:
    """On the way from each `inner` state to its `outer` one, where its best action stops being so.

    States are (n, d). The action is still best at the state returned, or short of the best by at
    most `tie` times the size of the values there.
    """
    actions = q(inner).argmax(axis=1)

    def still_best(_inner: Floats, middle: Floats, _outer: Floats) -> Bools:
        values = q(middle)
        return chosen(values, actions) >= values.max(axis=1) - tie * np.abs(values).max(axis=1)

    return _bisect(inner, outer, still_best, steps=60)[0]


def largest_jump(problem: Problem, function: Truth) -> float:
    """The largest jump that bisection finds between evenly spread states; 0 if there is none."""
    states = problem.from_unit(cube_rule(256, problem.dim).nodes)
    jump = _change(function, *_narrowed(function, states[:-1], states[1:])).max()
    return float(jump) if jump > _LEAST_JUMP * np.ptp(function(states)) + function.error else 0.0


def has_jump(problem: Problem) -> bool:
    """Whether Q* is seen to jump.

    A numerical reference is continuous, so the simulator itself is bisected, on the edges of a grid
    along which the reference's slope stands out most.
    """
    if not problem.q.coarser:
        return largest_jump(problem, problem.q) > 0
    nodes = problem.from_unit(problem.models[0].nodes)
    q, side = problem.q(nodes), round(len(nodes) ** (1 / problem.dim))
    index = np.arange(len(nodes)).reshape((side,) * problem.dim)
    lines = np.vstack([index.swapaxes(axis, -1).reshape(-1, side) for axis in range(problem.dim)])
    slopes = np.pad(np.diff(q[lines], axis=1), [(0, 0), (1, 1), (0, 0)], "reflect")
    standing_out = np.abs(np.diff(slopes, 2, axis=1)).max(axis=2)
    edges = standing_out.ravel().argsort()[-_EDGES:]
    ends = nodes[lines[:, :-1].ravel()[edges]], nodes[lines[:, 1:].ravel()[edges]]
    # Bisection may close in on a jump of one draw's outcome, which other draws do not repeat.
    ends = _narrowed(partial(_simulated_q, problem, 0), *ends)
    jump = _change(partial(_simulated_q, problem, 1), *ends).max()
    return bool(jump > _LEAST_JUMP * np.ptp(q) + 1e-9 * np.abs(q).max())


def _simulated_q(problem: Problem, seed: int, states: Floats) -> Floats:
    return simulated_backups(problem, [problem.value], states, _DRAWS, seed)[0]


def _change(function: ValueFunction, first: Floats, second: Floats) -> Floats:
    return _distance(function(first), function(second))


def _distance(first: Floats, second: Floats) -> Floats:
    return np.abs(first - second).reshape(len(first), -1).max(axis=1)


def _narrowed(function: ValueFunction, inner: Floats, outer: Floats) -> tuple[Floats, Floats]:
    """The ends of each segment, closed in on where the function changes most."""

    def changes_later(*points: Floats) -> Bools:
        first, middle, last = map(function, points)
        return _distance(first, middle) < _distance(middle, last)

    return _bisect(inner, outer, changes_later, steps=30)


def _bisect(
    inner: Floats, outer: Floats, further: Callable[[Floats, Floats, Floats], Bools], steps: int
) -> tuple[Floats, Floats]:
    """Halve n segments at once. Where `further(inner, middle, outer)`, the outer half is kept."""
    for _ in range(steps):
        middle = (inner + outer) / 2
        onward = further(inner, middle, outer)[:, None]
        inner, outer = np.where(onward, middle, inner), np.where(onward, outer, middle)
    return inner, outer
