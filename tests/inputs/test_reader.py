"""Logs as people save them give the same transitions as a clean one, or say why not."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbrl_stats import InputError, read_transitions
from kbrl_stats.cli import main
from kbrl_stats.inputs import tables

CLEAN = """episode,step,obs_0,obs_1,action,reward,terminated,truncated
7,0,0.5,1200.25,left,-1.5,False,False
7,1,0.25,1300.5,right,0.0,False,False
7,2,-0.002,900.0,left,2.5,True,False
8,0,0.75,1000.0,right,1.0,True,False
9,0,0.1,1100.0,left,0.5,False,False
9,1,0.2,1150.0,right,0.25,False,True
"""


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_transitions(path, **options)

    return read_text


def test_every_part_that_has_no_column_is_asked_for_at_once(read):
    with pytest.raises(InputError, match=r"--states.*--actions.*--rewards.*plan, use, call, gain"):
        read("plan,use,call,gain\nPro,3,yes,1\nPlus,4,no,2\n")


def test_the_reading_counts_episodes_that_no_column_names(read):
    unnamed = "\n".join(line.partition(",")[2] for line in CLEAN.splitlines())
    assert read(unnamed).reading.facts()["episodes"].startswith("3, ")


def rows_of(data):
    successors = np.where(data.terminated[:, None], 0, data.next_states)
    columns = (data.states, data.codes, data.rewards, successors, data.terminated)
    return sorted(np.column_stack(columns).tolist())


EXPECTED = sorted(
    [
        [0.5, 1200.25, 0, -1.5, 0.25, 1300.5, 0],
        [0.25, 1300.5, 1, 0.0, -0.002, 900.0, 0],
        [-0.002, 900.0, 0, 2.5, 0, 0, 1],
        [0.75, 1000.0, 1, 1.0, 0, 0, 1],
        [0.1, 1100.0, 0, 0.5, 0.2, 1150.0, 0],
    ]
)


def test_no_transition_spans_episodes_and_every_row_is_counted(read):
    data = read(CLEAN + "\n,,,,,,,\n")
    assert rows_of(data) == EXPECTED
    assert data.episodes.tolist() == [0, 0, 0, 1, 2]
    assert data.reading.rows == 8
    assert data.reading.left_out == {"blank": 2, "last of its episode, with no successor": 1}
    assert "states: obs_0, obs_1" in str(data)


HEADER, *LINES = CLEAN.splitlines()
SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "upper case": CLEAN.upper(),
    "mixed labels": CLEAN.replace("left", " Left ", 1),
    "a stray full stop": CLEAN.replace("left", "left.", 1),
    "columns reversed": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "episode 1 and 1,000": CLEAN.replace("\n7,", "\n1,").replace("\n9,", '\n"1,000",'),
    "title": "Pump trial, action log,,,\n\nExported,2024\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n"),
    "repeated header": "\n".join([HEADER, *LINES[:3], HEADER, *LINES[3:]]),
    "shuffled": "\n".join([HEADER, *LINES[::-1]]),
    "thousands": CLEAN.replace("1200.25", '"1,200.25"').replace("1000.0", '"1,000"'),
    "trailing delimiter": "\n".join([HEADER, *(line + "," for line in LINES)]),
    "typographic minus": CLEAN.replace("-", "−"),
    "blank for false": CLEAN.replace("False", ""),
    "no episode column": "\n".join(line.split(",", 1)[1] for line in CLEAN.splitlines()),
    "D4RL": CLEAN.replace("obs_", "observations_")
    .replace("terminated,truncated", "terminals,timeouts")
    .replace("action,reward", "actions,rewards"),
    "Stable-Baselines": CLEAN.replace("terminated,truncated", "dones,timeouts").replace(
        "False,True", "True,True"
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms(read, form):
    assert rows_of(read(SAVED[form])) == EXPECTED


@pytest.mark.parametrize(
    "show",
    [
        lambda x: str(np.array(x)),
        lambda x: repr(np.array(x, dtype=np.float64)).replace("])", "], dtype=float32)"),
        lambda x: str(list(np.array(x))),
        lambda x: str(tuple(x)),
    ],
)
def test_a_printed_array_is_read_as_coordinates(read, tmp_path, show):
    read(CLEAN)
    frame = pd.read_csv(tmp_path / "log.csv")
    frame["state"] = [
        show([a, b]) for a, b in zip(frame.pop("obs_0"), frame.pop("obs_1"), strict=True)
    ]
    data = read(frame.to_csv())
    assert rows_of(data) == EXPECTED
    assert data.state_names == ("state[0]", "state[1]")


def test_frames_and_parquet_with_arrays_in_cells(read, tmp_path):
    read(CLEAN)
    frame = pd.read_csv(tmp_path / "log.csv")
    frame["observation"] = list(np.column_stack([frame.pop("obs_0"), frame.pop("obs_1")]))
    frame.to_parquet(tmp_path / "log.parquet")
    for source in (frame, frame.set_index(["episode", "step"]), tmp_path / "log.parquet"):
        assert rows_of(read_transitions(source)) == EXPECTED


def test_minari_arrays_have_one_more_observation_an_episode(tmp_path):
    np.savez(
        tmp_path / "log.npz",
        observations=np.arange(5.0),
        actions=[0, 1, 0],
        rewards=[1, 2, 3],
        terminations=[False, False, True],
        truncations=[False, True, False],
    )
    data = read_transitions(tmp_path / "log.npz")
    assert np.c_[data.states, data.next_states].tolist() == [[0, 1], [1, 2], [3, 4]]
    assert data.terminated.tolist() == [False, False, True]


def test_a_replay_buffer_of_several_environments(tmp_path):
    states = np.arange(12.0).reshape(3, 2, 2)
    flags = {"dones": [[0, 0], [1, 1], [0, 0]], "timeouts": [[0, 0], [1, 0], [0, 0]]}
    steps = {"actions": np.zeros((3, 2, 1), int), "rewards": np.ones((3, 2))}
    np.savez(tmp_path / "log.npz", observations=states, next_observations=-states, **flags, **steps)
    data = read_transitions(tmp_path / "log.npz")
    assert data.states[:, 0].tolist() == [0, 4, 8, 2, 6, 10]
    assert data.terminated.tolist() == [False] * 4 + [True, False]


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "log.npz", actions=np.array([{}], dtype=object))
    with pytest.raises(InputError, match="allow_pickle"):
        read_transitions(tmp_path / "log.npz")


UNFLAGGED = (
    "Bus,Month,Miles,Decision\n1,0,10,0\n1,1,20,1\n1,2,5,0\n2,0,7,0\n2,1,9,0\n2,3,30,0\n2,4,35,0\n"
)
NAMED = {"states": "miles", "episodes": "bus", "rewards": "-miles / 10 - 4 * Decision"}


def test_episodes_with_no_flag_must_be_explained(read):
    with pytest.raises(InputError, match=r"no terminal flag.*episode_end='truncated'"):
        read(UNFLAGGED, **NAMED)
    cut = read(UNFLAGGED, **NAMED, episode_end="truncated")
    assert cut.rewards.tolist() == [-1, -6, -0.7, -3]
    assert cut.reading.left_out["steps missing before the next row"] == 1
    over = read(UNFLAGGED, **NAMED, episode_end="terminated")
    assert over.states[over.terminated, 0].tolist() == [5, 35]


def test_a_reward_from_a_function(read):
    options = {**NAMED, "rewards": lambda log: -log.Miles, "episode_end": "truncated"}
    assert read(UNFLAGGED, **options).rewards.tolist() == [-10, -20, -7, -30]


@pytest.mark.parametrize("flags", [("1", ""), ("0", "1")])
def test_a_last_row_that_only_shows_the_final_state(read, flags):
    data = read(
        "state,action,reward,done\n1,0,1,0\n2,1,1,{}\n3,,,{}\n4,0,1,0\n5,0,1,1\n".format(*flags)
    )
    assert data.states[:, 0].tolist() == [1, 2, 4, 5]
    assert data.terminated.tolist() == [False, True, False, True]


def test_rows_that_chain_are_episodes():
    states = np.r_[np.arange(6.0), np.arange(10.0, 16.0)]
    frame = pd.DataFrame({"x": states, "a": 0, "r": 1.0, "x_next": states + 1})
    with pytest.raises(InputError, match="2 episodes end"):
        read_transitions(frame)
    assert read_transitions(frame, episode_end="truncated").episodes.tolist() == [0] * 6 + [1] * 6
    assert read_transitions(frame.assign(x_next=states / 3)).episodes is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-1.5", ""), "In row 2, the reward is missing"),
        (CLEAN.replace("0.75", "high"), "In row 5, obs_0 is 'high', not a number"),
        (CLEAN.replace("0.75", "0,75"), "Row 5 has more cells"),
        (CLEAN.replace("True", "maybe"), "row 4, terminated is 'maybe', not true or false"),
        (CLEAN.replace("7,1,", "7,0,"), "step in row 3 repeats"),
        (CLEAN.replace("reward", "gain"), "recognised as the rewards"),
        (CLEAN.replace("obs_0,obs_1", "speed,load"), "recognised as the states"),
        (CLEAN.replace("obs_1", "obs_0"), "rename one"),
        ("state;action;reward\n1,200;0;1\n1,300;1;1\n", "decimals or thousands"),
        ("state,action,reward\n[1 2],0,1\n[1 2 3],0,1\n", "row 3.*not 2 numbers"),
        (HEADER, "no rows"),
        ("", "No header"),
        (CLEAN.encode("utf-16"), "not utf-8 text"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_incomplete_rows_are_dropped_only_on_request_and_never_bridged(read):
    data = read(CLEAN.replace("0.25,1300.5", ",1300.5"), drop_incomplete=True)
    assert data.reading.left_out["missing value"] == 2
    assert data.states[:, 0].tolist() == [-0.002, 0.75, 0.1]


def test_a_mistyped_column_gets_the_nearest(read):
    with pytest.raises(InputError, match="Did you mean 'obs_1'"):
        read(CLEAN, states=["obs_0", "ob_1"])


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    numbers=st.lists(st.floats(-1e12, 1e12), min_size=2, max_size=8),
    marks=st.sampled_from([",.", ";,", "\t,", ";."]),
)
def test_numbers_survive_to_the_last_bit(tmp_path_factory, numbers, marks):
    path = tmp_path_factory.mktemp("logs") / "log.csv"
    frame = pd.DataFrame({"s": numbers, "a": 1, "r": 0.5, "next_s": 0.125})
    frame.to_csv(path, sep=marks[0], decimal=marks[1])
    data = read_transitions(path, episode_end="truncated")
    assert data.states[:, 0].tolist() == numbers


def test_gzipped_text_is_read_within_the_size_limit(tmp_path, monkeypatch):
    path = tmp_path / "log.csv.gz"
    path.write_bytes(gzip.compress((CLEAN + "\n" * 5000).encode()))
    assert rows_of(read_transitions(path)) == EXPECTED
    monkeypatch.setattr(tables, "LARGEST_FILE", 1000)
    with pytest.raises(InputError, match="limit of 2 GB"):
        read_transitions(path)
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(InputError, match="Cannot read"):
        read_transitions(path)


@pytest.mark.parametrize("name", ["log.RData", "log.dta", "log.unheard_of"])
def test_binary_formats_are_named_as_unsupported(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x1f\x8b\x08\x00")
    with pytest.raises(InputError, match="not supported"):
        read_transitions(tmp_path / name)


def test_durations_order_the_rows(read, tmp_path):
    read(CLEAN)
    frame = pd.read_csv(tmp_path / "log.csv")[::-1]
    frame["step"] = pd.to_timedelta(frame["step"], unit="D")
    for data in (read_transitions(frame), read(frame.to_csv())):
        assert rows_of(data) == EXPECTED


@pytest.mark.parametrize(
    "words",
    [
        "FILE --actions arm1 arm2",
        "--actions arm1 arm2 FILE",
        "FILE --actions arm1 --actions arm2",
    ],
)
def test_two_action_columns_get_advice_on_wide_tables(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "FILE").write_text("x1,arm1,x2,arm2,outcome\n0.9,1,0.8,0,0.2\n")
    assert main(["fit", *words.split(), "--discount", "0.9"]) == 2
    assert "wide_to_long" in capsys.readouterr().err


def test_the_file_may_follow_the_action_column(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("state,arm,reward\n1,0,\n2,0,1\n")
    assert (
        main(["fit", "--actions", "arm", "log.csv", "--discount", "0.9", "--lagged", "none"]) == 2
    )
    assert "In row 2, the reward is missing" in capsys.readouterr().err


@pytest.mark.parametrize("actions", ["arm1,arm2", "arm1 arm2", ["arm1", "arm2"]])
def test_two_action_columns_in_any_form(read, actions):
    with pytest.raises(InputError, match="wide_to_long"):
        read("x1,arm1,x2,arm2,outcome\n0.9,1,0.8,0,0.2\n", actions=actions)


@pytest.mark.parametrize(("columns", "limit"), [(5000, "256"), (10_001, "10,000")])
def test_too_many_columns_are_refused(columns, limit):
    frame = pd.DataFrame(np.ones((3, columns))).add_prefix("obs_")
    with pytest.raises(InputError, match=f"the limit is {limit}"):
        read_transitions(frame.rename(columns={"obs_0": "action", "obs_1": "reward"}))


@pytest.mark.parametrize(
    ("columns", "steps"),
    [
        ({"episode": [0, 0, 1, 1], "step": [2, 1, 1, 2]}, [1, 0, 0, 1]),
        ({"episode": [0, 0, 1, 1], "step": [0, 1, 1, 2]}, [0, 1, 1, 2]),
        ({"episode": [0, 0, 1, 1], "step": [0, 1, 2, 3]}, [0, 1, 0, 1]),
        ({"episode": [0, 0, 0, 0], "step": [0, 1, 2, 5]}, [0, 1, 2, 5]),
        ({"episode": [0, 0, 0, 0], "time": [0, 60, 120, 300]}, [0, 1, 2, 3]),
        ({"episode": [0, 0, 0, 0], "date": [20240130, 20240131, 20240201, 20240202]}, [0, 1, 2, 3]),
        ({"episode": [0, 0, 1, 1]}, [0, 1, 0, 1]),
        ({"episode": [0, 1, 0, 1]}, None),
        ({"step": [2, 1, 1, 2]}, [1, 0, 0, 1]),
        ({"step": [0, 1, 1, 2]}, [0, 1, 1, 2]),
        ({"stage": [1, 2, 2, 1]}, [0, 1, 1, 0]),
        ({"step": [0, 1, 2, 3]}, None),
        ({}, None),
    ],
)
def test_steps_count_the_decisions_before_each_row(columns, steps):
    frame = pd.DataFrame({"s": [1, 2, 3, 4], "a": 0, "r": 1, "next_s": 9, "done": 0, **columns})
    found = read_transitions(frame).steps
    assert (found if found is None else found.tolist()) == steps


def test_steps_count_rows_that_were_left_out(read):
    data = read(CLEAN.replace("-1.5", "").replace("step", "x"), drop_incomplete=True)
    assert data.steps.tolist() == [1, 2, 0, 0]
