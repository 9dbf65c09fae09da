"""How often a fit's confidence intervals cover the true values, and how wide they are.

Each sample is fitted, and gives an interval for Q*_a(x) at every point, which is a state of a grid
and an action. Coverage is the chance that an interval is bounded and holds the truth. Width is
measured against an oracle, who knows the RMSE of Q̂ at each point and reports Q̂ ± z·RMSE, with z
the normal quantile of the nominal level. Three targets should be met: for the average coverage,
for the coverage at every point, and for the median width over the oracle's.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from kbrl_stats.arguments import Count, Number
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.diagnostics.charts import chart, layer, lollipops, measured, zip_chart
from kbrl_stats.diagnostics.findings import Analysis, Chart, Check, Design, Table
from kbrl_stats.diagnostics.montecarlo import Estimate, exact, mean, proportion
from kbrl_stats.diagnostics.performance import covers, unbounded, widths
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.assertions import Probability
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.evaluation import Evaluation
from kbrl_stats.experiments.exhibits import table
from kbrl_stats.experiments.general.methods import mean_share
from kbrl_stats.experiments.general.targets import against_target
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.experiments.weighting import Over, whereabouts
from kbrl_stats.problems.base import Problem
from kbrl_stats.transitions import Transitions

#: Each scenario's measures, by name.
Measures = Mapping[Outcome, Mapping[str, Estimate]]

_OF_Q = ("coverage", "worst_point", "width_over_oracle", "unbounded")
_OTHERS = ("value", "difference", "mean_value", "gain", "band")
_WIDTHS = {f"{name}_over_oracle": name for name in ("value", "difference")}
_RESAMPLES = 100
_REFERENCE_SHARE = 0.1  # of the RMSE


@dataclass(frozen=True, kw_only=True)
class Coverage(Experiment):
    """Coverage and width of confidence intervals for Q*, with zip plots.

    An estimator's fit needs `q(states)` and `q_interval(states, level)`, whose result has `low`
    and `high`, each (n, M). KBRL's other intervals are measured too, if the fit has them.
    An interval with an infinite limit is `unbounded`: it does not cover, and is the widest.

    Parameters
    ----------
    points
        About how many states are covered. Over the box, the faces and the centre are among them.
    over
        Where they lie, as in the kind "comparison": by default the box, or where a log goes.
    level
        The intervals' nominal level.
    mean_target, point_target
        The least coverage aimed for, on average and at each state and action.
    width_target
        The most that the median width should be, over that of an oracle who knows Q̂'s RMSE.
    """

    points: Annotated[int, Count(at_most=1000)] = 11
    over: Over = None
    level: Annotated[float, Number(above=0, below=1)] = 0.95
    mean_target: Annotated[float, Number(above=0, below=1)] = 0.93
    point_target: Annotated[float, Number(above=0, below=1)] = 0.90
    width_target: Annotated[float, Number(above=0)] = 1.5

    average_reward: ClassVar = True
    never_negative: ClassVar = frozenset({*_OTHERS, "value_width", "difference_width"})
    analysis_only: ClassVar = frozenset({"mean_target", "point_target", "width_target"})
    design: ClassVar = Design(
        aims="Measure whether confidence intervals cover the true values, and at what width.",
        estimands=r"$Q^*_a(x)$ at fixed states; $J^*(x)$; the difference "
        r"between the first two actions; and the mean of $J^*$ over those states.",
        measures="Coverage on average, at the worst point, and at all points at once. The median "
        r"over points of the median width, over that of $\hat Q \pm z\,\mathrm{RMSE}$.",
    )

    def slack(self, outcome: Outcome, column: str) -> float:
        return outcome.prepared.error if column == "truth" else 0.0

    def prepare(self, cell: Cell) -> Evaluation:
        return Evaluation.for_cell(cell, self.points, over=self.over)

    def measure(
        self, cell: Cell, data: Transitions, prepared: Evaluation, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        fit: Any = cell.fitted(data, rng)
        if "q_interval" not in fit.intervals:
            raise InputError("Coverage needs a fit with q_interval(states, level).")
        interval = fit.q_interval(prepared.states, self.level)
        return {
            "position": _positions(cell, prepared),
            "truth": prepared.q.ravel(),
            "estimate": fit.q(prepared.states).ravel(),
            "low": np.ravel(interval.low),
            "high": np.ravel(interval.high),
            "reference_error": prepared.error,
            **(
                self._others(fit, cell.problem, prepared)
                if "value_interval" in fit.intervals
                else {}
            ),
        }

    def _others(self, fit: Any, problem: Problem, truth: Evaluation) -> dict[str, ArrayLike]:
        """The share that each other kind of interval covers; and pointwise errors and widths."""
        states, q, level = truth.states, truth.q, self.level
        band = fit.q_interval(states, level, simultaneous=True)
        found: dict[str, ArrayLike] = {"band": float(_covers(band, q) == 1)}
        if problem.averaged and "gain_interval" in fit.intervals:
            found["gain"] = _covers(fit.gain_interval(level), problem.gain)
        if not problem.averaged and "mean_value_interval" in fit.intervals:
            interval = fit.mean_value_interval(states, level)
            found["mean_value"] = _covers(interval, truth.average(truth.value))
        pointwise = {"value": (fit.value_interval(states, level), fit.value(states), truth.value)}
        if "difference_interval" in fit.intervals and len(fit.actions) > 1:
            interval = fit.difference_interval(states, *fit.actions[:2], level)
            estimate, true = (each[:, 0] - each[:, 1] for each in (fit.q(states), q))
            pointwise["difference"] = (interval, estimate, true)
        for name, (interval, estimate, true) in pointwise.items():
            found[name] = _covers(interval, true)
            found[f"{name}_error"] = (estimate - true).repeat(problem.actions)
            found[f"{name}_width"] = widths(interval.low, interval.high).repeat(problem.actions)
        return found

    def analyse(self, outcomes: Outcomes) -> Analysis:
        found = {one: self._measures(one) for one in outcomes}
        summary = pd.DataFrame(
            one.record(name, estimate, scenario=one.name, **estimate.limits())
            for one, measures in found.items()
            for name, estimate in measures.items()
        )
        return Analysis(
            summary,
            charts=(self._overview(summary), self._zips(outcomes), self._by_point(outcomes)),
            tables=(
                _table("coverage", "Intervals for Q*.", found, _OF_Q),
                _table("other-intervals", "Coverage of the other intervals.", found, _OTHERS),
                _table("other-widths", "Their width over the oracle's.", found, _WIDTHS),
            ),
            remarks=(*self._remarks(outcomes, found), *whereabouts(outcomes.cells, self.over)),
            doubts=tuple(
                f"In {one.name}, the true values are too coarse to judge these intervals."
                for one in outcomes
                if one.prepared.error > _REFERENCE_SHARE * np.mean(_errors(one) ** 2) ** 0.5
            ),
        )

    def _measures(self, outcome: Outcome) -> dict[str, Estimate]:
        covered = _covered(outcome)
        pointwise = proportion(covered)
        measures = {
            "coverage": mean_share(covered.mean(axis=1)),
            "worst_point": pointwise[pointwise.estimate.argmin()],
            "width_over_oracle": self._width(widths(*_limits(outcome)), _errors(outcome)),
            "unbounded": mean(unbounded(*_limits(outcome)).mean(axis=1)),
        }
        for name in filter(outcome.has, _OTHERS):
            measures[name] = mean_share(outcome.matrix(name)[:, 0])
        for measure, name in _WIDTHS.items():
            if outcome.has(f"{name}_width"):
                lengths, errors = outcome.matrix(f"{name}_width"), outcome.matrix(f"{name}_error")
                measures[measure] = self._width(lengths, errors)
        return measures

    def _width(self, lengths: Floats, errors: Floats) -> Estimate:
        """With the bootstrap's error, since the jackknife fails for medians."""
        count = len(lengths)

        def over_oracle(rows: Ints) -> float:
            oracle = 2 * ndtri((1 + self.level) / 2) * np.sqrt((errors[rows] ** 2).mean(axis=0))
            return float(np.median(np.median(lengths[rows], axis=0) / oracle))

        rng = np.random.default_rng(0)
        with np.errstate(invalid="ignore", divide="ignore"):
            resampled = [over_oracle(rng.integers(count, size=count)) for _ in range(_RESAMPLES)]
            error = np.std(resampled, ddof=1) if count > 1 else np.nan
            return Estimate(over_oracle(np.arange(count)), error)

    def _remarks(self, outcomes: Outcomes, found: Measures) -> Iterator[str]:
        def on_average(one: Outcome) -> Check:
            return found[one]["coverage"].check("Coverage", low=self.mean_target)

        def everywhere(one: Outcome) -> list[Probability]:
            return [Probability("Coverage", at, low=self.point_target) for at in _covered(one).T]

        def narrow(one: Outcome) -> Check:
            width = found[one]["width_over_oracle"]
            if width.estimate == np.inf:  # which has no error, and misses any target
                return exact("Width", np.inf, high=self.width_target)
            return width.check("Width", high=self.width_target)

        for aim, target in (
            (f"Average coverage of at least {self.mean_target:.0%}", on_average),
            (f"Coverage of at least {self.point_target:.0%} at every point", everywhere),
            (f"Median width within {self.width_target:g} times the oracle's", narrow),
        ):
            yield against_target(aim, outcomes, target)
        yield (
            "Each target is judged at 95%, allowing for the number of scenarios (Holm). The worst "
            "point's coverage is the least of many estimates, and so lower than its true value; "
            "showing that every point meets its target takes several hundred replicates."
        )
        for one in outcomes:
            if (share := found[one]["unbounded"]).estimate > 0:
                yield (
                    f"In {one.name}, a share {share} of the intervals for Q* have an infinite "
                    "limit. They count as not covering, and the zip plot leaves them out."
                )

    def _overview(self, summary: pd.DataFrame) -> Chart:
        layers = []
        for measure, panel, nominal, target in (
            ("coverage", "Average coverage", self.level, self.mean_target),
            ("worst_point", "Coverage at the worst point", self.level, self.point_target),
            ("width_over_oracle", "Width over the oracle's", 1.0, self.width_target),
        ):
            rows = summary[(summary["measure"] == measure) & np.isfinite(summary["estimate"])]
            layers.append(lollipops(rows["scenario"], rows, nominal, panel=panel))
            layers.append(layer("vline", x=target, panel=panel, series="target"))
        caption = "Each scenario against its targets; stems start at the nominal value."
        if not np.isfinite(summary["estimate"]).all():
            caption += " A width that is not finite has no stem."
        return chart("coverage-overview", caption, *layers, x_label="", y_label="", share_y=True)

    def _zips(self, outcomes: Outcomes) -> Chart:
        intervals = {}
        for one in outcomes:
            rows = one.rows[~unbounded(one.rows["low"], one.rows["high"])]
            intervals[one.name] = tuple(rows[["low", "high", "truth"]].to_numpy().T)
        caption = "Zip plots of the intervals for Q*, over all replicates, states and actions."
        return zip_chart("coverage-zip", caption, intervals, level=self.level)

    def _by_point(self, outcomes: Outcomes) -> Chart:
        layers = []
        for one in outcomes:
            x = _positions(one.cell, one.prepared)
            layers.append(measured(x, proportion(_covered(one)), "points", panel=one.name))
        return chart(
            "coverage-points",
            "Coverage of each state and action.",
            *layers,
            layer("hline", y=self.point_target, series="target"),
            x_label="First coordinate of the state, on the unit cube",
            y_label="Coverage",
            share_y=True,
        )


def _positions(cell: Cell, truth: Evaluation) -> Floats:
    """Each point's first coordinate on the unit cube."""
    return cell.problem.to_unit(truth.states)[:, 0].repeat(cell.problem.actions)


def _covers(interval: Any, truth: ArrayLike) -> float:
    return float(np.mean(covers(interval.low, interval.high, truth)))


def _limits(outcome: Outcome) -> tuple[Floats, Floats]:
    return outcome.matrix("low"), outcome.matrix("high")


def _errors(outcome: Outcome) -> Floats:
    return outcome.matrix("estimate") - outcome.prepared.q.ravel()


def _covered(outcome: Outcome) -> NDArray[np.bool_]:
    """Whether each interval covers, (replicates, points)."""
    return covers(*_limits(outcome), outcome.prepared.q.ravel())


def _table(name: str, caption: str, found: Measures, shown: Collection[str]) -> Table:
    rows = (
        {"scenario": one.name, "replicates": one.rows["replicate"].nunique()}
        | {measure: estimate for measure, estimate in measures.items() if measure in shown}
        for one, measures in found.items()
    )
    return table(name, caption, rows)
