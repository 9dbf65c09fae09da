"""What estimators share that solve a model on a fixed set of states, and extend its values."""

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.core.bellman import Bellman
from kbrl_stats.estimators.core.criteria import Criterion
from kbrl_stats.estimators.core.fit import SolvedFit
from kbrl_stats.estimators.core.solver import tolerance
from kbrl_stats.smoothing.stored import DenseWeights


class FiniteModelFit(SolvedFit):
    """A solved model on `nodes`, (k, d) in the data's units.

    Parameters
    ----------
    transitions : for each action, (k, k); or (k, k + 1), with the chance of terminating last
    rewards : (M, k)
    """

    def __init__(
        self,
        criterion: Criterion,
        tol: float | None,
        nodes: Floats,
        transitions: list[Floats],
        rewards: Floats,
    ) -> None:
        size, self._criterion = len(nodes), criterion
        weights = [DenseWeights(p, np.ones(size), np.zeros(size, bool)) for p in transitions]
        leads_to = np.tile(np.arange(transitions[0].shape[1], dtype=np.uint32), len(weights))
        no_rewards = np.zeros(len(leads_to))
        self.bellman = Bellman(weights, no_rewards, leads_to, criterion.discount, immediate=rewards)
        last, span = criterion.last_values(lambda: nodes), float(np.abs(rewards).max())
        self.solution = criterion.solve(self.bellman, last, tol=tolerance(tol, span))

    @property
    def gain(self) -> float:
        return self.solution.gain if self._criterion.has_gain else super().gain

    def next_values(self, t: int = 0) -> Floats:
        """The values at the nodes that Q̂ at time t is built from, less any gain."""
        return self.solution.after(self._criterion.time(t)) - self.solution.gain
