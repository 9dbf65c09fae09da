"""Bellman residual minimisation: the f in a linear class with the least ‖Tf − f‖.

The residual is linear in f while the greedy policy stays the same, so each step solves that
linear problem and is halved until the true objective falls. The minimum found is a local one.

With one successor, the mean of δ² = (r + γf(Y) − f(x))² exceeds the squared residual by the
variance of the backup, which pulls f towards a constant. Two remedies remove that term:

- "double-sample" averages products δδ′ of independent successors of one state. It is unbiased.
- "auxiliary" regresses δ on a richer class and measures the fit (Antos, Szepesvári & Munos,
  2008). It needs one successor only, and leaves a bias of order (auxiliary features)/(samples).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any

import numpy as np

from kbrl_stats.arguments import Choice, finite_array
from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.layout import Cube
from kbrl_stats.estimators.fitted.backups import LoggedBackups
from kbrl_stats.estimators.fitted.classes import Linear
from kbrl_stats.estimators.fitted.equations import (
    Equations,
    equations_for,
    orthonormal,
    shortest_solution,
)
from kbrl_stats.estimators.fitted.regression import LpRegression
from kbrl_stats.estimators.fitted.result import FittedResult, Status, exact_lookahead
from kbrl_stats.estimators.fitted.settings import Fitted, users_features
from kbrl_stats.theory.norms import lp_norm
from kbrl_stats.transitions import Transitions

REMEDIES = ("double-sample", "auxiliary", "none")

_DEFAULT_ITERATIONS = 100


@dataclass(frozen=True, kw_only=True, eq=False)
class ResidualMinimisation(Fitted):
    """Bellman residual minimisation, without the bias that a single successor gives.

    It looks in a class of features for the function that comes nearest to solving Bellman's
    equation, by lowering ‖Tf − f‖ to a local minimum. `fit` returns a `FittedResult`. It takes
    the options of `FittedValueIteration`, from `discount` to `bounds`, and:

    Parameters
    ----------
    remedy : for sampled successors: "double-sample" (a simulator's default), "auxiliary" (the
        default for data), or "none" for the biased objective
    auxiliary : the richer features, as a table or a function of states. By default the same
        family at the degree 2·degree + 2, or for a table an indicator of each state.

    Its errors are Tf − f after each step; on samples, the temporal differences. It diverges if
    the double-sample objective has no minimum, which takes very few samples.

    References
    ----------
    Antos, Szepesvári & Munos (2008), Learning near-optimal policies with Bellman-residual
    minimization based fitted policy iteration and a single sample path, Machine Learning 71.

    Examples
    --------
    With a model the residual is exact, so its size shows how well a class suits the problem.

    >>> problem = ks.Replacement()
    >>> for degree in (1, 8):
    ...     fit = ks.ResidualMinimisation(problem=problem, source="model", degree=degree).fit()
    ...     print(degree, fit.status, f"{fit.errors(2)[-1]:.1f}")
    1 converged 4.1
    8 converged 0.2
    """

    remedy: Annotated[str | None, Choice(REMEDIES)] = None
    auxiliary: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_linear("Residual minimisation")
        if self.source != "model" and self.power != 2:
            raise InputError(f"Only p = 2 has an unbiased residual on samples, not p = {self.p}.")
        if self.method == "double-sample" and (self.source != "simulator" or self.draws < 2):
            raise InputError("remedy = 'double-sample' needs source = 'simulator' and draws ≥ 2.")
        if self.method == "auxiliary" and self.source != "model":
            self._richer(Cube(np.zeros(1), np.ones(1)))

    @property
    def method(self) -> str:
        return self.remedy or ("double-sample" if self.source == "simulator" else "auxiliary")

    def fit(
        self, data: Transitions | None = None, rng: np.random.Generator | int | None = None
    ) -> FittedResult:
        """Descend from f = 0 until the objective stops falling."""
        cube, rng = self.cube(data), np.random.default_rng(rng)
        functions = self.functions(cube)
        backups = self.modelled() if self.source == "model" else self.logged(data, rng)
        equations = equations_for(backups, functions)
        status, steps = self._descend(equations, self._objective(equations, cube))
        history = [equations.iterate(step) for step in steps]
        read = functions.reader(backups.points, backups.successors)
        values = [0, *(read(iterate.parameters).max(axis=0) for iterate in history)]
        changes = np.array([np.abs(new - old).max(initial=0) for old, new in pairwise(values)])
        return FittedResult(
            *(self.labels(data), status, changes, cube, functions, history),
            lambda: ((equations.residual(step), equations.weights) for step in steps),
            exact_lookahead(backups, functions, history[-1]),
        )

    def _descend(
        self, equations: Equations, objective: "_Objective"
    ) -> tuple[Status, list[Floats]]:
        current, size = np.zeros(equations.own.shape[1]), np.inf
        steps: list[Floats] = []
        for _ in range(self.iterations or _DEFAULT_ITERATIONS):
            policy = equations.greedy(current)
            proposal = objective.minimiser(*equations.system(policy))
            if proposal is None:
                return "diverged", steps or [current]
            for share in 0.5 ** np.arange(12):
                trial = current + share * (proposal - current)
                if (smaller := objective.size(equations.residual(trial))) < size:
                    break
            else:
                return "converged", steps
            steps.append(trial)
            exact = share == 1 and np.array_equal(equations.greedy(trial), policy)
            if exact or size - smaller <= self.tol * abs(smaller):
                return "converged", steps
            current, size = trial, smaller
        return "stopped", steps

    def _objective(self, equations: Equations, cube: Cube) -> "_Objective":
        backups, weights = equations.backups, equations.weights
        if not isinstance(backups, LoggedBackups) or self.method == "none":
            return _Norm(weights, self.power)
        if self.method == "double-sample":
            shape = (len(backups.points), self.draws, -1)
            return _Products(np.argsort(backups.layout.order).reshape(shape), weights)
        richer, slices = self._richer(cube), backups.layout.slices
        tests = [
            orthonormal(richer.features(points), weights[own]).T
            for points, own in zip(backups.points, slices, strict=True)
        ]
        return _Projection(
            lambda rows: np.concatenate([t @ rows[s] for t, s in zip(tests, slices, strict=True)])
        )

    def _richer(self, cube: Cube) -> Linear:
        if self.auxiliary is not None:
            return users_features(self.auxiliary, cube)
        if callable(self.function_class):
            raise InputError(
                "With your own features, give auxiliary: a richer function of states, whose "
                "span can express the Bellman residual."
            )
        if not isinstance(self.function_class, str):
            return users_features(np.eye(len(finite_array("features", self.function_class))), cube)
        richer = replace(self, degree=2 * self.degree + 2, remedy="none").functions(cube)
        assert isinstance(richer, Linear)
        return richer


@dataclass(frozen=True, eq=False)
class _Norm:
    """‖δ‖_p,μ."""

    weights: Floats
    p: float

    def size(self, residual: Floats) -> float:
        return float(lp_norm(residual, self.p, self.weights))

    def minimiser(self, matrix: Floats, rewards: Floats) -> Floats | None:
        return LpRegression(matrix, self.weights, self.p)(rewards)


@dataclass(frozen=True, eq=False)
class _Projection:
    """The norm of δ's projection on the auxiliary class, from its `coordinates` there."""

    coordinates: Callable[[Floats], Floats]

    def size(self, residual: Floats) -> float:
        return float(np.linalg.norm(self.coordinates(residual)))

    def minimiser(self, matrix: Floats, rewards: Floats) -> Floats | None:
        return shortest_solution(self.coordinates(matrix), self.coordinates(rewards))


@dataclass(frozen=True, eq=False)
class _Products:
    """The mean of δδ′ over pairs of distinct draws; `rows` is (M, draws, states)."""

    rows: Any
    weights: Floats

    def size(self, residual: Floats) -> float:
        return float(self._form(residual[:, None])[0, 0])

    def minimiser(self, matrix: Floats, rewards: Floats) -> Floats | None:
        form = self._form(np.column_stack([matrix, rewards]))
        curvatures = np.linalg.eigvalsh(form[:-1, :-1])
        if curvatures[0] < -1e-12 * abs(curvatures[-1]):
            return None
        return shortest_solution(form[:-1, :-1], form[:-1, -1])

    def _form(self, columns: Floats) -> Floats:
        scaled = columns * np.sqrt(self.weights)[:, None]
        sums = scaled[self.rows].sum(axis=1).reshape(-1, columns.shape[1])
        return (sums.T @ sums - scaled.T @ scaled) / (self.rows.shape[1] - 1)


_Objective = _Norm | _Projection | _Products
