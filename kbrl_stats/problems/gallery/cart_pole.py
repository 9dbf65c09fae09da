"""The cart and pole, with a prescribed Q*."""

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.problems.prescribed import Prescribed
from kbrl_stats.problems.process import Step

GRAVITY, MASS, POLE_MASS, HALF_LENGTH = 9.8, 1.1, 0.1, 0.5
FORCE, FORCE_NOISE, TICK = 10.0, 3.0, 0.02
#: The episode ends past this position or angle. The two velocities have no limit.
LIMITS = np.array([2.4, np.inf, np.radians(12), np.inf])


def cart_pole(discount: float = 0.9, noise: float = 0.5) -> Prescribed:
    """A pole is balanced on a cart, which is pushed left (action 0) or right (action 1).

    The state is the cart's position and velocity, and the pole's angle and its velocity. Q* is
    largest where the pole is upright and the cart central, and favours a push under the pole.

    Parameters
    ----------
    discount, noise : α, and the deviation of the noise that is added to the reward

    Returns
    -------
    A `Prescribed` problem, whose Q* is exact.

    References
    ----------
    Barto, Sutton & Anderson (1983), Neuronlike adaptive elements that can solve difficult learning
    control problems, IEEE Transactions on Systems, Man, and Cybernetics 13(5), with the equations
    of Gymnasium's CartPole. The noise in the force, the first states and Q* are ours, and so the
    rewards are too.

    Examples
    --------
    A pole that leans to the right calls for a push to the right.

    >>> ks.cart_pole().policy([[0, 0, 0.1, 0]]).tolist()
    [1]
    """
    return Prescribed(
        step=_step,
        known_q=_q,
        first_states=_first_states,
        bounds=(-LIMITS, LIMITS),
        actions=2,
        discount=discount,
        noise=noise,
    )


def _first_states(count: int, rng: np.random.Generator) -> Floats:
    return rng.uniform(-1, 1, (count, 4)) * [2.0, 0.5, 0.1, 0.5]


def _step(states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
    _, velocity, angle, spin = states.T
    force = rng.normal(FORCE * (2 * actions - 1), FORCE_NOISE)
    sine, cosine, moment = np.sin(angle), np.cos(angle), POLE_MASS * HALF_LENGTH / MASS
    push = force / MASS + moment * spin**2 * sine
    turning = (GRAVITY * sine - cosine * push) / (4 / 3 * HALF_LENGTH - moment * cosine**2)
    rates = np.column_stack([velocity, push - moment * turning * cosine, spin, turning])
    moved = states + TICK * rates
    return Step(np.zeros(len(states)), moved, (np.abs(moved) > LIMITS).any(axis=1))


def _q(states: Floats) -> Floats:
    lean, drift = states @ [0, 0, 5, 0.5], states @ [0.4, 0.3, 0, 0]
    level = 5 * np.exp(-(lean**2 + drift**2) / 2)
    return level[:, None] + np.outer(np.tanh(lean), [-0.5, 0.5])
