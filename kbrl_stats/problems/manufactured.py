"""Problems built backwards from their answer.

The next state has density (1 − w)g₀ + w·g₁, where g₁ is a product of Beta(c, 1) laws, g₀ is its
mirror image, and w(x, a) = ρ·drift(x) + (1 − ρ)·pull(a). Given a chosen Q*, the mean reward
Q*_a(x) − α((1 − w)⟨g₀, J*⟩ + w⟨g₁, J*⟩) makes it the solution of Bellman's equation.

Every function here is a sum of functions of one coordinate. Its mean under g_k is therefore a
one-dimensional integral along the cube's diagonal, in any dimension.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, ClassVar

import numpy as np

from kbrl_stats.arguments import Choice, Count, points
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.problems.base import CriterionName, NonNegative, NumberAsGiven, Positive, Problem
from kbrl_stats.problems.model import Model
from kbrl_stats.problems.process import Step
from kbrl_stats.problems.quadrature import Rule, cube_rule, gauss_rule
from kbrl_stats.problems.truth import Truth, constant

#: The part of Q* that the actions share, for each coordinate.
LEVELS: dict[str, Callable[[Floats], Floats]] = {
    "smooth": lambda x: x + 0.5 * np.cos(2 * np.pi * x),
    "kink": lambda x: x + np.abs(2 * x - 1) - 0.5,
    "jump": lambda x: 2 * x,
}

#: Laws with mean zero and, but for "none", variance one.
NOISE_LAWS: dict[str, Callable[[np.random.Generator, int], Floats]] = {
    "gaussian": lambda rng, n: rng.standard_normal(n),
    "exponential": lambda rng, n: rng.standard_exponential(n) - 1,
    "uniform": lambda rng, n: rng.uniform(-(3**0.5), 3**0.5, n),
    "laplace": lambda rng, n: rng.laplace(0, 0.5**0.5, n),
    "student": lambda rng, n: rng.standard_t(5, n) * 0.6**0.5,
    "none": lambda rng, n: np.zeros(n),
}

GAP_SHAPES = ("crossing", "constant")


@dataclass(frozen=True, kw_only=True)
class Manufactured(Problem):
    """A problem on the unit cube with exact Q*, and dials for what makes it hard.

    Parameters
    ----------
    dim, actions, discount : d, M and α
    smoothness : "smooth"; "kink", where any coordinate is ½; or "jump", where the transition law
        and Q* jump at x₀ = ½ while the reward stays Lipschitz
    gap, gap_shape : with "crossing", action a is best for x₀ in [a/M, (a + 1)/M], and the gap
        between neighbours grows at the rate 2·gap from their boundary. With "constant", action 0
        leads every other by `gap` everywhere. With a gap of 0 all actions tie everywhere.
        Actions that do not cross share one transition law, so their gap is the same in Q*, in
        Q_b and in the backup of any J.
    noise, noise_law, noise_ratio : the reward's standard deviation under action 0, its law, and
        the last action's deviation over the first's; those between are in geometric progression
    offset : added to every reward
    mixing : the spectral gap of each action's chain; 1 forgets the state at once
    horizon : the number of steps, with no terminal reward. The rewards stay those of the endless
        problem, so crossing gaps differ from `gap` by a term that shrinks geometrically with it.
    criterion : "average" for the reward per step, with no discount. The gain is then `offset`.

    Examples
    --------
    Two crossing actions tie at x₀ = ½, and part at the rate 2·gap.

    >>> q = ks.Manufactured(gap=1).q([0.25, 0.5, 1.0])
    >>> (q[:, 1] - q[:, 0]).round(6).tolist()
    [-0.5, 0.0, 1.0]
    """

    dim: Annotated[int, Count(at_most=64)] = 1
    actions: Annotated[int, Count(at_most=1000)] = 2
    discount: float = 0.9
    smoothness: Annotated[str, Choice(LEVELS)] = "smooth"
    gap: NonNegative = 1.0
    gap_shape: Annotated[str, Choice(GAP_SHAPES)] = "crossing"
    noise: NonNegative = 0.5
    noise_law: Annotated[str, Choice(NOISE_LAWS)] = "gaussian"
    noise_ratio: Positive = 1.0
    offset: Annotated[float, NumberAsGiven()] = 0.0
    mixing: Annotated[float, NumberAsGiven(at_least=0.01, at_most=1)] = 0.75
    horizon: int | None = None
    criterion: CriterionName = None

    breaks: ClassVar[tuple[float, ...]] = (0.5,)
    longest_horizon = 10_000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.smoothness == "jump" and self.mixing == 1:
            raise InputError(
                "With mixing = 1 the transition law ignores the state: it cannot jump."
            )

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        drift = self._drift(states)
        rewards = self._mean_reward(states, actions, drift, self._constants)
        if self.noise_scales.any():
            rewards += self.noise_scales[actions] * NOISE_LAWS[self.noise_law](rng, len(states))
        downwards = rng.random(len(states)) >= self._upward_chance(drift, actions)
        successors = rng.random(states.shape) ** (1 / self._shape)
        successors -= downwards[:, None]
        return Step(rewards, np.abs(successors, out=successors))

    def mean_reward(self, states: Floats) -> Floats:
        """E[r | x, a], (n, M)."""
        return self._mean_rewards(points("states", states, self.dim), self._constants)

    def density(self, states: Floats, action: int, next_states: Floats) -> Floats:
        drift = self._drift(points("states", states, self.dim))
        upwards = self._upward_chance(drift, np.asarray(action))[:, None]
        lower, upper = self._components(points("next_states", next_states, self.dim))
        return (1 - upwards) * lower + upwards * upper

    @cached_property
    def q(self) -> Truth:
        surplus = self._surplus(self._diagonal(4096))
        distance = np.abs(surplus - self._surplus(self._diagonal(1002))).max()

        def q(states: Floats) -> Floats:
            return self._mean_rewards(points("states", states, self.dim), -surplus)

        return Truth(q, float(distance + 1e-13 * (1 + self.gap + np.abs(surplus).max())))

    @cached_property
    def optimal_gain(self) -> Truth:
        self._require_average()
        return Truth(partial(constant, float(self.offset)), self.q.error)

    @cached_property
    def models(self) -> tuple[Model, ...]:
        sizes = (2048, 520, 344) if self.dim == 1 else (1024, 256, 256)
        return tuple(self._model(cube_rule(size, self.dim, n)) for n, size in enumerate(sizes))

    @cached_property
    def noise_scales(self) -> Floats:
        """The reward's standard deviation under each action."""
        scale = 0.0 if self.noise_law == "none" else self.noise
        return scale * np.geomspace(1, self.noise_ratio, self.actions)

    @property
    def concentrability(self) -> float:
        """C(μ) = sup p(y | x, a) for uniform μ, attained at a corner."""
        return float(self._shape**self.dim * (self._memory + self._pulls.max()))

    @property
    def decision_boundaries(self) -> Floats:
        """The values of x₀ at which the endless problem's optimal action changes."""
        crossing = self.gap_shape == "crossing" and self.gap > 0
        return np.arange(1, self.actions if crossing else 1) / self.actions

    @cached_property
    def jump_size(self) -> float:  # type: ignore[override]
        """How far the endless problem's Q* rises at x₀ = ½; zero unless it has a jump."""
        if self.smoothness != "jump":
            return 0.0
        states, laws = self._diagonal(4096)
        contrast, carried = laws[1] - laws[0], self.discount * self._memory
        continuous = contrast @ self._continuous(states).max(axis=1)
        return float(carried * continuous / (1 - carried * contrast @ self._drift(states)))

    @property
    def _shape(self) -> float:
        """c. Slow mixing needs components that keep apart."""
        return max(2.0, (3 - 2 * self.mixing) / self.mixing)

    @property
    def _memory(self) -> float:
        """ρ, such that the second eigenvalue ρ(c − 1)/(c + 1) is 1 − mixing."""
        return (1 - self.mixing) * (self._shape + 1) / (self._shape - 1)

    @cached_property
    def _pulls(self) -> Floats:
        steered = len(self.decision_boundaries) > 0
        targets = np.linspace(0, 1, self.actions) if steered else np.full(self.actions, 0.5)
        return (1 - self._memory) * targets

    @cached_property
    def _lines(self) -> tuple[Floats, Floats]:
        """Each action's advantage is a line in x₀ − ½: its slope, and its value at ½."""
        if self.gap_shape == "constant":
            return np.zeros(self.actions), np.where(np.arange(self.actions), -self.gap, 0.0)
        touch = (np.arange(self.actions) + 0.5) / self.actions - 0.5  # tangents of a parabola
        return 2 * self.gap * self.actions * touch, -self.gap * self.actions * touch**2

    @cached_property
    def _constants(self) -> Floats:
        """⟨g₀, J*⟩ and ⟨g₁, J*⟩, without the offset."""
        states, laws = self._diagonal(4096)
        return laws @ self._design(states).max(axis=1)

    def _drift(self, states: Floats) -> Floats:
        return (states[:, 0] > 0.5).astype(float) if self.smoothness == "jump" else _mean(states)

    def _upward_chance(self, drift: Floats, actions: Ints) -> Floats:
        return self._memory * drift + self._pulls[actions]

    def _components(self, states: Floats) -> Floats:
        """g₀ and g₁, (2, n)."""
        inside = ((states >= 0) & (states <= 1)).all(axis=1)
        mirrored = np.abs([1 - states, states])
        return (self._shape * mirrored ** (self._shape - 1)).prod(axis=2) * inside

    def _continuous(self, states: Floats) -> Floats:
        slopes, heights = self._lines
        level = _mean(LEVELS[self.smoothness](states))
        return level[:, None] + (states[:, :1] - 0.5) * slopes + heights

    def _design(self, states: Floats) -> Floats:
        """The endless problem's Q*, without the offset."""
        return self._continuous(states) + self.jump_size * self._drift(states)[:, None]

    def _mean_reward(
        self, states: Floats, actions: Ints, drift: Floats, constants: Floats
    ) -> Floats:
        """The design and the offset, less α times the next value, which is `constants` under g_k.

        `actions` is (n,), or (M, 1) for every action at every state.
        """
        slopes, heights = self._lines
        lower, upper = self.discount * constants
        contrast = upper - lower
        intercepts = heights - contrast * self._pulls + (self.offset - lower)
        shared = _mean(LEVELS[self.smoothness](states))
        shared += (self.jump_size - contrast * self._memory) * drift
        rewards = slopes[actions] * (states[:, 0] - 0.5)
        rewards += intercepts[actions]
        rewards += shared
        return rewards

    def _mean_rewards(self, states: Floats, constants: Floats) -> Floats:
        """(n, M), stored by action: NumPy is slow along a short axis, as in a maximum."""
        every = np.arange(self.actions)[:, None]
        return self._mean_reward(states, every, self._drift(states), constants).T

    def _surplus(self, diagonal: tuple[Floats, Floats]) -> Floats:
        """By how much the values after one step exceed those that the rewards allow for."""
        states, laws = diagonal
        if self.horizon is None:
            rounding = np.abs(laws @ self._design(states).max(axis=1) - self._constants).max()
            if self.averaged:  # the offset is the gain, which relative values leave out
                return np.full(2, rounding - self.offset)
            return np.full(2, (self.offset + rounding) / (1 - self.discount))
        surplus = -self._constants
        for _ in range(self.horizon - 1):
            values = self._mean_rewards(states, -surplus).max(axis=1)
            surplus = laws @ values - self._constants
        return surplus

    def _diagonal(self, panels: int) -> tuple[Floats, Floats]:
        """States on the diagonal, and their (2, n) chances under one coordinate of g₀ and g₁."""
        rule = gauss_rule(panels)
        return np.broadcast_to(rule.nodes, (len(rule.nodes), self.dim)), self._chances(rule)

    def _chances(self, rule: Rule) -> Floats:
        masses = self._components(rule.nodes) * rule.volumes
        return masses / masses.sum(axis=1, keepdims=True)

    def _model(self, rule: Rule) -> Model:
        if self.dim == 1:
            nodes, laws = rule.nodes, self._chances(rule)
        else:
            upper: Floats = rule.nodes ** (1 / self._shape)
            nodes = np.vstack([1 - upper, upper])
            laws = np.repeat(np.eye(2), len(upper), axis=1) / len(upper)
        contrast = laws[1] - laws[0]
        rows = [(laws[0] + pull * contrast, self._memory * contrast) for pull in self._pulls]
        # With the rule's own constants Q* solves the model exactly, so only departures from
        # Q* suffer quadrature error.
        constants = laws @ self._design(nodes).max(axis=1)
        return Model(
            self.discount,
            nodes,
            basis=lambda states: np.column_stack([np.ones(len(states)), self._drift(states)]),
            transitions=np.reshape(rows, (2 * self.actions, -1)),
            rewards=lambda states: self._mean_rewards(states, constants),
            reward_variance=lambda states: np.tile(self.noise_scales**2, (len(states), 1)),
        )


def _mean(values: Floats) -> Floats:
    """Row means; NumPy's own is slow along a short axis."""
    dim = values.shape[1]
    return values[:, 0] if dim == 1 else values @ np.full(dim, 1 / dim)
