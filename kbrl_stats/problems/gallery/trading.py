"""Trading on a signal among idle ones, with a prescribed Q*."""

from functools import partial

import numpy as np

from kbrl_stats.arguments import count
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.problems.prescribed import Prescribed
from kbrl_stats.problems.process import Step

POSITIONS = np.array([-1.0, 0.0, 1.0])
PERSISTENCE, RISK, TRADING_COST = 0.7, 0.3, 0.2
_DISCOUNT = 0.8


def trading(
    dim: int = 8, discount: float = _DISCOUNT, noise: float = 0.5, criterion: str | None = None
) -> Prescribed:
    """A trader goes short, flat or long, on one useful signal among several idle ones.

    The state is the position held, which is −1, 0 or 1 in episodes, and then the signals. Each is
    a standard Gaussian autoregression. Q* rewards a position that follows the first signal, and
    charges for its square and for the square of the trade. The other signals do not matter.

    Parameters
    ----------
    dim : d, of which d − 2 coordinates are idle
    discount, noise : α, and the deviation of the noise that is added to the reward
    criterion : "average" for the reward per step, in place of a discount. The gain is 0.

    Returns
    -------
    A `Prescribed` problem, whose Q* is exact.

    References
    ----------
    After Gârleanu & Pedersen (2013), Dynamic trading with predictable returns and transaction
    costs, Journal of Finance 68(6). The three positions, the idle signals, Q* and all numbers are
    ours.

    Examples
    --------
    >>> ks.trading(dim=4).episodes(5, 10, np.random.default_rng(0)).states.shape
    (50, 4)
    """
    signals = count("dim", dim, at_least=2, at_most=64) - 1
    limits = np.array([1] + [np.inf] * signals)
    return Prescribed(
        step=_step,
        known_q=_q,
        first_states=partial(_first_states, signals),
        bounds=(-limits, limits),
        actions=3,
        discount=1.0 if criterion == "average" and discount == _DISCOUNT else discount,
        noise=noise,
        criterion=criterion,
    )


def _first_states(signals: int, size: int, rng: np.random.Generator) -> Floats:
    return np.column_stack([rng.choice(POSITIONS, size), rng.standard_normal((size, signals))])


def _step(states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
    signals = rng.normal(PERSISTENCE * states[:, 1:], np.sqrt(1 - PERSISTENCE**2))
    return Step(np.zeros(len(states)), np.column_stack([POSITIONS[actions], signals]))


def _q(states: Floats) -> Floats:
    held, signal = states[:, :1], states[:, 1:2]
    gain = POSITIONS * signal - RISK * POSITIONS**2 - TRADING_COST * (POSITIONS - held) ** 2
    return gain + np.hypot(1, signal)
