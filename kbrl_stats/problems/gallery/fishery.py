"""Harvesting a stock whose growth is random."""

from dataclasses import dataclass

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.problems.base import CriterionName, NonNegative, Simulated, UnitInterval
from kbrl_stats.problems.process import Step

SHARES = np.array([0.0, 0.2, 0.4, 0.6])
#: Beverton–Holt recruitment: the growth of a small stock, and the stock that just replaces itself.
GROWTH, CAPACITY = 2.0, 1000.0
MIGRANTS, LARGEST_STOCK = 50.0, 2000.0


@dataclass(frozen=True, kw_only=True)
class Fishery(Simulated):
    """Each season takes 0, 20, 40 or 60% of a stock of fish, and the rest breeds.

    The next stock is a Beverton–Holt function of what escapes and of a few migrants, times a
    uniform shock. It lies near the last, and its noise grows with it. Values are in the thousands.

    Parameters
    ----------
    shock : the shock is uniform on 1 ± this
    price_noise : the deviation of the price, whose mean is 1
    criterion : "average" for the reward per step, in place of a discount
    discount, reference_cells, reference_draws : as for `Simulator`

    References
    ----------
    After Reed (1979), Optimal escapement levels in stochastic and deterministic harvesting models,
    Journal of Environmental Economics and Management 6(4). The four shares, the migrants, the
    random price and all numbers are ours.

    Examples
    --------
    >>> ks.Fishery(shock=0.2).sample(100, np.random.default_rng(0)).labels.tolist()
    [0, 1, 2, 3]
    """

    discount: float = 0.85
    shock: UnitInterval = 0.4
    price_noise: NonNegative = 0.2
    criterion: CriterionName = None

    dim = 1
    actions = 4

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return np.zeros(1), np.array([LARGEST_STOCK])

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        catch = SHARES[actions] * states[:, 0]
        escaped = states[:, 0] - catch + MIGRANTS
        recruits = GROWTH * escaped / (1 + (GROWTH - 1) * escaped / CAPACITY)
        stock = recruits * rng.uniform(1 - self.shock, 1 + self.shock, len(states))
        prices = rng.normal(1, self.price_noise, len(states))
        return Step(prices * catch, np.minimum(stock, LARGEST_STOCK)[:, None])
