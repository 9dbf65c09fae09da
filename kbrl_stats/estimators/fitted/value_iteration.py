"""Approximate value iteration: V_{n+1} = 𝒜TV_n, with the errors ε_n = V_{n+1} − TV_n.

T contracts in L∞ but a least-squares 𝒜 only in L2, so the iterates can diverge.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Flag, finite_array
from kbrl_stats.arrays import Floats
from kbrl_stats.errors import ConvergenceWarning, InputError
from kbrl_stats.estimators.core.layout import Cube
from kbrl_stats.estimators.fitted.backups import Backups, StateBackups
from kbrl_stats.estimators.fitted.classes import FunctionClass, Linear, Reader, refuse_if_too_many
from kbrl_stats.estimators.fitted.result import (
    FittedResult,
    Iterate,
    Status,
    exact_lookahead,
    growth,
    plausible_size,
)
from kbrl_stats.estimators.fitted.settings import MOST_ITERATIONS, Fitted
from kbrl_stats.transitions import Transitions

_RUNAWAY = 1e12  # times the largest plausible value


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedValueIteration(Fitted):
    """Approximate value iteration with an Lp fit, from data, a simulator or a model.

    Each iteration backs up the current values by one step, V ↦ max_a (r + γV(Y)), and fits a
    function of the class to the result. On logged data it fits one function for each action,
    which is fitted Q-iteration. `fit` returns a `FittedResult`. Read its `status`, since the
    iterates can diverge.

    Parameters
    ----------
    discount : γ; by default the problem's
    source : "data" for logged transitions; "simulator" or "model" for those of `problem`
    function_class : a name in `CLASSES`; a table of features (S, D) for the states 0, …, S − 1;
        a function from states (n, d) to features (n, D); an object with scikit-learn's `fit`
        and `predict`; or such a class as "module:Name", to be built with `options`
    degree : of polynomial or cosine features
    width, kernel, penalty : an averager's bandwidth and kernel; kernel ridge's width and penalty
    p : the fit minimises the L_p,μ norm; from 1 to "inf"
    distribution : μ, as weights for the states of a finite problem or a function of states. It
        reweights the states that are fitted, which are uniform unless they come from a log.
    states, draws : how many states a simulator or a continuous model is asked about, and how
        many successors are simulated for each and each action
    iterations, tol : the most iterations, and the relative accuracy at which they stop sooner
    bounds : the box that is mapped onto the unit cube; by default the problem's or the data's
    start : V₀, a number or a function of states
    fresh : whether a simulator draws new states and successors for every iteration

    By default `iterations` is twice what exact value iteration needs to reach `tol`. With fresh
    samples, whose iterates never settle, it is the number that shrinks V₀'s error 1000-fold.

    References
    ----------
    Munos & Szepesvári (2008), Finite-time bounds for fitted value iteration, JMLR 9.

    Examples
    --------
    A machine is best kept (action 0) while it is little worn, and replaced (1) later.

    >>> data = ks.Replacement().sample(2000, np.random.default_rng(1))
    >>> fit = ks.FittedValueIteration(discount=0.6, degree=6).fit(data)
    >>> fit.status, fit.policy([2.0, 8.0]).tolist()
    ('converged', [0, 1])
    """

    start: float | Callable[[Floats], ArrayLike] = 0.0
    fresh: Annotated[bool, Flag()] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.start) and finite_array("start", self.start).ndim:
            raise InputError("start must be a number or a function of states.")
        if self.fresh and self.source != "simulator":
            raise InputError("fresh = true needs source = 'simulator'.")

    def fit(
        self, data: Transitions | None = None, rng: np.random.Generator | int | None = None
    ) -> FittedResult:
        """Iterate until the steps vanish, the values run away, or `iterations` is reached."""
        run = _Run(self, data, rng)
        status = run.iterate(self._most_iterations())
        if status == "stopped" and self.iterations is None and not self.fresh:
            message = f"Value iteration had not converged after {len(run.history)} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return FittedResult(
            *(self.labels(data), status, np.array(run.changes), run.cube, run.functions),
            *(run.history, run.residuals, None if self.source == "data" else run.lookahead),
        )

    def _most_iterations(self) -> int:
        shrinkage = 1e-3 if self.fresh else max(self.tol, 1e-16) ** 2
        needed = math.log(shrinkage) / math.log(max(self.gamma, 0.1))
        return self.iterations or min(math.ceil(needed), MOST_ITERATIONS)


class _Stage:
    """One set of backups, with what is factorised for it."""

    def __init__(self, backups: Backups, functions: FunctionClass, p: float) -> None:
        self.backups, self._functions, self._p = backups, functions, p

    @cached_property
    def solvers(self) -> list[Callable[[Floats], object]]:
        solver = partial(self._functions.solver, p=self._p)
        return list(map(solver, self.backups.points, self.backups.weights))

    @cached_property
    def at_points(self) -> list[Reader]:
        return [self._functions.reader([own], own) for own in self.backups.points]

    @cached_property
    def _at_successors(self) -> Reader:
        return self._functions.reader(self.backups.points, self.backups.successors)

    def fitted(self, values: Floats) -> Iterate:
        pairs = zip(self.solvers, self.backups.targets(values), strict=True)
        return Iterate(self.backups.points, [solve(targets) for solve, targets in pairs])

    def values(self, iterate: Iterate) -> Floats:
        """An iterate's V at this stage's successors."""
        if iterate.points is self.backups.points:
            columns = self._at_successors(iterate.parameters)
        else:
            columns = iterate.read(self._functions, self.backups.successors)
        return columns[0] if len(columns) == 1 else columns.max(axis=0)


class _Run:
    """One fit. It keeps parameters and seeds, from which errors are recomputed on demand."""

    def __init__(
        self,
        estimator: FittedValueIteration,
        data: Transitions | None,
        rng: np.random.Generator | int | None,
    ) -> None:
        self.estimator, self.data = estimator, data
        self.cube: Cube = estimator.cube(data)
        self.functions = estimator.functions(self.cube)
        self.history: list[Iterate] = []
        self.changes: list[float] = []
        simulates = estimator.source == "simulator"
        self._seed = int(np.random.default_rng(rng).integers(2**63)) if simulates else 0
        self._latest: tuple[int, _Stage] | None = None

    def iterate(self, most: int) -> Status:
        estimator, stage = self.estimator, self._stage(0)
        if not isinstance(self.functions, Linear):
            kept = sum(map(len, stage.backups.points))
            refuse_if_too_many(most, kept, "With so many iterations, their history")
        values = self._before(0)
        plausible = max(plausible_size(stage.backups.rewards, estimator.gamma), _largest(values))
        enough = estimator.tol * (1 - estimator.gamma)
        for iteration in range(most):
            if estimator.fresh and iteration:
                stage, values = self._stage(iteration), self._before(iteration)
                plausible = max(plausible, plausible_size(stage.backups.rewards, estimator.gamma))
            iterate = stage.fitted(values)
            updated = stage.values(iterate)
            size = _largest(updated)
            if not math.isfinite(size):
                if not self.history:
                    raise InputError("The function class gave NaN or infinity in its first fit.")
                return "diverged"
            self.history.append(iterate)
            self.changes.append(_largest(updated - values))
            if size > _RUNAWAY * plausible:
                return "diverged"
            scale = max(size, plausible * (1 - estimator.gamma))  # the limit may be zero
            if estimator.tol and not estimator.fresh and self.changes[-1] <= enough * scale:
                return "converged"
            values = updated
        return "diverged" if size > 2 * plausible and growth(self.changes) > 1 else "stopped"

    def residuals(self) -> Iterator[tuple[Floats, Floats]]:
        for iteration, iterate in enumerate(self.history):
            stage = self._stage(iteration)
            targets = stage.backups.targets(self._before(iteration))
            parts = zip(stage.at_points, iterate.parameters, targets, strict=True)
            yield np.hstack([read([own])[0] - y for read, own, y in parts]), stage.backups.shares

    def lookahead(self) -> Callable[[Floats], Floats]:
        """Q from the last V: exactly with a model, else by fitting each action's backups."""
        stage, last = self._stage(len(self.history) - 1), self.history[-1]
        backups = stage.backups
        if exact := exact_lookahead(backups, self.functions, last):
            return exact()
        assert isinstance(backups, StateBackups)
        parameters = list(map(stage.solvers[0], backups.action_values(stage.values(last))))
        fitted = Iterate(list(backups.points) * len(parameters), parameters)
        return lambda points: fitted.read(self.functions, points).T

    def _stage(self, iteration: int) -> _Stage:
        key = iteration * self.estimator.fresh
        if self._latest is None or self._latest[0] != key:
            self._latest = key, _Stage(self._backups(key), self.functions, self.estimator.power)
        return self._latest[1]

    def _backups(self, key: int) -> Backups:
        if self.estimator.source == "model":
            return self.estimator.modelled()
        draw = (
            self.estimator.logged if self.estimator.source == "data" else self.estimator.simulated
        )
        return draw(self.data, np.random.default_rng([self._seed, key]))

    def _before(self, iteration: int) -> Floats:
        """V_n at the successors of iteration n."""
        stage, start = self._stage(iteration), self.estimator.start
        if iteration:
            return stage.values(self.history[iteration - 1])
        successors = stage.backups.successors
        given = start(self.cube.low + successors * self.cube.width) if callable(start) else start
        values = finite_array("start", given).ravel()
        if len(values) not in (1, len(successors)):
            raise InputError(f"start gave {len(values)} values for {len(successors)} states.")
        return np.full(len(successors), values)


def _largest(values: Floats) -> float:
    return float(np.abs(values).max(initial=0))
