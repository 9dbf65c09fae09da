"""The mountain car, with noise."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from kbrl_stats.arguments import Count
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.problems.base import NonNegative, Simulated
from kbrl_stats.problems.process import Step

WALL, GOAL, TOP_SPEED = -1.2, 0.5, 0.07
FORCE, GRAVITY = 0.001, 0.0025


@dataclass(frozen=True, kw_only=True)
class MountainCar(Simulated):
    """A weak car must rock to and fro to climb a hill. It pushes left, coasts or pushes right.

    The state is its position and velocity. Each decision costs 1, until the goal ends the episode.
    The next state lies near the last, and Q* is steep where the car only just makes the climb.

    Parameters
    ----------
    repeats : for how many ticks of the usual dynamics an action is held
    noise : the deviation of a Gaussian kick to the velocity at each tick
    discount, reference_cells, reference_draws : as for `Simulator`

    References
    ----------
    Moore (1990), Efficient memory-based learning for robot control, with the constants of
    Gymnasium's MountainCar-v0. The noise, the repeats and the discount are ours.

    Examples
    --------
    >>> data = ks.MountainCar().sample(100, np.random.default_rng(0))
    >>> data.states.shape, bool(data.terminated.any())
    ((300, 2), True)
    """

    discount: float = 0.9
    repeats: Annotated[int, Count(at_most=100)] = 5
    noise: NonNegative = 0.006

    dim = 2
    actions = 3

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return np.array([WALL, -TOP_SPEED]), np.array([GOAL, TOP_SPEED])

    def first_states(self, count: int, rng: np.random.Generator) -> Floats:
        """At rest near the bottom of the valley."""
        return np.column_stack([rng.uniform(-0.6, -0.4, count), np.zeros(count)])

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        (position, velocity), arrived = states.T, np.zeros(len(states), bool)
        for kick in rng.normal(0, self.noise, (len(states), self.repeats)).T:
            velocity = velocity + FORCE * (actions - 1) - GRAVITY * np.cos(3 * position) + kick
            velocity = velocity.clip(-TOP_SPEED, TOP_SPEED)
            position = (position + velocity).clip(WALL, GOAL)
            velocity = np.where(position == WALL, 0, velocity)
            arrived |= position == GOAL
        return Step(np.full(len(states), -1.0), np.column_stack([position, velocity]), arrived)
