"""The commands that run studies and report on them."""

from __future__ import annotations

import json
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from kbrl_stats.cli import terminal
from kbrl_stats.errors import InputError, KbrlStatsError

if TYPE_CHECKING:
    from kbrl_stats.study.resolve import ResolvedStudy
    from kbrl_stats.study.run import Options

StudyFile = Annotated[str, Parameter(help="A study file, or the name of a built-in study.")]
Jobs = Annotated[int | None, Parameter(help="Worker processes; by default one for each core.")]
Seed = Annotated[int | None, Parameter(help="A seed in place of the study's own.")]
Replicates = Annotated[int | None, Parameter(help="A number in place of the study's own.")]
Full = Annotated[bool, Parameter(help="Apply the study's `[full]` table.")]
Markdown = Annotated[
    Path | None, Parameter(help="Also write the report as Markdown in this folder.")
]
RetryFailed = Annotated[
    bool, Parameter(help="Run the replicates that failed again, on the same streams.")
]
Where = Annotated[list[str] | None, Parameter(help="NAME=VALUE, to narrow it; may be repeated.")]


def validate(
    *,
    problem: str | None = None,
    out: Path | None = None,
    seed: Seed = None,
    jobs: Jobs = None,
    only: list[str] | None = None,
    full: bool = False,
    markdown: Markdown = None,
    retry_failed: RetryFailed = False,
) -> int:
    """Check the papers' claims with the built-in studies, or on your problem, and write the report.

    Parameters
    ----------
    problem
        FILE.py:NAME of a Problem or of a function that returns one, or a built-in problem's name.
    out
        The folder for the results; by default results/validate, or results/validate-NAME for a
        problem. A second run there resumes.
    only
        Judge only this claim; may be repeated.
    full
        Run the long version: larger samples, more dimensions, more studies, and the gallery.
    """
    from kbrl_stats.study.validate import Request, validate

    request = Request(
        problem=problem, seed=seed, only=only or (), full=full, jobs=jobs, markdown=markdown
    )
    name = "validate" if problem is None else f"validate-{problem.rpartition(':')[2]}"
    validation = validate(request, out or Path("results", name), run_options(retry_failed))
    statuses = []
    for name, own in validation.gallery.items():
        print(f"The gallery's problem {name}:")
        statuses.append(terminal.conclude(own))
    return max([*statuses, terminal.conclude(validation)])


def run(
    study: StudyFile,
    /,
    *,
    out: Path | None = None,
    jobs: Jobs = None,
    scheduler: str | None = None,
    seed: Seed = None,
    replicates: Replicates = None,
    full: Full = False,
    retry_failed: RetryFailed = False,
) -> int:
    """Run a study, or resume it, and write its report.

    Parameters
    ----------
    out
        The folder for the results; by default results/NAME, after the study.
    scheduler
        The address of a Dask scheduler, whose workers then run the replicates.
    """
    from kbrl_stats.study.run import run, workers

    loaded = _load(study, full, seed=seed, replicates=replicates)
    with workers(loaded, jobs, scheduler) as pool:
        folder = out or Path("results", loaded.spec.name)
        results = run(loaded, folder, pool, run_options(retry_failed))
    status = terminal.conclude(results)
    return 2 if results.failure is not None and results.failure.bad_input else status


def report(
    folder: Path, /, *, publication: bool = False, markdown: Markdown = None, jobs: Jobs = None
) -> int:
    """Redraw the report from stored results, with no rerun.

    Parameters
    ----------
    folder
        The folder of a run or of a validation.
    publication
        Also write FOLDER/publication: Markdown, LaTeX and CSV tables, PDF and SVG figures,
        and long tables for rsimsum.
    """
    from kbrl_stats.study.folder import PUBLICATION
    from kbrl_stats.study.results import open_results

    stored = open_results(folder)
    stored.report(publication=publication, markdown=markdown, jobs=jobs)
    terminal.conclude(stored)
    if publication:
        print(f"Publication: {folder / PUBLICATION}")
    return 0


def table(
    folder: Path,
    name: str | None = None,
    /,
    *,
    column: list[str] | None = None,
    digits: int | None = None,
    caption: str | None = None,
) -> int:
    """Print one table of stored results as LaTeX, or list the tables with their columns.

    Parameters
    ----------
    folder
        The folder of a run or of a validation.
    name
        The table; without it, they are listed.
    column
        Show this column, with its Monte-Carlo error; may be repeated.
    digits
        Decimal places; by default as many as each error justifies.
    caption
        Plain text, in place of the report's.
    """
    from kbrl_stats.study.results import open_results

    stored = open_results(folder)
    if name is None:
        rows = [
            (own, ", ".join(c for c in map(str, data) if not c.endswith("mcse")))
            for own, data in stored.tables.items()
        ]
        terminal.show_table(("Table", "Columns"), rows)
    else:
        print(stored.table(name, column, digits, caption), end="")
    return 0


def plan(
    study: StudyFile,
    /,
    *,
    mcse: float | None = None,
    where: Where = None,
    jobs: Jobs = None,
    replicates: Replicates = None,
    full: Full = False,
) -> int:
    """Estimate a study's replicates, time and memory from a pilot.

    Parameters
    ----------
    mcse
        Find the replicates that bring every Monte-Carlo error in the summary down to this.
    """
    from kbrl_stats.study.plan import plan
    from kbrl_stats.study.precision import Precision

    if where and mcse is None:
        raise InputError("--where chooses the rows of the summary that --mcse aims at: give both.")
    precision = None if mcse is None else Precision(mcse=mcse, where=_pairs(where))
    loaded = _load(study, full, replicates=replicates)
    terminal.show_plan(plan(loaded, precision, jobs))
    return 0


def replay(
    study: StudyFile,
    replicate: int,
    /,
    *,
    where: Where = None,
    seed: Seed = None,
    full: Full = False,
) -> int:
    """Rerun one replicate alone, and print its rows as CSV, or its traceback.

    Parameters
    ----------
    replicate
        Its number, counting from 0.
    """
    loaded = _load(study, full, seed=seed)
    try:
        rows = loaded.replay(replicate, _pairs(where))
    except KbrlStatsError:
        raise
    except Exception:
        traceback.print_exc()
        return 1
    print(rows.to_csv(index=False, lineterminator="\n"), end="")
    return 0


def _load(study: str, full: bool, **changes: Any) -> ResolvedStudy:
    from kbrl_stats.study.resolve import resolve
    from kbrl_stats.study.spec import Spec

    spec = Spec.from_toml(study, full=full, **{k: v for k, v in changes.items() if v is not None})
    try:
        return resolve(spec)
    except InputError as error:
        raise InputError(f"{study}: {error}") from error


def run_options(retry_failed: bool = False) -> Options:
    from kbrl_stats.study.run import Options

    return Options(warn=terminal.note, inform=terminal.note, retry_failed=retry_failed)


def _pairs(where: list[str] | None) -> dict[str, Any]:
    pairs = {}
    for pair in where or ():
        name, equals, value = (text.strip() for text in pair.partition("="))
        if not equals:
            raise InputError(f"--where takes NAME=VALUE, such as samples=1000, not {pair!r}.")
        try:
            pairs[name] = json.loads(value)
        except ValueError:
            pairs[name] = value
    return pairs
