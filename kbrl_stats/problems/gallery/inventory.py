"""Inventory control with a fixed cost of ordering, and lost sales."""

from dataclasses import dataclass

import numpy as np

from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.problems.base import CriterionName, NonNegative, Positive, Simulated
from kbrl_stats.problems.process import Step

CAPACITY = 10.0
ORDERS = np.array([0.0, 3.0, 6.0])
PRICE, UNIT_COST, HOLDING_COST = 2.0, 0.5, 0.2


@dataclass(frozen=True, kw_only=True)
class Inventory(Simulated):
    """A shop holds up to 10 units, and orders 0, 3 or 6 more before each period's demand.

    What does not fit is paid for and lost, and so is demand that the stock cannot meet. The next
    state therefore has an atom at zero, and the reward is skewed.

    Parameters
    ----------
    demand : the mean demand, whose law is gamma with shape 2
    order_cost : the fixed cost of an order
    criterion : "average" for the reward per step, in place of a discount
    discount, reference_cells, reference_draws : as for `Simulator`

    References
    ----------
    After Iglehart (1963), Optimality of (s, S) policies in the infinite horizon dynamic inventory
    problem, Management Science 9(2). The lost sales, the order sizes and all numbers are ours.

    Examples
    --------
    >>> data = ks.Inventory(demand=4).sample(100, np.random.default_rng(0))
    >>> len(data), float(data.next_states.min())
    (300, 0.0)
    """

    discount: float = 0.9
    demand: Positive = 2.5
    order_cost: NonNegative = 1.0
    criterion: CriterionName = None

    dim = 1
    actions = 3

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return np.zeros(1), np.array([CAPACITY])

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        stock = np.minimum(states[:, 0] + ORDERS[actions], CAPACITY)
        demand = np.add(*rng.exponential(self.demand / 2, (len(stock), 2)).T)
        left = np.maximum(stock - demand, 0)
        costs = self.order_cost * (actions > 0) + UNIT_COST * ORDERS[actions] + HOLDING_COST * left
        return Step(PRICE * (stock - left) - costs, left[:, None])
