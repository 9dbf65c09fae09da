"""A problem from a user's step function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from kbrl_stats.arguments import Count, Function, Number, finite_array, points
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.problems.base import CriterionName, Problem
from kbrl_stats.problems.laws import Behaviour, Law, drawn
from kbrl_stats.problems.process import Step, ValueFunction
from kbrl_stats.problems.tails import checked_limits, limits_of
from kbrl_stats.problems.truth import Truth


@dataclass(frozen=True, kw_only=True, eq=False)
class Simulator(Problem):
    """Your own problem, from a vectorised step function; true values are computed if unknown.

    Parameters
    ----------
    step : step(states, actions, rng) -> (rewards, next_states) or (…, terminated)
        States are (n, d) and actions (n,), in 0, …, M − 1. All randomness must come from `rng`.
    actions, discount : M and α
    dim, bounds : d, and the box as a pair of scalars or of length-d sequences. Live next states
        must stay inside. The default is the unit cube; with `first_states`, it is all of space.
        Infinite sides need `first_states`, and the attribute `bounds` is then the working box.
    horizon, terminal_reward : the number of steps, and a function of the last states
    known_q : states -> Q*, (n, M), if you know it; it is taken as exact
    reference_cells, reference_draws : the numerical reference's cells along each axis, and its
        draws per node and action. Raise them if its error is too large for your question.
    first_states : first_states(count, rng) -> (count, d), where episodes start; by default
        uniformly in the box
    behaviour : states -> actions (n,) or their probabilities (n, M), the policy that episodes
        follow; by default uniformly random
    box_steps : how many steps of the process a working box covers; by default 100
    criterion : "average" for the reward per step, in place of a discount. No episode may end.
    known_gain : the optimal reward per step, if you know it; it is taken as exact
    coordinate_names, action_names : what reports call them; by default x, and their numbers

    Examples
    --------
    Action 0 waits and action 1 sells, at a price x that never moves. Selling is worth x, and
    waiting αx.

    >>> def step(states, actions, rng):
    ...     return states[:, 0] * actions, states, actions == 1
    >>> sale = ks.Simulator(step=step, actions=2, discount=0.9, bounds=(0, 10), reference_cells=4)
    >>> sale.q([5.0]).round(6).tolist()
    [[4.5, 5.0]]
    """

    step: Callable[..., Any] = field(default=None)  # type: ignore[assignment]
    actions: Annotated[int, Count()]
    discount: float = field(default=None)  # type: ignore[assignment]
    dim: Annotated[int, Count()] = field(default=None)  # type: ignore[assignment]
    bounds: Any = None
    horizon: int | None = None
    terminal_reward: Annotated[ValueFunction | None, Function()] = None
    known_q: Annotated[Callable[[Floats], Floats] | None, Function()] = None
    reference_cells: Annotated[int | None, Count(at_least=2)] = None
    reference_draws: Annotated[int | None, Count(at_least=8)] = None
    first_states: Annotated[Law | None, Function()] = None
    behaviour: Annotated[Behaviour | None, Function()] = None
    box_steps: Annotated[int | None, Count(at_most=10**5)] = None
    criterion: CriterionName = None
    known_gain: Annotated[float | None, Number()] = None
    coordinate_names: Sequence[str] | None = None
    action_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.known_gain is not None:
            self._require_average()
        rng, dim, stated = np.random.default_rng(0), self.dim, limits_of(self.bounds)
        if self.first_states is not None:
            dim = dim or drawn("first_states", self.first_states, 3, None, rng).shape[1]
        if stated is None:
            stated = (0, 1) if self.first_states is None else (-np.inf, np.inf)
        limits = checked_limits(stated, dim)
        vars(self).update(step=self._checked(self.step), bounds=limits, dim=len(limits[0]))
        # Small trials, since a step that broadcasts (n, 1) against (n,) would fill the memory.
        if self.first_states is not None or self.behaviour is not None:
            self.episodes(self.dim + 2, 1, rng)
        if np.isinf(limits).any():
            vars(self)["bounds"] = self.working_box(limits)
        self.sample(self.dim + 2, np.random.default_rng(0))

    @cached_property
    def q(self) -> Truth:
        known = self.known_q
        if known is None:
            return super().q
        return Truth(
            lambda x: known_values(known, points("states", x, self.dim), self.actions), 0.0
        )

    def _checked(self, step: Any) -> "CheckedStep":
        return step if isinstance(step, CheckedStep) else CheckedStep(Function()("step", step))


def known_values(known_q: Callable[[Floats], Floats], states: Floats, actions: int) -> Floats:
    """A user's Q* at some states, checked."""
    values = finite_array("known_q", known_q(states.copy()))
    if values.shape != (len(states), actions):
        raise InputError(
            f"known_q must return shape {(len(states), actions)}, a column per action, "
            f"not {values.shape}."
        )
    return values


@dataclass(frozen=True)
class CheckedStep:
    """A user's step function, with its results checked and brought to the usual shapes."""

    function: Callable[..., Any]

    def __call__(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        result = self.function(states.copy(), actions.copy(), rng)  # it may work in place
        if not isinstance(result, tuple | list) or len(result) not in (2, 3):
            raise InputError(
                "step must return (rewards, next_states) or (rewards, next_states, terminated)."
            )
        rewards, successors, ended = Step(*result)
        if np.ndim(rewards) == 0:
            rewards = np.full(len(states), rewards)
        return Step(
            _shaped("rewards", rewards, (len(states),)),
            _shaped("next_states", successors, states.shape),
            None if ended is None else _shaped("terminated", ended, (len(states),)),
        )


def _shaped(name: str, values: Any, shape: tuple[int, ...]) -> Any:
    array = np.asarray(values)
    if array.shape not in (shape, (*shape, 1)) and (*array.shape, 1) != shape:
        raise InputError(
            f"step must return {name} of shape {shape}, not {array.shape}. It returns rewards "
            "first, and is given states of shape (n, d), even for d = 1, and actions of shape (n,)."
        )
    return array.reshape(shape)
