"""The approximate Bellman operator on the successor states, equation (5)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np

from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.smoothing.compiled import compiled
from kbrl_stats.smoothing.weights import Weights

_RARE = 0.2  # the share of all kernel mass up to which actions need no coarse weights
_BARRED = -1e290  # a reward that no maximum takes; −∞ would give NaN when multiplied by 0


@dataclass(eq=False)
class Bellman:
    """J ↦ max_a W_a (r + αJ(y)), for values J on n states.

    Attributes
    ----------
    weights : for each action, from its samples to the n states
    rewards : (N,) of all samples, action after action
    successor_of : (N,) the state that each sample leads to, or n if it terminates
    policy : (n,) action codes to follow in place of the maximum
    mixture : (M, n) the chances of a random policy, to follow likewise
    immediate : (M, n) rewards that are known at the states, and so not smoothed
    """

    weights: Sequence[Weights]
    rewards: Floats
    successor_of: Ints
    discount: float
    policy: Ints | None = None
    immediate: Floats | None = None
    mixture: Floats | None = None
    slices: list[slice] = field(init=False)
    size: int = field(init=False)

    def __post_init__(self) -> None:
        edges = accumulate((weights.shape[1] for weights in self.weights), initial=0)
        self.slices = [slice(*pair) for pair in pairwise(edges)]
        self.size = self.weights[0].shape[0]

    def restricted(self, allowed: Bools) -> "Bellman":
        """The operator whose maximum runs over the `allowed` actions only, (M, n)."""
        return self if allowed.all() else replace(self, immediate=np.where(allowed, 0.0, _BARRED))

    def following(self, chances: Floats) -> "Bellman":
        """The operator of the policy that takes the actions with these chances, (M, n)."""
        if (chances.max(axis=0) == 1).all():
            return replace(self, policy=chances.argmax(axis=0), mixture=None)
        return replace(self, policy=None, mixture=chances)

    @property
    def allowed(self) -> Bools:
        """The actions that may be taken at each state, (M, n)."""
        if self.mixture is not None:
            return self.mixture > 0
        if self.policy is not None:
            return np.arange(len(self.weights))[:, None] == self.policy
        if self.immediate is not None:
            return self.immediate > _BARRED
        return np.ones((len(self.weights), self.size), dtype=bool)

    def targets(self, values: Floats) -> Floats:
        """Υ_s = r_s + αJ(y_s), (N,)."""
        return targets(self.rewards, self.successor_of, self.discount, values)

    def action_values(self, values: Floats) -> Floats:
        """Γ̂_a J on the states, (M, n)."""
        samples = self.targets(values)
        return np.array([self._smoothed(action, samples) for action in range(len(self.slices))])

    def step(self, values: Floats) -> Floats:
        """One sweep of equation (5)."""
        return self.combine(self.targets(values))

    def combine(self, samples: Floats) -> Floats:
        """The best action's average of the targets, or the policy's."""
        if self.mixture is not None:
            averages = [self._smoothed(action, samples) for action in range(len(self.slices))]
            return np.einsum("an,an->n", self.mixture, averages)
        best = self._smoothed(0, samples)
        for action in range(1, len(self.slices)):
            if self.policy is None:
                np.maximum(best, self._smoothed(action, samples), out=best)
            else:
                np.copyto(best, self._smoothed(action, samples), where=self.policy == action)
        return best

    def coarse(self) -> "Bellman | None":
        """An operator that is much like this one and far cheaper, if there is one."""
        found = [weights.coarse() for weights in self.weights]
        if not any(found):
            return None
        masses = np.array([weights.mass.sum() for weights in self.weights])
        if masses @ [each is None for each in found] > _RARE * masses.sum():
            return None
        return replace(self, weights=[c or w for c, w in zip(found, self.weights, strict=True)])

    def _smoothed(self, action: int, samples: Floats) -> Floats:
        average = self.weights[action].apply(samples[self.slices[action]])
        return average if self.immediate is None else average + self.immediate[action]


def targets(rewards: Floats, successor_of: Ints, discount: float, values: Floats) -> Floats:
    """Υ_s = r_s + αJ(y_s), with no continuation past the last of `values`."""
    result = np.empty(len(rewards))  # NumPy asks for huge pages, and numba does not
    _fill_targets(rewards, successor_of, discount, values, result)
    return result


@compiled
def _fill_targets(
    rewards: Floats, successor_of: Ints, discount: float, values: Floats, result: Floats
) -> None:
    for s in range(len(rewards)):
        live = successor_of[s] < len(values)
        result[s] = rewards[s] + discount * values[successor_of[s]] if live else rewards[s]
