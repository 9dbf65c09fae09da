"""The command that searches for counterexamples."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kbrl_stats.cli import terminal
from kbrl_stats.cli.studies import Jobs, Seed, run_options
from kbrl_stats.errors import InputError


def falsify(
    study: str | None = None,
    /,
    *,
    only: list[str] | None = None,
    out: Path | None = None,
    seed: Seed = None,
    budget: int | None = None,
    jobs: Jobs = None,
) -> int:
    """Search for a problem on which a claim fails, and write a study that replays it.

    Parameters
    ----------
    study
        A study file with claims and a `[search]` table.
    only
        Search for this claim alone; may be repeated. Without a study, it is a built-in claim.
    out
        The folder for the results; by default results/falsify-NAME, after the study or the claim.
    budget
        The most points to try for each claim; for an Lp bound, the most random starts.
    """
    from kbrl_stats.study.falsify import falsify
    from kbrl_stats.study.search import built_in
    from kbrl_stats.study.search.over_ranges import RangeSearch
    from kbrl_stats.study.spec import Spec, name_for_command

    searches: Sequence[Any]
    words = ["kbrl-stats", "falsify"]
    if study is not None:
        spec = Spec.from_toml(study) if seed is None else Spec.from_toml(study, seed=seed)
        try:
            searches = [RangeSearch(spec, budget, only or ())]
        except InputError as error:
            raise InputError(f"{study}: {error}") from error
        name = spec.name
        words.append(name_for_command(Path(study)) if Path(study).is_absolute() else study)
    elif only:
        searches, name = built_in.searches(only, seed, budget), only[0]
    else:
        raise InputError("Give a study file with a [search] table, or --only and a built-in claim.")
    for option, values in {"--only": only or (), "--seed": [seed], "--budget": [budget]}.items():
        words += [word for value in values if value is not None for word in (option, str(value))]

    folder = out or Path("results", f"falsify-{name}")
    found = falsify(searches, folder, run_options(), command=shlex.join(words), jobs=jobs)

    terminal.show_verdicts(found.judgements)
    print(*found.answers, sep="\n")
    for attempt in found.attempts:
        for message in (*attempt.judgement.reasons, *attempt.results.warnings):
            terminal.note(f"{attempt.case.claim}, at its worst case: {message}")
        print(f"Replay: {shlex.join(['kbrl-stats', 'run', str(attempt.file)])}")
    print(f"Report: {folder / 'index.html'}")
    return int(any(one.results.failure or one.judgement.control_failed for one in found.attempts))
