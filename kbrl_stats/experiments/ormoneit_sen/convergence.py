"""What the studies of error against sample size share: the measurement, and the test of a limit.

Each replicate draws m transitions per action, fits Ĵ, and measures Ĵ − J* in several norms.

No simulation reaches a limit. "The error tends to zero" is taken to mean that, at the largest
sizes, the error is small and is still falling like a power of m. An inconsistent estimator fails
this as soon as its floor is a fair part of its error. `floors` looks for far lower ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd

from kbrl_stats.arguments import Count, Number, finite_array
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.numbers import rounded_up
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.fit import Fit
from kbrl_stats.experiments.assertions import Rate
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import Smoothing, require_sizes, smoothing_of
from kbrl_stats.experiments.ormoneit_sen.curves import (
    FEWEST_NEIGHBOURS,
    REFINE,
    Curve,
    Predictions,
    numerical_error,
)
from kbrl_stats.experiments.ormoneit_sen.probes import ERRORS, Probes
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.theory.error_law import ErrorLaw
from kbrl_stats.theory.rates import paper_exponent
from kbrl_stats.transitions import Transitions

#: The model's mean error is of first order, and is trusted only to within this factor.
_MODEL_FACTOR = 1.3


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

    def prepare(self, cell: Cell) -> Probes:
        return Probes.of(cell.problem, self.points, self.interior).backed_up(cell.problem)

    def measure(
        self, cell: Cell, data: Transitions, prepared: Probes, rng: np.random.Generator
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


def errors(fit: Fit, data: Transitions, probes: Probes) -> dict[str, Any]:
    """The norms of Ĵ − J*, what they are compared with, and how well they are known."""
    return {
        **probes.sizes(finite_array("The estimator's q", probes.value_errors(fit))),
        "scale": max(np.ptp(probes.q), data.rewards.std()),
        "numerical_error": probes.error + fit.error_bound,
    }


def predictions(outcomes: Outcomes) -> Predictions:
    """The mean errors under the model's law at finite m, in the cells that it describes."""
    laws: dict[int, ErrorLaw] = {}  # the cells of one problem share the costly parts
    predicted = {}
    for outcome in outcomes:
        cell, probes = outcome.cell, outcome.prepared
        problem, smoothing = cell.problem, smoothing_of(cell)
        if smoothing is None or cell.estimator.correction:
            continue
        if cell.samples * smoothing.widths(problem.dim).prod() < FEWEST_NEIGHBOURS:
            continue
        law = laws.setdefault(id(problem), ErrorLaw(problem, probes.states))
        draws = error_draws(law, probes, smoothing, cell.samples)
        predicted[cell] = {name: float(sizes.mean()) for name, sizes in draws.items()}
    return predicted


def error_draws(
    law: ErrorLaw, probes: Probes, smoothing: Smoothing, samples: int
) -> dict[str, Floats]:
    """Draws of each of the `ERRORS` that the model describes; none if there is no model."""
    if probes.stages is not None:
        by_stage = law.draw_stages(*smoothing, samples, probes.stages)
        return probes.sizes(by_stage[0]) | {"any_stage": np.abs(by_stage).max(axis=(0, 1))}
    if law.problem.horizon is not None:
        return {}
    try:
        backup, fixed_point = law.draw(*smoothing, samples)
    except InputError:  # a known Q* in more dimensions than a numerical model can have
        return {}
    q, value = probes.q.T[..., None], probes.value[:, None]
    return probes.sizes((q + fixed_point).max(axis=0) - value) | {
        "backup": np.abs(backup).max(axis=(0, 1)),
        "maximum": probes.norms((q + backup).max(axis=0) - value).sup,
    }


def obstacle(curve: Curve, column: str, margin: float | None = None) -> str:
    """Why a curve's slope says nothing about the limit; empty if it does.

    With a `margin`, the sizes must also be large enough for the model's own curve to meet it.
    """
    if reason := curve.out_of_range():
        return reason
    rate = curve.rate(column)
    error, numerical = rate.means.estimate, np.asarray(rate.errors)
    if not np.isfinite(error + numerical).all():
        return "some fits diverged, or gave values that are not finite. Mend the estimator"
    if (2 * numerical >= error).any():
        return (
            f"the numerical error of the reference and the solver, {numerical.max():.2g}, is too "
            f"large beside a measured error of {error.min():.2g}. Use smaller samples, or {REFINE}"
        )
    if margin is not None and curve.predicted_slope(column) > margin:
        return (
            f"at these sizes the model itself predicts a slope of only "
            f"{curve.predicted_slope(column):.3f}: m is too small. Add larger samples, or lower "
            "the schedule's constant"
        )
    return ""


def excuse(curve: Curve, column: str, margin: float) -> str:
    """Why a slope that misses its margin is no evidence against the limit; empty if it is.

    It is evidence if the error has stopped falling, or is well above the model's for a consistent
    estimator; but never if the error is no larger than the model's.
    """
    slope = curve.slope(column)
    if not slope.estimate > margin:
        return ""
    excess = curve[-1].mean(column).estimate / curve.predicted(column)[-1]
    if excess <= _MODEL_FACTOR or (slope.estimate <= margin / 2 and not excess > 2):
        return (
            f"the slope is only {slope}, but a consistent estimator can show that at these sizes: "
            "m is too small. Add larger samples, or narrow the smoothing"
        )
    return ""


def summary(curves: Sequence[Curve]) -> pd.DataFrame:
    """The mean of each error in each cell, beside the model's prediction."""
    return pd.DataFrame(
        outcome.record(column, outcome.mean(column), predicted=predicted)
        for curve in curves
        for column in filter(curve.has, ERRORS)
        for outcome, predicted in zip(curve, curve.predicted(column), strict=True)
    )
