"""Any problem, with its data gathered in a way that Assumption 3 rules out."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from kbrl_stats.arguments import Choice, Count, Function
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.errors import InputError, unknown
from kbrl_stats.problems import PROBLEMS
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.laws import Behaviour, Law
from kbrl_stats.problems.model import Model
from kbrl_stats.problems.process import Policy, Step
from kbrl_stats.problems.tails import Truncation
from kbrl_stats.problems.truth import Truth
from kbrl_stats.transitions import Transitions

#: Quantile functions of the starts' first coordinate, on [0, 1]. The others stay uniform.
STARTS: dict[str, Callable[[Floats], Floats]] = {
    "uniform": lambda u: u,
    "tilted": lambda u: (9 - np.sqrt(81 - 80 * u)) / 8,
    "vanishing": lambda u: 1 - np.cbrt(1 - u),
    "partial": lambda u: 0.75 * u,
}

_SHARED = (
    "discount",
    "criterion",
    "dim",
    "actions",
    "horizon",
    "terminal_reward",
    "breaks",
    "known_q",
    "known_gain",
    "target_policy",
    "coordinate_names",
    "action_names",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Sampled(Problem):
    """Another problem, sampled from non-uniform starts or along trajectories.

    Only the data differ from the base. Q* is the same. So is Q_b, which assumes uniform starts:
    unless they are, studies measure but make no predictions.

    Parameters
    ----------
    base : a problem, the name of a built-in one, or a table with its `name` and parameters
    starts : the density of the first coordinate of the starts, on the unit cube: "uniform";
        "tilted", falling linearly from 1.8 to 0.2; "vanishing", 3(1 − x)²; or "partial",
        uniform on [0, ¾], so that the last quarter is never a start
    episode_length : above 1, episodes of up to this many steps follow a random policy from the
        starts, and there are about `samples` transitions per action
    first_states, behaviour : as for `Simulator`, in place of the base's own in `episodes`

    Examples
    --------
    The replacement problem's states go up to 10, but "partial" starts stop at 7.5.

    >>> problem = ks.Sampled(base="replacement", starts="partial")
    >>> data = problem.sample(1000, np.random.default_rng(0))
    >>> round(float(data.states.max()), 1)
    7.5
    """

    base: Any = "manufactured"
    starts: Annotated[str, Choice(STARTS)] = "uniform"
    episode_length: Annotated[int, Count()] = 1
    first_states: Annotated[Law | None, Function()] = None
    behaviour: Annotated[Behaviour | None, Function()] = None

    def __post_init__(self) -> None:
        base = copy.copy(_built(self.base))
        vars(self).update({name: getattr(base, name) for name in _SHARED}, base=base)
        super().__post_init__()
        if (self.first_states or self.behaviour) and not self.uniform_starts:
            raise InputError(
                "first_states and behaviour are for a grid of episodes and length, and starts and "
                "episode_length for a grid of samples. Give one kind or the other."
            )

    def __copy__(self) -> "Sampled":
        return replace(self)  # with a base of its own, which has cached nothing

    def keep_reference_in(self, file: Path) -> None:
        self.base.keep_reference_in(file)

    def sample(self, samples: int, rng: np.random.Generator) -> Transitions:
        """`samples` transitions per action, from these starts; about as many, in episodes."""
        if self.episode_length == 1:
            return super().sample(samples, rng)
        return self.trajectories(samples, self.episode_length, rng)

    def episodes(self, count: int, length: int, rng: np.random.Generator) -> Transitions:
        logged = copy.copy(self.base)
        own_starts = self._draw_starts if self.starts != "uniform" else None
        vars(logged).update(
            bounds=self.bounds,
            first_states=self.first_states or own_starts or logged.first_states,
            behaviour=self.behaviour or logged.behaviour,
        )
        return logged.episodes(count, length, rng)

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        return self.base.step(states, actions, rng)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return self.base.bounds

    @property
    def uniform_starts(self) -> bool:
        return self.starts == "uniform" and self.episode_length == 1

    @cached_property
    def models(self) -> tuple[Model, ...]:
        return self.base.models

    @property
    def has_simulated_models(self) -> bool:
        return self.base.has_simulated_models

    @cached_property
    def q(self) -> Truth:
        return self.base.q

    @property
    def jump_size(self) -> float | None:  # type: ignore[override]
        return self.base.jump_size

    @cached_property
    def optimal_gain(self) -> Truth:
        return self.base.optimal_gain

    def policy_value(self, policy: Policy) -> Truth:
        return self.base.policy_value(policy)

    def mean_reward(self, states: Floats) -> Floats:
        return self.base.mean_reward(states)

    def density(self, states: Floats, action: int, next_states: Floats) -> Floats:
        return self.base.density(states, action, next_states)

    @cached_property
    def truncation(self) -> Truncation | None:
        return self.base.truncation

    def _draw_starts(self, count: int, rng: np.random.Generator) -> Floats:
        unit = rng.random((count, self.dim))
        unit[:, 0] = STARTS[self.starts](unit[:, 0])
        return self.base.from_unit(unit)


def _built(base: Any) -> Problem:
    if isinstance(base, Problem):
        return base
    if not isinstance(base, str | Mapping):
        raise InputError(f"base must be a problem, its name or a table, not {base!r}.")
    parameters = {"name": base} if isinstance(base, str) else dict(base)
    name = parameters.pop("name", "manufactured")
    kind = PROBLEMS[name]
    valid = inspect.signature(kind).parameters
    for key in parameters:
        if key not in valid:
            raise unknown(f"parameter of the base problem {name}", key, valid)
    try:
        return kind(**parameters)
    except TypeError as error:
        raise InputError(f"The base problem {name} cannot be built: {error}") from None
