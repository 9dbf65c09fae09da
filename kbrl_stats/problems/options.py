"""Bermudan options as finite-horizon problems.

The state is each asset's log(price / strike), in which a step's noise is the same everywhere.
Action 0 holds. Action 1 exercises: it pays the payoff and terminates. The payoff is also the
terminal reward. An estimator is told neither the payoff before maturity nor the dynamics.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Choice, count, finite_array, points
from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.errors import InputError
from kbrl_stats.problems.base import NumberAsGiven, Positive, Problem, UnitInterval
from kbrl_stats.problems.process import Step
from kbrl_stats.problems.quadrature import outside_cube, tensor_grid
from kbrl_stats.problems.truth import Truth
from kbrl_stats.transitions import Transitions

HOLD, EXERCISE = 0, 1
SAMPLINGS = ("independent", "sobol")

Volatility = Annotated[float, NumberAsGiven(at_least=0.01, at_most=2)]
Maturity = Annotated[float, NumberAsGiven(above=0, at_most=30)]

_REACH = 7  # deviations of a step
_MARGIN = 24  # nodes past the edge, in which a spline forgets how it was ended


@dataclass(frozen=True, eq=False)
class StoppingGrid:
    """Optimal stopping of a Gaussian random walk, by backward induction on a regular grid.

    The walk is on the nodes `axis` in each coordinate, clipped at the ends. It may stop at
    t = 0, …, T − 1 for `payoff`, and must at T = `horizon`. An expectation is the trapezoid rule
    against the step's density, one axis at a time. That is accurate to rounding for smooth
    values, and to O(h²) across a kink.
    """

    axis: Floats
    dim: int
    drift: float
    deviation: float
    discount: float
    horizon: int
    payoff: Callable[[Floats], Floats]

    @cached_property
    def nodes(self) -> Floats:
        return tensor_grid(self.axis, self.dim)

    def continuation(self, stops: Callable[[int], Bools] | None = None) -> Callable[..., Floats]:
        """The value of going on at t = 0, as a function of states.

        `stops(t)` says at which nodes to stop at time t; by default, wherever that is best.
        """
        from scipy.ndimage import map_coordinates

        values = payoff = self.payoff(self.nodes).reshape((len(self.axis),) * self.dim)
        for t in range(self.horizon - 1, 0, -1):
            going_on = self._expected(values)
            stopping = payoff > going_on if stops is None else stops(t).reshape(payoff.shape)
            values = np.where(stopping, payoff, going_on)
        first = self._expected(np.pad(values, _MARGIN, mode="edge"))
        return lambda states: map_coordinates(
            first, (states - self.axis[0]).T / self._spacing + _MARGIN, mode="nearest"
        )

    @property
    def _spacing(self) -> float:
        return float(self.axis[1] - self.axis[0])

    @cached_property
    def _chances(self) -> Floats:
        reach = math.ceil((_REACH * self.deviation + abs(self.drift)) / self._spacing)
        moves = np.arange(-reach, reach + 1) * self._spacing
        density = np.exp(-0.5 * ((moves - self.drift) / self.deviation) ** 2)
        return density / density.sum()

    def _expected(self, values: Floats) -> Floats:
        from scipy.ndimage import correlate1d

        for axis in range(self.dim):
            values = correlate1d(values, self._chances, axis=axis, mode="nearest")
        return self.discount * values


class Shortfall(NamedTuple):
    """The price less a policy's value, and how much a grid twice as coarse changes that."""

    loss: Floats
    error: Floats


@dataclass(frozen=True, kw_only=True)
class BermudanOption(Problem):
    """An option on independent lognormal assets, with evenly spaced exercise dates.

    Parameters
    ----------
    strike : K
    rate, dividend, volatility : per year, continuously compounded
    maturity : in years
    dates_per_year : exercise dates; `horizon` is their total
    sampling : "independent" is Assumption 3. With "sobol", each transition has the same law,
        but starts and shocks are a scrambled Sobol' sequence, each shock is used with both signs,
        and the two actions share their starts.
    """

    strike: Positive
    rate: UnitInterval
    dividend: UnitInterval
    volatility: Volatility
    maturity: Maturity
    dates_per_year: Positive
    sampling: Annotated[str, Choice(SAMPLINGS)] = "independent"

    #: Nodes of the grids per deviation of one step, for prices and for a policy's loss.
    resolutions: ClassVar[tuple[int, int]]

    actions = 2

    @cached_property
    def horizon(self) -> int:  # type: ignore[override]
        dates = round(float(self.maturity) * self.dates_per_year, 9)
        return count("maturity × dates_per_year", dates, at_most=self.longest_horizon)

    @cached_property
    def discount(self) -> float:  # type: ignore[override]
        return math.exp(-self.rate / self.dates_per_year)

    @abstractmethod
    def payoff(self, states: Floats) -> Floats:
        """What exercise pays, (n,)."""

    @property
    def terminal_reward(self) -> Callable[[Floats], Floats]:  # type: ignore[override]
        return self.payoff

    def states_at(self, prices: ArrayLike) -> Floats:
        """The states at these prices: (n, d), or (n,) where the assets' prices are equal."""
        prices = np.atleast_1d(finite_array("prices", prices))
        if (prices <= 0).any():
            raise InputError(f"prices must be positive, not {prices.min()}.")
        prices = np.repeat(prices[:, None], self.dim, axis=1) if prices.ndim == 1 else prices
        return np.log(points("prices", prices, self.dim) / self.strike)

    def step(self, states: Floats, actions: Ints, rng: np.random.Generator) -> Step:
        return self._moved(states, actions, rng.standard_normal(states.shape))

    def sample(self, samples: int, rng: np.random.Generator) -> Transitions:
        if self.sampling == "independent":
            return super().sample(samples, rng)
        from scipy.special import ndtri
        from scipy.stats.qmc import Sobol

        samples = count("samples", samples)
        pairs = (samples + 1) // 2
        cube = Sobol(2 * self.dim, seed=rng).random_base2(math.ceil(math.log2(pairs)))[:pairs]
        starts, shocks = self.from_unit(cube[:, : self.dim]), ndtri(cube[:, self.dim :] + 2**-31)
        states = np.tile(np.vstack([starts, starts])[:samples], (2, 1))
        shocks = np.tile(np.vstack([shocks, -shocks])[:samples], (2, 1))
        actions = np.repeat([HOLD, EXERCISE], samples)
        return Transitions(states, actions, *self._moved(states, actions, shocks))

    @cached_property
    def q(self) -> Truth:
        """Q* at t = 0 of the simulated problem, whose states are clipped to `bounds`."""
        return self._solved(self.bounds[0][0], self.bounds[1][0])

    @cached_property
    def price(self) -> Truth:
        """The option's value, with no clipping, at states within `bounds`."""
        q = self._solved(*self._wide_range)
        return Truth(lambda states: q(self.checked(states)).max(axis=1), q.error)

    def shortfall(self, policy: Callable[[Floats, int], Ints], states: ArrayLike) -> Shortfall:
        """What `policy(states, t)` loses against the price at these states, with no simulation.

        Prices move freely. Outside `bounds` the policy acts as at the nearest state inside.
        """
        states = self.checked(states)
        fine = self._grid(*self._wide_range, self.resolutions[1])
        low, high = self.bounds[0][0], self.bounds[1][0]
        inside, nearest = np.unique(fine.axis.clip(low, high), return_inverse=True)
        asked, shape = replace(fine, axis=inside).nodes, (len(inside),) * self.dim
        decisions = {
            t: (np.asarray(policy(asked, t)) == EXERCISE).reshape(shape)
            for t in range(1, fine.horizon)
        }
        stops_now, payoff = np.asarray(policy(states, 0)) == EXERCISE, self.payoff(states)

        def loss(stride: int) -> Floats:
            grid = replace(fine, axis=fine.axis[::stride])
            spread = np.ix_(*[nearest[::stride]] * self.dim)
            followed = grid.continuation(lambda t: decisions[t][spread])(states)
            best = np.maximum(payoff, grid.continuation()(states))
            return best - np.where(stops_now, payoff, followed)

        finest = loss(1)
        return Shortfall(finest, np.abs(loss(2) - finest))

    @property
    def deviation(self) -> float:
        """Of one step in log price."""
        return self.volatility / math.sqrt(self.dates_per_year)

    @property
    def _drift(self) -> float:
        return (self.rate - self.dividend - self.volatility**2 / 2) / self.dates_per_year

    @property
    def _spread(self) -> float:
        """The deviation of the log price at maturity."""
        return self.volatility * math.sqrt(self.maturity)

    @property
    def _wide_range(self) -> tuple[float, float]:
        """So far beyond the bounds that a walk from inside them hardly ever gets there."""
        trend = self._drift * self.dates_per_year * self.maturity
        below, above = min(trend, 0), max(trend + self._spread**2, 0)
        low, high = self.bounds[0][0], self.bounds[1][0]
        return low + below - 4 * self._spread, high + above + 4 * self._spread

    def checked(self, states: ArrayLike) -> Floats:
        """The states as (n, d), if they lie within `bounds`."""
        states = points("states", states, self.dim)
        if outside_cube(self.to_unit(states)).any():
            low, high = (self.strike * math.exp(corner[0]) for corner in self.bounds)
            raise InputError(f"A price lies outside the problem's range, {low:.4g} to {high:.4g}.")
        return states

    def _moved(self, states: Floats, actions: Ints, shocks: Floats) -> Step:
        exercised = actions == EXERCISE
        successors = np.clip(states + self._drift + self.deviation * shocks, *self.bounds)
        return Step(self.payoff(states) * exercised, successors, exercised)

    def _grid(self, low: float, high: float, resolution: float) -> StoppingGrid:
        cells = 2 * math.ceil((high - low) / self.deviation * resolution / 2)
        if (cells + 1) ** self.dim > 1e7:
            raise InputError(f"{self} drifts too far, for its volatility, to be solved on a grid.")
        walk = (self._drift, self.deviation, self.discount, self.horizon)
        return StoppingGrid(np.linspace(low, high, cells + 1), self.dim, *walk, self.payoff)

    def _solved(self, low: float, high: float) -> Truth:
        def version(resolution: float) -> Callable[[Floats], Floats]:
            holding = self._grid(low, high, resolution).continuation()
            return lambda unit: np.column_stack(
                [f(self.from_unit(unit)) for f in (holding, self.payoff)]
            )

        return self.compared([version(self.resolutions[0] * share) for share in (1, 0.6, 0.5)])


@dataclass(frozen=True, kw_only=True)
class BermudanPut(BermudanOption):
    """Longstaff & Schwartz's put, with 50 exercise dates a year; the state is log(price/strike).

    Action 0 holds. Action 1 exercises, which pays max(K − price, 0) and ends the episode.

    Parameters
    ----------
    strike : K
    rate, dividend, volatility : per year, continuously compounded
    maturity, dates_per_year : in years, and the exercise dates in each
    sampling : "independent", or "sobol" for evenly spread starts and shocks

    Attributes
    ----------
    price : the option's value, as a `Truth` of the states that `states_at(prices)` gives
    horizon, discount : the number of dates, and the discount from one to the next

    References
    ----------
    Longstaff & Schwartz (2001), Review of Financial Studies 14(1), Table 1.

    Examples
    --------
    The first row of their table has 4.478, by finite differences.

    >>> put = ks.BermudanPut()
    >>> put.price(put.states_at([36])).round(3).tolist()
    [4.478]
    """

    strike: Positive = 40.0
    rate: UnitInterval = 0.06
    dividend: UnitInterval = 0.0
    volatility: Volatility = 0.2
    maturity: Maturity = 1.0
    dates_per_year: Positive = 50

    dim = 1
    resolutions = (32, 16)
    longest_horizon = 1000

    def payoff(self, states: Floats) -> Floats:
        return self.strike * np.maximum(-np.expm1(states[:, 0]), 0)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:  # type: ignore[override]
        """From well inside the region of exercise to where the put is worthless."""
        return np.array([-3 * self._spread]), np.array([4 * self._spread])


@dataclass(frozen=True, kw_only=True)
class MaxCall(BermudanOption):
    """A Bermudan call on the dearer of two assets; the state is their log(price/strike).

    The assets are independent. Action 0 holds. Action 1 exercises, which pays the larger price
    less K, if that is positive, and ends the episode.

    Parameters
    ----------
    strike : K
    rate, dividend, volatility : per year, continuously compounded
    maturity, dates_per_year : in years, and the exercise dates in each
    sampling : "independent", or "sobol" for evenly spread starts and shocks

    Attributes
    ----------
    price : the option's value, as a `Truth` of the states that `states_at(prices)` gives
    horizon, discount : the number of dates, and the discount from one to the next

    References
    ----------
    Becker, Cheridito & Jentzen (2019), JMLR 20, Table 1.

    Examples
    --------
    With both assets at 100, they quote a lattice value of 13.902.

    >>> call = ks.MaxCall()
    >>> call.price(call.states_at([100])).round(2).tolist()
    [13.9]
    """

    strike: Positive = 100.0
    rate: UnitInterval = 0.05
    dividend: UnitInterval = 0.1
    volatility: Volatility = 0.2
    maturity: Maturity = 3.0
    dates_per_year: Positive = 3

    dim = 2
    resolutions = (12, 6)
    longest_horizon = 50

    def payoff(self, states: Floats) -> Floats:
        return self.strike * np.maximum(np.expm1(np.maximum(states[:, 0], states[:, 1])), 0)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:  # type: ignore[override]
        """From where an asset no longer matters to well inside the region of exercise."""
        return np.full(2, -2.5 * self._spread), np.full(2, 2.5 * self._spread)
