"""Verdicts grouped by the text that makes each claim, and by what they mean for that text."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kbrl_stats.diagnostics.findings import Claim
from kbrl_stats.diagnostics.verdicts import Judgement
from kbrl_stats.report.document import Source
from kbrl_stats.report.wording import all_of, in_series


class Meaning(NamedTuple):
    """A group's heading, and what is said of one claim in it or of several."""

    heading: str
    one: str
    several: str


HOLDS = Meaning("Holds", "holds", "hold")
FALSE = Meaning("False as stated", "is false as stated", "are false as stated")
SLIP = Meaning(
    "Fails as printed, which may be a slip in our transcription",
    "is a formula that fails as printed (perhaps by a slip in our transcription)",
    "are formulas that fail as printed (perhaps by slips in our transcription)",
)
STEP = Meaning(
    "A step in a proof that fails",
    "is a step in a proof that fails",
    "are steps in proofs that fail",
)
UNDECIDED = Meaning("Undecided", "is undecided", "are undecided")
_IN_ORDER = HOLDS, FALSE, SLIP, STEP, UNDECIDED


def source_of(claim: Claim, sources: Sequence[Source]) -> Source | None:
    """The source that the claim names first."""
    named = (source for source in sources if source.name in claim.source)
    return min(named, key=lambda source: claim.source.index(source.name), default=None)


def meaning(judgement: Judgement, sources: Sequence[Source]) -> Meaning:
    if judgement.verdict != "contradicted":
        return HOLDS if judgement.verdict == "supported" else UNDECIDED
    claim, source = judgement.claim, source_of(judgement.claim, sources)
    if source is None:
        return FALSE
    return STEP if claim.id in source.proof_steps else SLIP if claim.corrected_by else FALSE


def grouped(
    judgements: Sequence[Judgement], sources: Sequence[Source]
) -> dict[Source | None, dict[Meaning, list[Judgement]]]:
    """The groups that have any claim. The claims of no source come last."""
    groups: dict[Source | None, dict[Meaning, list[Judgement]]] = {s: {} for s in (*sources, None)}
    for judgement in sorted(judgements, key=lambda one: _IN_ORDER.index(meaning(one, sources))):
        own = groups[source_of(judgement.claim, sources)]
        own.setdefault(meaning(judgement, sources), []).append(judgement)
    return {source: own for source, own in groups.items() if own}


def tally(judgements: Sequence[Judgement], sources: Sequence[Source], origin: str = "") -> str:
    """How many claims have each meaning, in a sentence. `origin` follows the word "claims"."""
    counts = Counter(meaning(judgement, sources) for judgement in judgements)
    if len(counts) > 1:
        parts = [f"{n} {m.one if n == 1 else m.several}" for m in _IN_ORDER if (n := counts[m])]
        return f"Of {len(judgements)} claims{origin}, {in_series(parts)}."
    ((only, n),) = counts.items()
    if n == 1:
        return f"The claim{origin} {only.one}."
    return f"{all_of(n)} claims{origin} {only.several}."
