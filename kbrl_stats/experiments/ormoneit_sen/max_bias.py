"""Theorem 5, the bias of the maximum, against real backups.

Each replicate is a batch of backups U_a of every action at one state. The theorem gives
E max_a U_a − max_a μ_a for independent normal U_a. That formula over the measured bias must be
within a margin of 1, for the corrected formula and for the printed one. It is a limit in m·b^d,
the size of the kernel's window, so only the largest m is judged, and only if its window is large.

The bias is the mean of max_a U_a − U_a*, with a* known from the model. Two exact devices cut its
Monte-Carlo variance. Actions are sampled independently, so every combination of their backups in
a batch is a draw, and all are averaged. And each term φ·(Υ − h_b) has mean zero by the definition
of h_b, as has the product of any two. Their sums are control variates for the linear and quadratic
parts of the maximum, which also cancel an error in h_b to second order. Neither device uses the
predicted bias or assumes normality, and the plain paired mean is reported beside the result.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Number, choice
from kbrl_stats.arrays import Bools, Floats, Ints
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Check, Design, Table
from kbrl_stats.diagnostics.limits import Approach, Departure, draws_doubts
from kbrl_stats.diagnostics.montecarlo import Estimate, mean, ratio
from kbrl_stats.diagnostics.numbers import span, with_error
from kbrl_stats.diagnostics.slopes import slope
from kbrl_stats.diagnostics.verdicts import decide
from kbrl_stats.experiments.assertions import Mean, control, finding
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import window_size
from kbrl_stats.experiments.exhibits import noted, table
from kbrl_stats.experiments.ormoneit_sen.claims import THEOREM_5, THEOREM_5_AS_PRINTED
from kbrl_stats.experiments.ormoneit_sen.one_backup import Law, OneBackup, estimator_doubts
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.theory.backup_law import FixedFunction
from kbrl_stats.theory.max_bias import max_bias, max_bias_as_printed, max_probabilities

_GAP = "Lead of the best action, in σ"
_MAIN_GAPS = (0, 0.5, 1, 2)
_UNNAMED_AXES = ("backups", "role")  # they set how a cell is used, and not what it is
_OVERSTATED = 1.1  # the control's σ, relative to the model's


@dataclass(frozen=True, eq=False)
class Prediction:
    """A cell's law, and each of the `formulas` under each of its versions, (versions, gaps).

    The rest are derivatives of the bias in the μ_a, at each gap.
    """

    law: Law
    formulas: dict[str, Floats]
    slopes: Floats
    hessians: Floats
    third_derivatives: Floats

    @classmethod
    def of(cls, law: Law) -> "Prediction":
        means, deviations, step = law.means, law.deviations[:, None], 0.01 * law.unit
        formulas = {
            "corrected": max_bias(means, deviations),
            "printed": max_bias_as_printed(means, deviations),
            "overstated": max_bias(means, _OVERSTATED * deviations),
        }
        moved = step * np.eye(means.shape[1])
        below, at, above = (
            max_probabilities(means[:, None] + sign * moved, deviations[0]) for sign in (-1, 0, 1)
        )
        third = np.diagonal(above - 2 * at + below, axis1=1, axis2=2) / step**2
        return cls(law, formulas, at[:, 0] - law.best, (above - below) / (2 * step), third)

    @property
    def columns(self) -> dict[str, Floats]:
        found = {name: versions[0] for name, versions in self.formulas.items()}
        return {"gap": self.law.gaps, "sigma": np.full(len(self.slopes), self.law.unit), **found}

    @property
    def slack(self) -> Floats:
        """What the errors in h_b can add to the measured bias, which is of third order in them."""
        source = self.law.source
        errors = [source.error(versions) for versions in source.means[..., 0].T]
        return (np.cbrt(np.abs(self.third_derivatives)) @ errors) ** 3 / 6

    @property
    def skew_term(self) -> Floats:
        """The first Edgeworth term, as a share of the formula."""
        law = self.law
        cumulants = law.source.skewness[:, 0] / np.sqrt(law.samples) * law.deviations[0] ** 3
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.third_derivatives @ cumulants / 6 / self.formulas["corrected"][0]

    @property
    def kurtosis(self) -> float:
        """The largest of the actions', each in proportion to its fourth cumulant's effect."""
        shares = self.law.deviations[0] / self.law.deviations[0].max()
        return float((self.law.source.kurtosis[:, 0] * shares**4).max())

    def control_variate(self, sums: Floats) -> Floats:
        """At each gap, from a batch's `BackupSums.sums`."""
        totals, squares = sums[1] / self.law.mass, sums[4] / self.law.mass**2
        centre = totals.mean(axis=0)
        products = np.outer(centre, centre)
        np.fill_diagonal(products, (totals**2 - squares).mean(axis=0))
        return self.slopes @ centre + np.tensordot(self.hessians, products) / 2


@dataclass(frozen=True, kw_only=True)
class MaxBias(OneBackup):
    """Theorem 5: the bias of the maximum in one backup, against both formulas.

    The axis `backups` is the size of a replicate's batch, and `role` is "judged" or "shown".

    Parameters
    ----------
    margin : how far prediction over measurement may be from 1
    least_window, largest_gap : the formula is a limit, and its relative error grows in the tail.
        Of cells that differ only in m the largest is judged, if it has at least this m·b^d, at
        gaps up to this many σ.
    """

    margin: Annotated[float, Number(above=0, below=_OVERSTATED - 1)] = 0.03
    least_window: Annotated[float, Number(at_least=0)] = 100.0
    largest_gap: Annotated[float, Number(at_least=0)] = 1.0

    claims: ClassVar = (THEOREM_5, THEOREM_5_AS_PRINTED)
    axes: ClassVar = {"backups": (500,), "role": ("judged",)}
    analysis_only: ClassVar = frozenset({"margin", "least_window", "largest_gap"})
    design: ClassVar = Design(
        aims="To test Theorem 5, corrected and as printed, on KBRL's own backups at one state.",
        estimands=r"$E[\max_a U_a] - \max_a E[U_a]$, where $U_a = \hat\Gamma_a J(x)$. Action 0 "
        r"leads the others by a gap in units of $\sigma$, the root mean square of the $\sigma_a$. "
        r"Both formulas take $\mu_a$ and $\sigma_a$ from the problem, not from the replicates.",
        measures=r"The mean of $\max_a U_a - U_{a^*}$ over all combinations of the actions' "
        "backups in a batch, with control variates of mean zero. Errors come from "
        "independent batches. Each formula is judged by its ratio to this mean.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        super().check(cells)
        for cell in cells:
            choice("role", cell.labels["role"], ("judged", "shown"))

    def prepare(self, cell: Cell) -> Prediction:
        return Prediction.of(self.law(cell))

    def measure(
        self, cell: Cell, data: None, prepared: Prediction, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        law = prepared.law
        backups = self.backups(cell, law, cell.samples, rng, errors=True)
        errors, batch = backups.means, len(backups.means)
        best = law.best @ errors.mean(axis=0)
        subtracted = best + prepared.control_variate(backups.sums)
        centred = errors - errors.mean(axis=0)
        third_cumulants = (centred**3).sum(axis=0) * batch / ((batch - 1) * (batch - 2))
        return {
            **prepared.columns,
            "bias": np.array([mean_maximum(errors + mu) for mu in law.means]) - subtracted,
            "paired": np.array([(errors + mu).max(axis=1).mean() for mu in law.means]) - best,
            "skew_term": prepared.third_derivatives @ third_cumulants / 6,
            "variance_ratio": errors.var(axis=0, ddof=1).mean() / law.unit**2,
            "differs": self.differs_from_estimator(cell, law, rng),
        }

    def analyse(self, outcomes: Outcomes) -> Analysis:
        outcomes = outcomes.named(_UNNAMED_AXES)
        families = outcomes.along("samples", *_UNNAMED_AXES)
        paths = [path for family in families if (path := self._way_to_judged(family))]
        judged = Outcomes(path[-1] for path in paths)
        shown = judged or outcomes
        which = " Only the judged cells are shown." if len(shown) < len(outcomes) else ""
        corrected, printed = self._matches(judged, "corrected"), self._matches(judged, "printed")
        overstated = self._matches(judged, "overstated").values()
        approaches = {path.name: self._approach(path) for path in paths}
        doubts = estimator_doubts(outcomes) + self._doubts(judged, list(corrected.values()))
        doubts += [doubt for approach in approaches.values() for doubt in approach.doubts]
        trends = [family for family in families if np.ptp(family.samples)]
        function = FixedFunction(self.value)
        limits = [noted(each.remark, name) for name, each in approaches.items()]
        theorem = finding(
            THEOREM_5,
            corrected.values(),
            [control("The formula with every σ a tenth too large", overstated)],
            charts=[
                self._accuracy_chart(shown, which, bool(judged)),
                *_limit_charts(trends, self.margin),
            ],
            tables=[self._table(shown, which, bool(judged)), *_limit_tables(trends)],
            remarks=[
                *_ratios(corrected, function, limits if len(limits) == 1 else []),
                *_accuracy_remarks(judged, corrected),
                *function.remarks,
                *(limits if len(limits) > 1 else []),
                *map(_limit_remark, trends),
            ],
            doubts=doubts,
        )
        same_backups = "The corrected formula, on the same backups"
        as_printed = finding(
            THEOREM_5_AS_PRINTED,
            printed.values(),
            [control(same_backups, corrected.values(), "supported")],
            charts=[_formulas_chart(shown, which)],
            remarks=[*_ratios(printed, function), *function.remarks],
            doubts=doubts,
        )
        return Analysis(_summary(outcomes), (theorem, as_printed))

    def _way_to_judged(self, family: Outcomes) -> Outcomes:
        """A family's sizes up to the one that is judged; none, if none is."""
        eligible = [
            index + 1
            for index, one in enumerate(family)
            if one.cell.labels["role"] == "judged"
            and window_size(one.cell) >= self.least_window
            and self._near(one).any()
        ]
        return family[: max(eligible, default=0)]

    def _near(self, outcome: Outcome) -> Bools:
        """Which of a cell's gaps are small enough to be judged."""
        return _theory(outcome, "gap") <= self.largest_gap

    def _main_gaps(self, outcome: Outcome) -> Ints:
        """A few gaps that stand for the rest, with the least and the largest that is judged."""
        gaps = _theory(outcome, "gap")
        last = gaps[self._near(outcome)].max(initial=gaps[0])
        return np.flatnonzero(np.isin(gaps, (*_MAIN_GAPS, gaps[0], last)))

    def _matches(self, outcomes: Outcomes, formula: str) -> dict[tuple[Outcome, int], Check]:
        """That a formula matches the measured bias, by cell and gap."""
        return {
            (outcome, at): self._match(outcome, formula, at)
            for outcome in outcomes
            for at in self._main_gaps(outcome).tolist()
            if self._near(outcome)[at]
        }

    def _match(self, outcome: Outcome, formula: str, at: int) -> Check:
        prediction, bias = outcome.prepared, outcome.matrix("bias")[:, at]
        versions, corrected = prediction.formulas[formula][:, at], _theory(outcome, "corrected")[at]
        function = "" if self.value == "optimal" else f" of a {self.value} J"
        (check,) = Mean(
            f"{formula} formula / measured bias{function}: {_where(outcome, at)}",
            np.full(len(bias), versions[0]),
            against=bias,
            low=1 - self.margin,
            high=1 + self.margin,
            slack=float(prediction.slack[at] / corrected),
        ).checks()
        return prediction.law.source.allowing_for(check, versions / corrected)

    def _approach(self, path: Outcomes) -> Approach:
        """Finite m is allowed twice the skewness term, and the next, which grows in the tail."""
        by_size = []
        for index, outcome in enumerate(path):
            prediction, gaps = outcome.prepared, _theory(outcome, "gap")
            next_order = (1 + gaps**2) * prediction.kurtosis / outcome.cell.samples
            allowed = 2 * np.abs(prediction.skew_term) + next_order
            matches = self._matches(path[index : index + 1], "corrected").items()
            by_size.append([Departure(check, allowed[at], 0.5) for (_, at), check in matches])
        return Approach(path.samples, by_size)

    def _doubts(self, judged: Outcomes, checks: Sequence[Check]) -> list[str]:
        if not judged:
            return [
                f"No cell is judged: none has m·b^d of at least {self.least_window:g} and a gap "
                f"of at most {self.largest_gap:g}σ. Give more samples, and 0 among the gaps."
            ]
        errors = [
            (one.prepared.law.source.error(versions) + one.prepared.slack[at]) / versions[0]
            for one in judged
            for at, versions in enumerate(one.prepared.formulas["corrected"].T)
            if one.prepared.law.source.simulated and self._near(one)[at]
        ]
        return draws_doubts(checks, max(errors, default=0.0), self.margin, self.draws)

    def _table(self, outcomes: Outcomes, which: str, judged: bool) -> Table:
        rows = []
        for outcome in outcomes:
            sigma, quotient = outcome.prepared.law.unit, _over_measured(outcome, "corrected")
            bias, paired = (mean(outcome.matrix(name) / sigma) for name in ("bias", "paired"))
            rows += [
                {
                    "cell": outcome.name,
                    "backups": _backups(outcome),
                    "σ": sigma,
                    "gap": _theory(outcome, "gap")[at],
                    "printed": _theory(outcome, "printed")[at] / sigma,
                    "corrected": _theory(outcome, "corrected")[at] / sigma,
                    "measured": bias[at],
                    "plain paired mean": paired[at],
                    "corrected / measured": quotient[at],
                    "judged": judged and self._near(outcome)[at],
                }
                for at in self._main_gaps(outcome)
            ]
        caption = (
            "The bias of the maximum at the main gaps, with gaps and biases in units of σ. The "
            f"plain paired mean estimates the same quantity with no variance reduction.{which}"
        )
        return table("max-bias", caption, rows)

    def _accuracy_chart(self, outcomes: Outcomes, which: str, judged: bool) -> Chart:
        layers, band = [], {"low": 1 - self.margin, "high": 1 + self.margin}
        for outcome in outcomes:
            gaps, panel = _theory(outcome, "gap"), outcome.name
            reach = self.largest_gap if judged else 0
            # Further out the bias vanishes, and the ratio's error would set the scale.
            near = gaps <= max(2 * reach, gaps[0], 2)
            layers += [
                layer("band", [0, reach], **band, series="margin", panel=panel),
                layer("hline", y=1.0, panel=panel),
                measured(gaps[near], _over_measured(outcome, "corrected")[near], panel=panel),
            ]
        return chart(
            "max-bias-accuracy",
            "The corrected formula over the measured bias at the smaller gaps, with 95% intervals. "
            "The band is the declared margin, over the gaps that are judged. The gaps of one panel "
            f"share their backups.{which}",
            *layers,
            x_label=_GAP,
            y_label="Predicted / measured",
            share_y=True,
        )


def mean_maximum(draws: Floats) -> float:
    """The mean of the maximum over every way to take one entry from each column of (n, M)."""
    order = np.sort(draws, axis=0).ravel()
    descending = np.argsort(-order)
    # Passing below a column's k-th smallest entry leaves (k − 1)/k of the combinations.
    ranks = descending // draws.shape[1]
    left = np.cumprod(ranks / (ranks + 1))
    return float(order[descending] @ -np.diff(left, prepend=1))


def _theory(outcome: Outcome, column: str) -> Floats:
    return outcome.prepared.columns[column]


def _where(outcome: Outcome, at: int) -> str:
    return f"{outcome.name}, gap {_theory(outcome, 'gap')[at]:.3g}σ"


def _backups(outcome: Outcome) -> int:
    """How many backups of each action were drawn."""
    return outcome.rows["replicate"].nunique() * int(outcome.cell.labels["backups"])


def _over_measured(outcome: Outcome, formula: str) -> Estimate:
    return ratio(outcome.matrix(formula), outcome.matrix("bias"))


def _percent(outcome: Outcome, column: str) -> Estimate:
    """A column's mean at each gap, as a percentage of the corrected formula."""
    return ratio(outcome.matrix(column), outcome.matrix("corrected")).scaled(100)


def _summary(outcomes: Outcomes) -> pd.DataFrame:
    rows = []
    for outcome in outcomes:
        gaps = _theory(outcome, "gap")
        for measure, found in {
            "bias": mean(outcome.matrix("bias")),
            "plain_paired_bias": mean(outcome.matrix("paired")),
            "corrected_formula": Estimate(_theory(outcome, "corrected"), np.zeros(len(gaps))),
            "printed_formula": Estimate(_theory(outcome, "printed"), np.zeros(len(gaps))),
            "corrected_over_measured": _over_measured(outcome, "corrected"),
            "printed_over_measured": _over_measured(outcome, "printed"),
            "skew_term": mean(outcome.matrix("skew_term")),
            "variance_over_predicted": mean(outcome.matrix("variance_ratio")),
        }.items():
            rows += [outcome.record(measure, found[at], gap=gap) for at, gap in enumerate(gaps)]
    return pd.DataFrame(rows)


def _accuracy_remarks(
    judged: Outcomes, corrected: Mapping[tuple[Outcome, int], Check]
) -> list[str]:
    if not corrected:
        return []
    worst = max(corrected, key=lambda where: abs(corrected[where].estimate - 1))
    found = corrected[worst]
    return [
        f"The verdict rests on {sum(map(_backups, judged)):,} backups of each action. The "
        "corrected formula is furthest from the measurement with "
        f"{_where(*worst)}: a ratio of {with_error(found.estimate, found.se)}."
    ]


def _ratios(
    matches: Mapping[tuple[Outcome, int], Check],
    function: FixedFunction,
    more: Sequence[str] = (),
) -> list[str]:
    """How a formula fares, and on which function if that is not J*; then `more`."""
    if not matches:
        return []
    backed_up = f", in backups of {function.words}" * bool(function.remarks)
    ratios = span(check.estimate for check in matches.values())
    reach = max(_theory(one, "gap")[at] for one, at in matches)
    gaps = f"at gaps up to {reach:.3g}σ" if reach else "where actions tie"
    sentence = f"The prediction is {ratios} times the measured bias {gaps}{backed_up}."
    return [" ".join([sentence, *more])]


def _formulas_chart(outcomes: Outcomes, which: str) -> Chart:
    layers = []
    for outcome in outcomes:
        gaps, sigma, panel = _theory(outcome, "gap"), outcome.prepared.law.unit, outcome.name
        bias = mean(outcome.matrix("bias") / sigma)
        layers.append(measured(gaps, bias, "points", series="measured", panel=panel))
        for formula, line in (("corrected", "line"), ("printed", "dashed")):
            mark, heights = line if len(gaps) > 1 else "star", _theory(outcome, formula) / sigma
            layers.append(layer(mark, gaps, heights, series=formula, panel=panel))
    caption = (
        "The bias of the maximum in KBRL's backups, with 95% intervals, beside formula (6) as "
        f"printed and corrected. Neither curve is fitted: both come from the model.{which}"
    )
    return chart("max-bias-formulas", caption, *layers, x_label=_GAP, y_label="Bias, in σ")


def _trend(family: Outcomes) -> tuple[list[float], list[Estimate], list[Estimate]]:
    """By cell: m·b^d; the bias's excess over the formula, and the skewness term, in percent."""
    return (
        [window_size(cell) for cell in family.cells],
        [_percent(outcome, "bias")[0].scaled(1, -100) for outcome in family],
        [_percent(outcome, "skew_term")[0] for outcome in family],
    )


def _limit_charts(families: Sequence[Outcomes], margin: float) -> list[Chart]:
    layers = []
    for family in families:
        sizes, excess, skew = _trend(family)
        terms = [term.estimate for term in skew]
        layers += [
            measured(sizes, excess, "points", series=family.name),
            layer("dashed", sizes, terms, series=family.name, meaning="explained by skewness"),
        ]
    figure = chart(
        "max-bias-limit",
        "The formula is a limit. Points: by how much the measured bias exceeds it at the least "
        "gap, with 95% intervals. Dashes: the part that the backups' measured skewness "
        "explains, which is the first Edgeworth term and falls as (m·b^d)^(−1/2). What they "
        "leave, all of the excess if the noise is symmetric, is of order 1/(m·b^d).",
        *layers,
        layer("hline", y=0.0),
        layer("hline", y=100 * margin, series="margin for judged cells"),
        x_label="m·b^d",
        y_label="Excess over the formula, %",
        log_x=True,
    )
    return [figure] if families else []


def _limit_tables(families: Sequence[Outcomes]) -> list[Table]:
    rows = [
        {
            "series": family.name,
            "m": outcome.cell.samples,
            "m·b^d": size,
            "backups": _backups(outcome),
            "excess, %": excess,
            "skewness term, %": skew,
        }
        for family in families
        for outcome, size, excess, skew in zip(family, *_trend(family), strict=True)
    ]
    caption = "The measured bias in excess of the corrected formula, at the least gap."
    return [table("max-bias-limit", caption, rows)] if rows else []


def _limit_remark(family: Outcomes) -> str:
    sizes, excess, _ = _trend(family)
    first, last = (f"({excess[at]})% at m·b^d = {sizes[at]:.3g}" for at in (0, -1))
    sentence = noted(f"The bias exceeds the formula by {first} and by {last}", family.name)
    if set(decide([each.check("excess", low=0) for each in excess])) != {"holds"}:
        return f"{sentence}."
    rate = slope(sizes, [each.estimate for each in excess], [each.mcse for each in excess])
    return f"{sentence}: a log-log slope of {rate}."
