"""What every problem provides: a process to draw from, and true values with a stated error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats import arguments
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.problems.laws import Behaviour, probabilities
from kbrl_stats.problems.long_run import long_run, relative_values
from kbrl_stats.problems.model import BellmanEquation, CubeFunction, Model, NodeValues, chosen
from kbrl_stats.problems.process import Policy, Process, ValueFunction
from kbrl_stats.problems.quadrature import Smoother, kronecker_points, spread_points
from kbrl_stats.problems.reference import simulated_models
from kbrl_stats.problems.tails import (
    Truncation,
    WorkingBox,
    at_nearest_face,
)
from kbrl_stats.problems.truth import Truth, constant
from kbrl_stats.smoothing.kernels import KernelLike

#: One model's smoothed Bellman equation, between its kernel and its solution J_b.
SmoothedSolution = tuple[Smoother, BellmanEquation, NodeValues]

#: What an estimator is told of the problem that it is fitted to.
TASK = ("discount", "bounds", "horizon", "terminal_reward")


class NumberAsGiven(arguments.Number):
    """A `Number` that is not made a float.

    A problem that is a value on an axis is labelled by its fields, and the label keys the random
    streams: 50 must not become 50.0.
    """

    def __call__(self, name: str, value: Any) -> Any:
        super().__call__(name, value)
        return value


Positive = Annotated[float, NumberAsGiven(above=0)]
NonNegative = Annotated[float, NumberAsGiven(at_least=0)]
UnitInterval = Annotated[float, NumberAsGiven(at_least=0, at_most=1)]
CriterionName = Annotated[str | None, arguments.Choice(("discounted", "average"))]


class Problem(Process):
    """A Markov decision problem with d coordinates and actions 0, …, M − 1.

    Action a at the state x pays a reward r and leads to a state Y. The optimal values solve
    Q*_a(x) = E[r + αJ*(Y) | x, a], with J* = max_a Q*_a.

    A subclass needs `discount`, `dim`, `actions` and `step`. Every true value then comes from a
    numerical reference, whose error is estimated by solving coarser, independent ones too.
    Built-in problems are frozen, keyword-only dataclasses whose fields are a study file's
    [problem] table. States are always (n, d), in the problem's own units.

    Attributes
    ----------
    discount, dim, actions : α, d and M
    bounds : the box; by default the unit cube. If states have tails, it is a `working_box`.
    first_states, behaviour : where `episodes` start and the policy that they follow, as for
        `Simulator`. A subclass may define them as methods.
    target_policy : what the kind "policy-value" evaluates by default, given as `behaviour` is
    coordinate_names, action_names : what reports call them; by default x, and their numbers
    horizon, terminal_reward : the number of steps, and a function of the last states. With no
        horizon, α must be below 1.
    criterion : "average" for the long-run reward per step, the gain g, of a process that never
        ends. Then α = 1, and Q*_a(x) + g = E[r + J*(Y) | x, a] fixes Q* only up to a constant.
    q, value : Q* and J*, each a `Truth`
    gain, gain_error : g, and how far it may be from the exact one

    Examples
    --------
    The state is drawn afresh at every step, and action 1 pays it. So J*(x) = x + ½α/(1 − α).

    >>> class Lottery(ks.Problem):
    ...     discount, dim, actions = 0.5, 1, 2
    ...     reference_cells = 8
    ...
    ...     def step(self, states, actions, rng):
    ...         return ks.Step(states[:, 0] * actions, rng.random(states.shape))
    >>> Lottery().value([0.0, 1.0]).round(3).tolist()
    [0.5, 1.5]
    """

    #: Q* as a function of states, where it is exact but `models` are only simulated.
    known_q: Callable[[Floats], Floats] | None = None
    #: The optimal gain, where it is exact.
    known_gain: float | None = None
    #: The reference's cells along an axis, and its draws per node and action; None for defaults.
    reference_cells: int | None = None
    reference_draws: int | None = None
    #: Positions in [0, 1] of known kinks and jumps, where one-dimensional quadrature splits.
    breaks: ClassVar[tuple[float, ...]] = ()
    #: What a problem may state of its Q*, as `Manufactured` does; None where it is not known.
    smoothness: str | None = None
    jump_size: float | None = None
    #: The dial that sets the best action's lead, where there is one.
    gap: float = 0.0

    @cached_property
    def models(self) -> tuple[Model, ...]:
        """The discretised problem, then coarser ones that measure its error."""
        sizes = self.reference_cells, self.reference_draws
        return simulated_models(
            self._draw, self.dim, self.actions, self.discount, *sizes, self.reference_file
        )

    @property
    def has_simulated_models(self) -> bool:
        """Whether `models` come from the numerical reference, and not from a closed form."""
        return type(self).models is Problem.models

    def keep_reference_in(self, file: Path) -> None:
        """Cache a simulated reference in this file, which must be this very problem's alone."""
        vars(self)["reference_file"] = file

    @cached_property
    def q(self) -> Truth:
        """Q*, (n, M); at t = 0 for a finite horizon."""
        return self._solved_q()

    @property
    def value(self) -> Truth:
        """J*, (n,)."""
        return self.q.mapped(lambda _, q: q.max(axis=1))

    @cached_property
    def gain(self) -> float:
        """g, the most reward per step that a policy can earn in the long run."""
        return float(self.optimal_gain(self.evaluation_points(1))[0])

    @property
    def gain_error(self) -> float:
        """How far `gain` may be from the exact one, in the sense of a `Truth`'s error."""
        return self.optimal_gain.error

    @cached_property
    def optimal_gain(self) -> Truth:
        """g at each state, to set beside a `policy_gain`."""
        self._require_average()
        if self.known_gain is not None:
            return Truth(partial(constant, self.known_gain), 0.0)
        errors = []

        def solve(model: Model) -> CubeFunction:
            _, error, gain = self._continuation(model.equation)
            errors.append(error)
            return partial(constant, gain)

        return self.compared(self._with_tails(list(map(solve, self.models)), solve), errors[0])

    def policy_gain(self, policy: Behaviour) -> Truth:
        """A policy's long-run reward per step from each state, (n,). The policy may be random.

        Examples
        --------
        Always moving right, a walker ends at the wall, where a chain of five states pays 1.

        >>> walk = ks.ChainWalk(states=5, success=1, criterion="average")
        >>> walk.policy_gain(lambda states: 1)([0, 2]).round(6).tolist()
        [1.0, 1.0]
        """
        self._require_average()

        def chances(unit: Floats) -> Floats:
            return probabilities("policy", policy, self.actions, self.from_unit(unit))

        def solve(model: Model) -> CubeFunction:
            gains = long_run(model.equation, chances(model.nodes)).gains
            return lambda unit: (model.expected(model.basis(unit), gains) * chances(unit)).sum(1)

        return self.solved(solve)

    def policy(self, states: Floats) -> Ints:
        """An optimal action at each state; the first, where several tie."""
        return self.q(states).argmax(axis=1)

    def smoother(self, kernel: KernelLike, bandwidth: ArrayLike) -> Smoother:
        """The kernel's quadrature on this problem's cube."""
        return Smoother.of(kernel, bandwidth, self.dim, self.breaks)

    def smoothers(self, kernel: KernelLike, bandwidth: ArrayLike) -> list[Smoother]:
        """The kernel's quadrature for each of `models`."""
        fine = self.smoother(kernel, bandwidth)
        return [fine] + [fine.coarsened()] * (len(self.models) - 1)

    def smoothed_solutions(
        self, kernel: KernelLike, bandwidth: ArrayLike
    ) -> list[SmoothedSolution]:
        """Each model's smoothed Bellman equation, with J_b at its nodes."""
        smoothers = self.smoothers(kernel, bandwidth)
        key = (smoothers[0].kernel, *smoothers[0].bandwidth)
        if key not in self._smoothed:
            if len(self._smoothed) >= 12:  # each may hold large matrices
                del self._smoothed[next(iter(self._smoothed))]
            equations = [
                m.smoothed_equation(s) for m, s in zip(self.models, smoothers, strict=True)
            ]
            solutions = map(self._continuation, equations)
            self._smoothed[key] = list(zip(smoothers, equations, solutions, strict=True))
        return self._smoothed[key]

    def smoothed_q(self, kernel: KernelLike, bandwidth: ArrayLike) -> Truth:
        """Q_b, the fixed point of the smoothed population operator; b is in cube units."""
        solved = self.smoothed_solutions(kernel, bandwidth)
        backups = [
            self._centred(smoother.averaged(equation.model.target_mean(solution.values)))
            for smoother, equation, solution in solved
        ]
        if self.truncation is not None:
            # No sample starts beyond the box. So Q_b is not mended, and the change is only error.
            backups = [at_nearest_face(backup) for backup in backups]
            backups.append(self.truncation.undone(backups[0], self._backup))
        return self.compared(backups, solved[0][2].error)

    def policy_value(self, policy: Policy) -> Truth:
        """V^π, (n,); for a finite horizon, at t = 0 with the same policy at every step."""

        def taken(states: Floats, q: Floats) -> Floats:
            return chosen(q, self._codes(policy, arguments.points("states", states, self.dim)))

        return self._solved_q(policy).mapped(taken)

    def target_mean(self, value: ValueFunction) -> Truth:
        """h = Γ_a J = E[r + αJ(Y) | x, a], (n, M)."""
        return self.solved(lambda m: m.target_mean(self.tabulated(value, m)))

    def target_variance(self, value: ValueFunction) -> Truth:
        """s² = Var[r + αJ(Y) | x, a], (n, M)."""
        return self.solved(lambda m: m.target_variance(self.tabulated(value, m)))

    def tabulated(self, value: ValueFunction, model: Model) -> Floats:
        """A function of states at a model's nodes."""
        values = arguments.finite_array("A value function", value(self.from_unit(model.nodes)))
        return arguments.one_per_state("A value function", values, len(model.nodes))

    def solved(self, solve: Callable[[Model], CubeFunction]) -> Truth:
        """A function on the cube that `solve` finds from a model, with its error."""
        return self.compared(self._with_tails([solve(model) for model in self.models], solve))

    def compared(self, versions: Sequence[CubeFunction], solver_error: float = 0.0) -> Truth:
        """The first of some functions on the cube; the others' distance from it is its error."""
        finest, *others = (version(self._probes) for version in versions)
        distances = np.abs([other - finest for other in others] or [0.0 * finest]).max(axis=0)
        rest = solver_error + 1e-13 * np.abs(finest).max()
        error, typical = distances.max() + rest, np.sqrt(np.mean(distances**2)) + rest

        def of_states(version: CubeFunction) -> Callable[[Floats], Floats]:
            return lambda states: version(self.to_unit(states))

        function, *coarser = map(of_states, versions)
        return Truth(function, float(error), tuple(coarser), float(typical))

    def __getstate__(self) -> dict[str, Any]:
        # Cached solutions are no part of a problem's identity, and some are large.
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
            or (name == "gain" and not self.averaged)  # a subclass's own, such as a controller's
        }

    @cached_property
    def reference_file(self) -> Path | None:
        """Where the reference is cached. Like the solutions, it is left behind by copies."""
        return None

    @cached_property
    def truncation(self) -> Truncation | None:
        """What the working box cuts off the reference; None if the states have no tails."""
        if not isinstance(self.bounds, WorkingBox):
            return None
        sizes = self.reference_cells, self.reference_draws
        return Truncation.simulated(
            self._draw, self.bounds, self.actions, self.discount, *sizes, self.reference_file
        )

    @cached_property
    def _smoothed(
        self,
    ) -> dict[tuple[Any, ...], list[SmoothedSolution]]:
        return {}

    @cached_property
    def _probes(self) -> Floats:
        """Where errors are measured: corners and faces, and points that lie on no grid."""
        return np.vstack(
            [spread_points(3 ** min(self.dim, 3), self.dim), kronecker_points(256, self.dim)]
        )

    def _solved_q(self, policy: Policy | None = None) -> Truth:
        """Q* or a policy's Q, from the models."""
        solutions = [self._continuation(model.equation, policy) for model in self.models]
        pairs = zip(self.models, solutions, strict=True)
        backups = [self._centred(model.target_mean(each.values)) for model, each in pairs]
        solve = partial(self._backup, policy=policy)
        return self.compared(self._with_tails(backups, solve), solutions[0].error)

    def _backup(self, model: Model, policy: Policy | None = None) -> CubeFunction:
        return self._centred(model.target_mean(self._continuation(model.equation, policy).values))

    def _centred(self, q: CubeFunction) -> CubeFunction:
        """Relative values get one normalisation, so that those of two models can be compared."""
        if not self.averaged:
            return q
        level = q(self._probes).mean()
        return lambda points: q(points) - level

    def _with_tails(
        self, versions: list[CubeFunction], solve: Callable[[Model], CubeFunction]
    ) -> list[CubeFunction]:
        """Only the finest version is mended, so all that truncation changes counts as error."""
        if self.truncation is None:
            return versions
        return [self.truncation.undone(versions[0], solve), *versions[1:]]

    def _continuation(self, equation: BellmanEquation, policy: Policy | None = None) -> NodeValues:
        """The values at the nodes that follow the first step."""
        self._check_discount()  # a subclass that is no dataclass has not been checked yet
        nodes = equation.model.nodes
        codes = None if policy is None else self._codes(policy, self.from_unit(nodes))
        if self.horizon is not None:
            last = self.terminal_reward
            values = np.zeros(len(nodes)) if last is None else self.tabulated(last, equation.model)
            return equation.induct(values, self.horizon - 1, codes)
        if self.averaged:
            return relative_values(equation, None if codes is None else np.eye(self.actions)[codes])
        if codes is None:
            return equation.optimal()
        return equation.resolvent(codes, chosen(equation.rewards, codes))


@dataclass(frozen=True, kw_only=True, eq=False)
class Simulated(Problem):
    """A problem whose fields include the size of its numerical reference."""

    reference_cells: Annotated[int | None, arguments.Count(at_least=2)] = None
    reference_draws: Annotated[int | None, arguments.Count(at_least=8)] = None


def task(problem: Problem) -> dict[str, Any]:
    """The arguments that set an estimator this problem's task."""
    given = {name: getattr(problem, name) for name in TASK}
    if problem.averaged:
        given |= {"criterion": "average", "discount": None}
    return {name: value for name, value in given.items() if value is not None}
