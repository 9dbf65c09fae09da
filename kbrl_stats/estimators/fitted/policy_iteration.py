"""Approximate policy iteration: V_k approximates V^π_k, and π_{k+1} is greedy for V_k.

The Lp bound is for the best fit of V^π_k. LSTD instead solves f = 𝒜T^πf, whose solution can be
arbitrarily far from that fit, but it needs no returns, so it can work from a log.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np

from kbrl_stats.arguments import Choice, Count, count
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.fitted.backups import LoggedBackups, ModelBackups
from kbrl_stats.estimators.fitted.classes import FunctionClass
from kbrl_stats.estimators.fitted.equations import equations_for
from kbrl_stats.estimators.fitted.result import (
    FittedResult,
    Iterate,
    Status,
    exact_lookahead,
    plausible_size,
)
from kbrl_stats.estimators.fitted.settings import Fitted
from kbrl_stats.problems.model import chosen
from kbrl_stats.problems.returns import discounted_returns
from kbrl_stats.transitions import Transitions

EVALUATIONS = ("best-fit", "lstd")

_DEFAULT_ITERATIONS = 30
_ROLLOUT_TAIL = 1e-3  # the share of a return that a rollout leaves out


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedPolicyIteration(Fitted):
    """Approximate policy iteration, by the best Lp fit of each policy's value or by LSTD.

    Each iteration estimates the current policy's value within the class, and then takes the
    policy that is greedy for it. On logged data this is least-squares policy iteration. `fit`
    returns a `FittedResult`. It takes the options of `FittedValueIteration`, from `discount` to
    `bounds`, and:

    Parameters
    ----------
    evaluation : "best-fit" of V^π from a model, or of rollouts from a simulator; or "lstd". By
        default "lstd" for data, which hold no returns of the policy, and otherwise "best-fit".
    first_action : the position, among the sorted labels, of the action that π₀ takes everywhere

    It converges when the policy stops changing; with `tol` = 0 it runs on regardless. Its errors
    are V_k − V^π_k with a model, the distance from the rollouts with a simulator, and for LSTD
    on samples, where V^π is unknown, the temporal differences. Values more than 1000 times as
    large as any policy's count as divergence.

    References
    ----------
    Munos (2003), Error bounds for approximate policy iteration, ICML.
    Lagoudakis & Parr (2003), Least-squares policy iteration, JMLR 4.

    Examples
    --------
    From a policy that never replaces a machine (action 0), it learns to replace a worn one.

    >>> data = ks.Replacement().sample(2000, np.random.default_rng(1))
    >>> fit = ks.FittedPolicyIteration(discount=0.6, degree=6).fit(data)
    >>> fit.status, fit.policy([2.0, 8.0]).tolist()
    ('converged', [0, 1])
    """

    evaluation: Annotated[str | None, Choice(EVALUATIONS)] = None
    first_action: Annotated[int, Count(at_least=0)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method == "lstd":
            self.require_linear("LSTD")
            if self.power != 2:
                raise InputError(f"LSTD is a least-squares method: p must be 2, not {self.p}.")
        elif self.source == "data":
            raise InputError(
                "The best fit of a policy's value needs its returns: use the source 'model' or "
                "'simulator', or evaluation = 'lstd'."
            )

    @property
    def method(self) -> str:
        return self.evaluation or ("lstd" if self.source == "data" else "best-fit")

    def fit(
        self, data: Transitions | None = None, rng: np.random.Generator | int | None = None
    ) -> FittedResult:
        """Evaluate and improve, until the policy repeats itself or `iterations` is reached."""
        cube, labels, rng = self.cube(data), self.labels(data), np.random.default_rng(rng)
        count("first_action", self.first_action, at_least=0, at_most=len(labels) - 1)
        functions = self.functions(cube)
        steps: _Steps
        if self.source == "model":
            steps = _ModelSteps(self, self.modelled(), functions)
        else:
            backups, seed = self.logged(data, rng), int(rng.integers(2**63))
            if self.method == "lstd":
                steps = _ProjectedSteps(backups, functions)
            else:
                steps = _RolloutSteps(self, backups, functions, seed)
        status, evaluations, changes = self._iterate(steps)
        history = [iterate for iterate, _ in evaluations]
        return FittedResult(
            *(labels, status, changes, cube, functions, history),
            lambda: ((errors(), steps.backups.shares) for _, errors in evaluations),
            exact_lookahead(steps.backups, functions, history[-1]),
        )

    def _iterate(self, steps: "_Steps") -> tuple[Status, list["_Evaluation"], Floats]:
        policy = np.full(len(steps.backups.successors), self.first_action)
        runaway = 1e3 * plausible_size(steps.backups.rewards, self.gamma)
        seen: dict[bytes, _Evaluation] = {}  # approximate iterations often cycle
        evaluations: list[_Evaluation] = []
        changes, values, settled = [], np.zeros(len(policy)), False
        for _ in range(self.iterations or _DEFAULT_ITERATIONS):
            if (key := policy.tobytes()) not in seen:
                seen[key] = steps.evaluate(policy, evaluations[-1][0] if evaluations else None)
            evaluations.append(seen[key])
            updated, policy = steps.improve(seen[key][0])
            changes.append(np.abs(updated - values).max(initial=0))
            values, settled = updated, policy.tobytes() == key
            if settled and self.tol:
                break
        status: Status = "converged" if settled else "stopped"
        sane = np.abs(values).max(initial=0) <= runaway
        return status if sane else "diverged", evaluations, np.array(changes)


#: A policy's fitted value, and a function that gives its errors at the fitted points.
_Evaluation = tuple[Iterate, Callable[[], Floats]]


class _Steps(ABC):
    """Evaluation and improvement; a policy is its actions at the successors."""

    def __init__(self, backups: ModelBackups | LoggedBackups, functions: FunctionClass) -> None:
        self.backups, self.functions = backups, functions
        self.read = functions.reader(backups.points, backups.successors)

    @abstractmethod
    def evaluate(self, policy: Ints, greedy_for: Iterate | None) -> _Evaluation: ...

    def improve(self, iterate: Iterate) -> tuple[Floats, Ints]:
        """V and the greedy policy, at the successors."""
        q = self.read(iterate.parameters)
        return q.max(axis=0), q.argmax(axis=0)


class _ModelSteps(_Steps):
    backups: ModelBackups

    def __init__(
        self, estimator: FittedPolicyIteration, backups: ModelBackups, functions: FunctionClass
    ) -> None:
        super().__init__(backups, functions)
        self._rows, self._first = backups.model.equation, estimator.first_action
        self._lstd = equations_for(backups, functions) if estimator.method == "lstd" else None
        self._solve = functions.solver(backups.points[0], backups.weights[0], estimator.power)

    def evaluate(self, policy: Ints, greedy_for: Iterate | None) -> _Evaluation:
        points = self.backups.points
        actions = np.full(len(points[0]), self._first)
        if greedy_for is not None:
            actions = self.backups.action_values(self.read(greedy_for.parameters)[0]).argmax(axis=0)
        at_successors = self._rows.resolvent(policy, chosen(self._rows.rewards, policy)).values
        truth = chosen(self.backups.action_values(at_successors).T, actions)
        fitted = self._lstd.projected_solution(actions) if self._lstd else self._solve(truth)
        iterate = Iterate(points, [fitted])
        return iterate, lambda: iterate.read(self.functions, points[0])[0] - truth

    def improve(self, iterate: Iterate) -> tuple[Floats, Ints]:
        values = self.read(iterate.parameters)[0]
        return values, self._rows.action_values(values).argmax(axis=1)


class _ProjectedSteps(_Steps):
    """LSTD for Q on samples, which makes the whole least-squares policy iteration."""

    def __init__(self, backups: LoggedBackups, functions: FunctionClass) -> None:
        super().__init__(backups, functions)
        self._equations = equations_for(backups, functions)

    def evaluate(self, policy: Ints, greedy_for: Iterate | None) -> _Evaluation:
        solution = self._equations.projected_solution(policy)
        return self._equations.iterate(solution), partial(
            self._equations.residual, solution, policy
        )


class _RolloutSteps(_Steps):
    """Q^π fitted to simulated returns, which share their random numbers between policies."""

    backups: LoggedBackups

    def __init__(
        self,
        estimator: FittedPolicyIteration,
        backups: LoggedBackups,
        functions: FunctionClass,
        seed: int,
    ) -> None:
        super().__init__(backups, functions)
        self._problem, self._first, self._seed = estimator.known, estimator.first_action, seed
        solver = partial(functions.solver, p=estimator.power)
        self._solvers = list(map(solver, backups.points, backups.weights))

    def evaluate(self, policy: Ints, greedy_for: Iterate | None) -> _Evaluation:
        def act(states: Floats) -> Ints:
            if greedy_for is None:
                return np.full(len(states), self._first)
            return greedy_for.read(self.functions, self._problem.to_unit(states)).argmax(axis=0)

        states = self._problem.from_unit(self.backups.successors)
        rng = np.random.default_rng(self._seed)
        later = discounted_returns(self._problem, act, states, rng, negligible=_ROLLOUT_TAIL)
        returns, points = self.backups.targets(later), self.backups.points
        parameters = [solve(y) for solve, y in zip(self._solvers, returns, strict=True)]

        def errors() -> Floats:
            parts = zip(points, parameters, returns, strict=True)
            return np.hstack(
                [Iterate([x], [f]).read(self.functions, x)[0] - y for x, f, y in parts]
            )

        return Iterate(points, parameters), errors
