"""A study's cells as methods in scenarios, and the table and charts that set them side by side.

A *method* is an estimator with its settings, and a *scenario* is a problem with a sample size.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.charts import chart, layer, lollipops, measured
from kbrl_stats.diagnostics.findings import Chart, Table
from kbrl_stats.diagnostics.montecarlo import Estimate, mean, proportion, ratio
from kbrl_stats.diagnostics.performance import covers, widths
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.exhibits import SAMPLES, noted, table
from kbrl_stats.experiments.outcomes import (
    Outcome,
    Outcomes,
    describe,
    method_name,
    of_the_estimator,
    varying,
)

#: Each cell's measures, by name.
Found = Mapping[Outcome, Mapping[str, Estimate]]

TITLES = {
    "sup_error": "Sup error of Q",
    "l2_error": "L₂ error of Q",
    "l1_error": "L₁ error of Q",
    "abs_gain_error": "Error of the gain",
    "policy_loss": "Policy loss",
    "first_step_loss": "Loss from the first decision",
    "bias": "Bias",
    "empirical_se": "Empirical standard error",
    "rmse": "RMSE",
    "coverage": "Coverage",
    "width": "Width",
    "width_over_oracle": "Width over the oracle's",
    "unbounded": "Share of infinite intervals",
}
#: With more problems than this, one lollipop plot replaces their curves against the sample size.
_MOST_CURVES = 4


class Methods:
    """`outcomes` are named by their method, and grouped into `scenarios` and `problems`."""

    def __init__(self, outcomes: Outcomes) -> None:
        tuning = [axis for axis in varying(outcomes.cells) if of_the_estimator(axis)]
        #: The axes on which the scenarios differ.
        self.factors = varying(outcomes.cells, tuning)
        self.outcomes = Outcomes(
            replace(one, name=describe(one.cell, axes))
            for one, axes in zip(outcomes, _method_axes(outcomes.cells), strict=True)
        )
        self.scenarios = [
            Outcomes(each, each.name or describe(each[0].cell, ["samples"]))
            for each in self.outcomes.along(*tuning)
        ]
        self.problems = self.outcomes.along("samples", *tuning)
        self._scenario_of = {one: each.name for each in self.scenarios for one in each}
        #: So that a method has one colour in every chart.
        self.order = tuple(dict.fromkeys(one.name for one in self.outcomes))

    def keys(self, outcome: Outcome) -> dict[str, str]:
        """The columns that say which cell a row is of."""
        return {"scenario": self._scenario_of[outcome], "method": outcome.name}

    def records(self, found: Found) -> pd.DataFrame:
        """A row for each cell and measure, with its `keys` and its 95% interval."""
        return pd.DataFrame(
            one.record(name, estimate, **estimate.limits(), n=len(one.rows), **self.keys(one))
            for one, measures in found.items()
            for name, estimate in measures.items()
        )

    def ranking(self, found: Found, measure: str, words: str) -> str:
        """Which method has the least of a measure, in the last scenario and in the others."""

        def ranked(scenario: Outcomes) -> list[Outcome]:
            known = scenario.where(lambda one: np.isfinite(found[one][measure].estimate))
            return sorted(known, key=lambda one: found[one][measure].estimate)

        last = self.scenarios[-1]
        if not ranked(last):
            return f"At {last.name}, no method has a finite {words}."
        best, *others = ranked(last)
        if not others:
            return f"At {last.name}, the {words} of “{best.name}” is {found[best][measure]}."
        text = (
            f"At {last.name}, “{best.name}” has the least measured {words}, "
            f"{found[best][measure]}. Next is “{others[0].name}”, with {found[others[0]][measure]}."
        )
        if len(self.scenarios) == 1:
            return text
        wins = sum(one.name == best.name for each in self.scenarios for one in ranked(each)[:1])
        return f"{text} “{best.name}” leads in {wins} of the {len(self.scenarios)} scenarios."

    def table(self, name: str, caption: str, found: Found, timings: Sequence[str]) -> Table:
        """A row for each cell, with its measures and then its timings."""
        rows = (
            {**self.keys(one), **found[one]} | {timing: _seconds(one, timing) for timing in timings}
            for scenario in self.scenarios
            for one in scenario
        )
        shown = table(name, caption, rows)
        last = [column for column in shown.data if column not in timings] + list(timings)
        return replace(shown, data=shown.data[last])

    def charts(
        self, name: str, found: Found, label: str, aims: Mapping[str, float] | None = None
    ) -> Iterator[Chart]:
        """A panel for each measure. `aims` are the values that some would ideally have."""
        aims = aims or {}
        if len(set(self.outcomes.samples)) == 1 or len(self.problems) > _MOST_CURVES:
            caption = "Each measure, with 95% intervals."
            yield self.lollipops(name, caption, self.records(found), "scenario", label, aims)
            return
        for number, problem in enumerate(self.problems, 1):
            curves = pd.concat(
                measured(
                    curve.samples,
                    [found[one][measure] for one in curve],
                    series=curve[0].name,
                    panel=_title(measure),
                )
                for curve in problem.along("samples")
                for measure in found[curve[0]]
                if all(measure in found[one] for one in curve)
            )
            yield chart(
                f"{name}-{number}" if problem.name else name,
                noted("Each measure against the sample size, with 95% intervals.", problem.name),
                curves,
                *(layer("hline", y=y, panel=TITLES[of], series="ideal") for of, y in aims.items()),
                x_label=SAMPLES,
                y_label=label,
                log_x=True,
                log_y=not aims and bool((curves["low"] > 0).all()),
                order=self.order,
            )

    def lollipops(
        self,
        name: str,
        caption: str,
        rows: pd.DataFrame,
        category: str,
        x_label: str,
        aims: Mapping[str, float] | None = None,
    ) -> Chart:
        """A panel for each measure, with a stem for each method from the measure's aim, or 0."""
        layers = []
        for measure, own in rows.groupby("measure", sort=False):
            aim, panel = (aims or {}).get(str(measure), 0.0), _title(str(measure))
            layers.append(lollipops(own[category], own, aim, series=own["method"], panel=panel))
            layers.append(layer("vline", x=aim, panel=panel, series="ideal" if aim else ""))
        return chart(name, caption, *layers, x_label=x_label, y_label="", order=self.order)


def spellings(cells: Sequence[Cell]) -> dict[str, str]:
    """Each method's name, by that name and by its spelling in the keys of a study file."""
    found: dict[str, str] = {}
    for cell, axes in zip(cells, _method_axes(cells), strict=True):
        given = [axis for axis in axes[1:] if cell.labels.get(axis) is not None]
        settings = (f"{axis.rpartition('.')[2]} = {cell.labels[axis]}" for axis in given)
        name = describe(cell, axes)
        found |= {name: name, ", ".join([method_name(cell), *settings]): name}
    return found


def interval_measures(low: Floats, high: Floats) -> dict[str, Estimate]:
    """Of limits less the truth, (replicates, points). The width is that of the finite intervals."""
    each = widths(low, high)
    finite = np.isfinite(each)
    return {
        "coverage": mean_share(covers(low, high, 0.0).mean(axis=1)),
        "width": ratio(each.sum(axis=1, where=finite), finite.sum(axis=1)).within(0),
        "unbounded": mean_share((~finite).mean(axis=1)),
    }


def mean_share(shares: Floats) -> Estimate:
    """The mean of each replicate's share; binomial if they are all or nothing."""
    return proportion(shares) if np.isin(shares, (0, 1)).all() else mean(shares).within(0, 1)


def _title(measure: str) -> str:
    return TITLES.get(measure, measure.replace("_", " "))


def _seconds(outcome: Outcome, timing: str) -> float:
    """To two digits, which is all that a clock repeats."""
    return float(f"{outcome.seconds(timing):.2g}")


def _method_axes(cells: Sequence[Cell]) -> list[list[str]]:
    """What names each cell's method: its estimator, and the settings of it that the grid varies."""
    estimators = [method_name(cell) for cell in cells]
    varied = {
        name: varying([cell for cell, its in zip(cells, estimators, strict=True) if its == name])
        for name in set(estimators)
    }
    return [["estimator", *filter(of_the_estimator, varied[name])] for name in estimators]
