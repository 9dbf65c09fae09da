"""Stored results: rows, summary, verdicts and figures, read without running any study code."""

from __future__ import annotations

import html
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

from kbrl_stats.arguments import choice
from kbrl_stats.diagnostics.findings import Analysis, Chart, Finding, Table
from kbrl_stats.diagnostics.verdicts import Judgement, judge
from kbrl_stats.errors import KbrlStatsError
from kbrl_stats.report.document import Incident, Report, Section, summary_table
from kbrl_stats.report.numbering import Names
from kbrl_stats.runner.batches import Spans
from kbrl_stats.runner.files import exclusive, write_json
from kbrl_stats.runner.pool import Failure, Pool, local_pool
from kbrl_stats.runner.store import CellRows, Store
from kbrl_stats.study import background
from kbrl_stats.study.analysis import Record
from kbrl_stats.study.folder import PUBLICATION, VERDICTS, refuse_foreign
from kbrl_stats.study.highlights import abstract, highlights
from kbrl_stats.study.manifest import MANIFEST, BaseManifest, Manifest, ValidationManifest, contents
from kbrl_stats.study.serialise import as_text, label_table, labelled, listed, stacked

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Exhibit = TypeVar("Exhibit", Chart, Table)


def load_results(folder: str | os.PathLike[str]) -> Results | Validation:
    """The results in the folder of a run or of a validation, finished or not.

    Nothing is unpickled, and none of the study's code is run or needed. If rows are missing,
    because the run stopped early or files were lost, a warning says which.

    Parameters
    ----------
    folder : the `--out` of `kbrl-stats run` or `validate`, or the first argument of `Study.run`

    Returns
    -------
    An object whose `replicates` is a table of every row, and whose `summary` has each measure's
    `estimate` with its Monte-Carlo error `mcse`. `verdicts` maps claims to verdicts,
    `figure(name)` draws one of `charts`, `table(name)` sets one of `tables` in LaTeX, and
    `report()` writes the page again.

    Examples
    --------
    >>> import tempfile, kbrl_stats as ks
    >>> study = ks.Study(kind="comparison", replicates=3, grid={"samples": 50, "bandwidth": 0.3})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = study.run(folder, jobs=1, report=False)
    ...     rows = ks.load_results(folder).replicates
    >>> rows["replicate"].tolist()
    [0, 1, 2]
    """
    stored = open_results(Path(folder))
    for study in stored.studies.values():
        if study.gaps or study.record is None:
            warnings.warn(f"{study.folder}: {' '.join(study.warnings)}", stacklevel=2)
    return stored


def open_results(folder: Path) -> Results | Validation:
    return Results(folder) if contents(folder) == Manifest.holds else Validation(folder)


class Stored(ABC):
    """What the results of one study and those of a validation have in common."""

    folder: Path
    manifest: BaseManifest

    @property
    @abstractmethod
    def studies(self) -> dict[str, Results]:
        """Each study, by name."""

    @cached_property
    def judgements(self) -> tuple[Judgement, ...]:
        return judge(finding for study in self.studies.values() for finding in study.findings)

    @property
    def verdicts(self) -> dict[str, str]:
        """Each claim's verdict, by its id."""
        return {judgement.claim.id: judgement.verdict for judgement in self.judgements}

    @property
    def charts(self) -> dict[str, Chart]:
        """Every figure as data, by name."""
        return self._by_name(
            lambda study: [chart for part in study._parts for chart in part.charts]
        )

    def figure(self, name: str) -> Figure:
        """One of `charts`, as a matplotlib figure."""
        from kbrl_stats.report.figures import draw

        return draw(self.charts[choice("chart", name, self.charts)])

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table of the report as data, unrounded, by name."""
        return {name: table.data for name, table in self._tables().items()}

    def table(
        self,
        name: str,
        columns: Sequence[str] | Mapping[str, str] | None = None,
        digits: int | Mapping[str, int] | None = None,
        caption: str | None = None,
    ) -> str:
        """One of `tables` as LaTeX, with the columns and digits that you choose.

        Parameters
        ----------
        columns : those to show, in order; or a mapping from them to their headings. An estimate
            brings its Monte-Carlo error along.
        digits : the decimal places of every column of real numbers, or of some by name. By
            default an error has two significant digits, and its estimate ends at the same place.
        caption : plain text, in place of the report's
        """
        from kbrl_stats.report.latex import booktabs
        from kbrl_stats.report.tables import chosen_grid

        table = self._tables()[choice("table", name, self.tables)]
        table = table if caption is None else replace(table, caption=caption)
        return booktabs(chosen_grid(table, columns, digits), Names().new(name))

    def _tables(self) -> dict[str, Table]:
        def of(study: Results) -> list[Table]:
            own = [table for part in study._parts for table in part.tables]
            return [*own, summary_table(study.summary)]

        return self._by_name(of)

    def _by_name(self, of: Callable[[Results], Sequence[Exhibit]]) -> dict[str, Exhibit]:
        """A name that several share, such as a claim's id and a kind's chart, gains a number."""
        found: dict[str, Exhibit] = {}
        for study_name, study in self.studies.items():
            for one in of(study):
                name = one.name if study is self else f"{study_name}/{one.name}"
                names = chain([name], (f"{name}-{number}" for number in count(2)))
                free = (each for each in names if found.get(each, one).data.equals(one.data))
                found[next(free)] = one
        return found

    def report(
        self, *, publication: bool = False, markdown: Path | str | None = None, jobs: int | None = 1
    ) -> Path:
        """Redraw index.html, whose path is returned, and verdicts.json.

        `publication` adds that subfolder, with every table and figure in the formats of a paper.
        `markdown` is a folder for the Markdown report and its figures alone.
        """
        for_paper = self.folder / PUBLICATION if publication else None
        as_markdown = None if markdown is None else Path(markdown)
        with exclusive(self.folder):
            return self.write_report(local_pool(jobs), for_paper, as_markdown)

    def write_report(
        self, pool: Pool, publication: Path | None = None, markdown: Path | None = None
    ) -> Path:
        """`report`, for a caller that holds the folder's lock. The `pool` draws the figures."""
        from kbrl_stats.report.html import write_html
        from kbrl_stats.report.markdown import write_markdown
        from kbrl_stats.report.publication import write_publication

        refuse_foreign(self.folder, publication, markdown)
        self.write_verdicts()
        report = self.document()
        try:
            page = write_html(report, self.folder, mapper=pool.map)
            if publication is not None:
                write_publication(report, publication, mapper=pool.map)
            if markdown is not None:
                write_markdown(report, markdown, mapper=pool.map)
        except OSError as error:
            raise KbrlStatsError(f"Cannot write the report of {self.folder}: {error}") from error
        return page

    def document(self) -> Report:
        """What the report says, in no format."""
        studies = self.studies.values()
        problems = [text for study in studies for text in study.manifest.problems.values()]
        manufactured = any(text.lower().startswith("manufactured") for text in problems)
        return Report(
            title=self.manifest.title,
            sections=tuple(study.section() for study in studies),
            judgements=self.judgements,
            setting=(background.KBRL, *[background.MANUFACTURED] * manufactured),
            notation=background.NOTATION,
            sources=background.SOURCES,
            provenance=self.manifest.versions,
            command=self.manifest.command,
        )

    def write_verdicts(self) -> None:
        write_json(self.folder / VERDICTS, [judgement.to_json() for judgement in self.judgements])

    def _repr_html_(self) -> str:
        from kbrl_stats.report.html import table_html, verdict_table

        pieces = [f"<h3>{html.escape(self.manifest.title)}</h3>"]
        if self.judgements:
            pieces.append(verdict_table(self.judgements))
        for study in self.studies.values():
            pieces += [f"<p><strong>{html.escape(note)}</strong></p>" for note in study.warnings]
            if study is self:
                pieces.append(table_html(study.summary))
        if self.charts:
            pieces.append(f"<p>Charts for .figure(name): {html.escape(', '.join(self.charts))}</p>")
        return "\n".join(pieces)


class Results(Stored):
    """One study's results. Tables are in the order of the grid, then of the replicates."""

    manifest: Manifest

    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, Manifest.read(folder)
        #: How the run ended; None if it has not.
        self.record = Record.find(folder)
        self._store = Store(folder / self.manifest.rows)

    @property
    def studies(self) -> dict[str, Results]:
        return {self.manifest.name: self}

    @cached_property
    def replicates(self) -> pd.DataFrame:
        """The grid's axes, `replicate` and the outputs. Failed replicates have no rows."""
        return stacked(list(self.pieces()))

    def pieces(self) -> Iterator[pd.DataFrame]:
        """`replicates`, one cell at a time."""
        for cell, stored in self._cells():
            yield labelled(self._labels, cell, stored.rows)

    @property
    def summary(self) -> pd.DataFrame:
        """The kind's measures, each with its `estimate` and `mcse`; see also `provisional`."""
        return self.analysis.summary

    @property
    def provisional(self) -> bool:
        """Whether the run has no analysis, so that `summary` holds the outputs' means so far."""
        return self.record is None or self.record.analysis is None

    @cached_property
    def analysis(self) -> Analysis:
        if self.record is not None and self.record.analysis is not None:
            return self.record.analysis
        means = [labelled(self._labels, cell, _means(own.rows)) for cell, own in self._cells()]
        state = "failed. Mend its error, and run" if self.failure else "is unfinished. Run"
        doubt = f"The study {self.manifest.name} {state} it again."
        findings = tuple(Finding(claim, (), (), doubts=(doubt,)) for claim in self.manifest.claims)
        return Analysis(stacked(means).assign(provisional=True), findings)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The analysis's findings; without one, a doubt on each claim that it would have judged."""
        return self.analysis.findings

    @cached_property
    def incidents(self) -> pd.DataFrame:
        """A row for each error and warning of each replicate, with its `traceback`."""
        pieces, columns = [], ["replicate", "kind", "message", "traceback"]
        for cell, stored in self._cells():
            rows = sorted(
                (replicate, event.kind, event.message, event.traceback)
                for event, replicates in stored.events.items()
                for replicate in replicates.tolist()
            )
            pieces.append(labelled(self._labels, cell, pd.DataFrame(rows, columns=columns)))
        return stacked(pieces)

    @cached_property
    def timings(self) -> pd.DataFrame:
        """A row per cell: the replicates `done` and `failed`, and their CPU `seconds` in all.

        What the kind times, such as `fit_seconds`, follows as the median over the replicates.
        """
        rows = []
        for cell, stored in self._cells():
            missing = sum(stop - start for start, stop in stored.missing)
            done = self.manifest.cells[cell].replicates - missing
            medians = {name: np.median(each) for name, each in stored.timings.items()}
            rows.append(
                {"done": done, "failed": len(stored.failed), "seconds": stored.seconds} | medians
            )
        return self._labels.assign(**pd.DataFrame(rows))

    @property
    def seconds(self) -> float:
        """The CPU time of the run."""
        return sum(self.record.seconds.values()) if self.record else self.timings["seconds"].sum()

    @property
    def failure(self) -> Failure | None:
        """Why the run gave no analysis, if it ended without one."""
        return self.record.failure if self.record else None

    @cached_property
    def gaps(self) -> dict[str, Spans]:
        """The half-open ranges of replicates that are not on disk, by cell."""
        return {
            as_text(cell.labels): spans
            for cell in self.manifest.cells
            if (spans := self._store.missing(cell.key, cell.replicates))
        }

    @property
    def empty_cells(self) -> list[str]:
        """The cells in which every replicate failed."""
        pairs = zip(self.manifest.cells, self.record.cells if self.record else (), strict=False)
        return [as_text(cell.labels) for cell, own in pairs if own.failed == cell.replicates]

    @property
    def warnings(self) -> list[str]:
        """What a reader of these results must know."""
        notes = [] if self.record else ["This run is unfinished. Run the study again to resume."]
        if self.failure is not None:
            notes.append(f"The study failed. {self.failure.message}")
        if self.gaps:
            ranges = {c: [f"{a}–{b - 1}" for a, b in spans] for c, spans in self.gaps.items()}
            where = listed([f"{listed(own, ', ')} at {cell}" for cell, own in ranges.items()])
            notes.append(
                f"Replicates that have not run: {where}."
                if self.provisional
                else f"Rows are missing: the files of replicates {where} are damaged or gone. The "
                "summary and verdicts are from the complete run, but its rows here are not. Run "
                "the study again to restore them."
            )
        if self.provisional and len(self.summary):
            notes.append(
                "The summary is provisional, and supports no verdict: it has the mean of each "
                "output over the replicates stored so far."
            )
        if self.record and (failed := sum(cell.failed for cell in self.record.cells)):
            total = sum(cell.replicates for cell in self.manifest.cells)
            commonest = "".join(incident.message for incident in self.record.incidents[:1])
            notes.append(
                f"{failed:,} of {total:,} replicates failed, counted over cells. To run them again "
                "on the same streams, add --retry-failed, or retry_failed=True in Python. "
                f"The commonest error: {commonest}"
            )
        if self.empty_cells:
            notes.append(f"Every replicate failed at {listed(self.empty_cells)}.")
        return notes + list(self.analysis.doubts)

    def section(self) -> Section:
        """This study's part of a report."""
        manifest, analysis, failure = self.manifest, self.analysis, self.failure
        incidents = self.record.incidents if self.record else ()
        if failure is not None and failure.traceback:
            incidents += (
                Incident(kind="error", message=failure.message, detail=failure.traceback),
            )
        return Section(
            name=manifest.name.removesuffix(".toml").replace("/", "-"),
            title=manifest.title,
            remarks=analysis.remarks,
            warnings=tuple(self.warnings),
            charts=analysis.charts,
            tables=analysis.tables,
            findings=analysis.findings,
            design=manifest.design,
            data_generation=manifest.data_generation(),
            methods=manifest.methods(),
            summary=analysis.summary if len(analysis.summary) else None,
            incidents=incidents,
            provenance={
                "Seed": str(manifest.specification.seed),
                "CPU time": f"{self.seconds:.1f} s",
            },
            command=manifest.command,
            replicates=self.pieces,
            factors=tuple(manifest.cells[0].labels),
        )

    def __repr__(self) -> str:
        cells = len(self.manifest.cells)
        return f"Results({self.manifest.title!r}, {cells} cells, in {str(self.folder)!r})"

    @property
    def _parts(self) -> tuple[Analysis | Finding, ...]:
        """What holds charts and tables."""
        return *self.findings, self.analysis

    @cached_property
    def _labels(self) -> pd.DataFrame:
        return label_table([cell.labels for cell in self.manifest.cells])

    def _cells(self) -> Iterator[tuple[int, CellRows]]:
        for number, cell in enumerate(self.manifest.cells):
            yield number, self._store.read(cell.key, cell.replicates)


class Validation(Stored):
    """The results of `kbrl-stats validate`: several `studies`, judged as one family."""

    manifest: ValidationManifest

    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, ValidationManifest.read(folder)

    @cached_property
    def studies(self) -> dict[str, Results]:  # type: ignore[override]
        return {name: Results(self.folder / "studies" / name) for name in self.manifest.studies}

    @cached_property
    def judgements(self) -> tuple[Judgement, ...]:
        """In the papers' order; those asked for alone, if some were."""
        order, only = self.manifest.order, self.manifest.only
        findings = [f for study in self.studies.values() for f in study.findings]
        findings.sort(key=lambda f: order.index(f.claim.id) if f.claim.id in order else len(order))
        return judge(finding for finding in findings if not only or finding.claim.id in only)

    @property
    def replicates(self) -> pd.DataFrame:
        """Every study's rows, under a `study` column. One study's own are far narrower."""
        return self._together("replicates")

    @property
    def summary(self) -> pd.DataFrame:
        """Every study's summary, under a `study` column."""
        return self._together("summary")

    @cached_property
    def gallery(self) -> dict[str, Validation]:
        """After `--full`, each gallery problem's own validation, as far as these have begun."""
        folders = {name: self.folder / "gallery" / name for name in self.manifest.gallery}
        return {name: Validation(at) for name, at in folders.items() if (at / MANIFEST).exists()}

    def document(self) -> Report:
        whole, manifest = super().document(), self.manifest
        sections = dict(zip(self.studies, whole.sections, strict=True))
        manifests = {name: study.manifest for name, study in self.studies.items()}
        # In the validation of one problem, the title names it.
        several = len({str(own.problems) for own in manifests.values()}) > 1
        designs = {name: own.in_brief(with_problem=several) for name, own in manifests.items()}
        return replace(
            whole,
            sections=(*self._gallery_section(), *whole.sections),
            answer=(abstract(self.judgements),) if self.judgements else (),
            highlights=tuple(highlights(sections, designs, self.judgements)),
            setting=(*whole.setting, manifest.introduction),
        )

    def _gallery_section(self) -> tuple[Section, ...]:
        if not self.gallery:
            return ()
        verdicts = pd.DataFrame({name: own.verdicts for name, own in self.gallery.items()})
        caption = "Each claim on each problem of the gallery. A problem's verdicts are one family."
        reasons = tuple(
            f"{name}, {judgement.claim.id}: {reason}"
            for name, own in self.gallery.items()
            for judgement in own.judgements
            for reason in judgement.reasons[:1]
        )
        table = Table("verdicts", caption, verdicts.fillna("not judged").reset_index(names="claim"))
        return (Section(name="gallery", title="The gallery", remarks=reasons, tables=(table,)),)

    def __repr__(self) -> str:
        return f"Validation({len(self.manifest.studies)} studies, in {str(self.folder)!r})"

    def _together(self, table: str) -> pd.DataFrame:
        tables = [getattr(r, table).assign(study=name) for name, r in self.studies.items()]
        together = stacked(tables)
        return together[["study", *together.columns.drop("study")]]


def _means(rows: pd.DataFrame) -> pd.DataFrame:
    """Each numeric output's mean, in which a replicate counts once however many rows it has."""
    each = rows.groupby("replicate").mean(numeric_only=True).astype(float)
    with np.errstate(all="ignore"):  # an infinite output has no error
        columns = {"estimate": each.mean(), "mcse": each.sem(), "replicates": each.count()}
    return pd.DataFrame(columns).reset_index(names="measure")
