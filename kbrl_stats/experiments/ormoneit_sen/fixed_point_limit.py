"""The abstract's claim: the fitted fixed point, not only one backup, is Gaussian in the limit.

Each replicate fits Q̂ to m transitions of each action. At a fixed bandwidth Q̂ tends to Q_b, the
fixed point of the smoothed operator. Where optimal actions are unique, √m·(Q̂ − Q_b) must be
normal with mean 0, and with the variance of one backup carried through the fixed point.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Chart, Check, Design, Finding
from kbrl_stats.diagnostics.limits import Approach, Departure, excess_check
from kbrl_stats.experiments.assertions import Mean, control, departures, finding
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import smoothing_of
from kbrl_stats.experiments.evaluation import Evaluation
from kbrl_stats.experiments.exhibits import anchors, place, state_axis
from kbrl_stats.experiments.ormoneit_sen.claims import FIXED_POINT
from kbrl_stats.experiments.ormoneit_sen.limit_law import (
    FitStudy,
    Margin,
    Points,
    Statistics,
    fitted_q,
    limiting_q,
    scaled_variance,
    solver_doubts,
    tied_actions,
)
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.theory.backup import version_error
from kbrl_stats.theory.backup_law import (
    optimal_kurtosis,
    shape_allowance,
    variance_allowance,
)
from kbrl_stats.theory.fixed_point import Predictor, fixed_point_covariance


@dataclass(frozen=True, kw_only=True)
class FixedPointLimit(FitStudy):
    """The Gaussian limit of the fitted action values, against the variance carried through.

    Parameters
    ----------
    points : about how many states, spread over the box; three of them are judged
    variance_margin : on measured over predicted variance, less one
    mean_margin : on the mean of Q̂ − Q_b, in predicted standard deviations
    """

    points: Points = 9
    variance_margin: Margin = 0.2
    mean_margin: Margin = 0.25

    claims: ClassVar = (FIXED_POINT,)
    analysis_only: ClassVar = FitStudy.analysis_only | {"variance_margin", "mean_margin"}
    design: ClassVar = Design(
        "Whether the Gaussian limit of one backup carries over to the fixed point.",
        r"The law of $\sqrt{m}\,(\hat{Q}_a(x) - Q_{b,a}(x))$ at a fixed bandwidth.",
        "At three states: the shape, mean and variance of the best action's value, and the "
        "variance of its lead over the next, against predictions from the model.",
    )

    def prepare(self, cell: Cell) -> Evaluation:
        return Evaluation.at(cell.problem.evaluation_points(self.points), limiting_q(cell))

    def statistics(self, outcome: Outcome) -> Statistics:
        q, limit = fitted_q(outcome), outcome.prepared
        return {
            f"Q̂ at {place(outcome.cell.problem, limit.states[i])}": q[:, i, limit.q[i].argmax()]
            for i in anchors(limit.states)
        }

    def findings(self, family: Outcomes) -> list[Finding]:
        largest = family[-1]
        problem, smoothing = largest.cell.problem, smoothing_of(largest.cell)
        normal, folded = self.all_normal(largest)
        controls = [folded]
        charts = [self.quantiles_by_size(family, normal[0].subject), self.shape_chart(family)]
        if smoothing is None or problem.horizon is not None:
            by_size = [departures(self.all_normal(one)[0], None) for one in family]
            remark = (
                "The variance is predicted for KBRL on uniform starts with no horizon: here only "
                "the shape is judged."
            )
        else:
            states, solved = largest.prepared.states, problem.smoothed_solutions(*smoothing)[0]
            predicted = fixed_point_covariance(problem, *smoothing, states)
            predictor = Predictor(solved, problem.to_unit(states))
            kurtosis = optimal_kurtosis(problem, solved[0], states[anchors(states)])
            by_size = [self._departures(one, predicted, predictor, kurtosis) for one in family]
            controls.append(control("Twice the variance", self._variances(largest, 2 * predicted)))
            figure, remark = _variance_exhibits(largest, predictor.one_step, predicted[0])
            charts.append(figure)
        approach = Approach(family.samples, by_size)
        doubts = solver_doubts(largest) + (_tie_doubts(largest.prepared) or approach.doubts)
        remarks = [approach.remark, remark]
        return [
            finding(
                FIXED_POINT,
                approach.checks,
                controls,
                charts=charts,
                remarks=remarks,
                doubts=doubts,
            )
        ]

    def _departures(
        self, outcome: Outcome, predicted: Floats, predictor: Predictor, kurtosis: Floats
    ) -> list[Departure]:
        """Finite m is allowed what one backup is, and twice the maximum's bias in deviations."""
        samples, at = outcome.cell.samples, anchors(outcome.prepared.states)
        deviations = np.sqrt(np.einsum("iaia->ia", predicted[0])[at] / samples)
        biases = predictor.bias(samples).later_maxima[at]
        maxima = 2 * float((biases[deviations > 0] / deviations[deviations > 0]).max(initial=0))
        # The ratio's own bias is of one backup's order, but adds up over the steps to come.
        steps = 1 / (1 - outcome.cell.problem.discount)
        shape, variance = shape_allowance(kurtosis, samples), variance_allowance(kurtosis, samples)
        return [
            *departures(self.all_normal(outcome)[0], maxima + shape),
            *departures(self._centred(outcome, predicted[0]), maxima + np.sqrt(steps) * shape),
            *departures(self._variances(outcome, predicted), maxima + variance),
        ]

    def _centred(self, outcome: Outcome, predicted: Floats) -> list[Mean]:
        limit, margin = outcome.prepared, self.mean_margin
        errors, means = fitted_q(outcome) - limit.q, []
        for i in anchors(limit.states):
            best = limit.q[i].argmax()
            deviation = np.sqrt(predicted[i, best, i, best] / outcome.cell.samples) or np.nan
            where = place(outcome.cell.problem, limit.states[i])
            quantity = f"Mean of Q̂ − Q_b at {where}, in deviations"
            values, slack = errors[:, i, best] / deviation, limit.error / deviation
            means.append(Mean(quantity, values, low=-margin, high=margin, slack=slack))
        return means

    def _variances(self, outcome: Outcome, predicted: Floats) -> list[Check]:
        """The actions share most of their error, so their difference is a test of its own."""
        q, limit, checks = fitted_q(outcome), outcome.prepared, []
        for i in anchors(limit.states):
            best, *others = np.eye(q.shape[2])[np.argsort(-limit.q[i], kind="stable")]
            contrasts = {"Q̂": best} | ({"the lead": best - others[0]} if others else {})
            for name, weights in contrasts.items():
                found = scaled_variance(q[:, i] @ weights, outcome)
                versions = predicted[:, i][:, :, i] @ weights @ weights
                where = place(outcome.cell.problem, limit.states[i])
                quantity = f"Relative excess variance of {name} at {where}"
                check, moved = excess_check(
                    quantity, found, versions, versions[0], self.variance_margin
                )
                checks.append(replace(check, slack=version_error(moved)))
        return checks


def _tie_doubts(limit: Evaluation) -> list[str]:
    """A boundary between actions is harmless. Ties on much of the box are not."""
    tied = tied_actions(limit).sum(axis=1) > 1
    if tied.mean() <= 0.5:
        return []
    return [
        f"The reference cannot tell the best actions apart at {tied.sum()} of {len(tied)} states, "
        "so the optimal actions may not be unique. If they tie, use the kind fixed-point-ties; "
        "if not, raise the problem's reference_cells and reference_draws."
    ]


def _variance_exhibits(
    outcome: Outcome, one_backup: Floats, predicted: Floats
) -> tuple[Chart, str]:
    """The best action's variance beside its prediction and one backup's: a chart, and a remark."""
    states = outcome.prepared.states
    each, best = np.arange(len(states)), outcome.prepared.q.argmax(axis=1)
    found = scaled_variance(fitted_q(outcome)[:, each, best], outcome)
    carried, one_step = predicted[each, best, each, best], one_backup[each, best]
    positions, x_label = state_axis(outcome.cell.problem, states)
    figure = chart(
        "variance",
        f"The variance of the best action's value at m = {outcome.cell.samples:,}, with 95% "
        "intervals.",
        measured(positions, found, "points", series="measured"),
        layer("dashed", positions, carried, series="carried through the fixed point"),
        layer("dotted", positions, one_step, series="one backup alone"),
        x_label=x_label,
        y_label="m × variance",
    )
    i = anchors(states)[1]
    remark = (
        f"At {place(outcome.cell.problem, states[i])}, the variance is {found[i]} divided by m. "
        f"Carried through the fixed point the prediction is {carried[i]:.3g}; one backup alone "
        f"gives {one_step[i]:.3g}."
    )
    return figure, remark
