"""The corrections of the maximum, applied at every step of the fixed point.

Each replicate fits plain KBRL and every correction to one sample. At evenly spread states it
records the error of each fit's value Ĵ, and the loss J* − V^π̂ of following its policy π̂. The
paper makes no claim here, so the study gives no verdict: it says where a correction pays.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Choice, Count
from kbrl_stats.diagnostics.findings import Analysis, Design
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import require_choice, require_no_horizon, require_theory
from kbrl_stats.experiments.evaluation import Evaluation
from kbrl_stats.experiments.ormoneit_sen.tradeoff import (
    Fractions,
    Tradeoff,
    at_gap,
    by_method,
    methods,
    require_halves,
)
from kbrl_stats.experiments.outcomes import Outcomes
from kbrl_stats.transitions import Transitions

_GAP_AXIS = "problem.gap"


class Truths(NamedTuple):
    """At the same states: what the value estimates, and Q*, against which a policy loses."""

    target: Evaluation
    optimal: Evaluation


@dataclass(frozen=True, kw_only=True)
class FixedPointCorrections(Experiment):
    """What each correction of the maximum does to the fixed point and to its policy.

    Charts run along the axis "problem.gap", where the grid has it.

    Parameters
    ----------
    fractions : of Theorem 5's bias that the plug-in corrections subtract
    target : "smoothed" for J_b, which leaves out the smoothing bias, or "optimal" for J*
    points : about how many states are evaluated
    """

    fractions: Fractions = (0.5, 1.0)
    target: Annotated[str, Choice(("smoothed", "optimal"))] = "smoothed"
    points: Annotated[int, Count(at_most=10_000)] = 21

    design: ClassVar = Design(
        aims="To find when a correction of the maximum pays at the fixed point, where the bias "
        "of every step accumulates: the question that Section 6 leaves open.",
        estimands=r"The value at evenly spread states: $J_b$, the fixed point of the smoothed "
        r"operator, or $J^*$ if the settings say so.",
        measures=r"Bias, variance, mean squared error and the policy's loss $J^* - V^{\hat\pi}$, "
        "averaged over the states; and fits that do not converge. All methods see the same "
        "samples, so comparisons are paired.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        for cell in cells:
            require_theory(cell)
        require_choice(cells)
        require_no_horizon(cells)
        require_halves(cells)

    def prepare(self, cell: Cell) -> Truths:
        optimal = Evaluation.spread(cell.problem, self.points)
        if self.target == "optimal":
            return Truths(optimal, optimal)
        smoothed = cell.problem.smoothed_q(*require_theory(cell))
        return Truths(Evaluation.at(optimal.states, smoothed), optimal)

    def measure(
        self, cell: Cell, data: Transitions, prepared: Truths, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        (target, optimal), chosen = prepared, methods(self.fractions)
        plain, states = cell.estimator.fit(data), target.states
        fits = [plain.corrected(*method) for method in chosen.values()]
        # A corrected value is not the largest Q̂, which is what `value_errors` takes.
        errors = np.ravel([fit.value(states) - target.value for fit in fits])
        losses = np.ravel(
            [optimal.value - cell.problem.policy_value(fit.policy)(states) for fit in fits]
        )
        return {
            "method": np.repeat(list(chosen), len(states)),
            "point": np.tile(np.arange(len(states)), len(fits)),
            "error": errors,
            "squared_error": errors**2,
            "policy_loss": losses.round(12),  # at ties, only rounding
            "failed": np.repeat([not fit.converged for fit in fits], len(states)),
        }

    def analyse(self, outcomes: Outcomes) -> Analysis:
        panels = [
            [at_gap(one, one.cell.problem.gap, one.rows) for one in family]
            for family in outcomes.named([_GAP_AXIS]).along(_GAP_AXIS)
        ]
        tradeoff = Tradeoff(panels, "fixed-point-corrections")
        corrections, paired = tradeoff.corrections, "Paired 95% intervals."
        bias = "The bias of the value, averaged over states. 95% intervals."
        helps = f"A correction helps below 0. {paired}"
        return Analysis(
            tradeoff.summary(),
            charts=(
                tradeoff.chart("bias", bias, tradeoff.methods),
                tradeoff.chart("mse_ratio", f"A correction pays below 1. {paired}", corrections),
                tradeoff.chart("policy_loss_change", helps, corrections),
            ),
            tables=(
                tradeoff.when_it_pays(),
                tradeoff.table("The fixed point's value J, by method.", tradeoff.conditions),
            ),
            remarks=(*tradeoff.remarks(), _policy_remark(tradeoff), _failure_remark(tradeoff)),
        )


def _policy_remark(tradeoff: Tradeoff) -> str:
    signs = list(tradeoff.signs("policy_loss_change").values())
    return (
        f"Of {len(signs)} paired comparisons of policy loss, a correction decisively lowers it "
        f"in {signs.count(-1)} and raises it in {signs.count(1)}."
    )


def _failure_remark(tradeoff: Tradeoff) -> str:
    failed = np.vstack([by_method(one, "failed")[..., 0] for one in tradeoff.conditions])
    if not failed.any():
        return f"All {len(failed):,} fits of each method converged."
    each = zip(tradeoff.methods, failed.sum(axis=0), strict=True)
    counts = ", ".join(f"{method} {times:.0f}" for method, times in each if times)
    return (
        f"Of {len(failed):,} fits of each method, these did not converge: {counts}. They stay in "
        "every measure, with the values that they returned."
    )
