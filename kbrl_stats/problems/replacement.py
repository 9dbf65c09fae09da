"""The optimal replacement problem of Munos & Szepesvári (2008, JMLR 9, section 9).

The state is a product's accumulated use. Keeping it costs c·x and adds Exp(β) of use; replacing
it costs C and restarts from Exp(β). With W(x) = E[V*(Y) | x, keep], the exponential law gives
W′ = β(W − V*), which is linear on each side of the threshold x̄ and so has a closed form.
Under the average reward γ is 1, the gain g is taken from every reward, and W(0) is set to 0.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from kbrl_stats.arguments import Choice, points
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.problems.base import CriterionName, Positive, Problem
from kbrl_stats.problems.model import Model
from kbrl_stats.problems.process import Step
from kbrl_stats.problems.reference import CubeGrid
from kbrl_stats.problems.truth import Truth

KEEP = 0  # the other action replaces


@dataclass(frozen=True, kw_only=True)
class Replacement(Problem):
    """Keep (action 0) or replace (action 1) a product that wears out; Q* has a closed form.

    Parameters
    ----------
    boundary : what becomes of a next state past `limit`. "clip" puts it at the limit, which keeps
        the published V* but makes C(μ) infinite. "redraw_free" draws it again, at no charge, from
        the law after a replacement, which makes C(μ) finite and moves V*.
    discount, rate, replacement_cost, maintenance_cost, limit : γ, β, C, c and the largest state
    criterion : "average" for the reward per step, in place of a discount

    References
    ----------
    Munos & Szepesvári (2008), Finite-time bounds for fitted value iteration, JMLR 9, section 9.

    Examples
    --------
    It is best to keep the product until its use reaches the threshold.

    >>> problem = ks.Replacement()
    >>> round(problem.threshold, 4), problem.policy([4.8, 4.9]).tolist()
    (4.8665, [0, 1])
    """

    boundary: Annotated[str, Choice(("clip", "redraw_free"))] = "clip"
    discount: float = 0.6
    rate: Positive = 0.5
    replacement_cost: Positive = 30.0
    maintenance_cost: Positive = 4.0
    limit: Positive = 10.0
    criterion: CriterionName = None

    dim = 1
    actions = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._advantage_of_keeping(self.limit) >= 0:
            raise InputError(
                f"At these costs the product is never replaced below limit = {self.limit:g}. "
                "Raise limit or maintenance_cost, or lower replacement_cost."
            )

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return np.zeros(1), np.full(1, float(self.limit))

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        use, kept = states[:, 0], actions == KEEP
        later = use * kept + rng.standard_exponential(len(use)) / self.rate
        if self.boundary == "clip":
            later = np.minimum(later, self.limit)
        else:  # having no memory, the overshoot modulo the limit is a truncated exponential
            later %= self.limit
        rewards = np.where(kept, -self.maintenance_cost * use, -float(self.replacement_cost))
        return Step(rewards, later[:, None])

    def mean_reward(self, states: Floats) -> Floats:
        """r(x, a), (n, 2)."""
        use = points("states", states, 1)[:, 0]
        return -np.column_stack([self.maintenance_cost * use, 0 * use + self.replacement_cost])

    def density(self, states: Floats, action: int, next_states: Floats) -> Floats:
        if self.boundary == "clip":
            raise InputError(
                "The clipped replacement problem has an atom at its limit, so no density. "
                'Use boundary = "redraw_free".'
            )
        start = points("states", states, 1) * (action == KEEP)
        later = points("next_states", next_states, 1)[:, 0]
        travelled = later - start + self.limit * (later < start)
        inside = (later >= 0) & (later <= self.limit)
        return inside * self.concentrability / self.limit * np.exp(-self.rate * np.abs(travelled))

    @property
    def concentrability(self) -> float:
        """C(μ) = sup p(y | x, a)/μ(y) for uniform μ."""
        span = self.rate * self.limit
        return np.inf if self.boundary == "clip" else float(-span / np.expm1(-span))

    @cached_property
    def threshold(self) -> float:
        """x̄, past which it is best to replace."""
        from scipy.optimize import brentq

        return brentq(self._advantage_of_keeping, 0, self.limit, xtol=1e-14)

    @cached_property
    def q(self) -> Truth:
        def q(states: Floats) -> Floats:
            return self._action_values(points("states", states, 1)[:, 0], self.threshold)

        if self.averaged:
            return Truth(q, 1e-13 * (self.replacement_cost + self.maintenance_cost * self.limit))
        # The closed form subtracts terms of the size of its constant.
        size = -self._particular(self.limit) + self.replacement_cost / (1 - self.discount)
        return Truth(q, 1e-13 * float(size) / (1 - self.discount))

    @cached_property
    def known_gain(self) -> float | None:  # type: ignore[override]
        return self._gain(self.threshold) if self.averaged else None

    @cached_property
    def models(self) -> tuple[Model, ...]:
        return tuple(self._model(CubeGrid(cells, 1)) for cells in (512, 190, 129))

    def _particular(self, use: Floats | float) -> Floats | float:
        """The linear solution of W′ = β((1 − γ)W + c·x)."""
        slope = -self.maintenance_cost / (1 - self.discount)
        return slope * (use + 1 / (self.rate * (1 - self.discount)))

    def _action_values(self, use: Floats, threshold: float) -> Floats:
        """Q of the policy that replaces past `threshold`."""
        share = self._redrawn(threshold)
        if self.averaged:
            gain, fresh = self._gain(threshold), 0.0
            replaced = -self.replacement_cost - gain
            below = self.rate * use * (self.maintenance_cost * use / 2 + gain)
        else:
            gain, growth = 0.0, self.rate * (1 - self.discount)
            decay = np.exp(-growth * threshold)
            known = (1 - share) * self.replacement_cost + self._particular(threshold)
            fresh = (self._particular(0) - decay * known) / (
                1 - decay * (share + (1 - share) * self.discount)
            )
            replaced = self.discount * fresh - self.replacement_cost
            excess = replaced + share * (fresh - replaced) - self._particular(threshold)
            below = self._particular(use) + excess * np.exp(growth * np.minimum(use - threshold, 0))
        above = replaced + self._redrawn(use) * (fresh - replaced)
        kept = self.discount * np.where(use < threshold, below, above) - self.maintenance_cost * use
        return np.column_stack([kept - gain, np.full(len(use), replaced)])

    def _redrawn(self, use: Floats | float) -> Floats:
        """The chance s of a redraw after keeping. From x̄ on, W = (1 − s)·Q(replace) + s·W(0)."""
        return (self.boundary == "redraw_free") * np.exp(self.rate * (use - self.limit))

    def _gain(self, threshold: float) -> float:
        """Of the policy that replaces past `threshold`: a cycle's mean reward over its length."""
        paid, kept = 1 - self._redrawn(threshold), self.rate * threshold
        costs = paid * self.replacement_cost + kept * self.maintenance_cost * threshold / 2
        return float(-costs / (paid + kept))

    def _advantage_of_keeping(self, threshold: float) -> float:
        kept, replaced = self._action_values(np.array([threshold]), threshold)[0]
        return float(kept - replaced)

    def _model(self, grid: CubeGrid) -> Model:
        """The exponential law, integrated exactly against the grid's linear interpolation."""
        width = self.rate * self.limit / grid.cells
        start = np.arange(grid.cells + 1)[:, None]
        ahead = np.arange(grid.cells) - start
        chances = np.where(ahead >= 0, -np.expm1(-width) * np.exp(-width * np.abs(ahead)), 0)
        overshoot = np.exp(-width * (grid.cells - start))
        if self.boundary == "redraw_free":
            chances = chances + overshoot * chances[0] / chances[0].sum()
        upper = 1 / width - 1 / np.expm1(width)  # the mean position within a cell
        kept = np.pad(chances * (1 - upper), [(0, 0), (0, 1)])
        kept[:, 1:] += chances * upper
        if self.boundary == "clip":
            kept[:, -1:] += overshoot
        return Model(
            self.discount,
            grid.nodes,
            grid.basis,
            transitions=np.vstack([kept, np.broadcast_to(kept[0], kept.shape)]),
            rewards=lambda unit: self.mean_reward(self.from_unit(unit)),
            reward_variance=lambda unit: np.zeros((len(unit), 2)),
        )
