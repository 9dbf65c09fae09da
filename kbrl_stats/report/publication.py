"""Everything a paper needs from a report, as files."""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from kbrl_stats.report import markdown, tables
from kbrl_stats.report.blocks import Mapper, Outline, TextTable
from kbrl_stats.report.delimited import csv, long_table
from kbrl_stats.report.document import Report
from kbrl_stats.report.figures.files import chart_svg_and_pdf
from kbrl_stats.report.folder import Folder
from kbrl_stats.report.latex import booktabs
from kbrl_stats.report.numbering import Names

#: Cells of stored rows that are reshaped at a time, which bounds the memory used.
CELLS_AT_ONCE = 500_000


def write_publication(report: Report, folder: str | PathLike[str], *, mapper: Mapper = map) -> Path:
    """Write the Markdown report with its figures, tables and long tables; return its path.

    figures/ holds each figure as PDF and SVG with its data as CSV, tables/ each table as LaTeX
    and CSV, and replicates/ each study's rows in the form rsimsum reads.
    """
    page = markdown.short_outline(report)
    with Folder(folder, "README.md") as files:
        for name, (svg, pdf) in page.drawn(chart_svg_and_pdf, mapper).items():
            files.write(f"figures/{name}.svg", svg)
            files.write(f"figures/{name}.pdf", pdf)
        for figure in page.figures:
            files.write(f"figures/{figure.name}.csv", csv(figure.chart.data))
        for name, data, grid in _tables(report, page):
            files.write(f"tables/{name}.tex", booktabs(grid, name))
            files.write(f"tables/{name}.csv", csv(data))
        names = Names()
        for section in report.sections:
            if section.replicates:
                with files.open(f"replicates/{names.new(section.name)}.csv.gz") as file:
                    _write_long(section.replicates(), section.factors, file)
        return markdown.write_pages(page, files)


def _tables(report: Report, page: Outline) -> Iterator[tuple[str, pd.DataFrame, TextTable]]:
    """Each table's name, its exact data, and its rounded text."""
    if judgements := report.judgements:
        verdicts = pd.DataFrame(
            {"claim": j.claim.id, "title": j.claim.title, "verdict": j.verdict} for j in judgements
        )
        yield "verdicts", verdicts, tables.grid(verdicts, "The verdict on each claim.")
        caption = "Every check, with its Holm-adjusted interval."
        yield "checks", tables.check_frame(judgements), tables.every_check_grid(judgements, caption)
    for table in page.tables:
        yield table.name, table.data, tables.chosen_grid(table)


def _write_long(pieces: Iterable[pd.DataFrame], factors: Sequence[str], target: BinaryIO) -> None:
    header = True
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=target, mtime=0) as file:
        for piece in pieces:
            batch = piece["replicate"].rank(method="min") * piece.shape[1] // CELLS_AT_ONCE
            for _, rows in piece.groupby(batch.to_numpy()):
                file.write(csv(long_table(rows, factors), header=header).encode())
                header = False
