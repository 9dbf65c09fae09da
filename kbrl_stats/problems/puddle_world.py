"""Puddle world, with the rewards and test states of Barreto, Precup & Pineau (2016, JMLR 17(67)).

Their paper refers to Sutton (1996) for the geometry. The values here are those in common use.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from kbrl_stats.arguments import count
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.problems.base import Problem, UnitInterval
from kbrl_stats.problems.process import Policy, Step
from kbrl_stats.problems.returns import discounted_returns

#: Each puddle is all that lies within RADIUS of a segment, given by its lower and upper end.
PUDDLES = np.array([[[0.1, 0.75], [0.45, 0.75]], [[0.45, 0.4], [0.45, 0.8]]])
RADIUS = 0.1
MOVES = 0.05 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
GOAL_LINE, GOAL_REWARD, PUDDLE_COST = 1.9, 5.0, 10.0
EPISODE_LENGTH = 300

TEST_STATES = np.array(
    [(x, y) for x in (0.1, 0.2, 0.3) for y in (0.3, 0.4, 0.5)]
    + [(x, y) for x in (0.1, 0.3) for y in (0.9, 1.0)]
)


@dataclass(frozen=True, kw_only=True)
class PuddleWorld(Problem):
    """Reach the corner x + y > 1.9 of the unit square, for a reward of 5, around two puddles.

    The actions move 0.05 right, left, up or down, with Gaussian `noise` on each axis. A step that
    ends in a puddle costs 10 times its distance from the edge, for each puddle that it is in.

    Parameters
    ----------
    discount : α
    noise : the standard deviation of a move, on each axis

    References
    ----------
    Barreto, Precup & Pineau (2016), JMLR 17(67).

    Examples
    --------
    Without noise, a move to the right from here reaches the goal.

    >>> world, rng = ks.PuddleWorld(noise=0), np.random.default_rng(0)
    >>> step = world.step(np.array([[0.9, 0.98]]), np.array([0]), rng)
    >>> step.rewards.tolist(), step.terminated.tolist()
    ([5.0], [True])
    """

    discount: float = 0.99
    noise: UnitInterval = 0.01

    dim = 2
    actions = 4
    reference_cells = 100
    reference_draws = 32

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        moved = (states + MOVES[actions] + rng.normal(0, self.noise, states.shape)).clip(0, 1)
        arrived = moved[:, 0] + moved[:, 1] > GOAL_LINE
        return Step(GOAL_REWARD * arrived - PUDDLE_COST * _depth(moved), moved, arrived)

    def mean_return(self, policy: Policy, rng: np.random.Generator, repeats: int = 1) -> float:
        """The mean discounted return of `repeats` episodes from each test state."""
        starts = np.tile(TEST_STATES, (count("repeats", repeats), 1))
        checked = partial(self._codes, policy)
        return float(discounted_returns(self, checked, starts, rng, length=EPISODE_LENGTH).mean())


def _depth(states: Floats) -> Floats:
    # The segments run along the axes, so clipping finds their nearest points.
    offsets = states[:, None] - states[:, None].clip(PUDDLES[:, 0], PUDDLES[:, 1])
    return np.maximum(RADIUS - np.hypot(offsets[..., 0], offsets[..., 1]), 0).sum(axis=1)
