"""A Markov decision process as a simulator: its box, its steps, and data drawn from it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats import arguments
from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.problems.laws import Behaviour, Law, choices, drawn
from kbrl_stats.problems.quadrature import spread_points
from kbrl_stats.problems.tails import (
    WorkingBox,
    beyond,
    checked_limits,
    limits_of,
)
from kbrl_stats.transitions import Transitions

#: Functions of states (n, d): a value (n,), and an action code (n,).
ValueFunction = Callable[[Floats], Floats]
Policy = Callable[[Floats], Ints]

#: A working box is found from this many first states, and from about this many later ones.
_FIRST_VISITS, _LATER_VISITS = 20_000, 100_000


class Step(NamedTuple):
    """What `Problem.step` returns: one transition from each of n states.

    Parameters
    ----------
    rewards : (n,)
    next_states : (n, d)
    terminated : (n,) of bool, True where nothing follows; None if no episode ever ends

    Examples
    --------
    Keeping a product costs 4 for each unit of its use, and replacing it costs 30.

    >>> states, actions = np.array([[2.0], [2.0]]), np.array([0, 1])
    >>> ks.Replacement().step(states, actions, np.random.default_rng(0)).rewards.tolist()
    [-8.0, -30.0]
    """

    rewards: Floats
    next_states: Floats
    terminated: Bools | None = None


class EpisodeStep(NamedTuple):
    """One time step of the episodes that are still running, as the columns of `Transitions`."""

    states: Floats
    actions: Ints
    rewards: Floats
    next_states: Floats
    terminated: Bools
    episodes: Ints


class Process(arguments.Checked, ABC):
    """All of a `Problem` that needs no true value. Its attributes are described there."""

    discount: float
    dim: int
    actions: int
    criterion: str | None = None
    horizon: int | None = None
    terminal_reward: ValueFunction | None = None
    first_states: Law | None = None
    behaviour: Behaviour | None = None
    target_policy: Behaviour | None = None
    coordinate_names: Sequence[str] | None = None
    action_names: Sequence[str] | None = None
    #: How many steps of the process a working box covers; None for 100.
    box_steps: int | None = None
    longest_horizon: ClassVar[float] = math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.horizon is not None:
            vars(self)["horizon"] = arguments.count(
                "horizon", self.horizon, at_most=self.longest_horizon
            )
        if self.averaged and self.discount == getattr(type(self), "discount", None):  # not given
            vars(self)["discount"] = 1.0
        self._check_discount()
        if self.horizon is None and self.terminal_reward is not None:
            raise InputError("terminal_reward is paid at the horizon: give a horizon too.")

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """The box's lower and upper corners."""
        return np.zeros(self.dim), np.ones(self.dim)

    @property
    def averaged(self) -> bool:
        """Whether the criterion is the average reward."""
        return self.criterion == "average"

    @property
    def uniform_starts(self) -> bool:
        """Whether `sample` follows Assumption 3, as Q_b and the predicted variances assume."""
        return type(self).sample is Process.sample

    def check_names(self) -> None:
        """Raise InputError unless each coordinate and action that has a name has its own."""
        for field, size in (("coordinate_names", self.dim), ("action_names", self.actions)):
            names = getattr(self, field)
            words = isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)
            if names is not None and not (words and len(names) == len(set(names)) == size):
                raise InputError(
                    f"{field} must be a list of {size} different names, not {names!r}."
                )

    @abstractmethod
    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        """One transition from each state, under its action."""

    def mean_reward(self, states: Floats) -> Floats:
        """E[r | x, a], (n, M), where the problem knows it."""
        raise InputError(f"The problem {type(self).__name__} has no known mean_reward(states).")

    def density(self, states: Floats, action: int, next_states: Floats) -> Floats:
        """p(y | x, a) for every pair, (n states, k next states), where the problem knows it."""
        raise InputError(f"The problem {type(self).__name__} has no known transition density.")

    def from_unit(self, unit: ArrayLike) -> Floats:
        """The states at these positions in the unit cube."""
        low, high = self.bounds
        return low + np.reshape(unit, (-1, self.dim)) * np.subtract(high, low)

    def to_unit(self, states: ArrayLike) -> Floats:
        """The positions of these states in the unit cube."""
        low, high = self.bounds
        return (arguments.points("states", states, self.dim) - low) / np.subtract(high, low)

    def sample(self, samples: int, rng: np.random.Generator) -> Transitions:
        """`samples` transitions per action from uniform starts: Assumption 3."""
        actions = np.repeat(np.arange(self.actions), arguments.count("samples", samples))
        return self._transitions(self._draw_starts(len(actions), rng), actions, rng)

    def trajectories(self, samples: int, length: int, rng: np.random.Generator) -> Transitions:
        """About `samples` transitions per action, in random-policy episodes of up to `length`.

        Episodes start uniformly. Rows are in order of episode, then of time.
        """
        wanted = arguments.count("samples", samples) * self.actions
        length = min(arguments.count("length", length), wanted)
        at_random = partial(choices, None, self.actions, rng)
        steps: list[EpisodeStep] = []
        started = rows = 0
        while rows < wanted:  # episodes that end early leave room for more
            starts = self._draw_starts(math.ceil((wanted - rows) / length), rng)
            for step in islice(episode_steps(self, at_random, starts, rng), length):
                steps.append(step._replace(episodes=started + step.episodes))
                rows += len(step.states)
            started += len(starts)
        return Transitions(*(column[:wanted] for column in _by_episode(steps)))

    def episodes(self, count: int, length: int, rng: np.random.Generator) -> Transitions:
        """A log of `count` episodes of `length` steps, from `first_states` under `behaviour`.

        An episode is shorter if it terminates or reaches the horizon. Rows are in order of
        episode, then of time, and have their `episodes` and `steps`.

        Examples
        --------
        >>> log = ks.Replacement().episodes(2, 3, np.random.default_rng(0))
        >>> log.episodes.tolist(), log.steps.tolist()
        ([0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 2])
        """
        count, length = arguments.count("episodes", count), arguments.count("length", length)
        return self._log(count, length, self.behaviour, limits_of(self.bounds), rng)

    def working_box(self, limits: Any = (-math.inf, math.inf)) -> WorkingBox:
        """A finite box for states with tails, to return as `bounds` from a cached property.

        It keeps the finite `limits`. Its other sides leave out about 1 in 2,000 of the first
        states, and as many of those that the behaviour or a random policy visits in `box_steps`.
        """
        limits, rng = checked_limits(limits, self.dim), np.random.default_rng(0)
        length = self.box_steps or 100
        visits = [self._log(_FIRST_VISITS, 1, None, limits, rng).states]
        for behaviour in dict.fromkeys([None, self.behaviour]):
            try:
                log = self._log(max(_LATER_VISITS // length, 100), length, behaviour, limits, rng)
            except InputError as error:
                raise InputError(
                    f"No working box was found in {length} steps from first_states: {error} If the "
                    "states grow without limit, end the episode when they do, or lower box_steps."
                ) from error
            visits.append(log.next_states[~log.terminated])
        return WorkingBox.around(visits, limits)

    def evaluation_points(self, count: int, margin: float = 0.0) -> Floats:
        """About `count` fixed, evenly spread states, `margin` (cube units) inside the box.

        They include the centre. Up to three dimensions they form a grid with an odd side.
        """
        count = arguments.count("count", count)
        margin = arguments.number("margin", margin, at_least=0, at_most=0.5)
        return self.from_unit(margin + (1 - 2 * margin) * spread_points(count, self.dim))

    def _require_average(self) -> None:
        if not self.averaged:
            raise InputError('Only a problem with criterion="average" has a gain.')
        self._check_discount()

    def _check_discount(self) -> None:
        if self.averaged:
            if self.discount != 1 or self.horizon is not None:
                raise InputError('criterion="average" takes no discount or horizon: leave it out.')
        elif self.discount is None:
            raise InputError('Give a discount, or criterion="average" for the reward per step.')
        elif self.horizon is None:
            arguments.number("discount, with no horizon,", self.discount, at_least=0, below=1)
        else:
            arguments.number("discount", self.discount, at_least=0, at_most=1)

    def _codes(self, policy: Policy, states: Floats) -> Ints:
        codes = arguments.one_per_state("A policy", policy(states), len(states))
        if not np.isin(codes, np.arange(self.actions)).all():
            raise InputError(f"A policy must give each state an action in 0…{self.actions - 1}.")
        return codes.astype(np.intp)

    def _log(
        self,
        count: int,
        length: int,
        behaviour: Behaviour | None,
        limits: Any,
        rng: np.random.Generator,
    ) -> Transitions:
        if self.first_states is None and np.isinf(limits).any():
            raise InputError(
                "Infinite bounds need first_states(count, rng), which draws where episodes start."
            )
        starts = drawn("first_states", self.first_states or self._draw_starts, count, self.dim, rng)
        if (outside := beyond(starts, limits)).any():
            raise InputError(
                f"first_states drew {starts[outside][0]}, outside the bounds {limits[0]} and "
                f"{limits[1]}. Widen them, or make them infinite."
            )
        walk = episode_steps(self, partial(choices, behaviour, self.actions, rng), starts, rng)
        columns = _by_episode(list(islice(walk, min(length, self.horizon or length))))
        times = np.arange(len(columns[-1])) - np.searchsorted(columns[-1], columns[-1])
        return _within(Transitions(*columns, steps=times), limits)

    def _draw_starts(self, count: int, rng: np.random.Generator) -> Floats:
        return self.from_unit(rng.random((count, self.dim)))

    def _transitions(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Transitions:
        return Transitions(states, actions, *self.step(states, actions, rng))

    def _draw(
        self, unit: Floats, action: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Bools]:
        data = self._transitions(self.from_unit(unit), np.full(len(unit), action), rng)
        _within(data, limits_of(self.bounds))
        return data.rewards, self.to_unit(data.next_states), ~data.terminated


def episode_steps(
    problem: Process, policy: Policy, starts: Floats, rng: np.random.Generator
) -> Iterator[EpisodeStep]:
    """Roll out an episode from each start, side by side, until all have terminated.

    Nothing is drawn before a step is asked for, so the caller limits the episodes' length.
    """
    states, episodes = starts, np.arange(len(starts))
    while len(states):
        actions = policy(states)
        rewards, successors, ended = Step(*problem.step(states, actions, rng))
        ended = np.zeros(len(states), bool) if ended is None else np.asarray(ended, bool)
        successors = np.reshape(successors, states.shape)
        yield EpisodeStep(states, actions, rewards, successors, ended, episodes)
        states, episodes = successors[~ended], episodes[~ended]


def _within(data: Transitions, limits: Any) -> Transitions:
    outside = ~data.terminated & beyond(data.next_states, limits)
    if outside.any():
        row = outside.argmax()
        raise InputError(
            f"step left the problem's bounds: action {data.actions[row]} led from "
            f"{data.states[row]} to {data.next_states[row]}, and the box has the corners "
            f"{limits[0]} and {limits[1]}. Clip the next states, end the episode there, or widen "
            "the bounds: with first_states, they may be infinite."
        )
    return data


def _by_episode(steps: Sequence[EpisodeStep]) -> list[Any]:
    """The steps' columns, with rows in order of episode and then of time."""
    columns = [np.concatenate(column) for column in zip(*steps, strict=True)]
    order = np.argsort(columns[-1], kind="stable")
    return [column[order] for column in columns]
