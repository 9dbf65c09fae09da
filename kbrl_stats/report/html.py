"""The report as one HTML page that needs no other file and no network."""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from kbrl_stats.diagnostics.verdicts import Judgement
from kbrl_stats.report import formulas, tables
from kbrl_stats.report.blocks import Mapper
from kbrl_stats.report.document import Report
from kbrl_stats.report.outline import outline
from kbrl_stats.report.scripts import scripts
from kbrl_stats.runner.files import replacing

MOST_ROWS = 300
_NOTEBOOK_ROWS = 30


def write_html(report: Report, folder: str | PathLike[str], *, mapper: Mapper = map) -> Path:
    """Write `folder`/index.html, and return its path. `mapper` draws the figures."""
    # Imported here, so that tables in a notebook do not load the plotting stack.
    from kbrl_stats.report.figures.files import chart_svg

    page = outline(report, rows=MOST_ROWS)
    images = {name: b64encode(svg).decode() for name, svg in page.drawn(chart_svg, mapper).items()}
    text = _templates().get_template("page.html").render(page=page, images=images)
    path = Path(folder, "index.html")
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))
    return path


def verdict_table(judgements: Sequence[Judgement]) -> str:
    """The verdicts as an HTML table, for a notebook."""
    return _fragment(tables.verdict_grid(judgements))


def table_html(data: pd.DataFrame) -> str:
    """A frame as an HTML table, with estimates rounded to their errors."""
    return _fragment(tables.grid(data, limit=_NOTEBOOK_ROWS))


def _fragment(block: Any) -> str:
    macros: Any = _templates().get_template("blocks.html").module
    return str(macros.show(block, {}))


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("kbrl_stats.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        kind=lambda block: type(block).__name__,
        pieces=formulas.pieces,
        mathml=formulas.mathml,
        scripts=scripts,
    )
    return templates
