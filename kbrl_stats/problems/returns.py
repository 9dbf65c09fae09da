"""A policy's true mean value or gain over some starts, from roll-outs, in any dimension."""

from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arguments import one_per_state
from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError
from kbrl_stats.problems.laws import Behaviour, choices
from kbrl_stats.problems.process import Policy, Process, episode_steps

#: A roll-out stops when the discount has fallen to this.
_NEGLIGIBLE = 1e-5
_FEWEST_ROUNDS = 30  # so that the error is itself known to about an eighth
_BATCH = 50_000  # episodes that run side by side
_SHORTEST_STRETCH, _DOUBLINGS = 50, 4
_STEPS_PER_EPISODE = 10  # what an episode that is asked for is worth, in the long run


class MeanReturn(NamedTuple):
    """A mean value, and its error: the Monte-Carlo standard error, plus what was cut off."""

    value: float
    error: float


def discounted_returns(
    problem: Process,
    policy: Policy,
    starts: Floats,
    rng: np.random.Generator,
    *,
    length: int | None = None,
    negligible: float = 0.0,
) -> Floats:
    """Σ αᵗr_t over one episode from each start, for `length` steps or until αᵗ is `negligible`.

    An episode that reaches the horizon ends there, with the terminal reward.
    """
    totals, weight = np.zeros(len(starts)), 1.0
    for time, step in enumerate(islice(episode_steps(problem, policy, starts, rng), length), 1):
        totals[step.episodes] += weight * step.rewards
        weight *= problem.discount
        last = step.next_states[~step.terminated] if time == problem.horizon else ()
        if len(last) and problem.terminal_reward is not None:
            paid = problem.terminal_reward(np.asarray(last))
            paid = one_per_state("terminal_reward", paid, len(last))
            totals[step.episodes[~step.terminated]] += weight * paid
        if time == problem.horizon or weight <= negligible:
            break
    return totals


def mean_return(
    problem: Process, policy: Behaviour, starts: Floats, episodes: int, rng: np.random.Generator
) -> MeanReturn:
    """The mean of V^π over exactly these starts, from about this many episodes in all.

    Each round has one episode from every start, so how the starts differ adds nothing to the error.
    """
    rounds = max(episodes // len(starts), _FEWEST_ROUNDS)
    act, means = partial(choices, policy, problem.actions, rng), list[float]()
    while (left := rounds - len(means)) > 0:
        together = np.tile(starts, (min(left, max(_BATCH // len(starts), 1)), 1))
        returns = discounted_returns(problem, act, together, rng, negligible=_NEGLIGIBLE)
        means += _by_round(returns, starts).tolist()
    # What is cut off is taken to be of the size of the returns themselves.
    error = _error(means) + _NEGLIGIBLE * np.abs(returns).mean()
    return MeanReturn(float(np.mean(means)), float(error))


def mean_gain(
    problem: Process, policy: Behaviour, starts: Floats, episodes: int, rng: np.random.Generator
) -> MeanReturn:
    """The long-run reward per step, from the last of some stretches of time that double in length.

    They go on while the mean still drifts from one to the next. The last drift counts as error.
    """
    rounds = max(_BATCH // len(starts), _FEWEST_ROUNDS)
    together = np.tile(starts, (rounds, 1))
    steps = episode_steps(problem, partial(choices, policy, problem.actions, rng), together, rng)
    shortest = max(_STEPS_PER_EPISODE * episodes // len(together), _SHORTEST_STRETCH)

    def stretch(length: int) -> Floats:
        totals = np.zeros(len(together))
        for step in islice(steps, length):
            totals[step.episodes] += step.rewards
        return _by_round(totals / length, starts)

    stretch(shortest)  # to forget the starts
    late = stretch(shortest)
    for doubling in range(1, _DOUBLINGS + 1):
        early, late = late, stretch(shortest * 2**doubling)
        if (drift := abs(np.mean(late - early))) <= 2 * _error(late - early):
            break
    return MeanReturn(float(late.mean()), float(_error(late) + drift))


def _by_round(returns: Floats, starts: Floats) -> Floats:
    """The mean of each round."""
    rounds = returns.reshape(-1, len(starts))
    if (lost := ~np.isfinite(rounds).all(axis=0)).any():
        raise InputError(
            f"From {starts[lost][0]}, the policy's return is not finite. If its states grow "
            "without limit, end the episode when they do."
        )
    return rounds.mean(axis=1)


def _error(means: ArrayLike) -> float:
    return float(np.asarray(means).std(ddof=1) / np.sqrt(np.size(means)))
