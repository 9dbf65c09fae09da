"""manifest.json: what a folder of results holds."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from kbrl_stats.arguments import count
from kbrl_stats.diagnostics.findings import Claim, Design
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.conjectures import Conjecture
from kbrl_stats.experiments.outcomes import of_the_estimator
from kbrl_stats.problems.base import TASK
from kbrl_stats.runner.files import read_json, write_json
from kbrl_stats.study.cache_key import Identity, versions
from kbrl_stats.study.components import Component
from kbrl_stats.study.grid import MOST_REPLICATES
from kbrl_stats.study.resolve import ResolvedStudy
from kbrl_stats.study.serialise import as_label, as_text, canonical, fields_of, listed, plain, read
from kbrl_stats.study.spec import name_for_command

FORMAT = 1
MANIFEST, ROWS = "manifest.json", "rows"
_AXIS_TITLES = {
    "samples": "Samples per action",
    "episodes": "Episodes",
    "length": "Length",
    "bandwidth": "Bandwidth",
}
#: What is said of a problem even where it is the default.
_NAMES = ("coordinate_names", "action_names")  # the figures show these
_ALWAYS_SAID = ("dim", "actions", "discount")


def contents(folder: Path) -> str:
    """What a folder's manifest says that it holds: "study" or "validation"."""
    file = folder / MANIFEST
    if not file.is_file():
        raise InputError(f"{folder} holds no results: it has no {MANIFEST}.")
    head = read_json(file)
    if not isinstance(head, dict) or head.get("holds") not in ("study", "validation"):
        raise InputError(f"{file} is damaged, or was not written by kbrl_stats.")
    if head.get("format") != FORMAT:
        raise InputError(
            f"{folder} is in format {head.get('format')}, and this version of kbrl_stats "
            f"reads format {FORMAT}. Upgrade it."
        )
    return head["holds"]


@dataclass(frozen=True, kw_only=True)
class BaseManifest:
    """What the manifests of a study and of a validation have in common."""

    holds: ClassVar[str]
    title: str
    command: str
    versions: dict[str, str]
    introduction: str = ""

    @classmethod
    def read(cls, folder: Path) -> Self:
        if (found := contents(folder)) != cls.holds:
            raise InputError(f"{folder} holds a {found}. Choose another folder.")
        return read(cls, folder / MANIFEST)

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        return cls.read(folder) if (folder / MANIFEST).exists() else None

    def write(self, folder: Path) -> None:
        head = {"format": FORMAT, "holds": self.holds}
        write_json(folder / MANIFEST, head | dataclasses.asdict(self))


@dataclass(frozen=True, kw_only=True)
class ValidationManifest(BaseManifest):
    """`only` holds the claims that were asked for, if any were, and `order` that of the report."""

    holds = "validation"
    studies: tuple[str, ...]
    only: tuple[str, ...]
    order: tuple[str, ...]
    #: The problems that have validations of their own, in the folder gallery/.
    gallery: tuple[str, ...] = ()


@dataclass(frozen=True)
class StoredCell:
    key: str
    replicates: int
    labels: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Specification:
    """A study's keys as plain data, with code by name and the settings' defaults filled in."""

    kind: str
    seed: int
    replicates: int
    precision: dict[str, Any] | None
    tolerated_failures: float
    time_limit: float | None = None
    problem: Any
    estimator: Any
    grid: Any
    cases: Any
    settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Manifest(BaseManifest):
    """One study's: all that opens its rows and describes them, with none of its code."""

    holds = "study"
    name: str
    specification: Specification
    design: Design | None
    claims: tuple[Claim, ...]
    problems: dict[str, str]
    estimators: dict[str, str]
    identity: Identity
    rows: str
    cells: tuple[StoredCell, ...]
    conjectures: tuple[Conjecture, ...] = ()
    #: The settings that were left at their defaults, which a report does not list.
    usual_settings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len({frozenset(cell.labels) for cell in self.cells}) != 1:
            raise ValueError("it needs cells, all with the same axes")
        for cell in self.cells:
            count("a cell's replicates", cell.replicates, at_most=MOST_REPLICATES)

    @classmethod
    def of(cls, study: ResolvedStudy, replicates: int, keys: list[str]) -> Self:
        spec, claims = study.spec, study.experiment.claims
        problems, estimators = (_parameters(study, what) for what in ("problem", "estimator"))
        labels = [{a: as_label(v) for a, v in cell.labels.items()} for cell in study.cells]
        usual_title = claims[0].title if len(claims) == 1 else f"A {study.kind.label} study"
        return cls(
            name=spec.name if spec.file is None else name_for_command(spec.file),
            title=spec.title or usual_title,
            command=spec.command,
            specification=Specification(
                kind=study.kind.name,
                seed=spec.seed,
                replicates=replicates,
                precision=plain(fields_of(spec.precision)) or None,
                tolerated_failures=spec.tolerated_failures,
                time_limit=spec.time_limit,
                problem=[one.table() for one in problems],
                estimator=[one.table() for one in estimators],
                grid=plain(spec.grid),
                cases=plain(spec.cases),
                settings=plain(fields_of(study.experiment)),
            ),
            design=getattr(study.experiment, "design", None),
            claims=(*(conjecture.claim for conjecture in study.conjectures), *claims),
            conjectures=study.conjectures,
            usual_settings=tuple(_at_defaults(study.experiment)),
            problems={one.label: text for one, text in problems.items()},
            estimators={one.label: text for one, text in estimators.items()},
            versions=versions(),
            identity=study.key.identity,
            rows=ROWS,
            cells=tuple(map(StoredCell, keys, study.replicates(replicates), labels)),
        )

    def data_generation(self) -> dict[str, str]:
        """What a report says of the data."""
        several, cells = len(self.problems) > 1, len(self.cells)
        facts = {f"Problem {k}" if several else "Problem": v for k, v in self.problems.items()}
        shared = "s; cells that differ only in method share their data" if cells > 1 else ""
        replicates = {"Replicates": f"{self._replicates} in each of {cells:,} cell{shared}"}
        return facts | self._axes(of_methods=False) | replicates

    def methods(self) -> dict[str, str]:
        """What a report says of the estimators."""
        several = len(self.estimators) > 1
        facts = {"Estimator" + f" {k}" * several: v for k, v in self.estimators.items()}
        given = self.specification.settings.items()
        settings = _assignments({k: v for k, v in given if k not in self.usual_settings})
        return facts | self._axes(of_methods=True) | ({"Settings": settings} if settings else {})

    def in_brief(self, *, with_problem: bool) -> str:
        """The design, in a sentence."""
        problem = f", and its problem is {listed(list(self.problems.values()))}" * with_problem
        return f"The study has {self._replicates} replicates{problem}."

    @property
    def _replicates(self) -> str:
        return " or ".join(f"{n:,}" for n in sorted({cell.replicates for cell in self.cells}))

    def _axes(self, *, of_methods: bool) -> dict[str, str]:
        facts = {}
        for axis in self.cells[0].labels:
            if axis not in ("problem", "estimator") and of_the_estimator(axis) == of_methods:
                labels = (cell.labels[axis] for cell in self.cells)
                values = list(dict.fromkeys(label for label in labels if label is not None))
                if all(isinstance(value, int | float) for value in values):
                    values.sort()
                name = _AXIS_TITLES.get(axis, axis.rpartition(".")[2].replace("_", " "))
                facts[name] = listed([as_text(canonical(value)) for value in values], ", ", most=20)
        return facts


def _parameters(study: ResolvedStudy, what: str) -> dict[Component, str]:
    """Each component with the parameters that it has in all its cells, but for the defaults."""
    common: dict[Component, dict[str, Any]] = {}
    for entry in study.entries:
        for one in (one for one in entry.components if one.what == what):
            built = getattr(entry.cell, what)
            usual = set(_at_defaults(built))
            # An estimator is told its task by the problem.
            unsaid = usual - set(_ALWAYS_SAID) if what == "problem" else usual | set(TASK)
            fields = {k: v for k, v in fields_of(built).items() if k not in unsaid}
            given = {**one.arguments, **fields}
            # A simulator wraps its step in checks, which are nothing to the reader.
            own = plain({key: getattr(value, "function", value) for key, value in given.items()})
            own = {k: v for k, v in own.items() if k not in _NAMES and "<lambda>" not in str(v)}
            earlier = common.setdefault(one, own)
            common[one] = {key: value for key, value in earlier.items() if own.get(key) == value}
    return {
        one: one.name.partition("(")[0] + f" ({_assignments(values)})" * bool(values)
        for one, values in common.items()
    }


def _at_defaults(built: Any) -> list[str]:
    given = plain(fields_of(built))
    fields = dataclasses.fields(built) if given else ()
    defaults = {
        f.name: f.default if f.default_factory is dataclasses.MISSING else f.default_factory()
        for f in fields
    }
    return [name for name, value in given.items() if value == plain(defaults[name])]


def _assignments(values: dict[str, Any]) -> str:
    return as_text({name.replace("_", " "): canonical(value) for name, value in values.items()})
