"""What the studies of error against sample size share: the measurement, and the test of a limit.

Each replicate draws m transitions per action, fits Ĵ, and measures Ĵ − J* in several norms.

No simulation reaches a limit. "The error tends to zero" is taken to mean that, at the largest
sizes, the error is small and is still falling like a power of m. An inconsistent estimator fails
this as soon as its floor is a fair part of its error. `Floors` has two tests for a floor that is
too low to flatten the slope.

The mean Bellman residual. If Q̂ tends to Q*, then δ = r + αĴ(y) − Q̂_a(x) tends to zero on average
over the fit's own sample, whatever the estimator. That mean is free of the noise and the maximum's
bias that make up most of the sup error, and of the reference's error. A wrong discount, or any
shift of all values by s, leaves it at a constant: (1 − α)s. A fault that averages out over the
states, such as a wrong unit of reward, shows in the mean of δ times the standardised Q*.

The model's prediction, where there is one. The L1 error is compared with it, since heavy tails
raise a supremum above that of a normal law.

Neither test is exact at finite m, so each can withhold support but contradicts nothing alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd

from kbrl_stats.arguments import Count, Number, finite_array
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.explanations import JudgedCheck
from kbrl_stats.diagnostics.findings import Check
from kbrl_stats.diagnostics.numbers import plain, rounded_up
from kbrl_stats.diagnostics.verdicts import weigh
from kbrl_stats.estimators.core.fit import Fit
from kbrl_stats.experiments.assertions import Rate
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import require_sizes
from kbrl_stats.experiments.covering import ERRORS, Covering
from kbrl_stats.experiments.curves import (
    Curve,
    numerical_error,
)
from kbrl_stats.experiments.outcomes import Outcome
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.model import chosen
from kbrl_stats.theory.rates import paper_exponent
from kbrl_stats.transitions import Transitions

_MOMENTS = {"residual": "mean", "residual_tilt": "trend with Q*"}
#: The fit is evaluated at about this many of its samples.
_ROWS = 256
#: A residual below this share of the sup error may be a remnant of biases that cancel.
_NEGLIGIBLE = 0.02
#: An L1 error is suspect above this many times the model's.
_ABOVE_MODEL = 2
#: The chance that noise alone raises a doubt.
_LEVEL = 0.001


@dataclass(frozen=True, kw_only=True)
class Convergence(Experiment):
    """Errors of the fitted value function against the sample size.

    Parameters
    ----------
    points : about how many evenly spread states the errors are measured at, besides as many on a
        grid with the faces and the centre
    interior : the interior is this far, in cube units, from every face
    falling : an error is falling if its slope is at least this share of its schedule's limiting
        slope; where there is none, of Theorem 3's
    small_error : an error is small below this share of the range of Q*, or of the rewards'
        standard deviation if that is larger
    """

    points: Annotated[int, Count(at_least=16, at_most=2048)] = 256
    interior: Annotated[float, Number(above=0, at_most=0.5)] = 0.25
    falling: Annotated[float, Number(above=0, at_most=1)] = 0.5
    small_error: Annotated[float, Number(above=0)] = 0.2

    analysis_only: ClassVar[frozenset[str]] = frozenset({"falling", "small_error"})
    never_negative: ClassVar = frozenset(ERRORS)

    def check(self, cells: Sequence[Cell]) -> None:
        require_sizes(cells)

    def prepare(self, cell: Cell) -> Covering:
        return Covering.of(cell.problem, self.points, self.interior).backed_up(cell.problem)

    def measure(
        self, cell: Cell, data: Transitions, prepared: Covering, rng: np.random.Generator
    ) -> Mapping[str, Any]:
        return errors(cell.fitted(data, rng), data, prepared)

    def slack(self, outcome: Outcome, column: str) -> float:
        return numerical_error(outcome, column) if column in ERRORS else 0.0

    def margin(self, curve: Curve) -> float:
        """The slope at or below which a curve is falling."""
        scheduled = curve.schedule is not None and curve.admissible
        return -self.falling * (curve.limit() if scheduled else paper_exponent(curve.dim))

    def falls(self, curve: Curve, column: str) -> Rate:
        return curve.rate(column, self.margin(curve))

    def too_large(self, curve: Curve, column: str) -> str:
        """Why a falling curve says nothing yet about a limit of zero; empty if it does.

        This withholds support only: a large error that has stopped falling counts against.
        """
        error, scale = (curve[-1].mean(name).estimate for name in (column, "scale"))
        slope, small = curve.slope(column).estimate, self.small_error * scale
        if error > small and slope <= self.margin(curve):
            needed = curve.cell.samples * (small / error) ** (1 / slope)
            return (
                f"the error is falling, but is still {error:.2g}, above {self.small_error:g} of "
                f"the problem's scale, {scale:.2g}: m is too small. Add larger samples: at this "
                f"slope it takes m ≈ {rounded_up(needed)}"
            )
        return ""


def errors(fit: Fit, data: Transitions, covering: Covering) -> dict[str, Any]:
    """The norms of Ĵ − J*, what they are compared with, and how well they are known."""
    return {
        **covering.sizes(finite_array("The estimator's q", covering.value_errors(fit))),
        "scale": max(np.ptp(covering.q), data.rewards.std()),
        "numerical_error": covering.error + fit.error_bound,
    }


def summary(curves: Sequence[Curve]) -> pd.DataFrame:
    """The mean of each error in each cell, beside the model's prediction."""
    return pd.DataFrame(
        outcome.record(column, outcome.mean(column), predicted=predicted)
        for curve in curves
        for column in filter(curve.has, ERRORS)
        for outcome, predicted in zip(curve, curve.predicted(column), strict=True)
    )


def mean_residuals(fit: Fit, problem: Problem, data: Transitions) -> dict[str, float]:
    """The two moments of δ, and the mean of αĴ(y). A finite horizon must have a second stage.

    The fit is costly to evaluate, so a few rows estimate how its residual differs from that of Q*.
    """
    actions, onward = data.actions.astype(np.intp), problem.discount * ~data.terminated
    truth = chosen(problem.q(data.states), actions)
    true = data.rewards + onward * problem.value(data.next_states) - truth
    few = slice(None, None, max(len(data) // _ROWS, 1))
    if problem.horizon is None:  # a fit prepares its samples anew for each call
        now, then = np.split(fit.q(np.vstack([data.states[few], data.next_states[few]])), 2)
    else:
        now, then = fit.q(data.states[few]), fit.q(data.next_states[few], 1)
    later = onward[few] * then.max(axis=1)
    fitted = data.rewards[few] + later - chosen(now, actions[few])

    def moment(weights: Floats) -> float:
        return float(np.mean(weights * true) + np.mean(weights[few] * (fitted - true[few])))

    return {
        "residual": moment(np.ones(len(data))),
        "residual_tilt": moment((truth - truth.mean()) / (truth.std() or 1.0)),
        "continuation": float(later.mean()),
    }


@dataclass(frozen=True)
class Floors:
    """Both tests for a floor. Over the upper sizes, a residual's slope must be `margin` or less."""

    curve: Curve
    margin: float

    def doubt(self) -> str:
        """Empty unless one of them finds a floor."""
        first, last = self.curve[self.curve.upper][0], self.curve[-1]
        remedy = "Check its discount, rewards and smoothing; if they are right, add larger samples."
        for column, name in _MOMENTS.items():
            if self.curve.has(column) and _tested(self._excess(column)).status == "fails":
                return (
                    f"The estimator does not approach the true Bellman equation ({self.curve.name}"
                    f"): its residual's {name} is {first.mean(column)} at m = "
                    f"{first.cell.samples:,}, and still {last.mean(column)} at m = "
                    f"{last.cell.samples:,}. {remedy}"
                )
        if _tested(self._against_model).status == "fails":
            return (
                f"At m = {last.cell.samples:,} the L₁ error is {last.mean('l1')}, where "
                f"the model predicts {plain(self.curve.predicted('l1')[-1], 2)} for a consistent "
                f"estimator ({self.curve.name}). {remedy}"
            )
        return ""

    @property
    def least_shift(self) -> float:
        """The shift of all values that would raise a doubt, whichever its sign; NaN if none."""
        error = self._against_model
        # The shift might first undo the error that there is.
        by_model = error.high + error.estimate + _reach(error)
        by_residual = self._least_residual * self._steps if self.curve.has("residual") else np.nan
        return float(np.fmin(by_model, by_residual))

    def resolution(self) -> str:
        shift = f"So would a fault that shifted all values by {plain(self.least_shift, 2)}"
        last = self.curve[-1]
        later = abs(last.rows["continuation"].mean()) * self._steps if last.has("residual") else 0
        if not self.least_shift < later / 4:
            return f"{shift}."
        return (
            f"{shift}, such as a discount that is {plain(100 * self.least_shift / later, 2)}% off."
        )

    @property
    def _against_model(self) -> Check:
        last, high = self.curve[-1], _ABOVE_MODEL * self.curve.predicted("l1")[-1]
        return last.mean("l1").check("l1", high=high, slack=numerical_error(last, "l1"))

    @property
    def _steps(self) -> float:
        """Σ αᵗ, which turns a constant residual into a shift of the values."""
        discount, horizon = self.curve.cell.problem.discount, self.curve.cell.problem.horizon
        return 1 / (1 - discount) if horizon is None else sum(discount**t for t in range(horizon))

    @property
    def _left(self) -> float:
        """The share of the first size's residual that may be left at the last."""
        samples = self.curve.samples[self.curve.upper]
        return float((samples[-1] / samples[0]) ** self.margin)

    def _excess(self, column: str) -> Check:
        means, last = self.curve[self.curve.upper].mean(column), self.curve[-1]
        size, mcse = np.abs(means.estimate), means.mcse
        return Check(
            column,
            size[-1] - self._left * size[0],
            np.hypot(mcse[-1], self._left * mcse[0]),
            high=_NEGLIGIBLE * last.rows["sup"].mean(),
            dof=means.dof,
        )

    @property
    def _least_residual(self) -> float:
        excess, means = self._excess("residual"), self.curve[self.curve.upper].mean("residual")
        own = abs(means.estimate[-1] - self._left * means.estimate[0])
        return float((excess.high + own + _reach(excess)) / (1 - self._left))


def _tested(check: Check) -> JudgedCheck:
    return weigh([[check]], alpha=_LEVEL)[0].checks[0]


def _reach(check: Check) -> float:
    """How far the interval extends below the estimate."""
    return check.estimate - _tested(check).interval[0]
