"""How far a mean value would move if the fit had mistaken which states are absorbing.

No number of stays proves that a state cannot be left, and a few do not show that it can. Either
mistake moves the value far too much for a linear allowance, but no step can gain or lose more than
another state's reward would give.
"""

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.core.absorbing import absorbed_in
from kbrl_stats.estimators.core.kernel_fit import KernelFit

_EXITS = 5  # fewer say too little of how long a stay lasts for a normal approximation


def absorption_bounds(
    fit: KernelFit,
    possible: Floats,
    weight: Floats,
    visits: Floats,
    rewards: Floats,
    value_range: float,
) -> Floats:
    """How much lower and higher the truth may be, (2,).

    Parameters
    ----------
    possible : (j, d) the states that may be absorbing, whether or not the fit keeps them apart
    weight, visits : the policy's discounted visits to each sample, (N,), and successor, (n,)
    rewards : (N,) the mean reward around each sample
    """
    absorbed, data = fit.layout.absorbed, fit.data
    gaps = np.array([rewards - rewards.min(), rewards.max() - rewards])
    source, arrival = (absorbed_in(possible, x) for x in (data.states, fit.successor_states()))
    groups = (source * len(data.labels) + data.codes)[fit.layout.order]
    leaving = 3 / np.bincount(groups)[groups]  # the chance that so many stays do not rule out
    bounds = np.minimum(gaps, leaving * value_range)[:, absorbed] @ weight[absorbed]
    exits = np.bincount(source, absorbed_in(possible, data.next_states) != source)
    in_doubt = (exits > 0) & (exits < _EXITS)
    in_doubt[source[fit.layout.order][~absorbed]] = True
    for state in np.flatnonzero(in_doubt[1:]) + 1:  # the fit leaves it, but the process may not
        entering, reward = visits[arrival == state].sum(), data.rewards[source == state].mean()
        # In the long run, any way in takes the whole future.
        share = entering > 0 if fit.criterion.has_gain else np.clip(entering, 0, 1)
        changes = np.maximum([rewards.max() - reward, reward - rewards.min()], 0)
        bounds += share * weight.sum() * changes
    return bounds
