"""Theorem 5 carried through the fixed point.

With Ĵ^π the fit under the fixed policy π = π_b, Ĵ − Ĵ^π = (I − αP̂_π)⁻¹(max_a Q̂_a − Q̂_π) exactly.
The prediction puts P_b for P̂_π, and Theorem 5's bias of one backup of J_b for the last factor.
It leaves out the noise that reaches the action gaps through later steps, a share of order b^d.

Here π_b is greedy for the smoothed fixed point, J_b is its value and P_b its chain. Each replicate
makes both fits to one sample. Averaged over the states, the prediction over the mean of Ĵ − Ĵ^π
must be within a margin of 1. One backup's bias, not carried through, is the control.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Count, Number
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Design, Table
from kbrl_stats.diagnostics.limits import Approach
from kbrl_stats.diagnostics.montecarlo import Estimate, by_replicate, mean, ratio
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.assertions import Mean, control, departures, finding
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import (
    require_choice,
    require_no_horizon,
    require_theory,
    window_size,
)
from kbrl_stats.experiments.exhibits import coordinate, noted, table
from kbrl_stats.experiments.ormoneit_sen.claims import FIXED_POINT_MAX_BIAS
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.problems.model import chosen
from kbrl_stats.theory.backup import kernel_mass, version_error
from kbrl_stats.theory.backup_law import optimal_kurtosis, variance_allowance
from kbrl_stats.theory.fixed_point import Predictor
from kbrl_stats.theory.kept import kept, once, smoothing_key
from kbrl_stats.theory.tabulated import Tabulated, has_fixed_point
from kbrl_stats.transitions import Transitions


@dataclass(frozen=True, eq=False)
class CarriedBias:
    """Q_b's table, the states that are evaluated, and columns of theory there.

    `share` is the order of what the prediction leaves out, and `finite` that of what m adds.
    """

    q: Floats
    states: Floats
    columns: dict[str, ArrayLike]
    share: float
    finite: float


@dataclass(frozen=True, kw_only=True)
class FixedPointMaxBias(Experiment):
    """The bias that the maximum adds to the fixed point, against Theorem 5 carried through it.

    Parameters
    ----------
    points : about how many states are evaluated
    margin : how far prediction over measurement may be from 1, averaged over the states. Cells
        that differ only in m are judged at the largest.
    """

    points: Annotated[int, Count(at_most=10_000)] = 41
    margin: Annotated[float, Number(above=0, below=1)] = 0.1

    claims: ClassVar = (FIXED_POINT_MAX_BIAS,)
    analysis_only: ClassVar = frozenset({"margin"})
    design: ClassVar = Design(
        aims="To test whether Theorem 5, applied at every step, predicts the bias that the "
        "maximum adds to KBRL's fixed point.",
        estimands=r"$E[\hat J(x) - \hat J^{\pi_b}(x)]$: the fit, less the fit to the same sample "
        "with the policy held at the model's smoothed optimum. Smoothing bias and most of the "
        "noise cancel in this difference.",
        measures="The prediction from the model over the measured mean, averaged over evenly "
        "spread states, and both as functions of the state.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        for cell in cells:
            require_theory(cell)
        require_choice(cells)
        require_no_horizon(cells)
        if not all(has_fixed_point(cell.problem) for cell in cells):
            raise InputError("This study tabulates Q_b, so it needs at most six dimensions.")

    def prepare(self, cell: Cell) -> CarriedBias:
        problem, smoothing = cell.problem, require_theory(cell)
        states = problem.evaluation_points(self.points)
        key = ("fixed-point-max-bias", smoothing_key(*smoothing), self.points)

        def shared() -> tuple[list[Predictor], Floats, Floats]:
            solved, centre = problem.smoothed_solutions(*smoothing), problem.evaluation_points(1)
            return (
                [Predictor(each, problem.to_unit(states)) for each in solved],
                Tabulated.of(problem, problem.smoothed_q(*smoothing)).values,
                optimal_kurtosis(problem, solved[0][0], centre),
            )

        def predict() -> dict[str, Floats]:
            predictors, q, kurtosis = once(problem, repr(key), shared)
            biases, best = [one.bias(cell.samples) for one in predictors], predictors[0].q.argmax(1)
            versions = np.array([chosen(later, best) + last for later, last in biases])
            return {"q": q, "kurtosis": kurtosis, "versions": versions, "last": biases[0][1]}

        found = kept(problem, (*key, cell.samples), predict)
        columns: dict[str, ArrayLike] = {
            "x": states[:, 0],
            "predicted": found["versions"][0],
            "one_step": found["last"],
            "slack": version_error(found["versions"].mean(axis=1)),
        }
        share = float(kernel_mass(problem, *smoothing, problem.evaluation_points(1))[0])
        finite = np.sqrt(variance_allowance(found["kurtosis"], cell.samples))
        return CarriedBias(found["q"], states, columns, share, finite)

    def measure(
        self, cell: Cell, data: Transitions, prepared: CarriedBias, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        policy, states = Tabulated(cell.problem, prepared.q).greedy, prepared.states
        fit, held = cell.fitted(data, rng), cell.estimator.evaluate(data, policy)
        return {
            **prepared.columns,
            "bias": fit.value(states) - chosen(held.q(states), policy(states)),
            "solver_error": fit.error_bound + held.error_bound,
        }

    def analyse(self, outcomes: Outcomes) -> Analysis:
        families = outcomes.along("samples")
        judged = [family[-1] for family in families]
        one_step = [self._matches(outcome, "one_step") for outcome in judged]
        approaches = [(family, self._approach(family)) for family in families]
        carried = finding(
            FIXED_POINT_MAX_BIAS,
            [approach.checks for _, approach in approaches],
            [control("The bias of one backup, not carried through", one_step)],
            charts=[_map(judged), _trend(families, self.margin)],
            tables=[_table(outcomes)],
            remarks=[
                *map(_remark, judged),
                *(noted(approach.remark, family.name) for family, approach in approaches),
            ],
            doubts=[doubt for each in approaches for doubt in self._doubts(*each)],
        )
        summary = pd.DataFrame(
            outcome.record(measure, found)
            for family in families
            for outcome in family
            for measure, found in _measures(outcome).items()
        )
        return Analysis(summary, (carried,))

    def _approach(self, family: Outcomes) -> Approach:
        by_size = [
            departures(self._matches(one, "predicted"), one.prepared.finite + one.prepared.share)
            for one in family
        ]
        return Approach(family.samples, by_size)

    def _doubts(self, family: Outcomes, approach: Approach) -> list[str]:
        predicted, doubts = family[-1].prepared, approach.doubts
        if family[-1].cell.problem.discount <= self.margin:
            return [
                "At so small a discount the bias of one backup is within the margin too, so the "
                "design cannot tell the two apart. Use the kind max-bias, or narrow the margin."
            ]
        if doubts and predicted.share > self.margin / 2:
            doubts.append(
                f"The kernel holds {predicted.share:.0%} of the samples, and the prediction leaves "
                "out terms of that order at any m. Narrow the bandwidth, and raise m to match."
            )
        return doubts

    def _matches(self, outcome: Outcome, prediction: str) -> Mean:
        rows = outcome.rows
        with np.errstate(divide="ignore", invalid="ignore"):
            slack = (rows["slack"] + rows["solver_error"]).mean() / rows["predicted"].mean()
        return Mean(
            f"{prediction.replace('_', '-')} / measured bias: {outcome.name}",
            outcome.matrix(prediction).mean(axis=1),
            against=outcome.matrix("bias").mean(axis=1),
            low=1 - self.margin,
            high=1 + self.margin,
            slack=float(slack),
        )


def _measures(outcome: Outcome) -> dict[str, Estimate]:
    """Each is averaged over the states."""
    bias, predicted, one_step = (
        outcome.matrix(column).mean(axis=1) for column in ("bias", "predicted", "one_step")
    )
    return {
        "measured": mean(bias),
        "predicted": Estimate(predicted.mean(), 0.0),
        "one_step": Estimate(one_step.mean(), 0.0),
        "predicted_over_measured": ratio(predicted, bias),
        "one_step_over_measured": ratio(one_step, bias),
    }


def _remark(outcome: Outcome) -> str:
    found = _measures(outcome)
    return (
        f"With {outcome.name}, the maximum adds {found['measured']} to the value. The prediction "
        f"is {found['predicted'].estimate:.3g}, of which the last backup makes "
        f"{found['one_step'].estimate:.3g}."
    )


def _map(outcomes: Sequence[Outcome]) -> Chart:
    layers = []
    for outcome in outcomes:
        panel, columns = outcome.name, ["bias", "predicted", "one_step"]
        rows = outcome.rows.groupby(["replicate", "x"], as_index=False)[columns].mean()
        theory = rows.groupby("x")[columns].first()
        bias = mean(by_replicate(rows, "bias"))
        layers += [
            measured(theory.index, bias, "points", series="measured", panel=panel),
            layer("line", theory.index, theory["predicted"], series="predicted", panel=panel),
            layer("dotted", theory.index, theory["one_step"], series="one backup", panel=panel),
        ]
    caption = (
        "The bias that the maximum adds to the fitted value at the largest m, with 95% intervals, "
        "beside Theorem 5 for one backup and carried through the fixed point. The states of one "
        "panel share their samples."
    )
    labels = {"x_label": coordinate(outcomes[0].cell.problem), "y_label": "Bias of the value"}
    return chart("fixed-point-max-bias", caption, *layers, **labels)


def _trend(families: Sequence[Outcomes], margin: float) -> Chart:
    layers = [
        measured(
            [window_size(cell) for cell in family.cells],
            [_measures(outcome)["predicted_over_measured"] for outcome in family],
            series=family.name,
        )
        for family in families
    ]
    return chart(
        "fixed-point-max-bias-trend",
        "Prediction over measurement, with 95% intervals, between the lines of the margin.",
        *layers,
        layer("hline", y=1.0),
        layer("hline", y=[1 - margin, 1 + margin], series="margin"),
        x_label="m·b^d",
        y_label="Predicted / measured",
        log_x=True,
    )


def _table(outcomes: Outcomes) -> Table:
    rows = []
    for family in outcomes.named(["samples"]).along("samples"):
        for outcome in family:
            found = _measures(outcome)
            rows.append(
                {
                    "cell": outcome.name,
                    "m": outcome.cell.samples,
                    "one backup": found["one_step"].estimate,
                    "predicted": found["predicted"].estimate,
                    "measured": found["measured"],
                    "predicted / measured": found["predicted_over_measured"],
                }
            )
    caption = "The bias that the maximum adds to the value, averaged over the states."
    return table("fixed-point-max-bias", caption, rows)
