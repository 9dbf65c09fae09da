"""The automatic bandwidth against the best fixed one, which only the truth could pick.

Each sample of m transitions per action is fitted with KBRL's own bandwidth, and with a ladder of
fixed ones, c·m^(−1/(d + 4)) in dimension d. Each fit's mean squared error of Q is measured. The
cost of choosing is the RMSE of the own bandwidth over the least RMSE on the ladder, paired by
replicate. It should not exceed a target.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Count, Number, Several
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Design
from kbrl_stats.diagnostics.montecarlo import Estimate, jackknife, mean, ratio
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.bandwidth.choice import typical_bandwidth
from kbrl_stats.estimators.core.fit import Fit
from kbrl_stats.estimators.core.gain import SeveralGainsError
from kbrl_stats.estimators.kbrl import KBRL
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.evaluation import Evaluation
from kbrl_stats.experiments.exhibits import table
from kbrl_stats.experiments.general.targets import against_target
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.experiments.weighting import Over, whereabouts
from kbrl_stats.transitions import Transitions

_MULTIPLES = (0.07, 0.1, 0.14, 0.2, 0.28, 0.4, 0.56, 0.8, 1.12, 1.6)


class FixedBandwidths(NamedTuple):
    """The fixed bandwidths, and the states at which each is judged."""

    bandwidths: Floats
    truth: Evaluation


@dataclass(frozen=True, kw_only=True)
class BandwidthChoiceStudy(Experiment):
    """The RMSE of KBRL's own bandwidth, "auto" by default, over that of the best fixed one.

    Parameters
    ----------
    points
        About how many states the error is taken over.
    over
        Where they lie, as in the kind "comparison": by default the box, or where a log goes.
    multiples
        The fixed bandwidths, in units of m^(−1/(d + 4)).
    target
        The largest ratio aimed for.
    """

    points: Annotated[int, Count(at_most=10**6)] = 101
    over: Over = None
    multiples: Annotated[Sequence[float], Several(Number(above=0), at_least=3)] = _MULTIPLES
    target: Annotated[float, Number(above=0)] = 1.25

    average_reward: ClassVar = True
    never_negative: ClassVar = frozenset({"chosen", "chosen_mse", "fixed_mse"})
    analysis_only: ClassVar = frozenset({"target"})
    design: ClassVar = Design(
        aims="Measure what choosing the bandwidth from the data costs.",
        estimands=r"$Q^*_a(x)$ at fixed states.",
        measures="The RMSE over states, actions and replicates, as a ratio to the least among "
        "fixed bandwidths on the same data. Picking that least in hindsight favours it slightly.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (np.diff(self.multiples) <= 0).any():
            raise InputError("multiples must be in rising order.")

    def check(self, cells: Sequence[Cell]) -> None:
        if not all(isinstance(cell.estimator, KBRL) for cell in cells):
            raise InputError("A study of the bandwidth's choice needs the estimator 'kbrl'.")

    def slack(self, outcome: Outcome, column: str) -> float:
        if not column.endswith("_mse"):
            return 0.0
        return outcome.prepared.truth.squared_slack(np.nanmax(outcome.rows[column]))

    def prepare(self, cell: Cell) -> FixedBandwidths:
        unit = cell.samples ** (-1 / (cell.problem.dim + 4))
        truth = Evaluation.for_cell(cell, self.points, over=self.over)
        return FixedBandwidths(np.multiply(self.multiples, unit), truth)

    def measure(
        self, cell: Cell, data: Transitions, prepared: FixedBandwidths, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        def mse(fit: Fit) -> float:
            errors = prepared.truth.q_errors(cell.comparable(fit, data))
            return float(prepared.truth.q_norms(errors).l2 ** 2)

        def fixed_mse(bandwidth: float) -> float:
            try:
                return mse(replace(cell.estimator, bandwidth=bandwidth).fit(data))
            except SeveralGainsError:
                return np.nan

        own = cell.fit(data, rng)
        return {
            "fixed": prepared.bandwidths,
            "fixed_mse": [fixed_mse(bandwidth) for bandwidth in prepared.bandwidths],
            "chosen": typical_bandwidth(own.bandwidths.reshape(1, -1))[0],
            "chosen_mse": mse(own),
        }

    def analyse(self, outcomes: Outcomes) -> Analysis:
        rows = (
            {
                "scenario": one.name,
                "best_fixed": one.prepared.bandwidths[_best(one)],
                "chosen": _chosen(one),
                "rmse_ratio": _cost(one),
            }
            for one in outcomes
        )
        aim = f"RMSE within {self.target:g} times the best"
        return Analysis(
            pd.DataFrame(
                one.record("rmse_ratio", _cost(one), scenario=one.name) for one in outcomes
            ),
            charts=(_chart(outcomes),),
            tables=(table("bandwidth-choice", "The chosen bandwidth against the best.", rows),),
            remarks=(
                against_target(aim, outcomes, lambda one: _cost(one).check(aim, high=self.target)),
                *whereabouts(outcomes.cells, self.over),
            ),
            doubts=tuple(
                f"In {one.name}, the best fixed bandwidth is at an end: extend `multiples`."
                for one in outcomes
                if _best(one) in (0, len(self.multiples) - 1)
            ),
        )


def _geometric_mean(bandwidths: Floats) -> float:
    return float(np.exp(np.log(bandwidths).mean()))


def _best(outcome: Outcome) -> int:
    """The ladder's rung of least error, among those that never gave several gains."""
    errors = outcome.matrix("fixed_mse").mean(axis=0)
    return int(np.nan_to_num(errors, nan=np.inf).argmin())


def _chosen(outcome: Outcome) -> Estimate:
    return jackknife(_geometric_mean, outcome.matrix("chosen")[:, 0])


def _cost(outcome: Outcome) -> Estimate:
    """The own bandwidth's RMSE over the best rung's."""
    best = outcome.matrix("fixed_mse")[:, _best(outcome)]
    return ratio(outcome.matrix("chosen_mse")[:, 0], best).root()


def _chart(outcomes: Outcomes) -> Chart:
    layers = []
    for one in outcomes:
        whole = np.isfinite(one.matrix("fixed_mse")).all(axis=0)
        fixed = mean(one.matrix("fixed_mse")[:, whole]).root()
        own = mean(one.matrix("chosen_mse")[:, 0]).root()
        layers += [
            measured(one.prepared.bandwidths[whole], fixed, series="fixed", panel=one.name),
            layer("hline", y=fixed.estimate.min(), panel=one.name, series="best fixed"),
            measured([_chosen(one).estimate], own, "points", series="chosen", panel=one.name),
        ]
    return chart(
        "bandwidth-choice",
        "RMSE of fixed bandwidths, and of the chosen one at its geometric mean.",
        *layers,
        x_label="Bandwidth",
        y_label="RMSE of Q",
        log_x=True,
        log_y=True,
    )
