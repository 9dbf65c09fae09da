"""Sieve LSTD with its sandwich interval: Shi, Zhang, Lu & Song (2022).

Q_a(x) = Φ(x)ᵀθ_a, on a basis Φ that grows with the sample. Let ξ_s hold Φ(x_s) in the place of
the action a_s, and U(x) hold π(a|x)Φ(x) in the place of each action a. Then θ solves

    Σ_s ξ_s δ_s = 0,    δ_s = r_s + αU(y_s)ᵀθ − ξ_sᵀθ.

With A = Σ_s ξ_s(ξ_s − αU(y_s))ᵀ, any cᵀθ has the variance Σ_s (cᵀA⁻¹ξ_s δ_s)². The terms ξ_s δ_s
are martingale differences, so this holds for a few long episodes as for many short ones.
"""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, ndtri

from kbrl_stats.arguments import Checked, Count, Flag, Function, Number, number, points
from kbrl_stats.arrays import Floats
from kbrl_stats.errors import ConvergenceWarning, InputError
from kbrl_stats.estimators.core.fit import Fit
from kbrl_stats.estimators.fitted.classes import MOST_FEATURES, refuse_if_too_many
from kbrl_stats.estimators.fitted.equations import orthonormal
from kbrl_stats.estimators.intervals.targets import Interval
from kbrl_stats.policies import chances
from kbrl_stats.transitions import Transitions, checked_sample

#: From states (n, d) to features (n, D), or to a policy's actions or probabilities.
Features = Callable[[Floats], Floats]
Policy = Callable[[Floats], ArrayLike]

_GROWTH = 3 / 7  # the authors' basis has about N to this power functions for each action
_MOST_IMPROVEMENTS = 50
_ROUNDING = 1e-6  # of the part of c that the equations leave open


@dataclass(frozen=True, eq=False)
class SieveLSTD(Checked):
    """LSTD on tensor products of B-splines, with sandwich intervals for a policy's value.

    The splines are of the normal distribution function of each coordinate, which brings tails into
    [0, 1], and have their knots at its quantiles. The intervals make no allowance for bias.

    Parameters
    ----------
    discount : α, below 1
    functions : splines for each coordinate. With N transitions in d dimensions the default is
        N^(3/(7d)), and at least `degree` + 1. Each action has `functions`^d coefficients.
    degree : of the splines
    standardise : whether each coordinate is first centred and scaled, by its median and quartiles,
        so that its units do not matter. The authors' code takes the states as they are.
    horizon : must be None. It is there so that a study refuses a problem that has one.

    References
    ----------
    Shi, Zhang, Lu & Song (2022), Statistical inference of the value function for reinforcement
    learning in infinite-horizon settings, JRSS B 84(3), 765–793.

    Examples
    --------
    Action 1 pays 1 on average, and action 0 nothing. Tossing a coin for ever is worth ½/(1 − α).

    >>> rng = np.random.default_rng(0)
    >>> x, y, noise = rng.normal(size=(3, 2000))
    >>> actions = rng.integers(2, size=2000)
    >>> data = ks.Transitions(x, actions, actions + noise, y)
    >>> fit = ks.SieveLSTD(0.5).evaluate(data, lambda states: [[0.5, 0.5]])
    >>> interval = fit.mean_value_interval(x)
    >>> interval.low < 1 < interval.high, round(interval.high - interval.low, 1)
    (True, 0.2)
    """

    discount: Annotated[float, Number(at_least=0, below=1)]
    _: KW_ONLY
    functions: Annotated[int | None, Count()] = None
    degree: Annotated[int, Count(at_least=0, at_most=10)] = 3
    standardise: Annotated[bool, Flag()] = True
    horizon: None = None

    def __post_init__(self) -> None:
        if self.horizon is not None:
            raise InputError("Sieve LSTD is for endless problems; this one has a horizon.")
        super().__post_init__()
        if self.functions is not None and self.functions <= self.degree:
            raise InputError(
                f"Splines of degree {self.degree} need at least {self.degree + 1} functions, not "
                f"{self.functions}. Raise functions, or lower degree."
            )

    def evaluate(self, data: Transitions, policy: Policy) -> "SieveFit":
        """The values of `policy`: from states (n, d) to labels (n,), or to probabilities (n, M)."""
        equations = self._equations(data)
        policy = Function()("policy", policy)
        return equations.solved(_chances(policy, data.next_states, data.labels), policy)

    def fit(self, data: Transitions) -> "SieveFit":
        """The optimal values, by least-squares policy iteration from the uniform policy.

        Its intervals treat the greedy policy as given, which is not valid where actions tie.
        """
        equations, one_of = self._equations(data), np.eye(len(data.labels))
        following = np.full((len(data), len(one_of)), 1 / len(one_of))
        for _ in range(_MOST_IMPROVEMENTS):
            fit = equations.solved(following, None)
            if fit.converged:
                return fit
            following = one_of.take((equations.successors @ fit.coefficients.T).argmax(1), axis=0)
        message = f"Sieve LSTD's policy still changed after {_MOST_IMPROVEMENTS} improvements."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return fit

    def memory_needed(self, transitions: int, dim: int, actions: int) -> float:
        """An estimate of a fit's peak memory, in bytes."""
        size = self._functions(transitions, dim, actions) ** dim
        return 8.0 * (5 * transitions * size + 6 * (actions * size) ** 2)

    def _functions(self, transitions: int, dim: int, actions: int) -> int:
        """For each coordinate. A tensor product that is too large is refused."""
        each = self.functions or max(self.degree + 1, int(transitions ** (_GROWTH / dim)))
        size = actions * each**dim
        if size > min(MOST_FEATURES, transitions - 1):
            excess = f"the limit is {MOST_FEATURES:,}"
            if size <= MOST_FEATURES:
                excess = f"there are only {transitions:,} transitions"
            raise InputError(
                f"Sieve LSTD would have {size:,} coefficients ({each} functions for each of {dim} "
                f"coordinates, and {actions} actions), but {excess}. Lower degree or functions."
            )
        refuse_if_too_many(transitions, each**dim, "The splines")
        return each

    def _equations(self, data: Transitions) -> "_Equations":
        functions = self._functions(len(checked_sample(data)), data.dim, len(data.labels))
        bases = [self._splines(column, functions) for column in data.states.T]

        def features(states: Floats) -> Floats:
            products = np.ones((len(states), 1))
            for basis, column in zip(bases, states.T, strict=True):
                products = (products[:, :, None] * basis(column)[:, None]).reshape(len(states), -1)
            return products

        return _Equations(data, features, self.discount)

    def _splines(self, sample: Floats, functions: int) -> Features:
        """One coordinate's basis. Knots that coincide, as on discrete states, count once."""
        from scipy.interpolate import BSpline

        centre, scale = 0.0, 1.0
        if self.standardise:
            lower, centre, upper = np.quantile(sample, [0.25, 0.5, 0.75])
            scale = (upper - lower) / (2 * ndtri(0.75)) or sample.std() or 1.0
        shares = np.linspace(0, 1, functions - self.degree + 1)[1:-1]
        breaks = np.unique([0, *np.quantile(ndtr((sample - centre) / scale), shares), 1])
        knots = np.pad(breaks, self.degree, mode="edge")
        basis = BSpline(knots, np.eye(len(knots) - self.degree - 1), self.degree)
        return lambda values: basis(ndtr((values - centre) / scale))


class _Equations:
    """Σ ξ_s δ_s = 0, with each action's ξ made orthonormal, which leaves θ as it is."""

    def __init__(self, data: Transitions, features: Features, discount: float) -> None:
        self.data, self.features = data, features
        self.own, self.successors = features(data.states), features(data.next_states)
        self.discounts = np.where(data.terminated, 0.0, discount)
        self.rows = [np.flatnonzero(data.codes == code) for code in range(len(data.labels))]
        self.tests = [orthonormal(self.own[rows], np.ones(len(rows))).T for rows in self.rows]

    def solved(self, following: Floats, policy: Policy | None) -> "SieveFit":
        """For a policy whose probabilities at the successors are `following`."""
        from scipy.linalg import pinv

        carried, blocks, totals = self.discounts[:, None] * following, [], []
        for action, (rows, tests) in enumerate(zip(self.rows, self.tests, strict=True)):
            blocks.append([-(tests * share) @ self.successors[rows] for share in carried[rows].T])
            blocks[action][action] += tests @ self.own[rows]
            totals.append(tests @ self.data.rewards[rows])
        matrix = np.block(blocks)
        inverse = pinv(matrix)
        coefficients = (inverse @ np.concatenate(totals)).reshape(len(self.rows), -1)
        return SieveFit(self, matrix, inverse, coefficients, following, policy)


@dataclass(frozen=True, eq=False, repr=False)
class SieveFit(Fit):
    """What `SieveLSTD` fitted. An interval is infinite if the data do not determine its value.

    Attributes
    ----------
    coefficients : θ, a row for each action
    given_policy : the policy that was evaluated; None if the fit follows its own greedy one
    """

    _equations: _Equations
    _matrix: Floats
    _inverse: Floats
    coefficients: Floats
    _following: Floats
    given_policy: Policy | None

    intervals = frozenset({"q_interval", "mean_value_interval"})

    @property
    def actions(self) -> NDArray[Any]:
        return self._equations.data.labels

    @property
    def converged(self) -> bool:
        if self.given_policy is not None:
            return True
        q = self._equations.successors @ self.coefficients.T
        gains = self._equations.discounts * (q.max(axis=1) - (self._following * q).sum(axis=1))
        return bool(gains.max() <= 1e-9 * np.abs(q).max())

    def q(self, x: ArrayLike, t: int = 0) -> Floats:
        return self._equations.features(self._states(x)) @ self.coefficients.T

    def probabilities(self, x: ArrayLike) -> Floats:
        """The chance that the fit's policy takes each action, (n, M)."""
        return _chances(self.given_policy or super().policy, self._states(x), self.actions)

    def value(self, x: ArrayLike, t: int = 0) -> Floats:
        return (self.probabilities(x) * self.q(x)).sum(axis=1)

    def policy(self, x: ArrayLike, t: int = 0) -> NDArray[Any]:
        return self.actions[self.probabilities(x).argmax(axis=1)]

    def q_se(self, x: ArrayLike) -> Floats:
        features = self._equations.features(self._states(x))
        each = [self._se(np.kron(action, features)) for action in np.eye(len(self.actions))]
        return np.column_stack(each)

    def q_interval(self, x: ArrayLike, level: float = 0.95) -> Interval:
        """For Q_a(x), each (n, M)."""
        return _normal(self.q(x), self.q_se(x), level)

    def mean_value_interval(self, starts: ArrayLike, level: float = 0.95) -> Interval:
        """For the policy's mean value over exactly these states; each field is a number."""
        features = self._equations.features(self._states(starts))
        mean = (self.probabilities(starts).T @ features).ravel() / len(features)
        return _normal(float(mean @ self.coefficients.ravel()), self._se(mean[None]).item(), level)

    def _states(self, x: ArrayLike) -> Floats:
        states = points("The states", x, self._equations.data.dim)
        if not len(states):
            raise InputError("Give at least one state.")
        return states

    def _se(self, functionals: NDArray[Any]) -> Floats:
        """Of cᵀθ for each row c. The equations determine it only if c is a sum of their rows."""
        weights = functionals @ self._inverse
        variances = ((weights @ self._meat) * weights).sum(axis=1)
        is_open = np.abs(weights @ self._matrix - functionals).sum(axis=1) > _ROUNDING
        return np.where(is_open, np.inf, np.sqrt(variances.clip(min=0)))

    @cached_property
    def _meat(self) -> Floats:
        """Σ ξ_s ξ_sᵀ δ_s²."""
        from scipy.linalg import block_diag

        equations, data, theta = self._equations, self._equations.data, self.coefficients
        later = (self._following * (equations.successors @ theta.T)).sum(axis=1)
        now = (equations.own * theta[data.codes]).sum(axis=1)
        squares = (data.rewards + equations.discounts * later - now) ** 2
        pairs = zip(equations.rows, equations.tests, strict=True)
        return block_diag(*((tests * squares[rows]) @ tests.T for rows, tests in pairs))


def _chances(policy: Policy, states: Floats, labels: NDArray[Any]) -> Floats:
    return chances(policy(states.copy()), len(states), labels)


def _normal(estimate: Any, se: Any, level: float) -> Interval:
    half = float(ndtri((1 + number("level", level, above=0, below=1)) / 2)) * se
    return Interval(estimate - half, estimate + half, estimate, estimate, se, level)
