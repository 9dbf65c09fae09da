"""How far a mean value would move if the fit had mistaken which states are absorbing.

No number of stays proves that a state cannot be left, and a few do not show that it can. Either
mistake moves the value far too much for a linear allowance, but no step can gain or lose more than
another state's reward would give.
"""

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.core.absorbing import absorbed_in, absorbing_states
from kbrl_stats.estimators.core.kernel_fit import KernelFit

_EXITS = 5  # fewer say too little of how long a stay lasts for a normal approximation


class Absorption:
    """The states of a fit that may be absorbing, whether or not it keeps them apart.

    Its methods say how much lower and higher the truth may be, (2,). They take the policy's
    discounted visits to each sample as `weight`, and the mean `rewards` around each, both (N,).
    """

    def __init__(self, fit: KernelFit, possible: Floats) -> None:
        data, self._fit = fit.data, fit
        states = np.vstack([data.states, data.next_states])
        found, labels = np.unique(np.r_[0, absorbed_in(possible, states)], return_inverse=True)
        self._from, self._to = labels[1:].reshape(2, -1)[:, fit.layout.order]
        self._count = len(found)

    @classmethod
    def of(cls, fit: KernelFit) -> "Absorption | None":
        possible = absorbing_states(fit.data, fit.layout.cube.kept, fewest=2)
        return cls(fit, possible) if fit.criterion.has_future and len(possible) else None

    def if_left(self, weight: Floats, rewards: Floats, value_range: float) -> Floats:
        """For a way out of those kept apart, as a standard error. After k stays it may have 3/k."""
        absorbed, stays = self._fit.layout.absorbed, np.bincount(self._from)[self._from]
        gaps = np.array([rewards - rewards.min(), rewards.max() - rewards])
        changes = np.minimum(gaps, 3 / stays * value_range)
        each = [np.bincount(self._from, side * weight * absorbed) for side in changes]
        return np.hypot.reduce(each, axis=1) / 2

    def if_never_left(self, weight: Floats, rewards: Floats) -> Floats:
        """For those that the fit leaves by smoothing, or on the evidence of a few rows."""
        layout, moves = self._fit.layout, self._from != self._to
        exits = np.bincount(self._from, moves, self._count)
        in_doubt = (exits > 0) & (exits < _EXITS)
        in_doubt[self._from[~layout.absorbed]] = True
        in_doubt[0] = False
        shares = np.bincount(self._to, weight * moves, self._count).clip(min=0) * in_doubt
        # In the long run, any way in takes the whole future.
        shares /= max(shares.sum(), 1e-300 if self._fit.criterion.has_gain else 1)
        rows = np.bincount(self._from, minlength=self._count).clip(min=1)
        there = np.bincount(self._from, layout.rewards, self._count) / rows
        changes = np.maximum([rewards.max() - there, there - rewards.min()], 0)
        return weight.sum() * changes @ shares
