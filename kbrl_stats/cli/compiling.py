"""A line that explains the wait, when a run has to compile its inner loops."""

import gc
from contextlib import AbstractContextManager

from numba.core import event

from kbrl_stats.cli.terminal import note

_SELDOM = 200_000  # new objects between collections of garbage


def announcing_compilation() -> AbstractContextManager[object]:
    """Says so once, if anything is compiled and not merely loaded from the cache."""
    return event.install_listener("numba:compile", _Announcer())


class _Announcer(event.Listener):
    def __init__(self) -> None:
        self.said = False
        self._thresholds: list[tuple[int, int, int]] = []

    def on_start(self, _: event.Event) -> None:
        if not self.said:
            note("Compiling the numerical code. It takes some seconds, and is kept for later runs.")
        self.said = True
        # The compiler makes millions of objects, and searching them would take a tenth of its time.
        self._thresholds.append(gc.get_threshold())
        gc.set_threshold(_SELDOM)

    def on_end(self, _: event.Event) -> None:
        gc.set_threshold(*self._thresholds.pop())
