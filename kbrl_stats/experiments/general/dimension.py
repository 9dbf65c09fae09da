"""The curse of dimensionality: KBRL beside Rust's operator, which knows the density (Section 5).

Each method is fitted to m transitions per action in each dimension d, and its mean squared error
of Q is measured. Its rate is the slope of log RMSE on log m, at the best bandwidth of those tried
for each d and m. As m grows that slope tends to −1/2 with a known density, and to −2/(d + 4) for
regression on twice differentiable means. The study reports the rates, and gives no verdict.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Count, Number
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Design
from kbrl_stats.diagnostics.montecarlo import Estimate, mean
from kbrl_stats.diagnostics.slopes import slope
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import require_sizes
from kbrl_stats.experiments.evaluation import Evaluation, gain_errors
from kbrl_stats.experiments.exhibits import SAMPLES, table
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.experiments.weighting import Over, is_over_box, whereabouts
from kbrl_stats.transitions import Transitions

#: For one method, by dimension: the cell of the best bandwidth at each sample size.
Curves = Mapping[int, Outcomes]

_RMSE = "Root mean squared error of Q"


@dataclass(frozen=True, kw_only=True)
class Dimension(Experiment):
    """The error of Q̂ and its rate of decline, against the dimension of the states.

    Where several bandwidths are tried, each estimator is shown at the one with the least error.
    The error is averaged over `points` fixed uniform states, at least `margin` inside the cube.
    `over` puts them elsewhere, as in the kind "comparison"; for episodes they follow the log.
    Under the average reward the gain's error is measured too.
    """

    points: Annotated[int, Count(at_most=10**6)] = 200
    over: Over = None
    margin: Annotated[float, Number(at_least=0, at_most=0.5)] = 0.0

    average_reward: ClassVar = True
    never_negative: ClassVar = frozenset({"squared_error"})
    design: ClassVar = Design(
        aims="Show how the dimension $d$ slows KBRL, and what a known transition density buys.",
        estimands="$Q^*$ at fixed states.",
        measures="The root mean squared error over states, actions and replicates, and the slope "
        r"of its logarithm on $\log m$.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        require_sizes(cells)

    def slack(self, outcome: Outcome, column: str) -> float:
        if column == "gain_error":
            return outcome.cell.problem.gain_error
        return outcome.prepared.squared_slack(outcome.rows[column].mean())

    def prepare(self, cell: Cell) -> Evaluation:
        if not is_over_box(cell, self.over):
            return Evaluation.for_cell(cell, self.points, self.margin, self.over)
        # Not a grid, whose share of points on the faces would grow with the dimension.
        unit = np.random.default_rng(0).random((self.points, cell.problem.dim))
        states = cell.problem.from_unit(self.margin + (1 - 2 * self.margin) * unit)
        return Evaluation.at(states, cell.problem.q)

    def measure(
        self, cell: Cell, data: Transitions, prepared: Evaluation, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        fit = cell.fitted(data, rng)
        squared = prepared.q_norms(prepared.q_errors(fit)).l2 ** 2
        return {"squared_error": squared, **gain_errors(fit, cell.problem)}

    def analyse(self, outcomes: Outcomes) -> Analysis:
        families = outcomes.by_method("samples", "problem.dim", "bandwidth")
        methods = {family.name: _curves(family) for family in families}
        summary = pd.DataFrame(
            {"method": name, "dim": dim, "samples": one.cell.samples, "measure": measure}
            | {"estimate": found.estimate, "mcse": float(found.mcse)}
            for name, curves in methods.items()
            for dim, curve in curves.items()
            for one in curve
            for measure, found in _measures(one).items()
        )
        rates = (
            {"method": name, "dim": dim, "samples": curve[-1].cell.samples}
            | {"rmse": _rmse(curve[-1]), "slope": _rate(curve)}
            | _measures(curve[-1])
            for name, curves in methods.items()
            for dim, curve in curves.items()
        )
        caption = "The error at the largest sample size, and the slope over all sizes."
        return Analysis(
            summary,
            charts=(_against_dimension(methods), _against_samples(methods)),
            tables=(table("rates-by-dimension", caption, rates),),
            remarks=(
                *(_remark(name, curves) for name, curves in methods.items()),
                *(text for family in families for text in _at_an_end(family)),
                *whereabouts(outcomes.cells, self.over),
            ),
        )


def _rmse(outcome: Outcome) -> Estimate:
    return outcome.mean("squared_error").root()


def _measures(outcome: Outcome) -> dict[str, Estimate]:
    found = {"rmse": _rmse(outcome)}
    if outcome.has("gain_error"):
        found["gain_rmse"] = mean(outcome.rows["gain_error"] ** 2).root()
    return found


def _best(tried: Outcomes) -> Outcome:
    return min(tried, key=lambda one: _rmse(one).estimate)


def _curves(method: Outcomes) -> Curves:
    curves = {
        family[0].cell.problem.dim: Outcomes(map(_best, family.along("bandwidth")))
        for family in method.along("samples", "bandwidth")
    }
    return {dim: curves[dim] for dim in sorted(curves)}


def _rate(curve: Outcomes) -> Estimate:
    errors = curve.mean("squared_error").root()
    return slope(curve.samples, errors.estimate, errors.mcse, dof=errors.dof, weighted=False)


def _remark(name: str, curves: Curves) -> str:
    ends = [
        f"in d = {dim} the slope is {_rate(curve)}, and the "
        f"error at m = {curve[-1].cell.samples:,} is {_rmse(curve[-1])}"
        for dim, curve in curves.items()
        if dim in (min(curves), max(curves))
    ]
    return f"With “{name}”, {'; '.join(ends)}."


def _at_an_end(method: Outcomes) -> Iterator[str]:
    places = []
    for tried in method.along("bandwidth"):
        best = _best(tried).cell
        widths = {cell: cell.schedule(cell.samples) for cell in tried.cells if cell.schedule}
        inner = sorted(widths.values())[1:-1]
        if len(widths) == len(tried) > 1 and widths[best] not in inner:
            places.append((best.problem.dim, best.samples))
    if places:
        yield (
            f"For {method.name}, at (d, m) = {', '.join(map(str, sorted(places)))} the best "
            "bandwidth is the least or the greatest of those tried, so another may do better."
        )


def _against_dimension(methods: Mapping[str, Curves]) -> Chart:
    size = {"panel": "Error at the largest m", "y_label": _RMSE}
    rate = {"panel": "Rate", "y_label": "Slope of log error on log m"}
    layers = []
    for name, curves in methods.items():
        layers += [
            measured(list(curves), [_rmse(c[-1]) for c in curves.values()], series=name, **size),
            measured(list(curves), [_rate(c) for c in curves.values()], series=name, **rate),
        ]
    dims = np.unique([dim for curves in methods.values() for dim in curves])
    return chart(
        "error-against-dimension",
        "Error and rate against dimension, with 95% intervals. The lines are limits as m grows: "
        "−1/2 with a known density, and −2/(d + 4) for regression on twice differentiable means.",
        *layers,
        layer("dashed", dims, -2 / (dims + 4), series="−2/(d + 4)", **rate),
        layer("dotted", dims, -0.5, series="−1/2", **rate),
        x_label="Dimension d",
        y_label="",
    )


def _against_samples(methods: Mapping[str, Curves]) -> Chart:
    return chart(
        "error-against-samples",
        "Root mean squared error against the sample size, with 95% intervals.",
        *(
            measured(curve.samples, [_rmse(one) for one in curve], series=f"d = {dim}", panel=name)
            for name, curves in methods.items()
            for dim, curve in curves.items()
        ),
        x_label=SAMPLES,
        y_label=_RMSE,
        log_x=True,
        log_y=True,
        share_y=True,
    )
