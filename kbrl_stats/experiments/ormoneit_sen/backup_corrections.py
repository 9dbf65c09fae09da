"""Lemma 4, and the corrections of a single backup.

Each replicate is a batch of backups U_a of every action at one state, each drawn in two halves.
From them the plain maximum and each correction estimate max_a μ_a, the largest of the backups'
limits. Lemma 4 says that if every U_a is unbiased, the bias of the maximum is not negative. The
double estimator, whose bias is negative at any gap but 0, is the control.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Number
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Analysis, Check, Claim, Design, Finding
from kbrl_stats.diagnostics.montecarlo import mean
from kbrl_stats.diagnostics.verdicts import decide
from kbrl_stats.estimators.corrections.normal import RULES
from kbrl_stats.experiments.assertions import control, finding
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.ormoneit_sen.claims import LEMMA_4
from kbrl_stats.experiments.ormoneit_sen.one_backup import (
    BackupSums,
    Law,
    OneBackup,
    estimator_doubts,
)
from kbrl_stats.experiments.ormoneit_sen.tradeoff import (
    PLAIN,
    Fractions,
    Tradeoff,
    at_gap,
    gap_of,
    methods,
    require_halves,
)
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.theory.backup_law import FixedFunction

_PREMISE = 0.05  # in σ: a backup whose bias is decisively beyond this is not unbiased
_MAIN_GAPS = (0, 1, 2)


@dataclass(frozen=True, kw_only=True)
class BackupCorrections(OneBackup):
    """Lemma 4, and what each correction of the maximum does to one backup.

    The axis `backups` is the size of a replicate's batch. Errors are in units of σ.

    Parameters
    ----------
    fractions : of Theorem 5's bias that the plug-in corrections subtract
    largest_gap : Lemma 4 is judged up to this gap, in σ; far beyond, its two sides are equal
    """

    fractions: Fractions = (0.25, 0.5, 0.75, 1.0)
    largest_gap: Annotated[float, Number(at_least=0)] = 1.0

    claims: ClassVar[tuple[Claim, ...]] = (LEMMA_4,)
    analysis_only: ClassVar = frozenset({"largest_gap"})
    design: ClassVar = Design(
        aims="To test Lemma 4, and to find when a correction of the maximum pays in one backup.",
        estimands=r"$\max_a \mu_a$, where $\mu_a$ is the limit of $\hat\Gamma_a J(x)$ at a fixed "
        r"bandwidth, from the model. Gaps and errors are in units of $\sigma$, the root mean "
        "square of the backups' standard deviations.",
        measures="Bias, variance, mean squared error and the greedy action's loss. All methods "
        "see the same backups, so comparisons are paired; errors come from independent batches.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        super().check(cells)
        require_halves(cells)

    def measure(
        self, cell: Cell, data: None, prepared: Law, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        law, names = prepared, list(methods(self.fractions))
        sizes = cell.samples // 2, cell.samples - cell.samples // 2
        first, second = (self.backups(cell, law, size, rng, errors=True) for size in sizes)
        whole = first + second
        errors = np.array([self.estimates(first, second, mu) for mu in law.means]) / law.unit
        losses = [-mu[(whole.means + mu).argmax(axis=1)].mean() for mu in law.means]
        by_gap = {
            "gap": law.gaps,
            "policy_loss": np.array(losses) / law.unit,
            "best_action_error": law.best @ whole.means.mean(axis=0) / law.unit,
        }
        return {
            **{name: np.repeat(column, len(names)) for name, column in by_gap.items()},
            "method": np.tile(names, len(law.means)),
            "error": errors.mean(axis=2).ravel(),
            "squared_error": np.square(errors).mean(axis=2).ravel(),
            "sigma": law.unit,
            "failed": False,
            "differs": self.differs_from_estimator(cell, law, rng),
        }

    def estimates(self, first: BackupSums, second: BackupSums, means: Floats) -> Floats:
        """Each method's estimates of the largest mean, (methods, n), from the two halves."""
        whole = first + second
        q, errors = whole.means + means, whole.standard_errors
        largest, rows = q.max(axis=1), np.arange(len(q))
        one, other = first.means + means, second.means + means
        double = (one[rows, other.argmax(axis=1)] + other[rows, one.argmax(axis=1)]) / 2
        taken = {name: rule(q, errors) for name, rule in RULES.items()}
        taken["double"] = largest - double
        chosen = methods(self.fractions).values()
        return np.array([largest - share * taken[by] if by else largest for by, share in chosen])

    def analyse(self, outcomes: Outcomes) -> Analysis:
        tradeoff = self.tradeoff(outcomes, "backup-corrections")
        corrections, paired = tradeoff.corrections, "Paired 95% intervals."
        bias = "The bias of each estimate of the largest mean. 95% intervals."
        variance = f"What each correction adds in variance. {paired}"
        charts = (
            tradeoff.chart("bias", bias, tradeoff.methods),
            tradeoff.chart("variance_ratio", variance, corrections),
            tradeoff.chart("mse_ratio", f"A correction pays below 1. {paired}", corrections),
        )
        caption = (
            "One backup at the main gaps, in units of σ. No correction changes which action is "
            "greedy, so the policy loss is the same for all."
        )
        main = [condition for condition in tradeoff.conditions if gap_of(condition) in _MAIN_GAPS]
        tables = tradeoff.when_it_pays(), tradeoff.table(caption, main or tradeoff.conditions)
        lemma = self._lemma(tradeoff)
        return Analysis(tradeoff.summary(), (lemma,), charts, tables, tradeoff.remarks())

    def tradeoff(self, outcomes: Outcomes, name: str) -> Tradeoff:
        """A panel for each cell, across its gaps."""
        panels = [
            [at_gap(outcome, gap, rows) for gap, rows in outcome.rows.groupby("gap")]
            for outcome in outcomes
        ]
        return Tradeoff(panels, name, "σ")

    def _lemma(self, tradeoff: Tradeoff) -> Finding:
        # The maximum's bias falls from a cell's least gap to its largest, so these two suffice.
        near = (panel.where(lambda c: gap_of(c) <= self.largest_gap) for panel in tradeoff.panels)
        judged = Outcomes(end for one in near if one for end in dict.fromkeys((one[0], one[-1])))
        # The double estimator is unbiased at a tie, so only a gap can show its sign.
        double = [_not_negative(tradeoff, c, "double") for c in judged if gap_of(c) > 0]
        caption = (
            "The bias of the maximum, and of the double estimator on the same samples, against "
            "the model's largest mean. 95% intervals."
        )
        compared = PLAIN, "double"
        return finding(
            LEMMA_4,
            [_not_negative(tradeoff, condition, PLAIN) for condition in judged],
            [control("The double estimator in place of the maximum", double)],
            charts=[tradeoff.chart("bias", caption, compared, name="lemma-4")],
            remarks=[_range_remark(tradeoff, judged, method) for method in compared if judged]
            + FixedFunction(self.value).remarks,
            doubts=estimator_doubts(judged) + _premise_doubts(judged),
        )


def _not_negative(tradeoff: Tradeoff, condition: Outcome, method: str) -> Check:
    law, where = condition.prepared, f"{condition.name}, gap {gap_of(condition):.3g}σ"
    found = tradeoff.of(condition, "bias", method)
    check = found.check(f"bias of the {method} estimate, in σ: {where}", low=0)
    return _allowing_for_limits(law, check)


def _allowing_for_limits(law: Law, check: Check) -> Check:
    """A bias is measured from the limits h_b, and is charged the largest of their errors."""
    least_known = max(law.source.means[..., 0].T, key=law.source.error)
    return law.source.allowing_for(check, least_known / law.unit)


def _premise_doubts(conditions: Outcomes) -> list[str]:
    biases = [mean(condition.matrix("best_action_error")[:, 0]) for condition in conditions]
    checks = [
        _allowing_for_limits(condition.prepared, bias.check("bias", low=-_PREMISE, high=_PREMISE))
        for condition, bias in zip(conditions, biases, strict=True)
    ]
    return [
        f"The lemma's premise fails with {condition.name}: the best action's backup has a bias "
        f"of ({bias})σ. That falls as m grows: give more samples."
        for condition, bias, status in zip(conditions, biases, decide(checks), strict=True)
        if status == "fails"
    ]


def _range_remark(tradeoff: Tradeoff, conditions: Outcomes, method: str) -> str:
    biases = sorted(tradeoff.across_gaps(conditions, "bias", method), key=lambda e: e.estimate)
    return (
        f"The {method} estimate's bias runs from {biases[0]} to {biases[-1]} standard deviations "
        "of a backup."
    )
