"""A study made concrete: its experiment, its cells, and what a worker does with them."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kbrl_stats.arguments import count
from kbrl_stats.errors import InputError
from kbrl_stats.estimators import ESTIMATORS
from kbrl_stats.experiments import KINDS
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conjectures import Conjecture
from kbrl_stats.problems import PROBLEMS
from kbrl_stats.problems.base import Problem
from kbrl_stats.runner.batches import Collector, checked
from kbrl_stats.runner.fingerprint import Fingerprint
from kbrl_stats.runner.payload import Payload
from kbrl_stats.runner.schedule import Group
from kbrl_stats.runner.streams import Purpose, Streams, globals_restored
from kbrl_stats.runner.work import Chunk, prepare
from kbrl_stats.study import user_code
from kbrl_stats.study.cache_key import CacheKey, is_data
from kbrl_stats.study.cells import Builder, CellEntry
from kbrl_stats.study.claims import conjectures
from kbrl_stats.study.components import Component, component, components
from kbrl_stats.study.file_log import FileLog, Listening
from kbrl_stats.study.grid import MOST_REPLICATES, matching
from kbrl_stats.study.serialise import as_text, label_table, labelled, stacked
from kbrl_stats.study.spec import Spec

_PROBES = 1000  # transitions per action


@dataclass(frozen=True, eq=False)
class ResolvedStudy:
    """`memory_needed` is one replicate's bytes; `opened`, the files that building its cells met."""

    spec: Spec
    kind: Component
    experiment: Experiment
    entries: Sequence[CellEntry]
    memory_needed: float
    opened: Sequence[tuple[str, bool]]
    conjectures: tuple[Conjecture, ...]

    @cached_property
    def cells(self) -> list[Cell]:
        return [entry.cell for entry in self.entries]

    @cached_property
    def key(self) -> CacheKey:
        # A fingerprint imports what functions would import, which is ours to reload if they are.
        with Listening(user_code.note_opened if self.spec.names_files else None):
            home = None if self.spec.file is None else self.spec.folder
            return CacheKey(self.spec.seed, self.experiment, self.entries, home)

    def replicates(self, usual: int) -> list[int]:
        return [entry.replicates or usual for entry in self.entries]

    def groups(self, replicates: Sequence[int], stage: str = "") -> list[Group]:
        """The cells that share their data, smallest samples first."""
        found: dict[str, Group] = {}
        for number, entry in sorted(enumerate(self.entries), key=lambda e: e[1].cell.samples or 0):
            name = as_text(entry.data)
            if name not in found:
                streams = Streams(self.spec.seed, [stage, entry.data])
                found[name] = Group(streams, {}, name, entry.cell.samples or 0)
            found[name].replicates[number] = replicates[number]
        return list(found.values())

    def payload(self, references: Path | None = None, log: FileLog | None = None) -> Payload:
        """What workers are sent. The folder and the log are those of `Replication`."""
        files = {
            cell: references / self.key.reference(entry)
            for cell, entry in enumerate(self.entries)
            if references is not None and entry.cell.problem is not None
        }
        modules = frozenset(self.key.modules)
        folders = tuple(user_code.folders) if self.spec.names_files else None
        replication = Replication(self.experiment, self.cells, modules, files, log, folders)
        return Payload(replication, modules)

    def problem_with_reference(self, references: Path) -> Problem:
        """The first cell's problem, with its reference cached where a run of the study puts it."""
        entry = self.entries[0]
        stem = references / self.key.reference(entry)
        _keep_reference(entry.cell.problem, stem, probed=not is_built_in(self.spec))
        return entry.cell.problem

    def replay(self, replicate: int, where: Mapping[str, Any]) -> pd.DataFrame:
        """The rows that a run stores for one replicate, in the cells that match `where`."""
        replicate = count("replicate", replicate, at_least=0, at_most=MOST_REPLICATES)
        labels = label_table([cell.labels for cell in self.cells])
        given = pd.DataFrame([cell.labels for cell in self.cells], dtype=object)
        chosen = set(matching(given, where, "axis").index)
        payload, pieces = self.payload(), {}
        for group in self.groups(self.replicates(1)):
            if cells := [cell for cell in group.replicates if cell in chosen]:
                for cell, rows in _replayed(payload, group.streams, cells, replicate).items():
                    pieces[cell] = labelled(labels, cell, rows)
        return stacked([pieces[cell] for cell in sorted(pieces)])


def resolve(spec: Spec) -> ResolvedStudy:
    """Load a study's code and build its cells, refusing every mistake before any work."""
    if spec.names_files:
        user_code.forget_stale(spec.folder)
    kind = component("kind", {**spec.settings, "name": spec.kind}, KINDS, spec.folder)
    opened: list[tuple[str, bool]] = []
    listener = None if is_built_in(spec) else lambda *file: opened.append(file)
    with Listening(listener):
        experiment = kind.build({}, {})
    if not isinstance(experiment, Experiment):
        raise InputError(f"The kind {kind.label!r} is no Experiment.")
    used = {}
    for what, registry, default in (
        ("problem", PROBLEMS, "manufactured"),
        ("estimator", ESTIMATORS, "kbrl"),
    ):
        if what in experiment.uses:
            used[what] = components(what, getattr(spec, what), registry, spec.folder, default)
        elif getattr(spec, what) is not None:
            raise InputError(f"A study of the kind {kind.label!r} takes no {what}.")
    builder = Builder(experiment, used.get("problem", {}), used.get("estimator", {}), spec.folder)
    with Listening(listener):
        entries = builder.entries(spec.grid, spec.cases)
        cells = [entry.cell for entry in entries]
        try:
            experiment.check(cells)
            memory = max(map(experiment.memory_needed, cells))
        except InputError:
            raise
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The kind {kind.label!r} cannot use this grid: {error}") from error
    own_claims = conjectures(spec.claims, experiment, cells, spec.folder)
    return ResolvedStudy(spec, kind, experiment, entries, memory, opened, own_claims)


def is_built_in(spec: Spec) -> bool:
    """Whether a study is only names and numbers, so that no code but ours decides its rows."""
    return is_data(spec.design) and not spec.names_files


@dataclass(frozen=True, eq=False)
class Replication:
    """An experiment on numbered cells: the runner's `Procedure`.

    `references` says where cells' numerical references are cached. The `log` hears of the files
    that are opened. If the study names files of code, `folders` says where we import from.
    """

    experiment: Experiment
    cells: Sequence[Cell]
    modules: frozenset[str]
    references: Mapping[int, Path]
    log: FileLog | None
    folders: tuple[str, ...] | None
    _placed: set[int] = field(default_factory=set)

    def __reduce__(self) -> tuple[Any, ...]:
        given = self.experiment, self.cells, self.modules, self.references, self.log, self.folders
        return _received, given

    def cell(self, number: int) -> Cell:
        """Problems travel without the files of their references, so each process names them."""
        stem, problem = self.references.get(number), self.cells[number].problem
        if stem is not None and id(problem) not in self._placed:
            self._placed.add(id(problem))
            _keep_reference(problem, stem, probed=self.log is not None)
        return self.cells[number]

    def prepare(self, cell: int) -> Any:
        with self._logged:
            return self.experiment.prepare(self.cell(cell))

    def draw(self, cell: int, rng: np.random.Generator) -> Any:
        with self._logged:
            return self.experiment.draw(self.cell(cell), rng)

    def measure(self, cell: int, data: Any, prepared: Any, rng: np.random.Generator) -> Any:
        with self._logged:
            return self.experiment.measure(self.cells[cell], data, prepared, rng)

    @cached_property
    def _logged(self) -> Listening:
        return Listening(self._note if self.log else None)

    def _note(self, file: str, written: bool) -> None:
        assert self.log is not None
        self.log.note(file, written)
        if self.folders is not None:
            user_code.note_opened(file, written)


def _received(*given: Any) -> Replication:
    """A worker outlives a run, so it is made to import the user's modules anew, from their home."""
    replication = Replication(*given)
    for name in replication.modules - {"__main__"}:
        sys.modules.pop(name, None)
    if (log := replication.log) is not None:
        user_code.forget_stale(log.home)
        user_code.search(replication.folders or ())
        if str(log.home) not in sys.path:
            sys.path.append(str(log.home))
    return replication


def _replayed(
    payload: Payload, streams: Streams, cells: Sequence[int], replicate: int
) -> dict[int, pd.DataFrame]:
    """One replicate of cells that share their data, here. Errors and warnings are not caught."""
    procedure, prepared, rows = payload.open(), prepare(payload, cells), {}
    chunk = Chunk(payload, prepared, streams, tuple(cells), range(0))
    with chunk.isolated():
        data = procedure.draw(cells[0], chunk.rng(replicate, Purpose.DRAW))
        for cell in cells:
            rng, collector = chunk.rng(replicate, Purpose.MEASURE), Collector()
            outputs = procedure.measure(cell, data, prepared.open()[cell], rng)
            collector.add(replicate, checked(outputs), (), 0.0)
            rows[cell] = pd.DataFrame(collector.batches()[0].columns)
    return rows


def _keep_reference(problem: Problem, stem: Path, *, probed: bool) -> None:
    with suppress(Exception):  # if it cannot be probed, it is not cached
        behaviour = f"-{_behaviour(problem)}" if probed else ""
        problem.keep_reference_in(Path(f"{stem}{behaviour}.npz"))


def _behaviour(problem: Problem) -> str:
    """A digest of what a simulator does, which tells what its fingerprint may have missed."""
    streams = Streams(0, "probe")
    with globals_restored():
        streams.seed_globals(0, Purpose.DRAW)
        data = problem.sample(_PROBES, streams.generator(0, Purpose.DRAW))
    return Fingerprint([data.rewards, data.next_states, data.terminated]).digest
