"""What goes where in a report: the answer first, and the evidence for it one click away.

After the answer come the setting, the main results, the verdicts, the studies and the sources.
A report of one study has nothing to skim past, so it is laid out open.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby

import pandas as pd

from kbrl_stats.diagnostics.numbers import text_of
from kbrl_stats.diagnostics.verdicts import Judgement
from kbrl_stats.report import meanings, tables, wording
from kbrl_stats.report.blocks import (
    Aside,
    Badge,
    Block,
    Code,
    Columns,
    Contents,
    Entry,
    Facts,
    Fold,
    Heading,
    Line,
    Link,
    Mathematics,
    Notice,
    Outline,
    Paragraph,
    Span,
    Strong,
    Text,
)
from kbrl_stats.report.document import Highlight, Report, Section, Source, summary_table
from kbrl_stats.report.numbering import Names, Numbering, folded

MOST_INCIDENTS = 20
_SHORT_PAGE = 6  # headings; a longer page has a table of contents
HOW_TO_READ = (
    "A claim is supported, and said to hold, if the confidence interval of each of its checks "
    "lies inside a margin that was declared in advance. It is contradicted if one lies wholly "
    "outside. Each claim also has a control: the same test on a case whose answer is known. "
    "Unless the intervals decide and the control comes out right, the claim is inconclusive. The "
    "levels are adjusted over the whole report by Holm's method. A number after ± is one "
    "Monte-Carlo standard error (MCSE)."
)
_NO_SOURCE, _NO_CLAIM = "Other claims", "Further studies"


def outline(report: Report, *, rows: int, summary_rows: int | None = None) -> Outline:
    """The report's blocks: at most `rows` rows in a table, or `summary_rows` in a summary."""
    builder = _Builder(report, rows, summary_rows or rows)
    blocks = list(builder.page())
    headings = [block for block in blocks if isinstance(block, Heading) and block.level <= 3]
    if len(headings) > _SHORT_PAGE:
        blocks.insert(blocks.index(headings[1]), Contents(tuple(headings)))
    numbered = builder.numbering
    return Outline(report.title, tuple(blocks), tuple(numbered.figures), tuple(numbered.tables))


class _Builder:
    def __init__(self, report: Report, rows: int, summary_rows: int) -> None:
        self.report, self.rows, self.summary_rows = report, rows, summary_rows
        self.judgements = {judgement.claim.id: judgement for judgement in report.judgements}
        self.groups = meanings.grouped(report.judgements, report.sources)
        self.names = Names()
        self.numbering = Numbering(self.names)
        self.claim_anchors = {claim: self.names.new(claim) for claim in self.judgements}
        self.anchors = {section: self.names.new("s", section.name) for section in report.sections}
        self.homes = {f: section for section in report.sections for f in section.findings}
        lone = len(report.sections) == 1 and not report.highlights
        #: Whether claims and studies are entries in lists, or else laid out open.
        self.listed = not lone and bool(report.judgements or report.highlights)
        #: The one study, if its own remarks and verdicts are the answer.
        self.subject = report.sections[0] if lone and report.sections[0].data_generation else None

    def page(self) -> Iterator[Block]:
        report = self.report
        if opening := list(self.opening()):
            yield self.heading(2, "What was found")
            yield from opening
        if report.highlights:
            yield from self.setting()
            yield self.heading(2, "Main results")
            for highlight in report.highlights:
                yield from self.highlight(highlight)
        if report.judgements:
            yield from self.verdicts()
        yield from self.studies()
        if not report.highlights:
            yield from self.setting()
        if cited := [source for source in self.groups if source]:
            yield self.heading(2, "Sources")
            yield from (Paragraph(source.citation) for source in cited)
        if report.provenance or report.command:
            yield self.heading(2, "Provenance")
            yield from _command(report.command)
            if report.provenance:
                yield Fold("Versions of the software", tuple(_facts(report.provenance)))

    def heading(self, level: int, text: str) -> Heading:
        return Heading(level, text, self.names.new(text))

    def link(self, claim: str) -> Link:
        return Link(self.judgements[claim].claim.title, self.claim_anchors[claim])

    def judged(self, claim: str) -> tuple[Span, ...]:
        return Badge(self.judgements[claim].verdict), " ", self.link(claim)

    def opening(self) -> Iterator[Block]:
        report, subject = self.report, self.subject
        for judgement in report.judgements:
            if judgement.control_failed:
                link = self.link(judgement.claim.id)
                yield Notice(("A control of “", link, "” came out wrong: its study is at fault."))
        if subject:
            yield from map(Notice, subject.warnings)
        yield from map(Paragraph, report.answer)
        for highlight in report.highlights:
            yield Paragraph((Strong(f"{highlight.title}."), f" {highlight.answer}"))
        if report.judgements and not report.answer:
            if len(report.judgements) > 1:
                yield Paragraph(meanings.tally(report.judgements, report.sources))
            for claim, one in self.judgements.items():
                yield Paragraph((*self.judged(claim), f". {wording.gist(one)}"))
        if subject:
            yield from map(Paragraph, subject.remarks)
        troubled = [
            Link(section.title, anchor)
            for section, anchor in self.anchors.items()
            if self.listed and (section.incidents or section.warnings)
        ]
        if troubled:
            yield Notice(("There were failures or warnings in ", *_joined(troubled), "."))

    def setting(self) -> Iterator[Block]:
        report = self.report
        if report.setting or report.notation:
            yield self.heading(2, "Setting and notation")
            yield from (Paragraph(Mathematics(text)) for text in report.setting)
            pairs = report.notation.items()
            yield Facts(tuple((Mathematics(sign), Mathematics(sense)) for sign, sense in pairs))

    def highlight(self, highlight: Highlight) -> Iterator[Block]:
        section = highlight.section
        yield self.heading(3, highlight.title)
        yield Paragraph(Mathematics(highlight.question))
        yield from self.numbering.charts(filter(None, [highlight.chart]), section.name)
        if highlight.remarks:
            yield Paragraph(" ".join(highlight.remarks))
        verdicts = (span for claim in highlight.claims for span in (*self.judged(claim), ". "))
        yield Paragraph((*verdicts, "See ", Link("the study's design", self.anchors[section]), "."))

    def verdicts(self) -> Iterator[Block]:
        yield self.heading(2, "Verdicts")
        yield Paragraph(HOW_TO_READ + " Select a claim for its evidence." * self.listed)
        for source, by_meaning in self.groups.items():
            if self.listed:
                yield from self.entries(source, by_meaning)
                continue
            for judgement in (one for group in by_meaning.values() for one in group):
                claim = judgement.claim
                yield Heading(3, claim.title, self.claim_anchors[claim.id])
                yield from self.claim(judgement)

    def entries(
        self, source: Source | None, by_meaning: Mapping[meanings.Meaning, list[Judgement]]
    ) -> Iterator[Block]:
        part = source.name if source else _NO_SOURCE
        if source or len(self.groups) > 1:
            yield self.heading(3, part)
        if source:
            yield Paragraph(Mathematics(source.introduction))
        for meaning, group in by_meaning.items():
            yield self.heading(4, meaning.heading)
            for judgement in group:
                claim = judgement.claim
                yield Entry(
                    claim.title,
                    self.claim_anchors[claim.id],
                    tuple(self.claim(judgement)),
                    part,
                    gist=wording.gist(judgement),
                    where=_within(claim.source, source),
                    badge=Badge(judgement.verdict),
                )

    def claim(self, judgement: Judgement) -> Iterator[Block]:
        claim, findings = judgement.claim, judgement.findings
        above = wording.gist(judgement) if self.listed else ""
        yield Paragraph(Aside(f"{claim.id} · {claim.source}"))
        yield self.statements(judgement)
        yield Paragraph((Badge(judgement.verdict), f" {wording.conclusion(judgement)}"))
        # Studies of one claim share their captions, so each one's figures follow its name.
        for section, own in groupby(findings, self.homes.__getitem__):
            if self.listed:
                yield Paragraph(
                    ("From the study “", Link(section.title, self.anchors[section]), "”.")
                )
            for finding in own:
                yield from (Paragraph(text) for text in finding.remarks if text != above)
                yield from self.numbering.charts(finding.charts, claim.id)
        yield from self.checks(judgement)
        for finding in findings:
            yield from self.numbering.grids(finding.tables, claim.id, self.rows)

    def statements(self, judgement: Judgement) -> Columns:
        """The statement; and beside it the correction, with its own verdict if it has one."""
        claim = judgement.claim
        twin = self.judgements.get(claim.corrected_by)
        if not claim.corrected and twin is None:
            return Columns((("Statement", Mathematics(claim.statement)),))
        printed = "As printed in our copy", Mathematics(claim.statement)
        if twin is None:
            return Columns((printed, ("Corrected, or made precise", Mathematics(claim.corrected))))
        corrected = Mathematics(claim.corrected or twin.claim.corrected or twin.claim.statement)
        link = Link(twin.verdict, self.claim_anchors[twin.claim.id])
        return Columns((printed, ("Corrected", (corrected, " This form is ", link, "."))))

    def checks(self, judgement: Judgement) -> Iterator[Block]:
        checks = judgement.evidence.checks
        if checks:
            caption = "Checks of the claim."
            yield folded(tables.check_grid(checks, caption, self.rows), caption, len(checks))
        for control in judgement.controls:
            outcome = "as it must be" if control.passed else f"but must be {control.must_be}"
            title = f"The control “{control.name}” is {control.evidence.verdict}, {outcome}."
            yield Fold(title, (tables.check_grid(control.evidence.checks, "", self.rows),))

    def studies(self) -> Iterator[Block]:
        if not self.listed:
            for section, anchor in self.anchors.items():
                title = "Results and design" if section is self.subject else section.title
                yield Heading(2, title, anchor)
                yield from self.section(section)
            return
        main = [highlight.section for highlight in self.report.highlights]
        judged = (self.homes[f] for j in self.report.judgements for f in j.findings)
        behind = list(dict.fromkeys([*main, *judged]))
        further = [section for section in self.anchors if section not in behind]
        for title, sections in ("The studies behind these results", behind), (_NO_CLAIM, further):
            if sections:
                yield self.heading(2, title)
            for section in sections:
                blocks = tuple(self.section(section))
                yield Entry(section.title, self.anchors[section], blocks, self.part_of(section))

    def part_of(self, section: Section) -> str:
        if not section.findings:
            return _NO_CLAIM
        source = meanings.source_of(section.findings[0].claim, self.report.sources)
        return source.name if source else _NO_SOURCE

    def section(self, section: Section) -> Iterator[Block]:
        if section is not self.subject:
            yield from map(Notice, section.warnings)
            yield from map(Paragraph, section.remarks)
        yield from _facts(section.facts)
        yield from _incidents(section)
        yield from self.numbering.charts(section.charts, section.name)
        yield from self.numbering.grids(section.tables, section.name, self.rows)
        yield from self.design(section)
        if section.summary is not None and len(section.summary):
            summary = summary_table(section.summary)
            yield from self.numbering.grids([summary], section.name, self.summary_rows)
        if section.provenance or section.command:
            blocks = (*_command(section.command), *_facts(section.provenance))
            yield Fold("Provenance of this study", blocks)

    def design(self, section: Section) -> Iterator[Block]:
        """The five headings of Morris, White & Crowther (2019)."""
        design = section.design
        claims = dict.fromkeys(finding.claim.id for finding in section.findings)
        items: dict[str, Text] = {
            "Aims": Mathematics(design.aims) if design else "",
            "Data generation": _listed(section.data_generation),
            "Estimands": Mathematics(design.estimands) if design else "",
            "Methods": _listed(section.methods),
            "Measures": Mathematics(design.measures) if design else "",
            "Claims": _joined([self.link(claim) for claim in claims if claim in self.judgements]),
        }
        if any(items.values()):
            yield Facts(tuple((label, text) for label, text in items.items() if text))
        if design and not (section.incidents or section.warnings):
            yield Paragraph(Aside("No replicate failed or gave a warning."))


def _within(place: str, source: Source | None) -> str:
    """Where a claim is made, without the source's name or anything after the place itself."""
    if source is None or not place.startswith(source.name):
        return place.partition(":")[0]
    return re.split("[,;] ", place)[1] if ", " in place else ""


def _joined(links: list[Link]) -> tuple[Span, ...]:
    return tuple(span for link in links for span in ("; ", link))[1:]  # type: ignore[return-value]


def _listed(values: Mapping[str, object]) -> tuple[Line, ...]:
    return tuple(Line(str(label), text_of(value)) for label, value in values.items())


def _facts(values: Mapping[str, object]) -> Iterator[Block]:
    if values:
        yield Facts(tuple((str(label), text_of(value)) for label, value in values.items()))


def _command(command: str) -> Iterator[Block]:
    if command:
        yield Paragraph("To reproduce:")
        yield Code(command)


def _incidents(section: Section) -> Iterator[Block]:
    incidents = sorted(section.incidents, key=lambda one: (one.kind == "warning", -one.count))
    if not incidents:
        return
    frame = pd.DataFrame(
        {"kind": one.kind, "count": one.count, "where": one.where, "message": one.message}
        for one in incidents
    )
    totals = frame.groupby("kind", sort=False)["count"].sum()
    yield Notice(f"Recorded: {', '.join(wording.counted(n, kind) for kind, n in totals.items())}.")
    yield tables.grid(frame, "Failures and warnings.", limit=MOST_INCIDENTS)
    details = dict.fromkeys(one.detail for one in incidents[:MOST_INCIDENTS] if one.detail)
    if details:
        yield Fold("Tracebacks", tuple(map(Code, details)))
