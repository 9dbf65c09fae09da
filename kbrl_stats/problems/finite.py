"""Problems with finitely many states, solved exactly.

State s is the point s of the box [−½, S − ½], and stands for every point that rounds to it. So a
finite problem is also a continuous one with piecewise constant laws, and any study can use it.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arguments import finite_array, float_array, number, points
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.problems.base import CriterionName, NonNegative, Problem
from kbrl_stats.problems.finite_solver import TabularMDP, TabularOptimum, arrays_of, worst_row
from kbrl_stats.problems.model import Model, chosen
from kbrl_stats.problems.process import Policy, Step
from kbrl_stats.problems.truth import Truth


@dataclass(frozen=True, kw_only=True, eq=False)
class Finite(Problem):
    """What finite problems share; a subclass provides `table`.

    Parameters
    ----------
    discount : γ
    noise : the standard deviation of Gaussian noise on sampled rewards
    horizon : the number of steps, if finite
    criterion : "average" for the reward per step, in place of a discount
    """

    discount: float = 0.9
    noise: NonNegative = 0.0
    horizon: int | None = None
    criterion: CriterionName = None

    dim = 1
    longest_horizon = 10_000

    @property
    @abstractmethod
    def table(self) -> TabularMDP:
        """The arrays, and dynamic programming on them."""

    @property
    def size(self) -> int:
        """The number of states, S."""
        return len(self.table.rewards)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return np.full(1, -0.5), np.full(1, self.size - 0.5)

    @property
    def all_states(self) -> Floats:
        """0, …, S − 1, as (S, 1)."""
        return np.arange(float(self.size))[:, None]

    @cached_property
    def optimum(self) -> TabularOptimum:
        """V* and an optimal policy of the endless problem, as arrays over the states."""
        number("discount, for the endless problem,", self.discount, below=1)
        return self.table.optimum()

    @cached_property
    def q(self) -> Truth:
        if self.horizon is None and not self.averaged:
            (values, _, error), gain = self.optimum, 0.0
        else:
            values, error, gain = self._continuation(self.models[0].equation)
        return self._lookup(self.table.action_values(values) - gain, error)

    def policy_value(self, policy: Policy) -> Truth:
        if self.horizon is not None or self.averaged:
            return super().policy_value(policy)
        codes = self._codes(policy, self.all_states)
        values = self.table.evaluate(codes)
        residual = np.abs(chosen(self.table.action_values(values), codes) - values).max()
        return self._lookup(values, residual / (1 - self.discount))

    def evaluation_points(self, count: int, margin: float = 0.0) -> Floats:
        """The distinct states among `count` evenly spread points."""
        return self.all_states[np.unique(self.index(super().evaluation_points(count, margin)))]

    def index(self, states: ArrayLike) -> Ints:
        """The number of the state nearest to each point."""
        return nearest_state(points("states", states, 1), self.size)

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        origins = self.index(states)
        rows = origins * self.actions + actions
        matrix, cumulative = self._sampler
        first, last = matrix.indptr[rows], matrix.indptr[rows + 1] - 1
        entries = np.searchsorted(cumulative, rows + rng.random(len(rows)), side="right")
        successors = matrix.indices[entries.clip(first, last)]
        rewards = self.table.rewards[origins, actions]
        if self.noise:
            rewards += self.noise * rng.standard_normal(len(rows))
        return Step(rewards, successors[:, None].astype(float))

    @cached_property
    def models(self) -> tuple[Model, ...]:
        from scipy.sparse import csr_array

        table, size = self.table, self.size

        def cells(unit: Floats) -> Ints:
            return nearest_state(unit * size - 0.5, size)

        def basis(unit: Floats) -> Any:
            parts = np.ones(len(unit)), cells(unit), np.arange(len(unit) + 1)
            return csr_array(parts, shape=(len(unit), size))

        by_action = np.arange(table.rewards.size).reshape(size, -1).T.ravel()
        model = Model(
            self.discount,
            self.to_unit(self.all_states),
            basis,
            transitions=table.matrix[by_action],
            rewards=lambda unit: table.rewards[cells(unit)],
            reward_variance=lambda unit: np.full((len(unit), self.actions), self.noise**2),
        )
        return model, model  # the second gets a coarser quadrature, which measures its error

    @cached_property
    def _sampler(self) -> tuple[Any, Floats]:
        from scipy.sparse import csr_array

        matrix = csr_array(self.table.matrix, copy=True)
        matrix.eliminate_zeros()
        return matrix, np.cumsum(matrix.data)

    def _lookup(self, values: Floats, error: float) -> Truth:
        error += 1e-13 * np.abs(values).max()
        return Truth(lambda states: values[self.index(states)], float(error))


@dataclass(frozen=True, kw_only=True, eq=False)
class FiniteMDP(Finite):
    """A finite MDP from arrays of transition probabilities and rewards.

    Parameters
    ----------
    transitions : (S, M, S), or (S·M, S), dense or sparse, with the row s·M + a. It is
        not copied, so leave it unchanged afterwards.
    rewards : (S, M)
    discount, noise, horizon : γ, the deviation of sampled rewards, and the number of steps
    criterion : "average" for the reward per step, in place of a discount

    Attributes
    ----------
    optimum : V*, an optimal action for each state, and a bound on the error of V*
    q, value, gain : as for any `Problem`; the state s is the point s

    Examples
    --------
    Action a leads to state a, and state 1 pays 1. So V*(1) = 1/(1 − γ), and V*(0) = γV*(1).

    >>> mdp = ks.FiniteMDP(transitions=[np.eye(2)] * 2, rewards=[[0, 0], [1, 1]], discount=0.9)
    >>> mdp.optimum.values.round(6).tolist(), mdp.optimum.policy.tolist()
    ([9.0, 10.0], [1, 1])
    """

    transitions: Any = field(repr=False)
    rewards: Any = field(repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.table  # so that bad arrays are refused at once

    @cached_property
    def actions(self) -> int:  # type: ignore[override]
        return self.table.rewards.shape[1]

    @cached_property
    def table(self) -> TabularMDP:
        rewards = np.array(finite_array("rewards", self.rewards), order="C")
        if rewards.ndim != 2 or not rewards.size:
            raise InputError(f"rewards must have shape (states, actions), not {rewards.shape}.")
        matrix = _stochastic(_as_matrix(self.transitions, *rewards.shape), rewards.shape[1])
        return TabularMDP(matrix, rewards, float(self.discount))


def nearest_state(states: Floats, size: int) -> Ints:
    """The state that each of some points (n, 1) stands for."""
    return (states[:, 0] + 0.5).clip(0, size - 1).astype(np.intp)


def _as_matrix(transitions: Any, size: int, actions: int) -> Any:
    if hasattr(transitions, "tocsr"):
        matrix = transitions.tocsr().astype(np.float64, copy=False)
    else:
        matrix = np.ascontiguousarray(float_array("transitions", transitions))
    if matrix.shape not in ((size, actions, size), (size * actions, size)):
        raise InputError(
            f"For rewards of {size} states and {actions} actions, transitions must have shape "
            f"{(size, actions, size)} or {(size * actions, size)}, not {matrix.shape}."
        )
    return matrix.reshape(-1, size) if matrix.ndim == 3 else matrix


def _stochastic(matrix: Any, actions: int) -> Any:
    """The matrix, with rows that were rounded to single precision made to sum to one."""
    entries, _, starts = arrays_of(matrix)
    row, deviation = worst_row(entries, starts, matrix.shape[0])
    if deviation > 1e-6:
        fault = "hold a negative or missing entry"
        if np.isfinite(deviation):
            fault = f"sum to {matrix[[row]].sum():.9g}, not 1"
        raise InputError(
            f"The transition probabilities of state {row // actions} under action "
            f"{row % actions} {fault}."
        )
    if deviation < 1e-14:
        return matrix
    from scipy.sparse import diags_array

    return diags_array(1 / np.ravel(matrix.sum(axis=1)), format="csr") @ matrix
