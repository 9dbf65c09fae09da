"""Admission to a queue with one server."""

from dataclasses import dataclass

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.problems.base import CriterionName, NonNegative, Simulated, UnitInterval
from kbrl_stats.problems.process import Step

PLACES, HIGHEST_FEE = 6, 10.0


@dataclass(frozen=True, kw_only=True)
class QueueAdmission(Simulated):
    """A customer arrives in each period, and is turned away (action 0) or admitted (action 1).

    The state is the queue's length, 0, …, 6, and the fee that the customer offers, uniform on
    [0, 10]. A full queue admits nobody. Episodes visit whole lengths only. A length between two
    is rounded at random, so uniform starts make sense too, and Q* is linear in between.

    Parameters
    ----------
    service : the chance that one customer is served in a period
    waiting_cost : the cost of a period, for each customer still there at its end
    criterion : "average" for the reward per step, in place of a discount
    discount, reference_cells, reference_draws : as for `Simulator`

    References
    ----------
    After Naor (1969), The regulation of queue size by levying tolls, Econometrica. The discrete
    time, the random fees and all numbers are ours.

    Examples
    --------
    >>> log = ks.QueueAdmission().episodes(10, 20, np.random.default_rng(0))
    >>> bool((log.states[:, 0] % 1 == 0).all())
    True
    """

    discount: float = 0.9
    service: UnitInterval = 0.5
    waiting_cost: NonNegative = 1.0
    criterion: CriterionName = None

    dim = 2
    actions = 2

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return np.zeros(2), np.array([PLACES, HIGHEST_FEE])

    def first_states(self, count: int, rng: np.random.Generator) -> Floats:
        """An empty queue."""
        return np.column_stack([np.zeros(count), rng.uniform(0, HIGHEST_FEE, count)])

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        rounding, service, offer = rng.random((len(states), 3)).T
        length = np.floor(states[:, 0]) + (rounding < states[:, 0] % 1)
        admitted = (actions == 1) & (length < PLACES)
        length = np.maximum(length + admitted - (service < self.service), 0)
        rewards = admitted * states[:, 1] - self.waiting_cost * length
        return Step(rewards, np.column_stack([length, HIGHEST_FEE * offer]))
