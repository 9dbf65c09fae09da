"""Runs whatever some jobs still lack, in chunks sized from their measured cost."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kbrl_stats.errors import InputError
from kbrl_stats.runner.payload import Payload
from kbrl_stats.runner.pool import Failure, Pool, WorkerDied, attempt
from kbrl_stats.runner.store import Store
from kbrl_stats.runner.streams import Streams
from kbrl_stats.runner.time_limit import end_child
from kbrl_stats.runner.work import Chunk, ChunkResult, PrepareTask

# A chunk is what a kill loses, and a file per cell. It lasts about a twentieth of the run so
# far, within these seconds; near the end less, so that the workers finish together.
_SHORTEST, _USUAL, _LONGEST = 0.05, 0.5, 20.0
_MOST_REPLICATES = 20_000
_MOST_BYTES = 16e6
_LOOK_AHEAD = 64  # groups
_TRIES_ALONE = 2
_OVERHEAD = 1000  # of any replicate, in samples


@dataclass(frozen=True)
class Group:
    """Cells that share their data, how many replicates each wants, and the data's size."""

    streams: Streams
    replicates: dict[int, int]
    name: str
    size: int = 0

    @property
    def work(self) -> int:
        """A guess at what one replicate of one cell costs, for the display of progress."""
        return self.size + _OVERHEAD

    @property
    def cells(self) -> tuple[int, ...]:
        return tuple(self.replicates)


@dataclass(eq=False)
class Job:
    """A `work.Procedure`, its groups (cheapest first), and each cell's name in the store."""

    procedure: Payload
    groups: Sequence[Group]
    keys: Sequence[str]
    store: Store
    #: Seconds that one replicate of one cell may take.
    time_limit: float | None = None
    failure: Failure | None = None
    #: What each group has prepared, by its cells. Jobs of one procedure share this table.
    prepared: dict[tuple[int, ...], Payload] = field(default_factory=dict)
    #: Replicates of cells that this run has to compute, and those that it has.
    wanted: int = 0
    computed: int = 0
    #: The same, weighted by each group's `work`.
    work_wanted: int = 0
    work_done: int = 0
    preparing_seconds: float = 0.0


def execute(jobs: Sequence[Job], pool: Pool, advanced: Callable[[], None] = lambda: None) -> None:
    """Store every missing replicate. A job that cannot go on gets a `failure`; the others do."""
    schedule = _Schedule(jobs, pool, advanced)
    advanced()
    if pool.shares_disk and not pool.in_process:
        schedule.warm_up()
    try:
        while schedule.unfinished():
            with suppress(WorkerDied):
                schedule.collect(iter(schedule.next_task, None))
            schedule.retry_lost()
    finally:
        end_child()


@dataclass(eq=False)
class _Backlog:
    """A group's missing replicates, as ranges with the cells that lack them."""

    job: Job
    group: Group
    pieces: deque[tuple[range, tuple[int, ...]]]
    started: bool = False
    #: Seconds and bytes per replicate, from the latest chunk.
    cost: float | None = None
    size: float = 0.0

    @classmethod
    def of(cls, job: Job, group: Group) -> "_Backlog":
        missing = {
            cell: job.store.missing(job.keys[cell], wanted)
            for cell, wanted in group.replicates.items()
        }
        edges = sorted({edge for spans in missing.values() for span in spans for edge in span})
        pieces: deque[tuple[range, tuple[int, ...]]] = deque()
        for start, stop in itertools.pairwise(edges):
            cells = [c for c, spans in missing.items() if any(a <= start < b for a, b in spans)]
            if cells:
                pieces.append((range(start, stop), tuple(cells)))
        return cls(job, group, pieces)

    @property
    def is_live(self) -> bool:
        return bool(self.pieces) and not self.job.failure

    @property
    def seconds_left(self) -> float:
        return (self.cost or 0.0) * sum(len(replicates) for replicates, _ in self.pieces)

    def take(self, seconds: float) -> tuple[tuple[int, ...], range]:
        limits = [1.0] if self.cost is None else [seconds / self.cost, _MOST_BYTES / self.size]
        size = max(1, int(min(*limits, _MOST_REPLICATES)))
        replicates, cells = self.pieces.popleft()
        if len(replicates) > 1.25 * size:
            self.pieces.appendleft((replicates[size:], cells))
            replicates = replicates[:size]
        self.started = True
        return cells, replicates


@dataclass(frozen=True)
class _Ticket:
    """A task under way. A PrepareTask serves its job's unprepared backlogs; a chunk, one."""

    task: PrepareTask | Chunk
    backlogs: Sequence[_Backlog] = field(repr=False)


class _Schedule:
    def __init__(self, jobs: Sequence[Job], pool: Pool, advanced: Callable[[], None]) -> None:
        self.pool, self.advanced = pool, advanced
        self.backlogs: dict[Job, list[_Backlog]] = {}
        self.unprepared: deque[list[_Backlog]] = deque()
        self.ready: deque[_Backlog] = deque()
        for job in jobs:
            backlogs = [b for group in job.groups if (b := _Backlog.of(job, group)).pieces]
            sizes = [(len(r) * len(cells), b.group.work) for b in backlogs for r, cells in b.pieces]
            job.wanted, job.work_wanted = sum(n for n, _ in sizes), sum(n * w for n, w in sizes)
            if backlogs and self._can_travel(job):
                self.backlogs[job] = backlogs
                self._make_ready([b for b in backlogs if b.group.cells in job.prepared])
                if others := [b for b in backlogs if b.group.cells not in job.prepared]:
                    self.unprepared.append(others)
        self.under_way: dict[int, _Ticket] = {}
        self._numbers = itertools.count()
        self._began = time.perf_counter()
        self._lock = threading.Lock()  # joblib asks for tasks from its own thread

    def unfinished(self) -> bool:
        live = (backlogs for job, backlogs in self.backlogs.items() if not job.failure)
        return bool(self.under_way) or any(b.pieces for backlogs in live for b in backlogs)

    def warm_up(self) -> None:
        """Prepare the first job here, which fills the compiler's cache once for all workers.

        Users' code could take the process down with it, so it starts in a worker.
        """
        if not self.unprepared or (procedure := self.unprepared[0][0].job.procedure).modules:
            return
        with suppress(WorkerDied):
            starting = self.pool.run(enumerate([partial(_load, procedure)] * self.pool.workers))
            first = self.next_task()
            assert first is not None
            self._receive(*attempt(*first))
            list(starting)

    def next_task(self) -> tuple[int, Callable[[], Any]] | None:
        with self._lock:
            ticket = (
                self._preparation(self.unprepared.popleft()) if self.unprepared else self._chunk()
            )
            if ticket is None:
                return None
            number = next(self._numbers)
            self.under_way[number] = ticket
            return number, ticket.task

    def collect(self, tasks: Iterator[tuple[int, Callable[[], Any]]]) -> None:
        for number, result in self.pool.run(tasks):
            self._receive(number, result)

    def retry_lost(self) -> None:
        """Run each lost task alone, to tell the one that kills workers from its neighbours."""
        for number, ticket in list(self.under_way.items()):
            for _ in range(_TRIES_ALONE):
                if number in self.under_way and not ticket.backlogs[0].job.failure:
                    with suppress(WorkerDied):
                        self.collect(iter([(number, ticket.task)]))
            if number in self.under_way:
                self._receive(number, _fatal(ticket))

    def _can_travel(self, job: Job) -> bool:
        try:
            if job.time_limit or not self.pool.in_process:
                job.procedure.pack()
        except InputError as error:
            job.failure = Failure.of(error)
        return job.failure is None

    def _make_ready(self, backlogs: Sequence[_Backlog]) -> None:
        self.ready.extend(reversed(backlogs))  # costly groups first, so that the tail is short

    def _preparation(self, backlogs: Sequence[_Backlog]) -> _Ticket:
        groups, first, job = [b.group.cells for b in backlogs], backlogs[0], backlogs[0].job
        task = PrepareTask(
            job.procedure, groups, first.group.streams, *first.take(0), job.time_limit
        )
        return _Ticket(task, backlogs)

    def _chunk(self) -> _Ticket | None:
        while self.ready and not self.ready[0].is_live:
            self.ready.popleft()
        ready = list(itertools.islice((b for b in self.ready if b.is_live), _LOOK_AHEAD))
        if not ready:
            return None
        # Where the first replicate is still being timed, do something else meanwhile.
        backlog = next((b for b in ready if b.cost or not b.started), ready[0])
        left = sum(b.seconds_left if b.cost else 2 * _USUAL for b in ready)
        usual = min(max(_USUAL, (time.perf_counter() - self._began) / 20), _LONGEST)
        seconds = max(_SHORTEST, min(usual, left / (3 * self.pool.workers - 2)))
        job, group = backlog.job, backlog.group
        prepared = job.prepared[group.cells]
        chunk = Chunk(
            job.procedure, prepared, group.streams, *backlog.take(seconds), job.time_limit
        )
        return _Ticket(chunk, [backlog])

    def _receive(self, number: int, result: Any) -> None:
        if isinstance(result, Failure) and result.worker_died:  # still under way, for `retry_lost`
            return
        ticket = self.under_way.pop(number, None)
        if ticket is None:  # delivered twice
            return
        job = ticket.backlogs[0].job
        if isinstance(result, Failure):
            job.failure = job.failure or result
            return
        if isinstance(ticket.task, PrepareTask):
            payloads, job.preparing_seconds, result = result
            job.prepared.update(zip(ticket.task.groups, payloads, strict=True))
            with self._lock:
                self._make_ready(ticket.backlogs)
        backlog = ticket.backlogs[0]
        self._store(backlog, len(ticket.task.replicates) - len(result.left), result)
        if result.left:
            with self._lock:
                backlog.pieces.appendleft((result.left, ticket.task.cells))
                if backlog not in self.ready:
                    self.ready.appendleft(backlog)
        self.advanced()

    def _store(self, backlog: _Backlog, replicates: int, result: ChunkResult) -> None:
        job = backlog.job
        batches = [(cell, batch) for cell, own in result.batches.items() for batch in own]
        backlog.size = max(sum(batch.nbytes for _, batch in batches) / replicates, 1.0)
        backlog.cost = max(result.seconds / replicates, 1e-7)
        for cell, batch in batches:
            job.store.write(job.keys[cell], batch)
        job.computed += replicates * len(result.batches)
        job.work_done += replicates * len(result.batches) * backlog.group.work


def _load(procedure: Payload) -> None:
    procedure.open()


def _fatal(ticket: _Ticket) -> Failure:
    replicates, name = ticket.task.replicates, ticket.backlogs[0].group.name
    what = "Preparing the cells, or running" if isinstance(ticket.task, PrepareTask) else "Running"
    return Failure(
        f"{what} replicates {replicates[0]} to {replicates[-1]} of {name or 'the study'} kills "
        "its worker every time: the code crashes, or memory runs out. Finished work is kept."
    )
