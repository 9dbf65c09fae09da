"""The slope of the error as a function of the schedule's exponent.

Under a bandwidth b = c·m^(−e) in d dimensions, the bias falls as m^(−e) and the noise as
m^(−(1 − d·e)/2). The error therefore vanishes for 0 < e < 1/d, and fastest at e = 1/(d + 2). The
paper's bounds give a narrower range and another optimum. The measured slopes are drawn beside both.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Design
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.curves import Curve, curves_of, slope_table
from kbrl_stats.experiments.ormoneit_sen.convergence import Convergence, summary
from kbrl_stats.experiments.outcomes import Outcomes
from kbrl_stats.theory import rates


@dataclass(frozen=True, kw_only=True)
class ScheduleMap(Convergence):
    """A map of the error's slope over the exponent e of schedules b = c·m^(−e).

    It judges no claim. The settings are those of `Convergence`.
    """

    design: ClassVar = Design(
        aims=r"How the rate of convergence depends on the exponent of $b=c\,m^{-e}$, inside and "
        "outside the range that Lemma 2 admits.",
        estimands=r"The slope of $\log E\|\hat J-J^*\|_\infty$ on $\log m$, for each $e$.",
        measures="Slopes over the upper half of the sizes, with 95% intervals.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        super().check(cells)
        exponents = {None if cell.schedule is None else cell.schedule.exponent for cell in cells}
        if None in exponents or len(exponents) < 2:
            raise InputError(
                "A schedule-map study needs bandwidths with at least two exponents, such as "
                '{constant = 0.5, exponent = 0.2}, and no "auto".'
            )

    def analyse(self, outcomes: Outcomes) -> Analysis:
        curves = sorted(curves_of(outcomes, predict=True), key=_exponent)
        groups: dict[str, list[Curve]] = {}
        for curve in curves:
            groups.setdefault(curve.group, []).append(curve)
        figure = chart(
            "schedule-map",
            "The slope of the sup error against the schedule's exponent, with 95% intervals. "
            "Negative slopes converge. The printed bounds guarantee convergence only in the shaded "
            "range, and are best at Theorem 3's choice; the true limit is best at 1/(d + 2).",
            *(rows.assign(panel=name) for name, own in groups.items() for rows in _layers(own)),
            x_label="Exponent e of the schedule b ∝ m^(−e)",
            y_label="Slope of log sup error of J on log m",
        )
        table = slope_table("schedule-slopes", curves, ["sup"])
        remarks = tuple(_steepest(own) for own in groups.values())
        return Analysis(summary(curves), charts=(figure,), tables=(table,), remarks=remarks)


def _exponent(curve: Curve) -> float:
    assert curve.schedule is not None
    return curve.schedule.exponent


def _layers(curves: Sequence[Curve]) -> list[pd.DataFrame]:
    dim, exponents = curves[0].dim, [_exponent(curve) for curve in curves]
    choice, limit = rates.paper_exponent(dim), rates.admissible_limit(dim)
    printed = np.array([0, choice, limit])
    sharp = np.array([0, rates.best_exponent(dim), 1 / dim, max(1 / dim, *exponents)])
    predicted = [curve.predicted_slope("sup") for curve in curves]
    return [
        measured(exponents, [curve.slope("sup") for curve in curves], "points", series="measured"),
        layer("dashed", exponents, predicted, series="predicted at these m").dropna(subset="y"),
        layer("line", sharp, -rates.sharp_exponent(sharp, dim), series="true limit"),
        layer("dotted", printed, -rates.printed_exponent(printed, dim), series="printed bounds"),
        layer("vspan", x_low=0.0, x_high=limit, series="admissible by Lemma 2"),
        layer("vline", x=choice, series="Theorem 3's choice"),
    ]


def _steepest(curves: Sequence[Curve]) -> str:
    best = min(curves, key=lambda curve: np.nan_to_num(curve.slope("sup").estimate, nan=np.inf))
    slope, dim = best.slope("sup"), best.dim
    return (
        f"The steepest measured slope is {slope} ({best.name}). "
        f"Theorem 3 chooses e = {rates.paper_exponent(dim):.3g}, Lemma 2 admits e < "
        f"{rates.admissible_limit(dim):.3g}, and the true limit is steepest at "
        f"e = {rates.best_exponent(dim):.3g}."
    )
