"""An exact Q* on any dynamics."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from kbrl_stats.arguments import Function
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.problems.base import NonNegative
from kbrl_stats.problems.model import chosen
from kbrl_stats.problems.process import Step
from kbrl_stats.problems.simulator import CheckedStep, Simulator, known_values


@dataclass(frozen=True, kw_only=True, eq=False)
class Prescribed(Simulator):
    """Your own dynamics, with rewards that make a function of your choice the exact Q*.

    Each step draws two independent next states, y and y′. It moves to y, and pays
    Q*_a(x) − αJ*(y′) plus noise, with J* = 0 after termination. Bellman's equation then holds
    exactly, in any dimension, and Q* needs no numerical reference. With `criterion="average"`,
    α is 1 and `known_gain` is added to every reward, which makes it the exact gain.

    Parameters
    ----------
    step : as for `Simulator`. Its rewards are ignored, so it may return 0 for them.
    known_q : states -> Q*, (n, M). If states have tails, it should grow at most as a polynomial.
    noise : the deviation of Gaussian noise in the reward, beyond that of J*(y′)
    known_gain : the gain under the average reward; by default 0

    The other parameters are `Simulator`'s, but there can be no horizon.

    Examples
    --------
    With no randomness in the dynamics, the reward for action 1 at x = 1 is 1 − 0.9·J*(½).

    >>> def halve(states, actions, rng):
    ...     return 0, states / 2
    >>> def q(states):
    ...     return np.column_stack([-states[:, 0], states[:, 0]])
    >>> problem = ks.Prescribed(step=halve, known_q=q, actions=2, discount=0.9, dim=8)
    >>> problem.step(np.ones((1, 8)), np.array([1]), np.random.default_rng(0)).rewards.tolist()
    [0.55]
    """

    known_q: Annotated[Callable[[Floats], Floats], Function()] = field()
    noise: NonNegative = 0.0

    def _checked(self, step: Any) -> CheckedStep:
        if self.horizon is not None:
            raise InputError("A prescribed Q* is the same at every step: leave the horizon out.")
        dynamics = step.function if isinstance(step, CheckedStep) else Function()("step", step)
        gain = self.known_gain or 0.0
        vars(self)["known_gain"] = gain if self.averaged else None
        return PrescribedStep(dynamics, self.known_q, self.actions, self.discount, self.noise, gain)


@dataclass(frozen=True)
class PrescribedStep(CheckedStep):
    """A user's step, with its rewards replaced."""

    q: Callable[[Floats], Floats]
    actions: int
    discount: float
    noise: float
    gain: float

    def __call__(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        taken, other = (CheckedStep.__call__(self, states, actions, rng) for _ in range(2))
        live = np.ones(len(states), bool) if other.terminated is None else other.terminated == 0
        rewards = chosen(known_values(self.q, states, self.actions), actions)
        if live.any():
            later = known_values(self.q, other.next_states[live], self.actions)
            rewards[live] -= self.discount * later.max(axis=1)
        return taken._replace(rewards=rewards + rng.normal(self.gain, self.noise, len(states)))
