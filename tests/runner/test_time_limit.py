"""Replicates that hang, in real processes."""

import ctypes
import os
import signal
import sys
import time
from dataclasses import dataclass

import pytest

from kbrl_stats.runner import progress, work
from kbrl_stats.runner.payload import Payload
from kbrl_stats.runner.pool import Pool
from kbrl_stats.runner.schedule import Group, Job, execute
from kbrl_stats.runner.store import Store
from kbrl_stats.runner.streams import Purpose, Streams
from tests.study import toys

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and the C library")

STREAMS, REPLICATES, CELLS = Streams(1, "time limit"), 12, (0, 1, 2)
DRAWS = [STREAMS.generator(r, Purpose.DRAW).random() for r in range(REPLICATES)]


def hang_in_compiled_code(seconds=600):
    ctypes.PyDLL(None).sleep(seconds)  # PyDLL keeps the interpreter lock


@dataclass
class Scripted:
    """Does `script[replicate, cell]` on the way, where the cell may also be "draw"."""

    script: dict

    def prepare(self, cell):
        self.script.get("prepare", int)()

    def draw(self, cell, rng):
        data = rng.random()
        self.script.get((DRAWS.index(data), "draw"), int)()
        return data

    def measure(self, cell, data, prepared, rng):
        self.script.get((DRAWS.index(data), cell), int)()
        return {"value": data + cell}


def run(folder, script, pool=None, time_limit=0.5):
    groups = [Group(STREAMS, dict.fromkeys(CELLS, REPLICATES), "the group")]
    keys = [str(cell) for cell in CELLS]
    job = Job(Payload(Scripted(script), [__name__]), groups, keys, Store(folder), time_limit)
    with progress.tracked([job], show=False) as advanced:
        execute([job], pool or Pool(1), advanced)
    return job


def assert_only_these_failed(job, failed):
    assert job.failure is None
    assert job.computed == job.wanted == REPLICATES * len(CELLS)
    assert job.work_done == job.work_wanted > 0
    for cell in CELLS:
        stored = job.store.read(str(cell), REPLICATES)
        assert (stored.missing, list(stored.failed)) == ([], failed.get(cell, []))
        kept = [r for r in range(REPLICATES) if r not in stored.failed]
        assert list(stored.rows["value"]) == [DRAWS[r] + cell for r in kept]


def check_that_hangs_fail_alone(folder, pool):
    script = {(0, 1): hang_in_compiled_code, (7, "draw"): lambda: time.sleep(600)}
    job = run(folder, script, pool)
    assert_only_these_failed(job, {0: [7], 1: [0, 7], 2: [7]})
    (event,) = job.store.read("1", REPLICATES).events
    assert "ran past time_limit = 0.5 s" in event.message
    assert "hang_in_compiled_code" in event.traceback


@pytest.mark.parametrize("workers", [1, 2])
def test_a_replicate_that_hangs_fails_alone(tmp_path, workers):
    check_that_hangs_fail_alone(tmp_path, Pool(workers))


def test_each_cell_has_the_whole_limit_and_loading_code_is_free(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time; time.sleep(1.5); print('loaded')")
    monkeypatch.syspath_prepend(tmp_path)
    script = {(3, cell): lambda: time.sleep(0.4) for cell in CELLS}
    script[5, 0] = lambda: __import__("slow_to_import")
    assert_only_these_failed(run(tmp_path, script, time_limit=1), {})


def test_timed_code_sees_the_same_command_line(tmp_path):
    expected = list(sys.argv)

    def check():
        assert sys.argv == expected

    assert_only_these_failed(run(tmp_path, {(0, 0): check}), {})


def test_what_a_late_replicate_started_ends_with_it(tmp_path):
    def wait_for_a_fork():
        if (pid := os.fork()) > 0:
            (tmp_path / "pid").write_text(str(pid))
        time.sleep(600)

    assert_only_these_failed(run(tmp_path, {(11, 2): wait_for_a_fork}), {2: [11]})
    toys.wait_for(lambda: not toys.is_alive(int((tmp_path / "pid").read_text())), 10)


def test_a_crash_is_tried_again_and_is_no_timeout(tmp_path):
    def die_once():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    assert_only_these_failed(run(tmp_path / "once", {(4, 1): die_once}), {})
    job = run(tmp_path / "always", {(4, 1): lambda: os._exit(1)})
    assert "kills its worker every time" in job.failure.message


def test_a_preparation_that_hangs_ends_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(work, "PREPARING", 0.2)
    job = run(tmp_path, {"prepare": hang_in_compiled_code})
    assert "Preparing a cell took over" in job.failure.message
    assert "hang_in_compiled_code" in job.failure.message


def test_with_no_limit_a_stall_is_announced(tmp_path, monkeypatch, capfd):
    run(tmp_path / "quick", {}, time_limit=None)
    assert not capfd.readouterr().err
    monkeypatch.setattr(progress, "PATIENCE", 0.3)
    job = run(tmp_path / "slow", {(2, 0): lambda: hang_in_compiled_code(1)}, time_limit=None)
    assert "time_limit" in capfd.readouterr().err
    assert_only_these_failed(job, {})
