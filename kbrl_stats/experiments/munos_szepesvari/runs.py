"""An algorithm's iterates on a finite problem, and the two sides of a bound on their loss.

Only the iterates come from the algorithm. Their errors, greedy policies and losses are worked out
here from the problem's arrays. μ weighs the errors, ρ weighs the loss, and p is the norm of both.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Constraint
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.estimators.fitted.policy_iteration import FittedPolicyIteration
from kbrl_stats.estimators.fitted.regression import LpRegression
from kbrl_stats.estimators.fitted.residual import ResidualMinimisation
from kbrl_stats.estimators.fitted.value_iteration import FittedValueIteration
from kbrl_stats.experiments.assertions import Always
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.discretisation import cell_centres, discretise
from kbrl_stats.problems.finite import Finite
from kbrl_stats.theory import lp_bounds
from kbrl_stats.theory.concentrability import Concentrability, concentrability
from kbrl_stats.theory.norms import exponent, lp_norm

#: Losses, and excesses of a loss over its bound, below this share of ‖V*‖∞ + 1 are rounding.
TOLERANCE = 1e-9
RATIO = "Largest loss / bound"
#: The constraint on a norm's p.
EXPONENT = Constraint(lambda name, p: exponent(p))


class Discretisation(NamedTuple):
    """A finite problem, and its states' positions in the unit cube."""

    problem: Finite
    positions: Floats


def discretisations(problem: Problem, cells: int) -> list[Discretisation]:
    """A finite problem itself; else a continuous one in about `cells` cells, and in fewer."""
    if isinstance(problem, Finite):
        return [Discretisation(problem, problem.to_unit(problem.all_states))]
    side = max(round(cells ** (1 / problem.dim)), 2)
    return [
        Discretisation(discretise(problem, n), cell_centres(n, problem.dim))
        for n in (side, side // 2)
    ]


@dataclass(frozen=True, eq=False)
class Sides:
    """Losses and their bounds, over iterations or states; the last pair is the one shown."""

    losses: Floats
    bounds: Floats
    rounding: float

    @cached_property
    def ratios(self) -> Floats:
        """Loss over bound. It passes 1 exactly where the bound fails, even a negative bound."""
        losses = np.where(self.losses > self.rounding, self.losses, 0)
        scale = np.maximum(np.abs(self.bounds), self.rounding)
        excess = np.maximum(losses - self.bounds, 0)
        return np.where(excess > self.rounding, 1 + excess / scale, np.minimum(losses / scale, 1))

    @property
    def worst(self) -> float:
        return float(self.ratios.max())

    def holds(self, quantity: str = RATIO) -> Always:
        """The assertion that no loss exceeds its bound."""
        return Always(quantity, self.ratios, high=1)

    def at(self, place: int) -> dict[str, float]:
        """One pair and its ratio, as a row of a table."""
        pair = {"loss": self.losses[place], "bound": self.bounds[place]}
        return pair | {"loss / bound": self.ratios[place]}

    def scaled(self, factor: float) -> "Sides":
        """The same losses, against `factor` times the bound."""
        return Sides(self.losses, factor * self.bounds, self.rounding)


@dataclass(frozen=True, eq=False)
class LpSetting:
    """A finite problem with μ, ρ and p. The two laws are weights for its states, or uniform."""

    problem: Finite
    distribution: Any = None
    start: Any = None
    p: float = 1

    @cached_property
    def coefficients(self) -> Concentrability:
        return concentrability(self.problem, self.distribution, self.start)

    def fit_options(self, features: Floats, iterations: int) -> dict[str, Any]:
        """For an L_p,μ fit in the span of `features`, (S, D), with exact backups."""
        fit = {"function_class": features, "p": self.p, "distribution": self.distribution}
        return {"problem": self.problem, "source": "model", "iterations": iterations, **fit}

    def losses(self, policies: Ints) -> Floats:
        """V* − V^π, with a row for each policy."""
        return self.problem.optimum.values - _per_policy(self.problem.table.evaluate, policies)

    def sides(self, losses: ArrayLike, bounds: ArrayLike) -> Sides:
        rounding = TOLERANCE * (1 + np.abs(self.problem.optimum.values).max())
        return Sides(np.atleast_1d(losses), np.atleast_1d(bounds), rounding)


@dataclass(frozen=True, eq=False)
class AlgorithmRun(ABC):
    """What one algorithm gave in a setting. Each form of its bound is a method, which takes C."""

    setting: LpSetting

    @classmethod
    @abstractmethod
    def fitted(cls, setting: LpSetting, features: Floats, iterations: int) -> Self:
        """Run the algorithm in the span of `features`, (S, D)."""

    @property
    def c(self) -> Concentrability:
        """The setting's concentrability coefficients."""
        return self.setting.coefficients


@dataclass(frozen=True, eq=False)
class ValueRun(AlgorithmRun):
    """Approximate value iteration: V₀, …, V_n as rows, with errors ε_k = V_{k+1} − TV_k."""

    iterates: Floats

    @classmethod
    def fitted(cls, setting: LpSetting, features: Floats, iterations: int) -> Self:
        fit = FittedValueIteration(**setting.fit_options(features, iterations), tol=0).fit()
        problem = setting.problem
        return cls(setting, np.vstack([np.zeros(problem.size), fit.values(problem.all_states)]))

    @classmethod
    def perturbed(cls, setting: LpSetting, errors: Floats) -> Self:
        """V₀ = 0 and V_{k+1} = TV_k + ε_k, for errors given as rows."""
        iterates = [np.zeros(setting.problem.size)]
        for error in errors:
            iterates.append(setting.problem.table.action_values(iterates[-1]).max(axis=1) + error)
        return cls(setting, np.array(iterates))

    def sup_form(self) -> Sides:
        """The largest loss, against the errors in L∞."""
        bounds = lp_bounds.value_iteration_bound(np.abs(self._errors).max(axis=1), *self._start)
        return self.setting.sides(self._losses.max(axis=1), bounds)

    def lp_form(self, coefficient: float) -> Sides:
        """The largest loss, against the errors in L_p,μ."""
        p = self.setting.p
        bounds = lp_bounds.value_iteration_bound(self._sizes, *self._start, coefficient, p)
        return self.setting.sides(self._losses.max(axis=1), bounds)

    def rho_form(self, coefficient: float) -> Sides:
        """The loss in L_p,ρ, against the errors in L_p,μ."""
        p = self.setting.p
        bounds = lp_bounds.value_iteration_mean_bound(self._sizes, *self._start, coefficient, p)
        return self.setting.sides(lp_norm(self._losses, p, self.setting.start), bounds)

    @cached_property
    def _q(self) -> Floats:
        return np.array([self.setting.problem.table.action_values(v) for v in self.iterates])

    @cached_property
    def _errors(self) -> Floats:
        return self.iterates[1:] - self._q[:-1].max(axis=2)

    @cached_property
    def _sizes(self) -> Floats:
        return lp_norm(self._errors, self.setting.p, self.setting.distribution)

    @cached_property
    def _losses(self) -> Floats:
        return self.setting.losses(self._q[1:].argmax(axis=2))

    @property
    def _start(self) -> tuple[float, float]:
        """γ and ‖V* − V₀‖∞, which make the start-up term."""
        problem = self.setting.problem
        return problem.discount, np.abs(problem.optimum.values - self.iterates[0]).max()


@dataclass(frozen=True, eq=False)
class PolicyRun(AlgorithmRun):
    """Policy iteration: evaluations V₀, V₁, … in the span of `features`. π₀ takes action 0."""

    iterates: Floats
    features: Floats

    @classmethod
    def fitted(
        cls, setting: LpSetting, features: Floats, iterations: int, evaluation: str = "best-fit"
    ) -> Self:
        options = setting.fit_options(features, iterations)
        fit = FittedPolicyIteration(**options, evaluation=evaluation, tol=0).fit()
        return cls(setting, fit.values(setting.problem.all_states), features)

    def lp_form(self, coefficient: float) -> Sides:
        """The largest loss, against the L_p,μ distance from each policy's value to the class."""
        setting, table = self.setting, self.setting.problem.table
        mu = self.c.resolutions[0].weights
        policies = np.array(
            [np.zeros(setting.problem.size, int), *map(table.greedy, self.iterates)]
        )
        losses = setting.losses(policies).max(axis=1)
        best_fit = LpRegression(self.features, mu, setting.p)

        def distance(policy: Ints) -> Floats:
            values = table.evaluate(policy)
            return lp_norm(self.features @ best_fit(values) - values, setting.p, mu)

        bounds = lp_bounds.policy_iteration_bound(
            _per_policy(distance, policies[:-1]), table.discount, losses[0], coefficient, setting.p
        )
        return setting.sides(losses[1:], bounds)


@dataclass(frozen=True, eq=False)
class ResidualRun(AlgorithmRun):
    """Values V with the residual TV − V, and a policy: by default the one greedy for V."""

    values: Floats
    policy: Ints | None = None

    @classmethod
    def fitted(cls, setting: LpSetting, features: Floats, iterations: int) -> Self:
        fit = ResidualMinimisation(**setting.fit_options(features, iterations), tol=1e-3).fit()
        return cls(setting, fit.value(setting.problem.all_states))

    def pointwise_form(self) -> Sides:
        """The loss at each state, in rising order."""
        bounds = lp_bounds.pointwise_residual_bound(self.setting.problem, self.values, self._policy)
        order = self._loss.argsort()
        return self.setting.sides(self._loss[order], bounds[order])

    def sup_form(self) -> Sides:
        """The largest loss, against the residual in L∞."""
        bound = lp_bounds.residual_bound(
            np.abs(self._residual).max(), self.setting.problem.discount
        )
        return self.setting.sides(self._loss.max(), bound)

    def lp_form(self, coefficient: float) -> Sides:
        """The largest loss, against the residual in L_p,μ."""
        bound = self._bound(lp_bounds.residual_bound, coefficient)
        return self.setting.sides(self._loss.max(), bound)

    def rho_form(self, coefficient: float) -> Sides:
        """The loss in L_p,ρ, against the residual in L_p,μ with the factor 2γ/(1 − γ)."""
        bound = self._bound(lp_bounds.residual_mean_bound, coefficient)
        return self.setting.sides(self._mean_loss, bound)

    def printed_rho_form(self, coefficient: float) -> Sides:
        """As `rho_form`, with the slides' factor 2/(1 − γ)."""
        return self.setting.sides(
            self._mean_loss, self._bound(lp_bounds.residual_bound, coefficient)
        )

    def _bound(self, formula: Callable[..., float], coefficient: float) -> float:
        size = lp_norm(self._residual, self.setting.p, self.setting.distribution)
        return formula(size, self.setting.problem.discount, coefficient, self.setting.p)

    @cached_property
    def _policy(self) -> Ints:
        return (
            self.setting.problem.table.greedy(self.values) if self.policy is None else self.policy
        )

    @cached_property
    def _residual(self) -> Floats:
        return self.setting.problem.table.action_values(self.values).max(axis=1) - self.values

    @cached_property
    def _loss(self) -> Floats:
        return self.setting.losses(self._policy[None])[0]

    @property
    def _mean_loss(self) -> float:
        return lp_norm(self._loss, self.setting.p, self.setting.start)


def _per_policy(function: Callable[[Ints], Floats], policies: Ints) -> Floats:
    """`function` of each row, computed once for each distinct one."""
    distinct = {policy.tobytes(): policy for policy in policies}
    results = {key: function(policy) for key, policy in distinct.items()}
    return np.array([results[policy.tobytes()] for policy in policies])
