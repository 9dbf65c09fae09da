"""The value estimate where actions tie: a maximum of Gaussians is not Gaussian.

Each replicate fits Q̂ to m transitions of each action, and records it at one state where the best
actions tie. For two, Ĵ = (Q̂₁ + Q̂₂)/2 + |Q̂₁ − Q̂₂|/2. If Ĵ and the Q̂ were jointly normal, the
surplus of Ĵ over the mean of the tied Q̂ would be normal too, but its limit is half-normal. The
signed difference Q̂₁ − Q̂₂, which takes no maximum, is the control.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Design, Finding
from kbrl_stats.diagnostics.limits import Approach
from kbrl_stats.diagnostics.montecarlo import jackknife
from kbrl_stats.diagnostics.normality import shape
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.assertions import control, departures, finding
from kbrl_stats.experiments.boundaries import action_boundary
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.evaluation import Evaluation
from kbrl_stats.experiments.exhibits import place
from kbrl_stats.experiments.ormoneit_sen.claims import AT_TIES
from kbrl_stats.experiments.ormoneit_sen.limit_law import (
    FitStudy,
    Statistics,
    fitted_q,
    limiting_q,
    quantile_chart,
    solver_doubts,
    tied_actions,
)
from kbrl_stats.experiments.outcomes import Outcome, Outcomes

VALUE, SURPLUS, DIFFERENCE = "Ĵ", "Ĵ minus the mean of the tied Q̂", "the difference of two tied Q̂"
HALF_NORMAL_SKEWNESS = (4 - np.pi) * np.sqrt(2) / (np.pi - 2) ** 1.5


@dataclass(frozen=True, kw_only=True)
class FixedPointTies(FitStudy):
    """The law of the value estimate at a state where the best actions tie.

    Parameters
    ----------
    points : about how many states are searched for a tie, or for a boundary between two actions
    """

    claims: ClassVar = (AT_TIES,)
    design: ClassVar = Design(
        "Whether the value estimate is Gaussian in the limit where actions tie.",
        r"The law of $\hat{J}(x)$ minus the mean of the tied $\hat{Q}_a(x)$. The actions share a "
        "large common error, which hides the effect of the maximum, and this removes it.",
        "Skewness, kurtosis and Kolmogorov distance, beside those of the signed difference.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        super().check(cells)
        for cell in cells:
            self.prepare(cell)

    def prepare(self, cell: Cell) -> Evaluation:
        """One state with a tie."""
        q = limiting_q(cell)
        searched = Evaluation.at(cell.problem.evaluation_points(self.points), q)
        states, best = searched.states, searched.q.argmax(axis=1)
        tied = states[tied_actions(searched).sum(axis=1) > 1]
        if len(tied) > len(states) / 2:
            return Evaluation.at(tied[[len(tied) // 2]], q)
        if (best == best[0]).all():
            raise InputError(
                f"Action {best[0]} is the best throughout this problem: there is no tie to study."
            )
        found = Evaluation.at(action_boundary(q, states[:1], states[best != best[0]][:1]), q)
        if tied_actions(found).sum() < 2:
            raise InputError(
                f"The best action changes by a jump at {place(cell.problem, found.states[0])}, "
                "with no tie."
            )
        return found

    def statistics(self, outcome: Outcome) -> Statistics:
        value, tied = fitted_q(outcome)[:, 0].max(axis=1), _tied_q(outcome)
        return {
            VALUE: value,
            SURPLUS: value - tied.mean(axis=1),
            DIFFERENCE: tied[:, 0] - tied[:, 1],
        }

    def findings(self, family: Outcomes) -> list[Finding]:
        largest = family[-1]
        statistics, tied = self.statistics(largest), _tied_q(largest)
        where = place(largest.cell.problem, largest.prepared.states[0])
        signed = statistics[DIFFERENCE]
        subject = f"three statistics at {where} and m = {largest.cell.samples:,}"
        correlation = jackknife(lambda rows: np.corrcoef(rows.T)[0, 1], tied[:, :2])
        # The control shows that m is large enough: if it fails, m is not.
        each = [self.normal(DIFFERENCE, self.statistics(one)[DIFFERENCE]) for one in family]
        no_maximum = Approach(family.samples, [departures(one, np.inf) for one in each])
        at_ties = finding(
            AT_TIES,
            self.normal(SURPLUS, statistics[SURPLUS]),
            [control("The signed difference, with no maximum", no_maximum.checks, "supported")],
            charts=[quantile_chart(subject, statistics), self.shape_chart(family)],
            remarks=[
                f"What is judged is the largest of {tied.shape[1]} tied values less their mean. "
                f"Its skewness is {shape(statistics[SURPLUS]).skewness}, where a Gaussian's is 0. "
                f"That of the largest value alone is {shape(statistics[VALUE]).skewness}.",
                f"The actions tie at {where}, and two of their estimates have correlation "
                f"{correlation}. For two actions the judged skewness tends to the half-normal's, "
                f"{HALF_NORMAL_SKEWNESS:.3f}.",
                f"The signed difference should have a normal limit. {no_maximum.remark}",
            ],
            doubts=solver_doubts(largest)
            + _gap_doubts(largest.prepared, signed)
            + no_maximum.doubts,
        )
        return [at_ties]


def _tied_q(outcome: Outcome) -> Floats:
    """Q̂ of the actions that tie, (replicates, actions)."""
    return fitted_q(outcome)[:, 0, tied_actions(outcome.prepared)[0]]


def _gap_doubts(limit: Evaluation, difference: Floats) -> list[str]:
    """A gap of half a deviation would already lower the half-normal's skewness visibly."""
    if 2 * limit.error <= 0.5 * difference.std():
        return []
    return [
        f"The reference's error, {limit.error:.2g}, is too large to place a tie: the estimated "
        f"gap has a deviation of {difference.std():.2g}. Raise the problem's reference_cells "
        "and reference_draws."
    ]
