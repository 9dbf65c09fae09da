import time
from types import SimpleNamespace

import pytest
from rich.console import Console

from kbrl_stats.runner import progress


def wait_for(text, capsys):
    printed, deadline = "", time.monotonic() + 20
    while text not in printed and time.monotonic() < deadline:
        time.sleep(0.01)
        printed += capsys.readouterr().err
    assert text in printed


@pytest.mark.parametrize(("terminal", "text"), [(False, "1,500 replicates (75%)"), (True, " 75%")])
def test_long_work_says_how_far_it_is(monkeypatch, capsys, terminal, text):
    monkeypatch.setattr(progress, "PAUSES", (0.02,))
    monkeypatch.setattr(Console, "is_terminal", terminal)
    monkeypatch.setenv("TERM", "xterm")
    job = SimpleNamespace(computed=0, work_done=0, work_wanted=8000, time_limit=1)
    with progress.tracked([job], show=True):
        wait_for("Preparing", capsys)
        job.work_done, job.computed = 6000, 1500
        wait_for(text, capsys)


@pytest.mark.parametrize(("pause", "show"), [(60, True), (0.001, False)])
def test_short_or_quiet_work_says_nothing(monkeypatch, capsys, pause, show):
    monkeypatch.setattr(progress, "PAUSES", (pause,))
    with progress.working("Analysing", show=show):
        time.sleep(0.05)
    assert capsys.readouterr().err == ""
