"""What is maximised: rewards that are discounted, summed over a finite horizon, or averaged.

A criterion turns one Bellman operator into values. All that differs between criteria is here.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arguments import choice, count, finite_array, number, one_per_state
from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.bellman import Bellman
from kbrl_stats.estimators.core.gain import solve_gain
from kbrl_stats.estimators.core.solver import MAX_SWEEPS, Solution, accelerate, precision, solve

StateFunction = Callable[[Floats], ArrayLike]
Step = Callable[[Floats], Floats]

_LONGEST_HORIZON = 1_000_000
_TYPICAL_SWEEPS = 20
_KEEP_ALL_BELOW = 2e8  # bytes
_FORGOTTEN = 1e-5  # discounting past which stages are left out
_PILOT_DISCOUNT = 0.999  # beyond it the values' level grows, but hardly their shape
_MIXING_TIME = 100.0  # steps that a chain is presumed to take to forget its start
_STAND_IN_DISCOUNT = 0.95  # nearer to 1, one loop's values would outweigh all others


class Criterion(ABC):
    """How the rewards of successive steps add up to a value.

    Attributes
    ----------
    discount : α
    stationary : whether the values are a fixed point, the same at all times
    has_gain : whether the values are relative, to a reward per step
    terminal_reward : a function of states that is paid after the last decision, if there is one
    """

    discount: float
    stationary: ClassVar[bool]
    has_gain: ClassVar[bool] = False
    terminal_reward: StateFunction | None

    @property
    @abstractmethod
    def effective_horizon(self) -> float:
        """The most by which the values magnify an error that is made in every step."""

    @property
    def typical_sweeps(self) -> int:
        """About how many sweeps a solution takes."""
        return _TYPICAL_SWEEPS

    @property
    def has_future(self) -> bool:
        """Whether the first decision's values depend on those of a later decision."""
        return bool(self.later_times(0))

    @abstractmethod
    def solve(
        self,
        bellman: Bellman,
        last: Floats | None = None,
        *,
        tol: float,
        max_sweeps: int = MAX_SWEEPS,
    ) -> Solution:
        """The values on the operator's states.

        `last` is the terminal reward there, or else 0. To a fixed point it is only a first guess.
        """

    @abstractmethod
    def iterate(self, step: Step, plain: Solution, *, tol: float, max_sweeps: int) -> Solution:
        """The values under `step`, which need not contract, from those under the plain operator."""

    def time(self, t: int) -> int:
        """The time `t`, checked. A stationary criterion has the one time 0."""
        return 0

    def later_times(self, t: int) -> range:
        """The times whose values reach those at `t`, from the last that matters."""
        return range(1 if self.discount else 0)

    def typical_times(self) -> list[int]:
        """A few times that stand for all."""
        return [0]

    def for_pilot(self) -> "Criterion":
        """A criterion whose values have much the same shape, and are quick to find."""
        return self

    def composed(self, transform: Callable[[StateFunction], StateFunction]) -> "Criterion":
        """This criterion, with `transform` applied to its functions of the state."""
        return self

    def last_values(self, states: Callable[[], Floats]) -> Floats | None:
        """The terminal reward at `states()`, which is called only if there is one."""
        if self.terminal_reward is None or not len(where := states()):
            return None
        values = finite_array("terminal_reward", self.terminal_reward(where))
        return one_per_state("terminal_reward", values, len(where))


def make_criterion(
    discount: float | None,
    horizon: int | None = None,
    terminal_reward: StateFunction | None = None,
    name: str = "discounted",
) -> Criterion:
    """The criterion that an estimator's parameters describe, checked."""
    if choice("criterion", name, ("discounted", "average")) == "average":
        given = {"discount": discount, "horizon": horizon, "terminal_reward": terminal_reward}
        if extra := [key for key, value in given.items() if value is not None]:
            raise InputError(f'criterion="average" takes no {" or ".join(extra)}: leave it out.')
        return AverageReward()
    if discount is None:
        raise InputError('Give a discount, or criterion="average" for the reward per step.')
    discount = number("discount", discount, at_least=0, at_most=1)
    if horizon is None:
        if discount == 1:
            raise InputError("discount must be below 1 unless there is a finite horizon.")
        if terminal_reward is not None:
            raise InputError("terminal_reward needs a finite horizon.")
        return Discounted(discount)
    if not (terminal_reward is None or callable(terminal_reward)):
        raise InputError("terminal_reward must be a function of states.")
    horizon = count("horizon", horizon, at_most=_LONGEST_HORIZON)
    return FiniteHorizon(discount, horizon, terminal_reward)


@dataclass(frozen=True)
class Discounted(Criterion):
    """J = max_a E[r + αJ(y)], with α < 1."""

    discount: float
    stationary = True
    terminal_reward = None

    @property
    def effective_horizon(self) -> float:
        return 1 / (1 - self.discount)

    def solve(
        self,
        bellman: Bellman,
        last: Floats | None = None,
        *,
        tol: float,
        max_sweeps: int = MAX_SWEEPS,
    ) -> Solution:
        return solve(bellman, tol, max_sweeps, last)

    def iterate(self, step: Step, plain: Solution, *, tol: float, max_sweeps: int) -> Solution:
        tol = max(tol, plain.error_bound if plain.converged else 0)
        return accelerate(
            step, plain.values, discount=self.discount, tol=tol, max_sweeps=max_sweeps
        )

    def for_pilot(self) -> Criterion:
        return Discounted(min(self.discount, _PILOT_DISCOUNT))

    def __str__(self) -> str:
        return f"{self.discount:g}"


@dataclass(frozen=True)
class AverageReward(Criterion):
    """J + g = max_a E[r + J(y)], for the gain g. The mean of J over the operator's states is 0."""

    discount = 1.0
    stationary = has_gain = True
    terminal_reward = None

    @property
    def effective_horizon(self) -> float:
        """Presumed, since it depends on the chain. No certificate rests on it."""
        return _MIXING_TIME

    def solve(
        self,
        bellman: Bellman,
        last: Floats | None = None,
        *,
        tol: float,
        max_sweeps: int = MAX_SWEEPS,
    ) -> Solution:
        return solve_gain(bellman, tol, max_sweeps)

    def iterate(self, step: Step, plain: Solution, *, tol: float, max_sweeps: int) -> Solution:
        def damped(values: Floats) -> Floats:
            halfway = (values + step(values)) / 2
            return halfway - halfway.mean()

        tol = max(tol, plain.error_bound if plain.converged else 0) * _MIXING_TIME / 2
        found = accelerate(
            damped, plain.values, discount=1 - 1 / _MIXING_TIME, tol=tol, max_sweeps=max_sweeps
        )
        if found.diverged:
            return found
        residual = step(found.values) - found.values
        return replace(found, gain=float(residual.mean()), error_bound=float(np.ptp(residual)))

    def for_pilot(self) -> Criterion:
        """Discounting gives values even where a trial bandwidth splits the chain."""
        return Discounted(_STAND_IN_DISCOUNT)

    def __str__(self) -> str:
        return "none (average reward)"


@dataclass(frozen=True)
class FiniteHorizon(Criterion):
    """J_t = max_a E[r + αJ_(t+1)(y)] for t = 0, …, T − 1, where J_T is the terminal reward."""

    discount: float
    horizon: int
    terminal_reward: StateFunction | None = None
    stationary = False

    @property
    def effective_horizon(self) -> float:
        return min(self.horizon, 1 / (1 - self.discount) if self.discount < 1 else math.inf)

    @property
    def typical_sweeps(self) -> int:
        return self.horizon

    def solve(
        self,
        bellman: Bellman,
        last: Floats | None = None,
        *,
        tol: float,
        max_sweeps: int = MAX_SWEEPS,
    ) -> Solution:
        stages = Stages(
            bellman.step, np.zeros(bellman.size) if last is None else last, self.horizon
        )
        largest = stages.largest + float(np.abs(bellman.rewards).max())
        return self._solution(stages, precision(bellman) * largest * self.effective_horizon)

    def iterate(self, step: Step, plain: Solution, *, tol: float, max_sweeps: int) -> Solution:
        stages = Stages(step, plain.after(self.horizon - 1), self.horizon)
        return self._solution(stages, plain.error_bound)

    def time(self, t: int) -> int:
        return count("t", t, at_least=0, at_most=self.horizon - 1)

    def later_times(self, t: int) -> range:
        if not self.discount:
            return range(0)
        memory = math.log(_FORGOTTEN, self.discount) if self.discount < 1 else math.inf
        return range(int(min(self.horizon - 1, t + memory + 1)), t, -1)

    def typical_times(self) -> list[int]:
        return sorted({0, (self.horizon - 1) // 2, self.horizon - 1})

    def composed(self, transform: Callable[[StateFunction], StateFunction]) -> Criterion:
        if self.terminal_reward is None:
            return self
        return replace(self, terminal_reward=transform(self.terminal_reward))

    def _solution(self, stages: "Stages", error: float) -> Solution:
        finite = bool(np.isfinite(stages[1]).all())
        return StagedSolution(stages[1], finite, error, self.horizon - 1, not finite, stages=stages)

    def __str__(self) -> str:
        return f"{self.discount:g}, horizon {self.horizon}"


@dataclass(frozen=True, eq=False, kw_only=True)
class StagedSolution(Solution):
    """The values at every stage; `values` is Ĵ₁, which the first decision is built from."""

    stages: "Stages"

    @property
    def largest(self) -> float:
        return self.stages.largest

    def after(self, t: int) -> Floats:
        return self.stages[t + 1]


class Stages:
    """Ĵ_t for t = 1, …, T, from Ĵ_T and the step from each stage to the one before.

    A long history keeps every √T-th stage, and recomputes those between a stretch at a time.
    """

    def __init__(self, step: Step, last: Floats, horizon: int) -> None:
        self._step, self._horizon = step, horizon
        self._stride = 1 if horizon * last.nbytes < _KEEP_ALL_BELOW else math.isqrt(horizon)
        self._kept, self._stretch = {horizon: last}, dict[int, Floats]()
        values, self.largest = last, float(abs(last).max(initial=0))
        for t in range(horizon - 1, 0, -1):
            values = step(values)
            self.largest = max(self.largest, float(abs(values).max(initial=0)))
            if (horizon - t) % self._stride == 0 or t == 1:
                self._kept[t] = values

    def __getitem__(self, t: int) -> Floats:
        if t in self._kept:
            return self._kept[t]
        if t not in self._stretch:
            top = t + (self._horizon - t) % self._stride
            values, self._stretch = self._kept[top], {}
            for earlier in range(top - 1, max(top - self._stride, 0), -1):
                values = self._stretch[earlier] = self._step(values)
        return self._stretch[t]
