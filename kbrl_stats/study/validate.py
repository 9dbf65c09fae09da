"""Several studies, run together and judged as one family: the built-in ones, or a problem's own."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from kbrl_stats.arguments import Checked, Count, choice
from kbrl_stats.errors import InputError
from kbrl_stats.experiments import KINDS
from kbrl_stats.experiments.munos_szepesvari import claims as munos_szepesvari
from kbrl_stats.experiments.ormoneit_sen import claims as ormoneit_sen
from kbrl_stats.experiments.pilots import AVERAGED_PILOTS, PILOTS, reference
from kbrl_stats.memory import available_memory
from kbrl_stats.problems import GALLERY
from kbrl_stats.problems.base import Problem
from kbrl_stats.runner.files import exclusive
from kbrl_stats.runner.pool import Failure, local_pool
from kbrl_stats.runner.progress import working
from kbrl_stats.runner.streams import Purpose, Streams, globals_restored
from kbrl_stats.study.cache_key import versions
from kbrl_stats.study.components import component
from kbrl_stats.study.folder import discard_derived, move_derived, next_aside, refuse_foreign
from kbrl_stats.study.manifest import ValidationManifest
from kbrl_stats.study.resolve import ResolvedStudy, resolve
from kbrl_stats.study.results import Validation
from kbrl_stats.study.run import Options, run_together
from kbrl_stats.study.spec import Spec, built_in_studies

_INTRODUCTION = (
    "Each study repeats an experiment on independent samples, its replicates. What holds on these "
    "problems, at these sizes, is evidence and no proof. One counterexample is enough to refute."
)
_ON_A_PROBLEM = (
    "Each study repeats an experiment on this problem with independent samples, its replicates. A "
    "pilot, on a stream of its own, chose the sample sizes, bandwidths and replicates, and how "
    "finely to compute the true values. The margins are those that each kind of study declares."
)


@dataclass(frozen=True, kw_only=True)
class Request(Checked):
    """The options of `kbrl-stats validate`. `problem` is a built-in name or "file.py:name"."""

    problem: str | None = None
    seed: Annotated[int | None, Count(at_least=0)] = None
    only: Sequence[str] = ()
    full: bool = False
    jobs: int | None = None
    markdown: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.problem is not None and self.full:
            raise InputError("--full is for the built-in studies. A problem's pilot sizes its own.")

    @property
    def command(self) -> str:
        options = [("--problem", self.problem), ("--seed", self.seed)]
        options += [("--only", claim) for claim in self.only]
        words = [str(word) for option in options if option[1] is not None for word in option]
        return shlex.join(["kbrl-stats", "validate", *words, *["--full"] * self.full])


def validate(request: Request, folder: Path, options: Options) -> Validation:
    """Run the studies that are asked for, or resume them, and write one report."""
    refuse_foreign(folder, request.markdown)
    if request.problem is None:
        specs, heading = _built_in(request), {}
    else:
        options = dataclasses.replace(options, references=folder.absolute() / "references")
        specs = _piloted(request, folder, options)
        name = Path(request.problem).name
        heading = {"title": f"KBRL on the problem “{name}”", "introduction": _ON_A_PROBLEM}
    studies = {folder / "studies" / name: resolve(spec) for name, spec in specs.items()}
    for own in studies:
        refuse_foreign(own)
    # A study that cannot fit in memory fails alone, so it does not limit the workers.
    needs = [study.memory_needed for study in studies.values()]
    pool = local_pool(request.jobs, max((n for n in needs if n <= available_memory()), default=0))
    with exclusive(folder), ExitStack() as locks:
        manifest = dataclasses.replace(_manifest(request, list(specs)), **heading)  # type: ignore[arg-type]
        _install(folder, manifest)
        for own in studies:
            locks.enter_context(exclusive(own))
        options.inform(f"Studies to run: {len(studies)}; workers: {pool.workers}.")
        run_together(studies, pool, options)
        for name in manifest.gallery:
            options.inform(f"The gallery's problem {name}.")
            only = _of_any_problem(request.only)
            on_problem = Request(problem=name, seed=request.seed, only=only, jobs=request.jobs)
            validate(on_problem, folder / "gallery" / name, options)
        validation = Validation(folder)
        if options.report:
            with working("Drawing the report", show=options.progress):
                validation.write_report(pool, markdown=request.markdown)
    return validation


def _built_in(request: Request) -> dict[str, Spec]:
    changes = {} if request.seed is None else {"seed": request.seed}
    files = built_in_studies(full=request.full)
    if not files:
        raise InputError("This installation has no built-in studies.")
    specs = {n: Spec.from_toml(file, full=request.full, **changes) for n, file in files.items()}
    wanted = _bearing_on(request.only, {n: _claims(s.kind, s.folder) for n, s in specs.items()})
    return {name: specs[name] for name in wanted}


def _piloted(request: Request, folder: Path, options: Options) -> dict[str, Spec]:
    """The mission's studies of one problem, each designed on a stream of its own."""
    seed, given = request.seed or 0, _with_problem(request.problem).cells[0].problem
    pilots = AVERAGED_PILOTS if given.averaged else PILOTS
    kinds = _bearing_on(request.only, {kind: _claims(kind) for kind in pilots})

    def pilot(name: str, design: Any, problem: Problem) -> Any:
        streams = Streams(seed, ["design", name])
        with globals_restored(), working(f"Pilot: {name}", show=options.progress):
            streams.seed_globals(0, Purpose.DRAW)
            try:
                return design(problem, streams.generator(0, Purpose.DRAW))
            except Exception as error:
                raise Failure.of(error).error() from error

    with exclusive(folder):
        refined = pilot("reference", reference.refined, given)
        # The pilots solve the reference where the studies will look for it.
        assert options.references is not None
        cached = _with_problem(refined).problem_with_reference(options.references)
        designs = {kind: pilot(kind, pilots[kind], cached) for kind in kinds}
    specs = {kind: Spec(**keys, problem=refined, seed=seed) for kind, keys in designs.items()}
    for kind, spec in specs.items():
        vars(spec).update(name=kind, command=request.command)
    return specs


def _with_problem(problem: Any) -> ResolvedStudy:
    """A study of one cell, which loads, builds and checks a problem as any study would."""
    return resolve(Spec(kind="comparison", problem=problem, replicates=1, grid={"samples": 1}))


def _claims(kind: Any, folder: Path = Path()) -> set[str]:
    return {claim.id for claim in component("kind", kind, KINDS, folder).source.claims}


def _bearing_on(only: Sequence[str], claims: Mapping[str, set[str]]) -> list[str]:
    """The studies whose `claims` include one of `only`; all of them, if none is asked for."""
    wanted = {choice("claim", claim, set().union(*claims.values())) for claim in only}
    return [name for name, own in claims.items() if wanted & own or not only]


def _of_any_problem(only: Sequence[str]) -> list[str]:
    """Those of the claims that a problem's own studies judge."""
    return [claim for claim in only if any(claim in _claims(kind) for kind in PILOTS)]


def _install(folder: Path, new: ValidationManifest) -> None:
    """The page and verdicts of another command, such as another seed's, are kept aside."""
    old = ValidationManifest.find(folder)
    if old is not None and old.command != new.command:
        move_derived(folder, next_aside(folder))
    discard_derived(folder)
    new.write(folder)


def _manifest(request: Request, names: Sequence[str]) -> ValidationManifest:
    on_gallery = request.full and (not request.only or _of_any_problem(request.only))
    return ValidationManifest(
        title="Validation of kernel-based reinforcement learning",
        introduction=_INTRODUCTION,
        command=request.command,
        versions=versions(),
        studies=tuple(names),
        only=tuple(request.only),
        order=tuple(claim.id for claim in (*ormoneit_sen.CLAIMS, *munos_szepesvari.CLAIMS)),
        gallery=GALLERY if on_gallery else (),
    )
