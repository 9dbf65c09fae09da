"""Families of finite problems: random ones, and the chain walk."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from kbrl_stats.arguments import Count
from kbrl_stats.errors import InputError
from kbrl_stats.problems.base import Positive, UnitInterval
from kbrl_stats.problems.finite import Finite
from kbrl_stats.problems.finite_solver import TabularMDP, table_of

_MOST_ENTRIES = 200_000_000


@dataclass(frozen=True, kw_only=True)
class RandomFinite(Finite):
    """A random finite MDP, with rewards uniform on [0, 1].

    Parameters
    ----------
    states, actions : S and M
    branching : how many successors are drawn, with replacement, for each state and action.
        1 gives a deterministic problem; by default every state can follow.
    concentration : the parameter of their Dirichlet probabilities; small values make few likely
    seed : picks the problem, independently of a study's own seed
    discount, noise, horizon : γ, the deviation of sampled rewards, and the number of steps
    criterion : "average" for the reward per step, in place of a discount

    Examples
    --------
    With one successor for each state and action, every move is certain.

    >>> chances = ks.RandomFinite(states=5, branching=1).table.dense
    >>> chances.shape, np.unique(chances.round(9)).tolist()
    ((5, 2, 5), [0.0, 1.0])
    """

    states: Annotated[int, Count()] = 20
    actions: Annotated[int, Count()] = 2
    branching: Annotated[int | None, Count()] = None
    concentration: Positive = 1.0
    seed: Annotated[int, Count(at_least=0)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        entries = self.states * self.actions * (self.branching or self.states)
        if entries > _MOST_ENTRIES:
            raise InputError(
                f"This problem has {entries:,} transition probabilities; the limit is "
                f"{_MOST_ENTRIES:,}. Lower states or branching."
            )

    @cached_property
    def table(self) -> TabularMDP:
        rng = np.random.default_rng(self.seed)
        rewards = rng.random((self.states, self.actions))
        parameters = np.full(self.branching or self.states, float(self.concentration))
        chances = rng.dirichlet(parameters, rewards.size)
        if self.branching is None:
            return TabularMDP(chances, rewards, float(self.discount))
        successors = rng.integers(self.states, size=chances.shape)
        return table_of(successors, chances, rewards, self.discount)


@dataclass(frozen=True, kw_only=True)
class ChainWalk(Finite):
    """A walk along a chain, left (action 0) or right (action 1), with two rewarding states.

    Parameters
    ----------
    states : S. The states a fifth of the way in from each end pay 1; the ends are walls.
    success : the chance of moving as intended; otherwise the move is the opposite one
    discount, noise, horizon : γ, the deviation of sampled rewards, and the number of steps
    criterion : "average" for the reward per step, in place of a discount

    References
    ----------
    After Lagoudakis & Parr (2003), Least-squares policy iteration, JMLR 4.

    Examples
    --------
    Of five states, the two ends pay. With sure moves they are worth 1/(1 − γ), and each step away
    from them costs a factor γ.

    >>> ks.ChainWalk(states=5, success=1, discount=0.5).optimum.values.round(6).tolist()
    [2.0, 1.0, 0.5, 1.0, 2.0]
    """

    states: Annotated[int, Count(at_least=2, at_most=10_000_000)] = 50
    success: UnitInterval = 0.9

    actions = 2

    @cached_property
    def table(self) -> TabularMDP:
        moves = np.array([[-1, 1], [1, -1]])
        successors = (np.arange(self.states)[:, None, None] + moves).clip(0, self.states - 1)
        chances = np.tile([self.success, 1.0 - self.success], (2 * self.states, 1))
        rewards, inset = np.zeros((self.states, 2)), (self.states - 1) // 5
        rewards[[inset, -1 - inset]] = 1
        return table_of(successors.reshape(-1, 2), chances, rewards, self.discount)
