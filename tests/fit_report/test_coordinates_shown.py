"""Categories are shown by their labels, and idle coordinates are named and left out."""

import numpy as np
import pandas as pd
import pytest

import kbrl_stats as ks
from kbrl_stats.cli import main


def log_of(states, gain, rng):
    treated = rng.random(len(gain)) < 0.5
    rewards = treated * gain + rng.normal(0, 0.1, len(gain))
    return pd.DataFrame({**states, "action": np.where(treated, "treat", "wait"), "reward": rewards})


def appraised(log, *states):
    data = ks.read_transitions(log, states=states, single_decisions=True)
    return ks.Appraisal(ks.KBRL(0).fit(data))


def charts(appraisal):
    return {chart.name: chart for part in appraisal.report().sections for chart in part.charts}


def test_every_one_of_many_categories_is_shown_by_its_label():
    rng, wards = np.random.default_rng(0), np.array([f"ward {k:02}" for k in range(14)])
    ward, age = rng.integers(14, size=700), rng.random(700)
    log = log_of({"ward": wards[ward], "age": age}, np.where(ward % 2, 2, -2) + age, rng)
    appraisal = appraised(log, "ward", "age")
    table = appraisal.predictions()
    assert set(table.ward) == set(wards)
    assert ((table.policy == "treat") == table.ward.isin(wards[1::2])).all()
    drawn = charts(appraisal)
    assert set(drawn["policy"].data.y) == set(wards)
    along = drawn["values"].data.query("panel == 'Along ward'")
    assert (set(along.x), set(along.mark)) == (set(wards), {"points"})
    assert f"ward = {log.ward.mode()[0]}" in drawn["values"].caption
    asked = appraisal.predictions(pd.DataFrame({"age": [0.5], "ward": ["ward 07"]}))
    assert asked[["ward", "policy"]].to_numpy().tolist() == [["ward 07", "treat"]]
    for wrong in ([[0.5, 0.5]], [[14, 0.5]], [["ward 07", 0.5]]):
        with pytest.raises(ks.InputError, match="in a DataFrame"):
            appraisal.predictions(wrong)


def test_the_command_takes_and_gives_labels(tmp_path, capsys):
    rng = np.random.default_rng(0)
    site = rng.choice([30, 10, 20], 300)
    log = log_of({"state": site}, np.where(site == 20, 1, -1), rng)
    log.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "at.csv").write_text("state\n20\n30\n")
    options = ["--categories", "state", "--at", str(tmp_path / "at.csv"), "--out", str(tmp_path)]
    assert main(["fit", str(tmp_path / "log.csv"), "--discount", "0", *options]) == 0
    table = pd.read_csv(tmp_path / "predictions.csv")
    assert (table.state.tolist(), table.policy.tolist()) == ([20, 30], ["treat", "wait"])
    assert "“wait” at state = 10 and 30; “treat” at state = 20." in capsys.readouterr().out


def test_idle_coordinates_are_named_and_the_one_that_counts_gets_its_threshold():
    rng = np.random.default_rng(0)
    states = dict(zip(["noise", "marker", "hour"], rng.random((3, 2000)), strict=True))
    appraisal = appraised(log_of(states, states["marker"] - 0.3, rng), *states)
    assert "The fit dropped noise and hour as idle" in appraisal.findings[-1]
    assert appraisal.findings[1].startswith("It switches from “wait” to “treat” near marker")
    assert float(appraisal.findings[1].split()[-1][:-1]) == pytest.approx(0.3, abs=0.05)
    drawn = charts(appraisal)
    assert "policy" not in drawn
    assert (drawn["values"].x_label, "panel" in drawn["values"].data) == ("marker", False)
    assert appraisal.predictions()[list(states)].nunique().tolist() == [1, 201, 1]
