"""Job search: an optimal stopping problem."""

from dataclasses import dataclass

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.problems.base import NonNegative, Simulated
from kbrl_stats.problems.process import Step

LOWEST_WAGE, HIGHEST_WAGE = 10.0, 60.0


@dataclass(frozen=True, kw_only=True)
class JobSearch(Simulated):
    """A worker holds a wage offer, and draws another (action 0) or takes it for good (action 1).

    Offers are independent and uniform on [10, 60]. Taking one pays all its discounted wages at
    once and ends the episode. No reward is noisy, and J* has a kink at the reservation wage.

    Parameters
    ----------
    benefit : what a period without work pays
    discount, reference_cells, reference_draws : as for `Simulator`

    References
    ----------
    McCall (1970), Economics of information and job search, Quarterly Journal of Economics 84(1).
    The law of the offers and all numbers are ours.

    Examples
    --------
    >>> data = ks.JobSearch().sample(100, np.random.default_rng(0))
    >>> bool((data.terminated == (data.actions == 1)).all())
    True
    """

    discount: float = 0.9
    benefit: NonNegative = 15.0

    dim = 1
    actions = 2

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return np.array([LOWEST_WAGE]), np.array([HIGHEST_WAGE])

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        accepted = actions == 1
        rewards = np.where(accepted, states[:, 0] / (1 - self.discount), self.benefit)
        return Step(rewards, rng.uniform(LOWEST_WAGE, HIGHEST_WAGE, states.shape), accepted)
