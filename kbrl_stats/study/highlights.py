"""The main results of a validation: rates, the Gaussian limit, Theorem 5, and bias and variance.

Nothing here knows a verdict. Each sentence is chosen by the verdict that was reached, and its
numbers are the studies' own remarks.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kbrl_stats.diagnostics.findings import Chart, Claim
from kbrl_stats.diagnostics.verdicts import Judgement
from kbrl_stats.experiments.ormoneit_sen import claims
from kbrl_stats.report import meanings, wording
from kbrl_stats.report.document import Highlight, Section
from kbrl_stats.study.background import SOURCES

_MOST_REMARKS = 2
_IN_BRIEF = (
    "Kernel-based reinforcement learning (KBRL) fits values to m samples of each action by "
    "repeating a backup, a local average of bandwidth b."
)


class _Wording(NamedTuple):
    """A claim as a `subject`, with what is said of it if it `holds` and if it `fails`.

    If it is `quoted`, the opening gives its measurement too.
    """

    claim: Claim
    subject: str
    holds: str
    fails: str
    quoted: bool = False

    def sentence(self, verdict: str) -> str:
        if verdict == "inconclusive":
            return f"It is undecided whether {self.subject} {self.holds}."
        predicate = self.holds if verdict == "supported" else self.fails
        return f"{self.subject[0].upper()}{self.subject[1:]} {predicate}."


@dataclass(frozen=True)
class _Topic:
    """`study` is a name in every validation. Its figure is the first of `charts` that it drew."""

    title: str
    study: str
    question: str
    charts: tuple[str, ...]
    wordings: tuple[_Wording, ...] = ()


_TOPICS = (
    _Topic(
        "Rates",
        "rates",
        "Theorem 2 of Ormoneit & Sen says that the fitted values converge if the bandwidth "
        "shrinks slowly enough. Theorem 3 chooses $b \\propto m^{-1/(2(d+2))}$, promises an error "
        "of that same order, and calls it optimal. We follow the sup error as $m$ grows, and "
        "measure its slope on logarithmic axes.",
        ("optimality", "theorem-2", "errors"),
        (
            _Wording(
                claims.THEOREM_2,
                "the fitted values",
                "converge to the true ones",
                "do not converge",
            ),
            _Wording(
                claims.THEOREM_3_RATE,
                "the error",
                "falls at least as fast as Theorem 3 promises",
                "falls more slowly than Theorem 3 promises",
            ),
            _Wording(
                claims.THEOREM_3_OPTIMALITY,
                "Theorem 3's choice of bandwidth",
                "is as fast as its rivals",
                "is not the fastest",
                quoted=True,
            ),
        ),
    ),
    _Topic(
        "The Gaussian limit",
        "gaussian-limit",
        "Lemma 1 says that at a fixed bandwidth the error of one backup, times $m^{1/2}$, tends "
        "to a Gaussian process over the states. Confidence intervals rest on such limits. We "
        "compare the backups' shape, covariance and largest error with those of that process.",
        ("lemma-1-quantiles",),
        (
            _Wording(
                claims.LEMMA_1,
                "one backup",
                "tends to a Gaussian process",
                "does not tend to the predicted Gaussian process",
                quoted=True,
            ),
            _Wording(
                claims.FIXED_POINT,
                "the fitted action values",
                "are Gaussian in the limit where one action is best",
                "miss their predicted Gaussian limit, even where one action is best",
            ),
            _Wording(
                claims.AT_TIES,
                "the best of several tied values",
                "is jointly Gaussian with them",
                "is not jointly Gaussian with them",
            ),
        ),
    ),
    _Topic(
        "Theorem 5",
        "max-bias",
        "The largest of several noisy backups is too high on average, and Theorem 5 gives a "
        "formula for this bias. In our copy it counts each pair of actions twice, and its "
        "exponent depends on the unit of reward. We set both it and a corrected formula against "
        "real backups. Biases and gaps between actions are in units of $\\sigma$, a backup's "
        "standard deviation.",
        ("max-bias-formulas", "max-bias-accuracy"),
        (
            _Wording(
                claims.THEOREM_5,
                "the corrected formula for the bias of a maximum over actions",
                "holds",
                "fails",
                quoted=True,
            ),
            _Wording(
                claims.THEOREM_5_AS_PRINTED,
                "the formula as printed in our copy",
                "holds",
                "fails",
                quoted=True,
            ),
        ),
    ),
    _Topic(
        "Bias and variance",
        "bias-variance",
        "A wide kernel blurs the true values, and a narrow one averages few samples. The bias "
        "splits exactly into three parts: smoothing, which is $Q_b - Q^*$; the maximum over "
        "actions, found by fitting the same data with the policy held fixed; and the rest, from "
        "the finite sample. This study gives no verdict.",
        ("bias-variance-errors", "bias-variance-errors-2", "bias-variance-errors-1"),
    ),
)


def abstract(judgements: Sequence[Judgement]) -> str:
    """The page's first paragraph."""
    tested = wording.counted(len(judgements), "claim")
    sentences = [f"We tested {tested} against known true values."]
    for source, by_meaning in meanings.grouped(judgements, SOURCES).items():
        own = [judgement for group in by_meaning.values() for judgement in group]
        origin = f" drawn from {source.name}" if source else ""
        sentences.append(meanings.tally(own, SOURCES, origin))
    return " ".join([*sentences, _IN_BRIEF])


def highlights(
    sections: Mapping[str, Section], designs: Mapping[str, str], judgements: Sequence[Judgement]
) -> Iterator[Highlight]:
    """Those on which the studies, by name, have anything to say. `designs` describes each."""
    by_id = {judgement.claim.id: judgement for judgement in judgements}
    for topic in (topic for topic in _TOPICS if topic.study in sections):
        section = sections[topic.study]
        judged = {one: by_id[one.claim.id] for one in topic.wordings if one.claim.id in by_id}
        findings = [f for f in section.findings if f.claim in [j.claim for j in judged.values()]]
        if topic.wordings and not findings:
            continue
        if judged:
            answer = " ".join(_answer(judged, section))
            unsaid = ([r for r in finding.remarks if r not in answer] for finding in findings)
            remarks = list(dict.fromkeys(own[0] for own in unsaid if own))
        else:
            answer = " ".join(section.remarks[:1] or section.warnings)
            remarks = list(section.remarks[1:])
        yield Highlight(
            title=topic.title,
            answer=answer,
            question=topic.question,
            remarks=(*remarks[:_MOST_REMARKS], designs[topic.study]),
            chart=_chart(topic, [*(c for f in findings for c in f.charts), *section.charts]),
            claims=tuple(one.claim.id for one in judged),
            section=section,
        )


def _answer(judged: Mapping[_Wording, Judgement], section: Section) -> Iterator[str]:
    decided = [one for one, judgement in judged.items() if not judgement.reasons]
    quoted = [one for one in decided if one.quoted] or decided[:1] or list(judged)[:1]
    for one, judgement in judged.items():
        yield one.sentence(judgement.verdict)
        if one in quoted:
            yield wording.gist(judgement, section.findings)


def _chart(topic: _Topic, charts: Sequence[Chart]) -> Chart | None:
    named = (chart for name in topic.charts for chart in charts if chart.name == name)
    return next(named, charts[0] if charts else None)
