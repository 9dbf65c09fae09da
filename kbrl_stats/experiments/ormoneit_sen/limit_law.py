"""What the studies of Gaussian limits share.

Each follows a few statistics as the sample size m grows at a fixed bandwidth, and judges their
law at the largest m. The shape of a law is its skewness, excess kurtosis and Kolmogorov distance
to the fitted normal. Predictions come from the problem, in several versions
whose spread measures their error.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Count, Number, finite_array
from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Control, Finding
from kbrl_stats.diagnostics.montecarlo import Estimate, covariance
from kbrl_stats.diagnostics.normality import qq_layers, shape
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.assertions import Normal, control
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import is_automatic, smoothing_of
from kbrl_stats.experiments.evaluation import Evaluation
from kbrl_stats.experiments.exhibits import SAMPLES, for_family
from kbrl_stats.experiments.outcomes import Outcome, Outcomes, describe
from kbrl_stats.problems.truth import Truth
from kbrl_stats.transitions import Transitions

Margin = Annotated[float, Number(above=0)]
Points = Annotated[int, Count(at_least=3, at_most=200)]
#: Named statistics of one cell, each with a value per replicate.
Statistics = Mapping[str, Floats]


@dataclass(frozen=True, kw_only=True)
class LimitStudy(Experiment):
    """A limit law, judged at the largest sample size of each family of cells.

    Parameters
    ----------
    points : about how many states
    skewness_margin, kurtosis_margin, distance_margin : the departures that `Normal` allows
    """

    points: Points = 21
    skewness_margin: Margin = Normal.skewness
    kurtosis_margin: Margin = Normal.kurtosis
    distance_margin: Margin = Normal.distance

    analysis_only: ClassVar = frozenset({"skewness_margin", "kurtosis_margin", "distance_margin"})

    @abstractmethod
    def statistics(self, outcome: Outcome) -> Statistics:
        """The quantities whose law is followed as m grows."""

    @abstractmethod
    def findings(self, family: Outcomes) -> list[Finding]:
        """The evidence of cells that differ only in their sample size."""

    def check(self, cells: Sequence[Cell]) -> None:
        for cell in cells:
            if is_automatic(cell) or (cell.schedule is not None and cell.schedule.exponent != 0):
                raise InputError(
                    "The Gaussian limits hold at a fixed bandwidth. Give numbers, as in "
                    "bandwidth = [0.2] under [grid]."
                )

    def analyse(self, outcomes: Outcomes) -> Analysis:
        families = outcomes.along("samples")
        summary = pd.DataFrame(
            outcome.record(measure, found, statistic=name)
            for family in families
            for outcome in family
            for name, values in self.statistics(outcome).items()
            for measure, found in {
                **vars(shape(values)),
                "scaled_variance": scaled_variance(values, outcome),
            }.items()
        )
        findings = tuple(
            for_family(found, family, number)
            for number, family in enumerate(families, 1)
            for found in self.findings(family)
        )
        return Analysis(summary, findings)

    def normal(self, subject: str, values: Floats) -> Normal:
        return Normal(
            subject,
            values,
            skewness=self.skewness_margin,
            kurtosis=self.kurtosis_margin,
            distance=self.distance_margin,
        )

    def all_normal(self, outcome: Outcome) -> tuple[list[Normal], Control]:
        """That each statistic is normal, and a control that is not, whatever the problem."""
        each = [self.normal(name, values) for name, values in self.statistics(outcome).items()]
        return each, control("The same error without its sign, a half-normal", each[0].folded())

    def quantiles_by_size(self, family: Outcomes, name: str) -> Chart:
        """How one of the statistics approaches the normal law."""
        panels = {describe(one.cell, ["samples"]): self.statistics(one)[name] for one in family}
        return quantile_chart(name, panels)

    def shape_chart(self, family: Outcomes) -> Chart:
        statistics = [self.statistics(outcome) for outcome in family]
        shapes = {name: [vars(shape(one[name])) for one in statistics] for name in statistics[0]}
        layers = []
        for measure, panel, margin in (
            ("skewness", "Skewness", [-self.skewness_margin, self.skewness_margin]),
            ("kurtosis", "Excess kurtosis", [-self.kurtosis_margin, self.kurtosis_margin]),
            ("distance", "Distance to normal", [self.distance_margin]),
        ):
            layers += [
                measured(family.samples, [one[measure] for one in found], series=name, panel=panel)
                for name, found in shapes.items()
            ]
            layers.append(layer("hline", y=margin, series="margin", panel=panel))
        return chart(
            "shape",
            "Departures from the normal law as the sample grows, with 95% intervals. Each is 0 for "
            "a normal law, except that noise alone gives the distance about 0.6/√replicates.",
            *layers,
            x_label=SAMPLES,
            y_label="Departure from normal",
            log_x=True,
        )


@dataclass(frozen=True, kw_only=True)
class FitStudy(LimitStudy):
    """A limit study of whole fits. It prepares some states, with what Q̂ tends to there."""

    def measure(
        self, cell: Cell, data: Transitions, prepared: Evaluation, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        fit = cell.fitted(data, rng)
        q = finite_array("The estimator's q", fit.q(prepared.states))
        point, action = np.divmod(np.arange(q.size), q.shape[1])
        return {"point": point, "action": action, "q": q.ravel(), "solver_error": fit.error_bound}


def limiting_q(cell: Cell) -> Truth:
    """Q_b where the theory gives it, else Q*."""
    smoothing = smoothing_of(cell)
    return cell.problem.q if smoothing is None else cell.problem.smoothed_q(*smoothing)


def tied_actions(limit: Evaluation) -> Bools:
    """Which actions the reference cannot tell from the best, (n, M)."""
    rounding = 1e-12 * (1 + np.abs(limit.q).max())
    return limit.q >= limit.value[:, None] - 2 * limit.error - rounding


def fitted_q(outcome: Outcome) -> Floats:
    """Q̂ in a `FitStudy`, (replicates, states, actions)."""
    return outcome.matrix("q").reshape(-1, *outcome.prepared.q.shape)


def solver_doubts(outcome: Outcome) -> list[str]:
    fits = fitted_q(outcome)
    error, spreads = outcome.rows["solver_error"].max(), fits.std(axis=0)
    varies = spreads > 1e-12 * np.abs(fits).max()  # an action that stops may have no noise
    if error <= 0.01 * spreads[varies].min(initial=spreads.max()):
        return []
    return [
        f"The solver's error, up to {error:.2g}, is over 1% of the fits' deviation. Lower the "
        "estimator's tol."
    ]


def scaled_variance(values: Floats, outcome: Outcome) -> Estimate:
    """m times the variance over replicates, which has a limit."""
    return covariance(values, values).scaled(outcome.cell.samples).within(0)


def quantile_chart(subject: str, panels: Statistics) -> Chart:
    return chart(
        "quantiles",
        f"Normal QQ plots of {subject}, standardised. A normal law's points would follow the "
        "diagonal.",
        *(qq_layers(values, panel=panel) for panel, values in panels.items()),
        x_label="Normal quantile",
        y_label="Measured quantile",
        share_y=True,
    )
