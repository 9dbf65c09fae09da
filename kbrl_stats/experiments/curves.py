"""Curves: a mean against the sample size m, under one bandwidth schedule, and their figures.

A schedule b ∝ m^(−e) is admissible if the error tends to zero under it. The error then falls as
m^(−r), and `theory.rates` gives r. A curve's slope estimates −r from its upper sizes.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Chart, Table
from kbrl_stats.diagnostics.montecarlo import Estimate
from kbrl_stats.diagnostics.slopes import local_slopes, plain_slope
from kbrl_stats.estimators.kbrl import KBRL
from kbrl_stats.experiments.assertions import Rate
from kbrl_stats.experiments.boundaries import has_jump
from kbrl_stats.experiments.cell import Cell, Schedule
from kbrl_stats.experiments.conditions import is_automatic, smoothing_of
from kbrl_stats.experiments.covering import ERRORS
from kbrl_stats.experiments.exhibits import SAMPLES, frame, noted
from kbrl_stats.experiments.outcomes import Outcome, Outcomes, describe
from kbrl_stats.problems.manufactured import Manufactured
from kbrl_stats.theory.error_law import ErrorLaw
from kbrl_stats.theory.rates import sharp_exponent

#: Below this m·b^d a kernel average is little more than a nearest neighbour.
FEWEST_NEIGHBOURS = 5
#: A wider kernel spans the whole box.
WIDEST = 0.5
NO_SCHEDULE = (
    "No bandwidth in the grid shrinks admissibly, and a fixed one is not consistent. Add a "
    "schedule such as {constant = 0.5, exponent = 0.2}, with an exponent between 0 and 1/d."
)
REFINE = "raise the problem's reference_cells and reference_draws"
_LIMITING_SLOPE = "slope in the limit"
#: The model's mean error is of first order, and is trusted only to within this factor.
_MODEL_FACTOR = 1.3

Predictions = Mapping[Cell, Mapping[str, float]]
Family = TypeVar("Family", bound=Outcomes)


class Curve(Outcomes):
    """The outcomes that differ only in m.

    Attributes
    ----------
    series, group : the two parts of its name: the bandwidth, and all else
    cell : the one with the largest m
    schedule : None if the estimator has no bandwidth, or chooses its own
    admissible : whether the error should tend to zero
    upper : the sizes that slopes are fitted to: the upper half, and three if there are as many
    """

    def __init__(self, family: Outcomes, group: str, predictions: Predictions) -> None:
        self.cell, self.group, self._predictions = family[-1].cell, group, predictions
        self.dim = self.cell.problem.dim
        self.schedule, self.admissible = _schedule(self.cell), is_admissible(self.cell)
        self.upper = slice(max(min(len(family) // 2, len(family) - 3), 0), None)
        self.series = describe(self.cell, ["bandwidth"]) or "the estimator's own smoothing"
        super().__init__(family, ", ".join(filter(None, [group, self.series])))

    def limit(self, order: int = 1) -> float:
        """r, for a bias of order b^`order`; NaN with no schedule."""
        exponent = math.nan if self.schedule is None else self.schedule.exponent
        return float(sharp_exponent(exponent, self.dim, order))

    @cached_property
    def jumps(self) -> bool:
        """Whether Q* is seen to jump."""
        return has_jump(self.cell.problem)

    def has(self, column: str) -> bool:
        """Whether the fits were of a kind that gives this column."""
        return all(outcome.has(column) for outcome in self)

    def rate(self, column: str, margin: float = math.inf) -> Rate:
        """That the slope of a mean error over the upper sizes is at most `margin`."""
        upper = self[self.upper]
        numerical = np.array([numerical_error(outcome, column) for outcome in upper])
        quantity = f"Slope: {self.name}"
        return Rate(quantity, upper.samples, upper.mean(column), numerical, high=margin)

    def slope(self, column: str) -> Estimate:
        return self.rate(column).found

    def predicted(self, column: str) -> Floats:
        """The model's mean error at each size; NaN where it has none."""
        return np.array([self._predictions.get(c, {}).get(column, math.nan) for c in self.cells])

    def predicted_slope(self, column: str) -> float:
        if len(self) < 2:
            return math.nan
        return plain_slope(self.samples[self.upper], self.predicted(column)[self.upper])

    def out_of_range(self) -> str:
        """Why these sizes cannot show a trend of local averaging; empty if they can."""
        if len(self) < 2:
            return "it has only one sample size. Add larger samples"
        if self.schedule is None:
            return ""
        first = int(self.samples[self.upper][0])
        bandwidth = self.schedule(first)
        if first * WIDEST**self.dim < FEWEST_NEIGHBOURS:
            return (
                f"m is too small: in d = {self.dim}, no kernel that is local holds enough of "
                f"{first:,} samples. Start from m = {FEWEST_NEIGHBOURS / WIDEST**self.dim:,.0f}"
            )
        if bandwidth > WIDEST:
            return (
                f"at m = {first:,} the bandwidth, {bandwidth:.2g}, still spans the whole box. "
                "Start from a larger m, or lower the schedule's constant"
            )
        if first * bandwidth**self.dim < FEWEST_NEIGHBOURS:
            return (
                f"at m = {first:,} the kernel holds too few samples: m·b^d < {FEWEST_NEIGHBOURS}. "
                "Raise the schedule's constant, or start from a larger m"
            )
        return ""

    def obstacle(self, column: str, margin: float | None = None) -> str:
        """Why the slope says nothing about the limit; empty if it does.

        With a `margin`, the sizes must also be large enough for the model's own curve to meet it.
        """
        if reason := self.out_of_range():
            return reason
        rate = self.rate(column)
        error, numerical = rate.means.estimate, np.asarray(rate.errors)
        if not np.isfinite(error + numerical).all():
            return "some fits diverged, or gave values that are not finite. Mend the estimator"
        if (2 * numerical >= error).any():
            return (
                f"the numerical error of the reference and the solver, {numerical.max():.2g}, is "
                f"too large beside a measured error of {error.min():.2g}. Use smaller samples, or "
                f"{REFINE}"
            )
        if margin is not None and self.predicted_slope(column) > margin:
            return (
                f"at these sizes the model itself predicts a slope of only "
                f"{self.predicted_slope(column):.3f}: m is too small. Add larger samples, or lower "
                "the schedule's constant"
            )
        return ""

    def excuse(self, column: str, margin: float) -> str:
        """Why a slope that misses its margin is no evidence against the limit; empty if it is.

        It is evidence if the error has stopped falling, or is well above the model's for a
        consistent estimator; but never if the error is no larger than the model's.
        """
        slope = self.slope(column)
        if not slope.estimate > margin:
            return ""
        excess = self[-1].mean(column).estimate / self.predicted(column)[-1]
        if excess <= _MODEL_FACTOR or (slope.estimate <= margin / 2 and not excess > 2):
            return (
                f"the slope is only {slope}, but a consistent estimator can show that at these "
                "sizes: m is too small. Add larger samples, or narrow the smoothing"
            )
        return ""


def is_admissible(cell: Cell) -> bool:
    """Whether the error should tend to zero. An estimator with no schedule is held to it."""
    schedule = _schedule(cell)
    return schedule is None or bool(sharp_exponent(schedule.exponent, cell.problem.dim) > 1e-3)


def _schedule(cell: Cell) -> Schedule | None:
    estimator = cell.estimator  # one that is given whole has no axis to state its bandwidth
    if cell.schedule is None and isinstance(estimator, KBRL) and not is_automatic(cell):
        return Schedule(float(np.max(estimator.bandwidth)))
    return cell.schedule


def numerical_error(outcome: Outcome, column: str) -> float:
    """The most that the reference's and the solver's errors can move a cell's mean error."""
    covering = outcome.prepared
    solver = max(outcome.rows["numerical_error"].mean() - covering.error, 0.0)
    return float(covering.reference.get(column, covering.error) + solver)


def curves_of(outcomes: Outcomes, *, predict: bool = False) -> list[Curve]:
    """The curves of a study, in the order of its grid; with the model's errors, if `predict`."""
    predictions = _predictions(outcomes) if predict else {}
    groups = outcomes.along("samples", "bandwidth")
    group_of = {cell: group.name for group in groups for cell in group.cells}
    families = outcomes.along("samples")
    return [Curve(family, group_of[family[0].cell], predictions) for family in families]


def _predictions(outcomes: Outcomes) -> Predictions:
    """The mean errors under the model's law at finite m, in the cells that it describes."""
    laws: dict[int, ErrorLaw] = {}  # the cells of one problem share the costly parts
    predicted = {}
    for outcome in outcomes:
        cell, covering = outcome.cell, outcome.prepared
        problem, smoothing = cell.problem, smoothing_of(cell)
        if smoothing is None or cell.estimator.correction:
            continue
        if cell.samples * smoothing.widths(problem.dim).prod() < FEWEST_NEIGHBOURS:
            continue
        law = laws.setdefault(id(problem), ErrorLaw(problem, covering.states))
        draws = covering.error_draws(law, smoothing, cell.samples)
        predicted[cell] = {name: float(sizes.mean()) for name, sizes in draws.items()}
    return predicted


def sort_out(
    reasons: Mapping[Family, str], short: Collection[Family] = ()
) -> tuple[list[Family], tuple[str, ...], tuple[str, ...]]:
    """The curves with no reason against them, remarks on the others, and doubts if none is left.

    A curve that is `short` was fit to judge and missed its margin, so it is always a doubt.
    """
    judged = [curve for curve, reason in reasons.items() if not reason]
    said = {c: f"Not judged ({c.name}): {reason}." for c, reason in reasons.items() if reason}
    doubts = tuple(said.pop(curve) for curve in short)
    notes = tuple(said.values())
    return (judged, notes, doubts) if judged else (judged, (), doubts + notes or (NO_SCHEDULE,))


def slope_table(name: str, curves: Sequence[Curve], columns: Sequence[str]) -> Table:
    """Slopes over the upper sizes, beside the model's and the limit."""
    caption = (
        "Slopes of log mean error on log m over the upper sample sizes, with 95% intervals. The "
        "limit is for Lipschitz values, up to logarithms; smooth ones may fall faster."
    )
    rows = [_slope_row(curve, column) for curve in curves for column in filter(curve.has, columns)]
    return Table(name, caption, frame(rows).dropna(axis=1, how="all"))


def _slope_row(curve: Curve, column: str) -> dict[str, Any]:
    slope = curve.slope(column)
    low, high = slope.interval()
    return {
        "case": curve.name,
        "error": ERRORS[column],
        "m": f"{curve.samples[curve.upper][0]:,.0f} to {curve.samples[-1]:,.0f}",
        "at the largest m": curve[-1].mean(column),
        "slope": slope,
        "low": low,
        "high": high,
        "predicted": curve.predicted_slope(column),
        "limit": np.nan if curve.jumps else 0.0 - curve.limit(),
    }


def error_chart(
    name: str,
    caption: str,
    curves: Sequence[Curve],
    columns: Sequence[str],
    *extra: pd.DataFrame,
    limits: bool = True,
) -> list[Chart]:
    """Mean errors against m, with a panel for each group and error."""
    layers = [
        rows.assign(series=curve.series, panel=panel(curve, column))
        for curve in curves
        for column in filter(curve.has, columns)
        for rows in _error_layers(curve, column, 1 if limits else 0)
    ]
    return _against_m(
        name, caption, *layers, *extra, y_label="Mean error", log_y=True, share_y=True
    )


def panel(curve: Curve, column: str) -> str:
    return noted(ERRORS[column], curve.group)


def _error_layers(curve: Curve, column: str, order: int) -> list[pd.DataFrame]:
    """The measurement, the prediction and, unless `order` is 0, the limiting slope."""
    means, samples = curve.mean(column), curve.samples
    predicted = layer("dashed", samples, curve.predicted(column), meaning="predicted at this m")
    layers = [measured(samples, means.within(0)), predicted]
    if order and curve.admissible and not curve.jumps:
        ends = samples[[0, -1]]
        line = means.estimate[-1] * (ends / ends[-1]) ** -curve.limit(order)
        layers.append(layer("dotted", ends, line, meaning=_LIMITING_SLOPE))
    return layers


def _against_m(name: str, caption: str, *layers: pd.DataFrame, **options: Any) -> list[Chart]:
    """A chart of measurements against m; none if there is nothing to draw."""
    known = [rows.dropna(subset="y") for rows in layers]
    if not any(map(len, known)):
        return []
    key = " Points are measured, with 95% intervals."
    return [chart(name, caption + key, *known, x_label=SAMPLES, log_x=True, **options)]


def slope_chart(name: str, curves: Sequence[Curve]) -> list[Chart]:
    """The slope between neighbouring sizes, which shows how far off the limit is."""
    layers = []
    for curve in (curve for curve in curves if len(curve) > 1):
        means, labels = curve.mean("sup"), {"series": curve.series, "panel": panel(curve, "sup")}
        middles, slopes = local_slopes(curve.samples, means.estimate, means.mcse, dof=means.dof)
        predicted = local_slopes(curve.samples, curve.predicted("sup"), 0.0)[1].estimate
        layers += [
            measured(middles, slopes, **labels),
            layer("dashed", middles, predicted, meaning="predicted at this m", **labels),
            layer(
                "dotted", curve.samples[[0, -1]], -curve.limit(), meaning=_LIMITING_SLOPE, **labels
            ),
        ]
    caption = "Local slopes: of log error on log m, between neighbouring sample sizes."
    return _against_m(name, caption, *layers, y_label="Local slope", share_y=True)


def region_chart(curves: Sequence[Curve]) -> list[Chart]:
    """The interior against the boundary, for the slowest admissible schedule of each group."""
    slowest: dict[str, Curve] = {}
    for curve in curves:
        if curve.admissible and not curve.limit() >= slowest.setdefault(curve.group, curve).limit():
            slowest[curve.group] = curve
    layers = []
    for curve in slowest.values():
        problem = curve.cell.problem
        smooth = isinstance(problem, Manufactured) and problem.smoothness == "smooth"
        for region, order in (("boundary", 1), ("interior", 2 if smooth else 1)):
            own = _error_layers(curve, region, order)
            layers += [rows.assign(series=region, panel=curve.name) for rows in own]
    caption = (
        "The sup error on the faces of the box and in its interior, under the slowest admissible "
        "schedule. The bias is of order b on the faces and at a kink, and of order b² where the "
        "values are smooth."
    )
    return _against_m("regions", caption, *layers, y_label="Mean sup error of J", log_y=True)
