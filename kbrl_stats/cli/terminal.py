"""What the commands print. Users' text is never read as markup."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from kbrl_stats.diagnostics.verdicts import Judgement
    from kbrl_stats.study.plan import Plan
    from kbrl_stats.study.results import Stored

_COLOURS = {"supported": "green", "contradicted": "magenta", "inconclusive": "yellow"}
_MOST_ROWS = 24
_MOST_EXPLAINED = 12  # verdicts; with more, only the page says what each would have caught
_FILE_WIDTH = 160  # columns, where the output is no terminal


def note(message: str) -> None:
    print(message, file=sys.stderr)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(Text(heading), overflow="fold") for heading in headings]
    columns[0].no_wrap = True
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*(Text(str(item), _COLOURS.get(str(item), "")) for item in row))
    Console(width=None if sys.stdout.isatty() else _FILE_WIDTH).print(table)
    print()


def show_verdicts(judgements: Sequence[Judgement]) -> None:
    rows = [(j.claim.id, j.verdict, j.claim.title) for j in judgements]
    show_table(("Claim", "Verdict", "Title"), rows)
    verdicts: list[str] = [judgement.verdict for judgement in judgements]
    print(", ".join(f"{verdicts.count(each)} {each}" for each in _COLOURS) + ".")


def conclude(stored: Stored) -> int:
    """Print the verdicts and answers, what went wrong and where the page is; return the status."""
    judgements, studies = stored.judgements, stored.studies
    if judgements:
        show_verdicts(judgements)
    first = next(iter(studies.values()))
    if len(studies) == 1 and (first.provisional or not judgements):
        summary = first.summary
        telling = [c for c in summary if summary[c].nunique() > 1 and c not in ("low", "high")]
        _show_frame(summary[[c for c in summary if c in (*telling, "estimate", "mcse")]])
    for judgement in judgements:
        for reason in judgement.reasons:
            note(f"{judgement.claim.id}: {reason}")
        if judgement.resolution and len(judgements) <= _MOST_EXPLAINED:
            print(f"{judgement.claim.id}: {judgement.resolution}")
    main = [f"{one.title}. {one.answer}" for one in stored.document().highlights]
    if answers := main or (first.analysis.remarks if len(studies) == 1 else ()):
        print("", *answers, "", sep="\n")
    for name, study in studies.items():
        for warning in study.warnings:
            note(f"{name}: {warning}")
        if study.failure is not None and study.failure.traceback:
            note(study.failure.traceback)
    print(f"CPU time of the studies: {duration(sum(s.seconds for s in studies.values()))}")
    print(f"Report: {stored.folder / 'index.html'}")
    failed = any(study.failure or study.empty_cells for study in studies.values())
    return int(failed or any(judgement.control_failed for judgement in judgements))


def show_plan(plan: Plan) -> None:
    costly = plan.cells.sort_values("seconds", ascending=False, kind="stable")
    _show_frame(costly.drop(columns="rows").rename(columns={"seconds": "CPU seconds"}))
    capped = plan.needed is not None and plan.needed > plan.replicates
    limit = f" (the limit; it takes {plan.needed:,})" if capped else ""
    print(f"Replicates: {plan.replicates:,}{limit}")
    workers = f"{plan.workers} worker{'s' * (plan.workers > 1)}"
    print(f"Time: about {duration(plan.seconds)} with {workers}")
    print(f"CPU time: about {duration(plan.cpu_seconds)}")
    print(f"Memory: about {size(plan.memory)} for each worker")
    print(f"Rows: about {size(plan.cells['rows'].sum())}, on disk and for the analysis")


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def size(count: float) -> str:
    return f"{count / 1e6:.1f} MB" if count < 1e9 else f"{count / 1e9:,.1f} GB"


def _show_frame(frame: pd.DataFrame) -> None:
    if not len(frame):
        return
    rows = frame.head(_MOST_ROWS).itertuples(index=False)
    show_table(list(frame.columns), ([_entry(item) for item in row] for row in rows))
    if len(frame) > _MOST_ROWS:
        print(f"… and {len(frame) - _MOST_ROWS:,} more rows.")


def _entry(item: Any) -> str:
    if item is None or item != item:
        return ""
    return f"{item:.4g}" if isinstance(item, float) else str(item)
