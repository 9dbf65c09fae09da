"""What survives of Theorem 2 when the data are not gathered as Assumption 3 says.

Each case draws its m transitions per action in its own way: from starts with another density, or
along trajectories. The errors of the fitted values are those of `convergence`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from kbrl_stats.diagnostics.charts import chart, measured
from kbrl_stats.diagnostics.findings import Analysis, Design, Table
from kbrl_stats.diagnostics.montecarlo import ratio
from kbrl_stats.diagnostics.verdicts import decide
from kbrl_stats.experiments.assertions import checks_of
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.covering import ERRORS, Covering
from kbrl_stats.experiments.curves import Curve, curves_of
from kbrl_stats.experiments.exhibits import SAMPLES, table
from kbrl_stats.experiments.ormoneit_sen.convergence import Convergence, errors, summary
from kbrl_stats.experiments.outcomes import Outcomes
from kbrl_stats.transitions import Transitions

_COLUMNS = ("sup", "interior", "l1")
_TRENDS = {"holds": "falls", "fails": "stalls", "undecided": "undecided"}


@dataclass(frozen=True, kw_only=True)
class Sampling(Convergence):
    """Convergence under non-uniform starts and along trajectories, beside the first case.

    The paper claims nothing here, so each error is classed as falling or stalling by the test
    of Theorem 2, with no verdict. The settings are those of `Convergence`.
    """

    design: ClassVar = Design(
        aims="Which conclusions survive when the starts are not independent and uniform, as "
        "Assumption 3 has them.",
        estimands=r"The mean sup and $L_1$ norms of $\hat J-J^*$ at each $m$, and the sup norm in "
        "the interior, for each way of sampling.",
        measures=r"Slopes of log mean error on $\log m$, classed with Holm's correction, and the "
        "error relative to the first case.",
    )

    def measure(
        self, cell: Cell, data: Transitions, prepared: Covering, rng: np.random.Generator
    ) -> Mapping[str, Any]:
        fit = cell.fitted(data, rng)
        return errors(fit, data, prepared) | {"converged": float(fit.converged)}

    def analyse(self, outcomes: Outcomes) -> Analysis:
        curves = curves_of(outcomes)
        several = len({curve.series for curve in curves}) > 1
        names = {curve: curve.name if several else curve.group or curve.name for curve in curves}
        figure = chart(
            "sampling",
            "The error against the sample size for each way of sampling, with 95% intervals.",
            *(
                measured(curve.samples, curve.mean(column), series=name, panel=ERRORS[column])
                for curve, name in names.items()
                for column in _COLUMNS
            ),
            x_label=SAMPLES,
            y_label="Mean error",
            log_x=True,
            log_y=True,
        )
        survival = self._survival(names)
        converged = np.concatenate([outcome.rows["converged"] for outcome in outcomes])
        solved = f"{converged.sum():,.0f} of {len(converged):,} fits converged."
        remarks = (*_trends(survival.data), solved)
        return Analysis(summary(curves), charts=(figure,), tables=(survival,), remarks=remarks)

    def _survival(self, names: Mapping[Curve, str]) -> Table:
        cases = [(curve, column) for curve in names for column in _COLUMNS]
        statuses = decide(checks_of(self.falls(curve, column) for curve, column in cases))
        first = next(iter(names))
        rows = [
            {
                "sampling": names[curve],
                "error": ERRORS[column],
                "at the largest m": curve[-1].mean(column),
                "over the first case": ratio(curve[-1].column(column), first[-1].column(column)),
                "slope": curve.slope(column),
                "trend": "undecided" if curve.obstacle(column) else _TRENDS[status],
            }
            for (curve, column), status in zip(cases, statuses, strict=True)
        ]
        caption = "What survives: the trend of each error, and its size beside the first case's."
        return table("survival", caption, rows)


def _trends(rows: pd.DataFrame) -> list[str]:
    words = {"falls": "falls", "stalls": "stalls", "undecided": "has no clear trend"}
    return [
        f"The sup error {words[str(trend)]} in these cases: {'; '.join(own['sampling'])}."
        for trend, own in rows[rows["error"] == ERRORS["sup"]].groupby("trend")
    ]
