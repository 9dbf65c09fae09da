"""From searches to verdicts: each claim's worst case becomes a study file, which is run afresh."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kbrl_stats.diagnostics.findings import Finding
from kbrl_stats.diagnostics.verdicts import Judgement, judge
from kbrl_stats.errors import InputError
from kbrl_stats.report import wording
from kbrl_stats.report.document import Report, Section
from kbrl_stats.report.folder import Folder
from kbrl_stats.report.html import write_html
from kbrl_stats.runner.files import exclusive, write_json
from kbrl_stats.runner.pool import Pool, local_pool
from kbrl_stats.study.background import SOURCES
from kbrl_stats.study.cache_key import versions
from kbrl_stats.study.folder import PAGE, VERDICTS, next_aside, refuse_foreign
from kbrl_stats.study.manifest import MANIFEST
from kbrl_stats.study.resolve import resolve
from kbrl_stats.study.results import Results
from kbrl_stats.study.run import Options, run
from kbrl_stats.study.search import WorstCase
from kbrl_stats.study.search.over_problems import ProblemSearch
from kbrl_stats.study.search.over_ranges import RangeSearch
from kbrl_stats.study.search.trial import Trial
from kbrl_stats.study.spec import Spec

_RUNS = "worst-cases"


@dataclass(frozen=True, eq=False)
class Attempt:
    """A claim's worst case, the study `file` that replays it, and that study's results."""

    case: WorstCase
    file: Path
    results: Results

    @property
    def judgement(self) -> Judgement:
        """What the worst case says by itself."""
        found = [one for one in self.results.judgements if one.claim.id == self.case.claim]
        if not found:
            raise InputError(f"{self.file} does not judge the claim {self.case.claim!r}.")
        return found[0]

    @property
    def measurement(self) -> str:
        """The check that fares worst, against its margin."""
        nearest = Trial.of({}, self.case.claim, self.judgement.findings).nearest
        if nearest is None:
            return "nothing could be measured"
        return wording.against_margin(nearest.judged.check)

    def findings(self) -> list[Finding]:
        """The fresh evidence, with the search shown. Unless it contradicts, it is in doubt."""
        case, judgement = self.case, self.judgement
        first, *others = judgement.findings
        doubts: tuple[str, ...] = ()
        if judgement.verdict != "contradicted":
            doubts = (
                f"No counterexample was found in {case.effort}, which is not support. The closest "
                f"approach is {case.place}. To look further, raise --budget or widen the search.",
                *(judgement.reasons if judgement.control_failed else ()),
            )
        first = replace(
            first,
            charts=(*case.charts, *first.charts),
            tables=(*first.tables, *case.tables),
            remarks=(*case.remarks, *first.remarks),
            doubts=(*doubts, *first.doubts),
        )
        return [first, *others]

    def answer(self, verdict: str) -> str:
        case = self.case
        if verdict == "contradicted":
            return f"{case.claim} is contradicted {case.place}: {self.measurement}."
        return (
            f"No counterexample to {case.claim} was found in {case.effort}. That is not support. "
            f"The closest approach is {case.place}: {self.measurement}."
        )


@dataclass(frozen=True, eq=False)
class Falsification:
    """Each claim's attempt and its judgement, which is never "supported"."""

    attempts: Sequence[Attempt]
    judgements: Sequence[Judgement]

    @property
    def answers(self) -> list[str]:
        """A sentence or two for each claim, the broken ones first."""
        pairs = zip(self.attempts, self.judgements, strict=True)
        ranked = sorted(pairs, key=lambda pair: pair[1].verdict != "contradicted")
        return [attempt.answer(judgement.verdict) for attempt, judgement in ranked]


def falsify(
    searches: Sequence[ProblemSearch | RangeSearch],
    folder: Path,
    options: Options,
    *,
    command: str,
    jobs: int | None = None,
) -> Falsification:
    """Search, judge each worst case, and write the report, which `command` reproduces."""
    claims = [claim for search in searches for claim in search.claims]
    if (folder / MANIFEST).exists():
        raise InputError(f"{folder} holds the results of a run. Choose another folder.")
    names = [PAGE, VERDICTS, *(f"{claim}.toml" for claim in claims)]
    lock = folder / ".lock"  # ours is always empty
    Folder(folder, *names, *([lock.name] if lock.is_file() and lock.stat().st_size else []))
    for claim in claims:
        refuse_foreign(folder / _RUNS / claim)
    pool = local_pool(jobs, max(search.memory_needed for search in searches))
    with exclusive(folder):
        cases = [case for search in searches for case in search.worst_cases(pool, options)]
        files = {f"{case.claim}.toml": _study_file(case) for case in cases}
        _set_aside(folder, files, options)
        with Folder(folder, *names) as ours:
            attempts = [
                _attempt(case, ours.write(name, text), pool, options)
                for case, (name, text) in zip(cases, files.items(), strict=True)
            ]
            findings = [attempt.findings() for attempt in attempts]
            # Together again, so that many claims give no more false alarms than one.
            found = Falsification(attempts, judge(one for own in findings for one in own))
            write_json(ours.path(VERDICTS), [one.to_json() for one in found.judgements])
            report = Report(
                title="A search for counterexamples",
                answer=tuple(found.answers),
                sections=tuple(map(_section, attempts, findings)),
                judgements=tuple(found.judgements),
                sources=SOURCES,
                provenance=versions(),
                command=command,
            )
            write_html(report, ours.path(PAGE).parent)
    return found


def _study_file(case: WorstCase) -> str:
    import tomlkit

    heading = "# The worst case that `kbrl-stats falsify` found. `kbrl-stats run` judges it.\n\n"
    return heading + tomlkit.dumps(case.study | {"title": f"The worst case for {case.claim}"})


def _set_aside(folder: Path, files: dict[str, str], options: Options) -> None:
    """Keep an earlier search's report and study files, unless this one found the same cases."""
    earlier = Folder(folder).owned()
    cases = {name: (folder / name).read_text("utf-8") for name in earlier if name.endswith(".toml")}
    if earlier and cases != files:
        aside = next_aside(folder)
        for name in earlier:
            os.renames(folder / name, aside / name)
        options.warn(f"The report that was in {folder} is now in {aside}.")


def _attempt(case: WorstCase, file: Path, pool: Pool, options: Options) -> Attempt:
    options.inform(f"{case.claim}: judging the worst case afresh.")
    study, folder = resolve(Spec.from_toml(file)), file.parent / _RUNS / case.claim
    quiet = replace(options, report=False, inform=lambda message: None, warn=lambda message: None)
    return Attempt(case, file, run(study, folder, pool, quiet))


def _section(attempt: Attempt, findings: Sequence[Finding]) -> Section:
    section = attempt.results.section()
    replay = f"In this folder, “kbrl-stats run {attempt.file.name}” replays this study."
    return replace(section, findings=tuple(findings), remarks=(replay, *section.remarks))
