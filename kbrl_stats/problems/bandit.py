"""The problem of estimating a maximum mean, as a one-step MDP."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from kbrl_stats.arguments import Count
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.problems.base import NonNegative, Problem
from kbrl_stats.problems.model import Model
from kbrl_stats.problems.process import Step
from kbrl_stats.problems.quadrature import gauss_rule
from kbrl_stats.problems.truth import Truth


@dataclass(frozen=True, kw_only=True)
class Bandit(Problem):
    """Arms with normal rewards, as in D'Eramo, Nuara & Restelli (2016); the state plays no part.

    KBRL with the uniform kernel and a bandwidth of 1 estimates each arm by its sample mean.

    Parameters
    ----------
    actions : the number of arms
    gap : arm 0 has this mean, and every other has mean 0
    noise : the standard deviation of a reward

    Examples
    --------
    With no discount, Q* is the arms' means.

    >>> ks.Bandit(actions=3, gap=2).q([0.5]).tolist()
    [[2.0, 0.0, 0.0]]
    """

    actions: Annotated[int, Count(at_most=10_000)] = 2
    gap: NonNegative = 0.0
    noise: NonNegative = 10.0

    dim = 1
    discount = 0.0

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        rewards = self.gap * (actions == 0) + self.noise * rng.standard_normal(len(states))
        return Step(rewards, states)

    def mean_reward(self, states: Floats) -> Floats:
        """E[r | a], (n, M)."""
        return np.tile(float(self.gap) * (np.arange(self.actions) == 0), (len(states), 1))

    @cached_property
    def q(self) -> Truth:
        return Truth(self.mean_reward, 0.0)

    @cached_property
    def models(self) -> tuple[Model, ...]:
        # With no discount the transitions never matter, so any law will do.
        rule = gauss_rule(4)
        model = Model(
            self.discount,
            rule.nodes,
            basis=lambda states: np.ones((len(states), 1)),
            transitions=np.tile(rule.volumes, (self.actions, 1)),
            rewards=self.mean_reward,
            reward_variance=lambda states: np.full((len(states), self.actions), self.noise**2.0),
        )
        return (model,)
