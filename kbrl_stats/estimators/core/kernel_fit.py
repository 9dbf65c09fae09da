"""Equations (3) to (5) for one sample and given bandwidths, and their solution."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kbrl_stats.arguments import finite_array, one_per_state, points
from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.estimators.core.anderson import DEPTH
from kbrl_stats.estimators.core.avoidance import Avoidance
from kbrl_stats.estimators.core.bellman import Bellman, targets
from kbrl_stats.estimators.core.criteria import Criterion, StateFunction
from kbrl_stats.estimators.core.fit import SolvedFit
from kbrl_stats.estimators.core.layout import Layout
from kbrl_stats.estimators.core.solver import MAX_SWEEPS, Solution, tolerance
from kbrl_stats.estimators.core.support import Support, overshoot, sampled_near
from kbrl_stats.policies import chances
from kbrl_stats.smoothing.kernels import KERNELS, Kernel
from kbrl_stats.smoothing.schemes import make_scheme
from kbrl_stats.smoothing.weights import Requirements, Scheme, Weights
from kbrl_stats.transitions import Transitions

# All the fits to one arrangement of a sample share theirs.
_AVOIDANCES: WeakKeyDictionary[Layout, Avoidance] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Settings:
    """All that fixes equation (5) and its solver, apart from the data and the bandwidths."""

    criterion: Criterion
    kernel: Kernel = KERNELS["epanechnikov"]
    weights: str = "kernel"
    neighbours: int | None = None
    tol: float | None = None
    max_sweeps: int = MAX_SWEEPS
    memory: float = 1e9
    scheme: Scheme = field(init=False, repr=False)

    def __post_init__(self) -> None:
        vars(self)["scheme"] = make_scheme(self.weights, self.kernel, self.neighbours)

    def with_default_weights(self) -> "Settings":
        return Settings(self.criterion, tol=self.tol, memory=self.memory)

    @property
    def has_default_weights(self) -> bool:
        return self.weights == Settings.weights and self.kernel == Settings.kernel

    def memory_needed(self, transitions: int, dim: int, actions: int, share: float = 1.0) -> float:
        """Bytes for the data and its layout, the solver's history, and each action's weights.

        `share` is that of the weights which are stored, if the budget allows.
        """
        per_transition = 60 + 32 * dim + 8 * DEPTH + 64
        per_row = 64 if dim == 1 else 48
        linear = transitions * (per_transition + per_row * actions)
        structured = dim == 1 and self.kernel.function is None
        return linear + (0 if structured else min(self.memory, 8.0 * share * transitions**2))


@dataclass(eq=False, repr=False)
class KernelModel:
    """The decision problem that kernel weights make of a sample.

    Attributes
    ----------
    bandwidths : (M, d), in units of the layout's cube
    given_policy : from states to labels or probabilities, to follow in place of the maximum
    nearby : (M, d) radii; if given, a maximum runs only over the actions tried within them
    witness : another sample on the same cube, which must have tried them too
    stand_ins : whether an action never logged in an absorbing state does as those that were
    """

    settings: Settings
    data: Transitions
    layout: Layout
    bandwidths: Floats
    given_policy: StateFunction | None = None
    nearby: Floats | None = None
    witness: Layout | None = None
    stand_ins: bool = True

    @property
    def criterion(self) -> Criterion:
        return self.settings.criterion

    @property
    def tol(self) -> float:
        return tolerance(self.settings.tol, self.layout.reward_span)

    def solve(self) -> "KernelFit":
        """The fixed point of equation (5), or its stages."""
        return self._solve(self.operator())

    def _solve(self, bellman: Bellman) -> "KernelFit":
        last = self.criterion.last_values(self.successor_states)
        limits: Any = {"tol": self.tol, "max_sweeps": self.settings.max_sweeps}
        return self.solved(bellman, self.criterion.solve(bellman, last, **limits))

    def solved(self, bellman: Bellman, solution: Solution) -> "KernelFit":
        model = [getattr(self, name) for name in _MODEL_FIELDS]
        return KernelFit(*model, bellman=bellman, solution=solution)

    def operator(self) -> Bellman:
        """Equation (5) on the successors, unsolved."""
        layout = self.layout
        weights = list(self.weigh(layout.successors, self.requirements()))
        bellman = Bellman(weights, layout.rewards, layout.successor_of, self.criterion.discount)
        if self.given_policy is not None and bellman.size:
            taken = self.given_chances(self.successor_states())
            if self._has_stand_ins:
                missing, shares = self._standing_in(layout.successors)
                taken = taken * ~missing + (taken * missing).sum(axis=1, keepdims=True) * shares
            return bellman.following(taken.T)
        if self._restricts:
            return bellman.restricted(self._tried_or_all(layout.successors, weights).T)
        return bellman

    def backup(self, value: StateFunction, x: ArrayLike) -> Floats:
        """Γ̂_a J(x), (n, M): equation (3) once, for a function J of states."""
        layout, states = self.layout, self.successor_states()
        values = finite_array("value", value(states) if len(states) else [])
        values = one_per_state("value", values, len(states))
        samples = targets(layout.rewards, layout.successor_of, self.criterion.discount, values)
        return layout.smooth(self.weights_at(x), samples)

    def successor_states(self) -> Floats:
        """The live successors in the data's units, in the order of the layout."""
        return self.data.next_states[self.layout.successor_rows]

    def requirements(self, products: int | None = None) -> Requirements:
        """What each action's weights must deliver for the values to be within `tol`."""
        criterion, span = self.criterion, self.layout.reward_span
        accuracy = min(self.tol / (4 * criterion.effective_horizon**2 * span + 1e-300), 1e-6)
        if criterion.terminal_reward is not None:  # its size is not known yet
            accuracy = min(accuracy, 1e-13)
        memory = self.settings.memory / len(self.bandwidths)
        return Requirements(accuracy, products or criterion.typical_sweeps, memory)

    def weigh(self, queries: Floats, requirements: Requirements) -> Iterator[Weights]:
        """Each action's weights at points of the cube, over its samples in the layout's order."""
        for own, bandwidth in zip(self.layout.slices, self.bandwidths, strict=True):
            yield self.settings.scheme.weights(
                self.layout.sources[own], queries, bandwidth, requirements
            )

    def weights_at(self, x: ArrayLike) -> Iterator[Weights]:
        """Each action's weights at states, for a single product."""
        return self.weigh(self.layout.cube.map(x), self.requirements(products=1))

    def support(self, x: ArrayLike) -> Support:
        found = Support.of(self.weights_at(x), self.settings.kernel)
        return replace(found, supported=found.supported & (self.overshoot(x) == 0)[:, None])

    def overshoot(self, x: ArrayLike) -> Floats:
        """How far out along dropped coordinates, (n,): they are idle only among the data."""
        states, axes = points("The states", x, self.data.dim), self.layout.cube.axes
        if axes is None or axes.kept.all():
            return np.zeros(len(states))
        return overshoot(states[:, ~axes.kept], self.data.states[:, ~axes.kept]).max(axis=1)

    def tried(self, queries: Floats, weights: Iterable[Weights], nearby: Floats) -> Bools:
        """Whether each action has samples both `nearby` and in reach of its `weights`, (n, M).

        Those do not count in a stretch where the log avoids the action.
        """
        supported = Support.of(weights, self.settings.kernel).supported
        if self.witness is not None:
            supported &= sampled_near(self.witness, queries, nearby)
        return supported & sampled_near(self.layout, queries, nearby) & ~self.avoidance.at(queries)

    @property
    def avoidance(self) -> Avoidance:
        if self.layout not in _AVOIDANCES:
            _AVOIDANCES[self.layout] = Avoidance.of(self.data, self.layout.cube)
        return _AVOIDANCES[self.layout]

    def allowed(self, x: ArrayLike) -> Bools | None:
        """The actions that may be taken at states, (n, M); None if all may, everywhere."""
        if self.given_policy is not None:
            return self.given_chances(points("The states", x, self.data.dim)) > 0
        if self._restricts:
            return self._tried_or_all(self.layout.cube.map(x), self.weights_at(x))
        return None

    @property
    def _restricts(self) -> bool:
        return self.nearby is not None or self.layout.cube.absorbing is not None

    def _tried_or_all(self, queries: Floats, weights: Iterable[Weights]) -> Bools:
        possible = self.layout.logged_at(queries)
        if self.nearby is None:
            return possible
        tried = self.tried(queries, weights, self.nearby)
        return tried | (possible & ~tried.any(axis=1, keepdims=True))

    @property
    def _has_stand_ins(self) -> bool:
        return self.stand_ins and self.layout.cube.absorbing is not None

    def _standing_in(self, points: Floats) -> tuple[Bools, Floats]:
        """The actions never logged in these points' absorbing states, and the others' shares.

        Valued by its nearest samples, such an action would lead out of the state.
        """
        logged = self.layout.logged_at(points)
        return ~logged, logged / logged.sum(axis=1, keepdims=True)

    def given_chances(self, states: Floats) -> Floats:
        """The chance that `given_policy` takes each action, (n, M)."""
        assert self.given_policy is not None
        if not len(states):
            return np.empty((0, len(self.bandwidths)))
        return chances(self.given_policy(states.copy()), len(states), self.data.labels)


_MODEL_FIELDS = [each.name for each in fields(KernelModel)]


@dataclass(eq=False, repr=False, kw_only=True)
class KernelFit(KernelModel, SolvedFit):
    """The solution of equation (5), extended to all states by equation (3)."""

    bellman: Bellman
    solution: Solution

    @property
    def actions(self) -> NDArray[Any]:
        return self.data.labels

    @property
    def plain(self) -> "KernelFit":
        """The fit without any correction of the maximum."""
        return self

    @cached_property
    def empty_neighbourhoods(self) -> int:
        return sum(int(weights.empty.sum()) for weights in self.bellman.weights)

    def q(self, x: ArrayLike, t: int = 0) -> Floats:
        q = self.layout.smooth(self.weights_at(x), self.targets(t))
        if not self._has_stand_ins:
            return q
        missing, shares = self._standing_in(self.layout.cube.map(x))
        return np.where(missing, (shares * q).sum(axis=1, keepdims=True), q)

    def value(self, x: ArrayLike, t: int = 0) -> Floats:
        if self.given_policy is None:
            return self._options(x, t).max(axis=1)
        return (self.probabilities(x, t) * self.q(x, t)).sum(axis=1)

    def policy(self, x: ArrayLike, t: int = 0) -> NDArray[Any]:
        return self.actions[self.probabilities(x, t).argmax(axis=1)]

    def probabilities(self, x: ArrayLike, t: int = 0) -> Floats:
        """The chance of each action, (n, M): the given policy's, or 1 for the greedy action."""
        if self.given_policy is not None:
            return self.given_chances(points("The states", x, self.data.dim))
        best = self._options(x, t).argmax(axis=1)
        return (best[:, None] == np.arange(len(self.actions))).astype(np.float64)

    def successor_probabilities(self, t: int = 0) -> Floats:
        """The same on the successors, (M, n). Actions that tie to within rounding share a state."""
        if self.bellman.mixture is not None:
            return self.bellman.mixture
        taken = self.bellman.allowed
        if self.given_policy is None:
            q = self.successor_q(t)
            best = np.where(taken, q, -np.inf).max(axis=0)
            taken = taken & (q >= best - 1e-12 * np.abs(q).max(initial=0))
        return taken / taken.sum(axis=0)

    def successor_values(self, t: int = 0) -> Floats:
        """The values on `layout.successors` that Q̂ at time t is built from: Ĵ, or Ĵ_(t+1)."""
        return self.solution.after(self.criterion.time(t))

    def successor_q(self, t: int = 0) -> Floats:
        """Q̂ at time t on the successors, (M, n), of barred actions too."""
        unbarred = replace(self.bellman, immediate=None)
        return unbarred.action_values(self.successor_values(t)) - self.solution.gain

    def targets(self, t: int = 0) -> Floats:
        """Υ_s = r_s + αĴ(y_s), less any gain, in the order of `layout`."""
        return self.bellman.targets(self.successor_values(t)) - self.solution.gain

    def restricted(self, nearby: Floats) -> "KernelFit":
        """The plain fit that keeps to the actions tried within `nearby`; a given policy stays."""
        if self.given_policy is not None:
            return self.plain
        fit = replace(self.plain, nearby=nearby)
        allowed = fit._tried_or_all(fit.layout.successors, fit.bellman.weights).T
        return fit if allowed.all() else fit._solve(fit.bellman.restricted(allowed))

    def _options(self, x: ArrayLike, t: int) -> Floats:
        return only_allowed(self.q(x, t), self.allowed(x))


def only_allowed(q: Floats, allowed: Bools | None) -> Floats:
    """Action values for a maximum: −∞ wherever `KernelModel.allowed` bars the action."""
    return q if allowed is None else np.where(allowed, q, -np.inf)
