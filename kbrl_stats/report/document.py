"""What a report says, whatever format it is written in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kbrl_stats.diagnostics.findings import Chart, Design, Finding, Table

if TYPE_CHECKING:
    import pandas as pd

    from kbrl_stats.diagnostics.verdicts import Judgement


@dataclass(frozen=True, kw_only=True)
class Incident:
    """An error or a warning, and how many replicates met it. `detail` may be a traceback."""

    kind: str
    message: str
    count: int = 1
    where: str = ""
    detail: str = ""


@dataclass(frozen=True, kw_only=True, eq=False)
class Section:
    """One study, or one topic of a page that tests no claim. Only `design` holds mathematics.

    `findings` are shown under their claims; the rest is shown here. `replicates` yields the
    stored rows in pieces, with `replicate`, the grid's axes (named in `factors`) and the outputs.
    """

    name: str
    title: str
    remarks: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    facts: Mapping[str, object] = field(default_factory=dict)
    charts: tuple[Chart, ...] = ()
    tables: tuple[Table, ...] = ()
    findings: tuple[Finding, ...] = ()
    design: Design | None = None
    data_generation: Mapping[str, object] = field(default_factory=dict)
    methods: Mapping[str, object] = field(default_factory=dict)
    summary: pd.DataFrame | None = None
    incidents: tuple[Incident, ...] = ()
    provenance: Mapping[str, object] = field(default_factory=dict)
    command: str = ""
    replicates: Callable[[], Iterable[pd.DataFrame]] | None = None
    factors: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Source:
    """A text whose claims are tested: those that have its `name` in their source.

    `introduction` says what it is, and may hold mathematics. `proof_steps` are the ids of the
    claims that it makes only on the way to a theorem.
    """

    name: str
    citation: str
    introduction: str
    proof_steps: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Highlight:
    """A main result: its `answer` opens the page, and the rest follows with one figure.

    Only `question` holds mathematics. `claims` are ids, and `section` is the study behind it.
    """

    title: str
    answer: str
    question: str
    remarks: tuple[str, ...]
    chart: Chart | None
    claims: tuple[str, ...]
    section: Section


@dataclass(frozen=True, kw_only=True, eq=False)
class Report:
    """Sections, and the judgements on all their findings. `command` reproduces the whole.

    `answer` opens the page; without one, a lone study's remarks and verdicts do. `setting` is
    the prose that explains the methods and problems, and `notation` their symbols. Both may hold
    mathematics.
    """

    title: str
    sections: tuple[Section, ...]
    judgements: tuple[Judgement, ...] = ()
    answer: tuple[str, ...] = ()
    highlights: tuple[Highlight, ...] = ()
    setting: tuple[str, ...] = ()
    notation: Mapping[str, str] = field(default_factory=dict)
    sources: tuple[Source, ...] = ()
    provenance: Mapping[str, object] = field(default_factory=dict)
    command: str = ""


def summary_table(summary: pd.DataFrame) -> Table:
    return Table("summary", "The study's measures, cell by cell.", summary)
