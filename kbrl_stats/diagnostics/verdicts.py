"""From evidence to verdicts, with Holm's correction across a report.

A claim or a control is one test. It is supported if every check's interval lies inside its
margin, which needs no correction within the test (intersection-union). It is contradicted if
one lies wholly outside, with Bonferroni's correction over its checks.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv, stdtr, stdtrit

from kbrl_stats.arguments import number
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.explanations import JudgedCheck, Status, smallest_fault, why_undecided
from kbrl_stats.diagnostics.findings import Check, Claim, Control, Finding, Verdict


@dataclass(frozen=True)
class Evidence:
    """What a set of checks says by itself. The p-value is two-sided and Holm-adjusted."""

    verdict: Verdict
    checks: tuple[JudgedCheck, ...]
    p_value: float


@dataclass(frozen=True)
class JudgedControl:
    """A control's outcome. It is `wrong` if decisively the opposite of what it must be."""

    name: str
    must_be: Verdict
    evidence: Evidence
    wrong: bool

    @property
    def passed(self) -> bool:
        return self.evidence.verdict == self.must_be


@dataclass(frozen=True, eq=False)
class Judgement:
    """The verdict on one claim. If it is inconclusive, `reasons` give causes and remedies."""

    claim: Claim
    verdict: Verdict
    evidence: Evidence
    controls: tuple[JudgedControl, ...]
    reasons: tuple[str, ...]
    findings: tuple[Finding, ...]

    @property
    def control_failed(self) -> bool:
        """Whether a control came out decisively wrong, so that the study itself is at fault."""
        return any(control.wrong for control in self.controls)

    @property
    def resolution(self) -> str:
        """For a supported claim, the smallest fault that its test would have caught."""
        if self.verdict != "supported":
            return ""
        stated = dict.fromkeys(filter(None, (finding.resolution for finding in self.findings)))
        # A check with sampling error says more of the study's power than an exact one does.
        sampled = [one for one in self.evidence.checks if one.check.se]
        keenest = max(sampled, key=lambda one: one.shortfall, default=None)
        keenest = keenest or min(self.evidence.checks, key=lambda one: one.room)
        return " ".join(stated) or smallest_fault(keenest)

    def to_json(self) -> dict[str, Any]:
        """Plain values for verdicts.json; what is not finite becomes null."""
        return {
            "claim": self.claim.id,
            "verdict": self.verdict,
            "title": self.claim.title,
            "source": self.claim.source,
            "reasons": list(self.reasons),
            "resolution": self.resolution,
            "control_failed": self.control_failed,
            **_evidence_json(self.evidence),
            "controls": [
                {
                    "name": control.name,
                    "must_be": control.must_be,
                    "verdict": control.evidence.verdict,
                    "passed": control.passed,
                    **_evidence_json(control.evidence),
                }
                for control in self.controls
            ],
        }


def judge(findings: Iterable[Finding], *, alpha: float = 0.05) -> tuple[Judgement, ...]:
    """One judgement per claim, in the order first met; findings on one claim are pooled.

    `alpha` is the error rate of the whole family: every claim and every control.
    """
    alpha = number("alpha", alpha, above=0, below=1)
    by_claim: dict[str, list[Finding]] = {}
    for finding in findings:
        by_claim.setdefault(finding.claim.id, []).append(finding)
    tests: list[Sequence[Check]] = []
    for group in by_claim.values():
        tests.append([check for finding in group for check in finding.checks])
        tests.extend(control.checks for finding in group for control in finding.controls)
    weighed = iter(weigh(tests, alpha=alpha))
    judgements = []
    for group in by_claim.values():
        evidence = next(weighed)
        controls = [_control(c, next(weighed), f) for f in group for c in f.controls]
        reasons = _reasons(group, evidence, controls)
        verdict: Verdict = "inconclusive" if reasons else evidence.verdict
        judgements.append(
            Judgement(group[0].claim, verdict, evidence, tuple(controls), reasons, tuple(group))
        )
    return tuple(judgements)


def weigh(tests: Sequence[Sequence[Check]], *, alpha: float = 0.05) -> list[Evidence]:
    """The evidence of each test in a family, at the level that Holm's procedure leaves it."""
    if not tests:
        return []
    support, contradiction = np.array([_p_values(checks) for checks in tests]).T
    p_values = np.minimum(support, contradiction)
    # A test with no sampling error cannot err by chance, so it uses up no part of alpha.
    family = np.flatnonzero([_random(checks) for checks in tests])
    adjusted, levels = p_values.copy(), np.full(len(tests), alpha)
    adjusted[family], levels[family] = _holm(p_values[family], alpha)
    return [
        _evidence(checks, float(level), float(p), supported=bool(holds))
        for checks, level, p, holds in zip(tests, levels, adjusted, support <= levels, strict=True)
    ]


def decide(checks: Sequence[Check]) -> list[Status]:
    """Whether each of some checks holds, by Holm's procedure over them all.

    This is the one meaning of "decisive" in a remark or a table, outside the formal verdicts.
    """
    return [evidence.checks[0].status for evidence in weigh([[c] for c in checks])]


def _holm(p_values: Floats, alpha: float) -> tuple[Floats, Floats]:
    """Adjusted p-values, and the level of each test, which statsmodels does not give."""
    order = p_values.argsort(kind="stable")
    ranks, count = order.argsort(), len(order)
    adjusted = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(count, 0, -1)), 1)
    decided = np.count_nonzero(adjusted <= alpha)
    return adjusted[ranks], alpha / (count - np.minimum(ranks, decided))


def _evidence(checks: Sequence[Check], alpha: float, p_value: float, supported: bool) -> Evidence:
    """The verdict is read off the intervals that are shown, so the two cannot disagree."""
    each = alpha if supported else alpha / max(_random(checks), 1)
    judged = tuple(_judged(check, each) for check in checks)
    statuses = {one.status for one in judged}
    if "fails" in statuses:
        return Evidence("contradicted", judged, p_value)
    return Evidence("supported" if statuses == {"holds"} else "inconclusive", judged, p_value)


def _random(checks: Sequence[Check]) -> int:
    return sum(check.se is not None for check in checks)


def _usable(check: Check) -> bool:
    if np.isnan([check.estimate, check.low, check.high, check.slack]).any():
        return False
    return check.se is None or (math.isfinite(check.estimate + check.se) and check.dof > 0)


def _judged(check: Check, alpha: float) -> JudgedCheck:
    level = None if check.se is None else 1 - alpha
    if not _usable(check):
        return JudgedCheck(check, (math.nan, math.nan), level, "undecided")
    low, high = _interval(check, alpha)
    low, high = float(low - check.slack), float(high + check.slack)
    status: Status = "undecided"
    if check.low <= low and high <= check.high:
        status = "holds"
    elif high < check.low or low > check.high:
        status = "fails"
    return JudgedCheck(check, (low, high), level, status)


def _interval(check: Check, alpha: float) -> tuple[float, float]:
    """Clopper and Pearson's interval for a proportion, else Student's."""
    if check.trials:
        hits = round(check.estimate * check.trials)
        misses = check.trials - hits
        return (
            betaincinv(hits, misses + 1, alpha / 2) if hits else 0.0,
            1 - betaincinv(misses, hits + 1, alpha / 2) if misses else 1.0,
        )
    if not check.se:
        return check.estimate, check.estimate
    t = -stdtrit(check.dof, alpha / 2)
    # The Cornish–Fisher term of a studentised mean, on the side where it lengthens the interval.
    below, above = (t + _skew(check, side) * (2 * t**2 + 1) / 6 for side in (-1, 1))
    return check.estimate - below * check.se, check.estimate + above * check.se


def _skew(check: Check, side: int) -> float:
    """The most skewness that the estimate may have downwards (−1) or upwards (1)."""
    return max(side * check.skew + check.unseen_skew, 0.0)


def _p_values(checks: Sequence[Check]) -> tuple[float, float]:
    """The smallest alpha at which the test is supported, and at which it is contradicted."""
    if not checks:
        return 1.0, 1.0
    inside, outside = np.array([_tails(check) for check in checks]).T
    return min(1.0, 2 * inside.max()), min(1.0, 2 * max(_random(checks), 1) * outside.min())


def _tails(check: Check) -> tuple[float, float]:
    """One-sided p-values for lying inside the margin, and for lying outside it."""
    if not _usable(check):
        return 1.0, 1.0
    if not check.se and not check.trials:
        status = _judged(check, 1.0).status
        return float(status != "holds"), float(status != "fails")
    low, high, slack = check.low, check.high, check.slack
    inside = max(_above(check, low + slack), _below(check, high - slack))
    # The margin is closed: a proportion is never outside a margin that ends at 0 or 1.
    under = 1.0 if check.trials and low - slack <= 0 else _below(check, low - slack)
    over = 1.0 if check.trials and high + slack >= 1 else _above(check, high + slack)
    return inside, min(under, over)


def _above(check: Check, bound: float) -> float:
    """The p-value for the quantity being at least `bound`."""
    if check.trials:
        return _binomial_tail(round(check.estimate * check.trials), check.trials, bound)
    return _student_tail(check, check.estimate - bound, _skew(check, -1))


def _below(check: Check, bound: float) -> float:
    if check.trials:
        return _binomial_tail(round((1 - check.estimate) * check.trials), check.trials, 1 - bound)
    return _student_tail(check, bound - check.estimate, _skew(check, 1))


def _student_tail(check: Check, distance: float, skew: float) -> float:
    """The tail of the interval that reaches just this far, on the side that `skew` lengthens."""
    reach = distance / (check.se or math.nan)
    if skew > 0 and 0 < reach < math.inf:
        rest = max(reach - skew / 6, 0.0)
        reach = 2 * rest / (1 + math.sqrt(1 + 4 * skew * rest / 3))
    return stdtr(check.dof, -reach)


def _binomial_tail(hits: int, trials: int, chance: float) -> float:
    if chance <= 0:
        return 0.0
    return betainc(hits, trials - hits + 1, min(chance, 1.0)) if hits else 1.0


def _control(control: Control, evidence: Evidence, finding: Finding) -> JudgedControl:
    opposite = evidence.verdict not in (control.must_be, "inconclusive")
    # Whatever casts doubt on a finding casts it on its controls too.
    return JudgedControl(control.name, control.must_be, evidence, opposite and not finding.doubts)


def _reasons(
    findings: Sequence[Finding], evidence: Evidence, controls: Sequence[JudgedControl]
) -> tuple[str, ...]:
    reasons = [doubt for finding in findings for doubt in finding.doubts]
    counts = {finding.replicates for finding in findings}
    replicates = counts.pop() if len(counts) == 1 else 0
    if not evidence.checks:
        return tuple(dict.fromkeys(reasons)) or ("Nothing was checked. Give the finding a check.",)
    if not controls and not reasons:
        reasons.append("No control shows that the test can come out otherwise. Add one.")
    if evidence.verdict == "inconclusive":
        reasons.append(_undecided(evidence, replicates))
    for control in (control for control in controls if not control.passed):
        found = control.evidence.verdict
        failure = f"The control “{control.name}” must be {control.must_be}, but is {found}."
        if control.wrong:
            reasons.append(f"{failure} So this test cannot be trusted here: check its margin.")
        elif not reasons:  # else it is undecided for the cause that was given
            why = _undecided(control.evidence, replicates, control.must_be)
            reasons.append(f"{failure} These figures are the control's, not the claim's. {why}")
    return tuple(dict.fromkeys(reasons))


def _undecided(evidence: Evidence, replicates: int, wanted: Verdict | None = None) -> str:
    """Support needs the hardest check to be decided, and contradiction only the easiest."""
    undecided = [one for one in evidence.checks if one.status == "undecided"]
    outside = [one for one in undecided if one.leans_outside and one.shortfall < math.inf]
    if not undecided:
        return "It has no check."
    if outside and wanted != "supported":
        return why_undecided(min(outside, key=lambda one: one.shortfall), replicates)
    return why_undecided(max(undecided, key=lambda one: one.shortfall), replicates)


def _evidence_json(evidence: Evidence) -> dict[str, Any]:
    return {
        "p_value": evidence.p_value,
        "checks": [
            {
                "quantity": one.check.quantity,
                "estimate": _finite(one.check.estimate),
                "mcse": _finite(one.check.se),
                "interval": [_finite(end) for end in one.shown],
                "level": one.level,
                "margin": [_finite(one.check.low), _finite(one.check.high)],
                "slack": _finite(one.check.slack),
                "status": one.status,
            }
            for one in evidence.checks
        ],
    }


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
