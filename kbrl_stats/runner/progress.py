"""What long work shows: a bar in a terminal or a notebook, or else a line now and then."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import partial
from itertools import chain, repeat
from typing import Any

from kbrl_stats.runner.schedule import Job

#: Gives what is being done, and the share that is done, if that is known.
State = Callable[[], tuple[str, float | None]]

#: Seconds without progress after which a run says so. They double each time that it does.
PATIENCE = 120.0
#: Seconds before each line, where there is no terminal. The last is repeated.
PAUSES = (5.0, 10.0, 15.0, 30.0, 60.0)
_REFRESH = 0.5  # seconds

_STALLED = (
    "No replicate has finished for {:.0f} seconds. If one may hang, stop the run, give the study "
    "a time_limit (seconds for one replicate) and run it again. Finished work is kept."
)
# A process of its own, since compiled code that hangs can keep every thread of ours from running.
_WATCHER = """
import os, sys, threading

def complain():
    global patience
    print(sys.argv[2].format(patience), file=sys.stderr, flush=True)
    patience *= 2

patience, running = float(sys.argv[1]), True
while running:
    timer = threading.Timer(patience, complain)
    timer.start()
    running = os.read(0, 4096)
    timer.cancel()
"""


def working(task: str, *, show: bool) -> AbstractContextManager[None]:
    """Shows the time that a task has taken so far, such as "Analysing"."""
    return _shown(lambda: (task, None)) if show else nullcontext()


@contextmanager
def tracked(jobs: Sequence[Job], *, show: bool) -> Iterator[Callable[[], None]]:
    """Shows how far the jobs are, and warns if they stall. Call what it yields as they advance."""
    limited = all(job.time_limit for job in jobs)
    with (
        nullcontext(lambda: None) if limited else _stall_notice() as advanced,
        _shown(partial(_state_of, jobs)) if show else nullcontext(),
    ):
        yield advanced


def _state_of(jobs: Sequence[Job]) -> tuple[str, float | None]:
    """Each job counts alike."""
    if not (computed := sum(job.computed for job in jobs)):
        return "Preparing the true values", None
    shares = [job.work_done / job.work_wanted if job.work_wanted else 1 for job in jobs]
    return f"{computed:,} replicates", sum(shares) / len(jobs)


@contextmanager
def _stall_notice() -> Iterator[Callable[[], None]]:
    command = [sys.executable, "-I", "-S", "-c", _WATCHER, str(PATIENCE), _STALLED]
    watcher: Any = subprocess.Popen(
        command, bufsize=0, stdin=subprocess.PIPE, start_new_session=True
    )

    def advanced() -> None:
        with suppress(OSError):  # the run can do without its watcher
            watcher.stdin.write(b".")

    with watcher:
        try:
            yield advanced
        finally:
            watcher.kill()


def _shown(state: State) -> AbstractContextManager[Any]:
    from rich.console import Console
    from rich.live import Live

    console, started = Console(stderr=True), time.monotonic()

    def words() -> tuple[str, float | None, str]:
        return *state(), str(timedelta(seconds=round(time.monotonic() - started)))

    def bar() -> Any:
        return _bar(*words())

    if console.is_jupyter:
        return _in_notebook(bar)
    if console.is_terminal:
        return Live(
            console=console, transient=True, refresh_per_second=1 / _REFRESH, get_renderable=bar
        )
    return _after_each(chain(PAUSES, repeat(PAUSES[-1])), lambda: _line(*words()))


def _line(task: str, share: float | None, elapsed: str) -> None:
    done = "" if share is None else f" ({share:.0%})"
    print(f"{task}{done}, after {elapsed}.", file=sys.stderr, flush=True)


def _bar(task: str, share: float | None, elapsed: str) -> Any:
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    row = Table.grid(padding=(0, 1))
    bar = ProgressBar(total=None if share is None else 1, completed=share or 0, width=40)
    row.add_row(task, bar, "" if share is None else f"{share:.0%}", elapsed)
    return row


@contextmanager
def _in_notebook(bar: Callable[[], Any]) -> Iterator[None]:
    """The bar as an output that is updated in place. Rich's own display needs ipywidgets."""
    from IPython.display import display

    output = display(bar(), display_id=True)
    try:
        with _after_each(repeat(_REFRESH), lambda: output.update(bar())):
            yield
    finally:
        output.update({"text/plain": ""}, raw=True)


@contextmanager
def _after_each(pauses: Iterable[float], action: Callable[[], None]) -> Iterator[None]:
    """While the block lasts, a thread acts after each pause."""
    ended = threading.Event()

    def act() -> None:
        for pause in pauses:
            if ended.wait(pause):
                return
            action()

    (thread := threading.Thread(target=act, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
