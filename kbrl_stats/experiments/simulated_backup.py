"""One backup of a function J at given states, by simulation from those very states."""

from collections.abc import Sequence

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.process import Step, ValueFunction
from kbrl_stats.problems.stratified import StratifiedGenerator
from kbrl_stats.theory.backup_law import targets

_BLOCK = 2**16  # transitions in hand at once


def simulated_backups(
    problem: Problem, values: Sequence[ValueFunction], states: Floats, draws: int, seed: int
) -> Floats:
    """The mean of r + αJ(Y) for each J, (values, n, M). A seed gives the same random numbers."""
    means = np.empty((len(values), len(states), problem.actions))
    size = max(_BLOCK // draws, 1)
    for action in range(problem.actions):
        bits = np.random.PCG64(seed)
        for block in (slice(start, start + size) for start in range(0, len(states), size)):
            starts = np.repeat(states[block], draws, axis=0)
            rng = StratifiedGenerator(bits, len(starts), draws)
            step = Step(*problem.step(starts, np.full(len(starts), action), rng))
            for own, value in zip(means, values, strict=True):
                found = targets(problem, value, starts, step)
                own[block, action] = found.reshape(-1, draws).mean(axis=1)
    return means
