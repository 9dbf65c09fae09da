"""Sentences generated from judgements."""

import math
from collections.abc import Collection, Sequence

from kbrl_stats.diagnostics.explanations import JudgedCheck
from kbrl_stats.diagnostics.findings import Check, Finding
from kbrl_stats.diagnostics.numbers import MISSING, plain, rounded_to, with_error
from kbrl_stats.diagnostics.verdicts import Judgement

_STATUS_IN_WORDS = {  # worst first
    "fails": ("fails", "fail"),
    "undecided": ("is undecided", "are undecided"),
    "holds": ("holds", "hold"),
}
_IN_WORDS = str.maketrans({"=": "only", "≤": "at most", "≥": "at least"})


def gist(judgement: Judgement, preferred: Collection[Finding] = ()) -> str:
    """What was measured, in short; or why there is no verdict.

    It is that of a finding that bears the verdict out: a `preferred` one, or else
    the one whose check fares worst.
    """
    if judgement.reasons:
        return judgement.reasons[0]
    worst = _decisive(judgement)
    alike = [one.check for one in judgement.evidence.checks if one.status == worst.status]
    findings = [f for f in judgement.findings if f.gist and _has_any(f, alike)]
    if not findings:
        return f"{against_margin(worst.check)}."
    return max(findings, key=lambda f: (f in preferred, _has_any(f, [worst.check]))).gist


def conclusion(judgement: Judgement) -> str:
    """The check that decided a verdict, and what the controls did."""
    sentences = list(judgement.reasons)
    if judgement.evidence.checks:
        sentences.append(_evidence(judgement))
    if not judgement.reasons:
        count = len(judgement.controls)
        sentences.append(
            f"The control “{judgement.controls[0].name}” is {judgement.controls[0].must_be}, "
            "as it must be."
            if count == 1
            else f"{all_of(count)} controls come out as they must."
        )
    return " ".join([*sentences, judgement.resolution]).strip()


def against_margin(check: Check) -> str:
    """A clause on what a check found, and what the claim allows."""
    allowed = margin(check).translate(_IN_WORDS)
    return f"“{check.quantity}” is {estimate(check)}, where the claim allows {allowed}"


def _decisive(judgement: Judgement) -> JudgedCheck:
    """The check that fares worst: the clearest failure, or else the nearest to its margin."""
    order = list(_STATUS_IN_WORDS)
    return min(judgement.evidence.checks, key=lambda one: (order.index(one.status), _room(one)))


def estimate(check: Check) -> str:
    if check.se is None:
        return rounded_to(check.estimate, None, check.low, check.high)
    return with_error(check.estimate, check.se)


def interval(judged: JudgedCheck) -> str:
    check, (low, high) = judged.check, judged.shown
    if math.isnan(low):
        return MISSING
    if check.se is None and not check.slack:
        return "exact"
    ends = (rounded_to(end, check.se or check.slack, check.low, check.high) for end in (low, high))
    return " to ".join(ends)


def margin(check: Check) -> str:
    if check.low == check.high:
        return f"= {plain(check.low)}"
    # A tolerance such as 1 + 1e-9 must not read as 1.
    if check.low == -math.inf:
        return f"≤ {rounded_to(check.high, None, 1.0)}"
    if check.high == math.inf:
        return f"≥ {rounded_to(check.low, None, 1.0)}"
    return " to ".join(
        rounded_to(end, None, check.low, check.high, 1.0) for end in (check.low, check.high)
    )


def level(judged: JudgedCheck) -> str:
    if judged.level is None:
        return MISSING
    return f"{100 - float(f'{100 * (1 - judged.level):.2g}'):.10g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def all_of(count: int) -> str:
    return "Both" if count == 2 else f"All {count}"


def in_series(parts: Sequence[str]) -> str:
    """As "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _has_any(finding: Finding, checks: Sequence[Check]) -> bool:
    return not set(map(id, finding.checks)).isdisjoint(map(id, checks))


def _evidence(judgement: Judgement) -> str:
    checks, worst = judgement.evidence.checks, _decisive(judgement)
    if len(checks) == 1:
        return _measurement(worst)
    alike = sum(one.status == worst.status for one in checks)
    one, several = _STATUS_IN_WORDS[worst.status]
    lead = f"Of {len(checks)} checks, {alike} {one if alike == 1 else several}."
    if alike == len(checks):
        lead = f"{all_of(alike)} checks {several}."
    which = "the closest" if worst.status == "holds" else "the clearest"
    return f"{lead} In {'that one' if alike == 1 else which}, {_measurement(worst)}"


def _measurement(judged: JudgedCheck) -> str:
    check = judged.check
    if math.isnan(judged.interval[0]):
        return f"“{check.quantity}” could not be estimated with an error."
    found = f"{against_margin(check)}."
    if check.se is not None:
        return f"{found} Its {level(judged)} interval is {interval(judged)}."
    return found + f" Its numerical error is at most {plain(check.slack, 2)}." * bool(check.slack)


def _room(judged: JudgedCheck) -> tuple[float, float]:
    """How far the estimate is inside its margin, in interval widths and then as it stands."""
    check, (low, high), room = judged.check, judged.interval, judged.room
    if math.isnan(low) or math.isnan(room):
        return -math.inf, 0.0
    if check.se and high > low:
        return room / (high - low), room
    return math.copysign(math.inf, room), room
