"""Theorem 2 under Assumptions 1 to 4 alone, which allow a transition law that jumps.

The true values J* may then jump by some Δ. The fitted Ĵ is continuous, so it is off by Δ/2 on one
side however large the sample. The sup error is put to the test of a limit in `convergence`. The
same design with no jump must pass that test, and so must the L1 error of the same fits, since the
error is confined to a bandwidth around the jump.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from kbrl_stats.diagnostics.charts import layer
from kbrl_stats.diagnostics.findings import Analysis, Design
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.assertions import control, finding
from kbrl_stats.experiments.boundaries import largest_jump
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.curves import (
    Curve,
    curves_of,
    error_chart,
    panel,
    slope_table,
    sort_out,
)
from kbrl_stats.experiments.ormoneit_sen.claims import THEOREM_2_WITHOUT_CONTINUITY
from kbrl_stats.experiments.ormoneit_sen.convergence import Convergence, summary
from kbrl_stats.experiments.outcomes import Outcomes


@dataclass(frozen=True, kw_only=True)
class Discontinuity(Convergence):
    """Whether the sup error still tends to zero when the transition law jumps.

    Problems that state a `jump_size` of zero are controls, and all others are judged. The
    settings are those of `Convergence`.
    """

    claims: ClassVar = (THEOREM_2_WITHOUT_CONTINUITY,)
    design: ClassVar = Design(
        aims="Whether the paper's stated assumptions, which say nothing of how the transition law "
        "depends on the state, are enough for Theorem 2.",
        estimands=r"The mean sup, $L_2$ and $L_1$ norms of $\hat J-J^*$ at each $m$.",
        measures=r"Slopes of log mean error on $\log m$, tested as for Theorem 2.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        super().check(cells)
        if all(map(_continuous, cells)):
            raise InputError(
                'A discontinuity study needs a problem that may jump, such as smoothness = "jump".'
            )

    def analyse(self, outcomes: Outcomes) -> Analysis:
        curves = curves_of(outcomes, predict=True)
        admissible = [curve for curve in curves if curve.admissible]
        reasons = {c: self._obstacle(c) for c in admissible if not _continuous(c.cell)}
        judged, notes, doubts = sort_out(reasons)
        twins = [
            c for c in admissible if c not in reasons and not c.obstacle("sup", self.margin(c))
        ]
        continuous = [self.falls(curve, "sup") for curve in twins]
        in_the_mean = [self.falls(curve, "l1") for curve in judged]
        jumps = {c: largest_jump(c.cell.problem, c.cell.problem.value) for c in curves}
        halves = [
            layer("hline", y=jump / 2, series="half the jump", panel=panel(curve, "sup"))
            for curve, jump in jumps.items()
            if jump
        ]
        caption = "The error with and without a jump in the transition law."
        norms = ["sup", "l2", "l1"]
        theorem = finding(
            THEOREM_2_WITHOUT_CONTINUITY,
            [self.falls(curve, "sup") for curve in judged],
            [
                control("The same design with no jump", continuous, "supported"),
                control("The L₁ error of the same fits", in_the_mean, "supported"),
            ],
            charts=error_chart("jump", caption, curves, norms, *halves, limits=False),
            tables=[slope_table("jump-slopes", curves, norms)],
            remarks=[*(_stall(curve, jumps[curve]) for curve in judged if jumps[curve]), *notes],
            doubts=doubts,
        )
        return Analysis(summary(curves), (theorem,))

    def _obstacle(self, curve: Curve) -> str:
        # The model predicts the stall itself, so the sizes are vouched for by the L1 error.
        return curve.obstacle("l1", self.margin(curve)) or self.too_large(curve, "sup")


def _continuous(cell: Cell) -> bool:
    return cell.problem.jump_size == 0


def _stall(curve: Curve, jump: float) -> str:
    return (
        f"Where the transition law jumps, the sup error is {curve[-1].mean('sup')} at "
        f"m = {curve.cell.samples:,} ({curve.name}). Half the jump, which no continuous estimate "
        f"can beat, is {jump / 2:.3f}."
    )
