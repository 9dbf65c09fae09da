"""The gain g and relative values J of an undiscounted operator: J + g = ΛJ.

For any J, the gain from every state lies between the least and the greatest entry of ΛJ − J, which
certifies it. J is found in implicit steps, from J to the solution of J′ = Λ(αJ′ + (1 − α)J).
Each is a discounted problem, for the discounted solver. With a horizon H = 1/(1 − α), and a chain
that takes T steps to cross, a step cuts the span of ΛJ − J by a factor of about T/(T + H), whatever
the chain's period. So two steps usually suffice, and a span that will not fall shows several gains.
"""

import math
from dataclasses import replace

import numpy as np

from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.bellman import Bellman
from kbrl_stats.estimators.core.solver import MAX_SWEEPS, Search, Solution, precision

_HORIZON = 1e6  # steps; states that take longer to reach count as out of reach
_MARGIN = 8  # how much finer a step is solved than the certificate needs


class SeveralGainsError(InputError):
    """The long-run reward of a fitted chain depends on where it starts.

    Examples
    --------
    Each of two states leads only to itself, and they pay 0 and 1.

    >>> data = ks.Transitions([0, 1], [0, 0], [0, 1], [0, 1])
    >>> try:
    ...     ks.KBRL(criterion="average", bandwidth=0.1).fit(data)
    ... except ks.SeveralGainsError:
    ...     print("no single gain")
    no single gain
    """


def solve_gain(bellman: Bellman, tol: float, max_sweeps: int = MAX_SWEEPS) -> Solution:
    """The gain to within `tol`, and relative values whose mean over the states is zero."""
    _check_endless(bellman)
    # A constant in the rewards only shifts the gain, so it is carried apart.
    level = float(bellman.rewards[0])
    bellman = replace(bellman, rewards=bellman.rewards - level)
    values, sweeps, before = np.zeros(bellman.size), 0, math.inf
    while True:
        targets, sweeps = bellman.targets(values), sweeps + 1
        image = bellman.combine(targets)
        low, high = float((image - values).min()), float((image - values).max())
        width, gain = (high - low) / 2, level + (high + low) / 2
        largest = float(max(np.abs(targets).max(), np.abs(image).max()))
        floor = precision(bellman) * largest
        # Several gains drive the values apart by the horizon times their gap: that is no rounding.
        rounding = min(_MARGIN * floor, largest / (_MARGIN * _HORIZON))
        converged = width + floor <= tol or width <= rounding
        if converged or sweeps >= max_sweeps:
            error = width + floor + math.ulp(gain)
            return Solution(values, converged, error, sweeps, gain=gain)
        if width > before / 2:
            raise _several_gains(level + low, level + high)
        rewards = replace(bellman, discount=1 / _HORIZON).targets(values)
        implicit = replace(bellman, rewards=rewards, discount=1 - 1 / _HORIZON)
        search = Search(implicit, tol * _HORIZON / _MARGIN, max_sweeps - sweeps, values)
        search.run(damping=0.5)
        values, sweeps, before = search.image - search.image.mean(), sweeps + search.sweeps, width


def _check_endless(bellman: Bellman) -> None:
    if ended := int((bellman.successor_of >= bellman.size).sum()):
        raise InputError(
            f"An average reward needs a process that never ends, but transitions terminate "
            f"({ended} here). If the process starts again, give each of them the new first state "
            "as its next state, and clear `terminated`. If the log merely stops, mark them as "
            "truncated. If the process does end, use a discount or a horizon."
        )
    if not all(weights.non_negative for weights in bellman.weights):
        raise InputError(
            "An average reward needs weights that are not negative, since only they make a "
            'Markov chain. Use weights="kernel", or a discount.'
        )


def _several_gains(low: float, high: float) -> SeveralGainsError:
    digits = 2 + max(math.ceil(math.log10(max(-low, high) / (high - low))), 0)
    return SeveralGainsError(
        f"The fitted chain has several gains, from about {low:.{digits}g} to {high:.{digits}g}: "
        "some states do not reach others within a million steps, so the long-run reward depends "
        "on the start. A wider bandwidth may join them. If the system does have separate parts, "
        "fit each by itself. If it has an absorbing state that can be avoided, use a discount."
    )
