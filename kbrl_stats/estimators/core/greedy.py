"""Sweeps that skip the actions that cannot be best.

Between two sweeps an action's value moves by no more than its targets do. So an action that trails
by more than that need not be computed, and near the fixed point only the greedy one is.
"""

import numpy as np

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.estimators.core.bellman import Bellman
from kbrl_stats.smoothing.compiled import compiled

_PAYS_FROM = 30_000  # pairs of a state and a sample


class Greedy:
    """`Bellman.combine` for a sequence of targets; `policy` holds the actions last taken."""

    def __init__(self, bellman: Bellman) -> None:
        shape, fixed = (len(bellman.weights), bellman.size), bellman.policy
        self._ceilings, self._wanted = np.full(shape, -np.inf), np.ones(shape, dtype=bool)
        self._edges = np.array([0, *(own.stop for own in bellman.slices)])
        self._immediate, self._fixed = bellman.immediate, fixed is not None
        self._last: tuple[Floats, Floats] | None = None
        self.policy = np.zeros(bellman.size, dtype=np.int64)
        if fixed is not None:
            self._wanted = np.arange(shape[0])[:, None] == fixed
        parts = (bellman.weights, bellman.slices, self._wanted, self._ceilings)
        self._parts = list(zip(*parts, strict=True))

    @staticmethod
    def pays(bellman: Bellman) -> bool:
        large = bellman.size * len(bellman.rewards) > _PAYS_FROM
        choosing = len(bellman.weights) > 1 and bellman.mixture is None
        return large and choosing and any(w.row_by_row for w in bellman.weights)

    def combine(self, samples: Floats) -> Floats:
        if self._last is not None and not self._fixed:
            state = (self._ceilings, self._wanted, self.policy)
            _select(samples, *self._last, self._edges, *state)
        for weights, own, wanted, ceiling in self._parts:
            weights.apply_where(samples[own], wanted, ceiling)
        if self._immediate is not None:
            self._ceilings += self._immediate * self._wanted
        best = _best(self._ceilings, self.policy)
        self._last = (samples, best)
        return best

    def add_defect(self, estimates: Floats, defect: Floats) -> None:
        """Add what `estimates`, (M, n), lack of the action values that the last sweep computed."""
        np.add(defect, self._ceilings - estimates, out=defect, where=self._wanted)


@compiled
def _select(
    samples: Floats,
    before: Floats,
    best: Floats,
    edges: Ints,
    ceilings: Floats,
    wanted: Bools,
    policy: Ints,
) -> None:
    """Raise each ceiling by its targets' largest rise; want those that reach the leader's floor."""
    actions = len(ceilings)
    least, most, floors = np.full(actions, np.inf), np.full(actions, -np.inf), np.empty(len(best))
    for action in range(actions):
        low, high = np.inf, -np.inf
        for s in range(np.uint64(edges[action]), np.uint64(edges[action + 1])):
            change = samples[s] - before[s]
            low, high = change if change < low else low, change if change > high else high
        least[action], most[action] = low, high
    for i in range(len(best)):
        floors[i] = best[i] + least[np.uint64(policy[i])]
    for action in range(actions):
        ceiling, want, rise = ceilings[action], wanted[action], most[action]
        for i in range(len(best)):
            ceiling[i] += rise
            want[i] = (ceiling[i] >= floors[i]) | (policy[i] == action)


@compiled
def _best(ceilings: Floats, policy: Ints) -> Floats:
    best = ceilings[0].copy()
    policy[:] = 0
    for action in range(1, len(ceilings)):
        ceiling = ceilings[action]
        for i in range(len(best)):
            better = ceiling[i] > best[i]
            best[i], policy[i] = ceiling[i] if better else best[i], action if better else policy[i]
    return best
