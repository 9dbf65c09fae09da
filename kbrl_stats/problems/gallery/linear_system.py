"""The linear system on which intervals for a policy's value are usually tried."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.special import expit

from kbrl_stats.arguments import Choice
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.problems.base import CriterionName, Simulated
from kbrl_stats.problems.process import Step


@dataclass(frozen=True, kw_only=True)
class LinearSystem(Simulated):
    """Two Gaussian autoregressions, whose signs the action flips. States have tails.

    With s = 2a − 1, the next state is y = (0.75·s·x₁, −0.75·s·x₂) + N(0, I/4), and the reward is
    2y₁ + y₂ − s/4. Episodes start from N(0, I).

    Parameters
    ----------
    scenario : the behaviour. "A" takes action 1 with probability ½, and "B" with the mean of the
        logistic function at x₁ and at x₂.
    criterion : "average" for the reward per step, in place of a discount
    discount, reference_cells, reference_draws : as for `Simulator`

    References
    ----------
    Shi, Zhang, Lu & Song (2022), Statistical inference of the value function for reinforcement
    learning in infinite-horizon settings, JRSS B 84(3), as in the authors' code.

    Examples
    --------
    >>> ks.LinearSystem(scenario="B").episodes(25, 30, np.random.default_rng(0)).states.shape
    (750, 2)
    """

    discount: float = 0.5
    scenario: Annotated[str, Choice(("A", "B"))] = "A"
    criterion: CriterionName = None

    dim = 2
    actions = 2

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        return self.working_box()

    def first_states(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.standard_normal((count, 2))

    def behaviour(self, states: Floats) -> Floats:
        chance = expit(states).mean(axis=1) if self.scenario == "B" else np.full(len(states), 0.5)
        return np.column_stack([1 - chance, chance])

    def target_policy(self, states: Floats) -> Ints:
        """The policy whose mean value over the first states the paper estimates."""
        return np.where((states > 0).all(axis=1), 1, 0)

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        sign = 2 * actions - 1
        moved = sign[:, None] * states * [0.75, -0.75] + rng.normal(0, 0.5, states.shape)
        return Step(moved @ [2, 1] - sign / 4, moved)
