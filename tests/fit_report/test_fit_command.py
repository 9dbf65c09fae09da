"""`kbrl-stats fit` from a file to its page, against problems whose answer is known."""

import re
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest

import kbrl_stats as ks
from kbrl_stats.cli import main
from kbrl_stats.cli.compiling import announcing_compilation
from kbrl_stats.fit_report.assumptions import assumptions

PUMPS = Path(__file__).parents[2] / "examples" / "pump_log.csv"
LABELS = np.array(["<b>$x^", "=1+1"])


def frame_of(data):
    states = {f"obs_{k}": column for k, column in enumerate(data.states.T)}
    successors = {f"next_obs_{k}": column for k, column in enumerate(data.next_states.T)}
    return pd.DataFrame(
        {**states, "action": LABELS[data.codes], "reward": data.rewards, **successors}
    )


@pytest.mark.parametrize("dim", [1, 3])
def test_predictions_enclose_the_truth_and_labels_stay_text(tmp_path, dim, capsys):
    problem = ks.Manufactured(dim=dim, discount=0.5, noise=0.2)
    frame_of(problem.sample(1000, np.random.default_rng(0))).to_csv(tmp_path / "log.csv")
    out = tmp_path / "out"
    assert main(["fit", str(tmp_path / "log.csv"), "--discount", "0.5", "--out", str(out)]) == 0
    table = pd.read_csv(out / "predictions.csv")
    states = table.filter(regex="^obs_").to_numpy()
    truth = problem.value(states)
    assert ((table.value_low <= truth) & (truth <= table.value_high)).mean() > 0.85
    clear = table.policy_is_clear.to_numpy()
    assert clear.mean() > 0.3
    expected = np.array(["<b>$x^", "'=1+1"])[problem.q(states).argmax(axis=1)]
    assert (table.policy == expected)[clear].all()
    np.testing.assert_allclose(ks.load_fit(out / "fit.npz").value(states), table.value)
    assert "<b>$x" not in (out / "index.html").read_text()
    assert "2,000 transitions" in capsys.readouterr().out


def test_the_shipped_log_with_a_formula_and_chosen_states(tmp_path):
    (tmp_path / "at.csv").write_text("Vibration\n2\n9.5\n")
    options = ["--rewards", "-1 + reward", "--at", str(tmp_path / "at.csv"), "--out", str(tmp_path)]
    assert main(["fit", str(PUMPS), "--discount", "0.9", *options]) == 0
    assert pd.read_csv(tmp_path / "predictions.csv").policy.tolist() == ["run", "service"]


def test_an_action_never_tried_in_a_region_is_shown_as_such():
    data = ks.Manufactured().sample(600, np.random.default_rng(1))
    data = data.subset((data.codes == 0) | (data.states[:, 0] > 0.5))
    appraisal = ks.Appraisal(ks.KBRL(0.9, 0.1).fit(data))
    table = appraisal.predictions([0.1, 0.8])
    assert table["tried[1]"].tolist() == [False, True]
    assert np.isinf(table.value_high[0])
    assert np.isfinite(table.value_high_if_tried[1])
    assert "Action 1 was too seldom tried" in appraisal.cautions[0]
    assert appraisal.figure("support").axes


def test_assumptions_fail_only_where_they_do():
    problem, rng = ks.Manufactured(), np.random.default_rng(2)
    ideal, walked = problem.sample(2000, rng), problem.trajectories(2000, 50, rng)
    walked = walked.subset(walked.states[:, 0] > 0.2)
    verdicts = [
        assumptions(ks.KBRL(0.9, 0.1, bounds=(0, 1)).fit(d))["here"] for d in (ideal, walked)
    ]
    assert "fails" not in verdicts[0].tolist()
    assert verdicts[1][[2, 3]].tolist() == ["fails", "fails"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv", "--discount", "0.9"], "missing.csv"),
        ([str(PUMPS)], "--discount 0.95, or --criterion average"),
        ([str(PUMPS), "--horizon", "3"], "or --discount 1"),
        ([str(PUMPS), "--criterion", "average", "--discount", "0.9"], "leave out --discount"),
        ([str(PUMPS), "--criterion", "average", "--horizon", "3"], "leave out --horizon"),
        ([str(PUMPS), "--criterion", "average"], "12 of the 2,272 transitions terminate"),
        ([str(PUMPS), "--discount", "1"], "discount must be below 1"),
        ([str(PUMPS), "--discount", "0.9", "--bandwidth", "wide"], "--bandwidth must be"),
        ([str(PUMPS), "--discount", "0.9", "--states", "vibrations"], "Did you mean 'vibration'"),
        ([str(PUMPS), "--discount", "0.9", "--environment", "CartPole-v1"], "Cannot roll"),
    ],
)
def test_bad_input_exits_2(arguments, message, tmp_path, capsys):
    assert main(["fit", *arguments, "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err


def test_compiling_is_announced_once_and_only_if_it_happens(capsys):
    with announcing_compilation():
        assert not capsys.readouterr().err
        assert numba.njit(lambda: 1)() + numba.njit(lambda: 2)() == 3
    assert capsys.readouterr().err.count("Compiling") == 1


def run(log, folder, *options):
    log.to_csv(folder / "log.csv", index=False)
    assert main(["fit", str(folder / "log.csv"), "--out", str(folder), *options]) == 0
    return pd.read_csv(folder / "predictions.csv"), ks.load_fit(folder / "fit.npz")


def headline(printed):
    return map(float, re.search(r"is (\S+) \(95% limits (\S+) to (\S+)\)", printed).groups())


def test_everything_keeps_to_the_actions_that_were_possible(tmp_path, capsys):
    rng = np.random.default_rng(0)
    available = np.r_[1, rng.random(599) < 0.7]
    prompt = (available == 1) & (rng.random(600) < 0.5)
    log = pd.DataFrame(
        {
            "state": available,
            "action": np.where(prompt, "prompt", "none"),
            "reward": prompt + rng.normal(0, 0.2, 600),
            "episode": 0,
        }
    )
    table, saved = run(log, tmp_path, "--discount", "0.9", "--episode-end", "truncated")
    assert table.state.tolist() == [0, 1]
    assert table.policy.tolist() == saved.policy([0, 1]).tolist() == ["none", "prompt"]
    truth = np.array([0, 1]) + 0.9 * 0.7 / 0.1
    assert ((table.value_low_if_tried < truth) & (truth < table.value_high_if_tried)).all()
    assert np.isinf(table.value_high).all()
    estimate, low, high = headline(capsys.readouterr().out)
    logged = available[:-1]  # one long run, so every logged state is a start
    assert estimate == pytest.approx(table.value[logged].mean(), abs=1e-3)
    assert 6 < low < truth[logged].mean() < high < 9
    assert "<td>not tried</td>" in (tmp_path / "index.html").read_text()


def test_each_decision_is_reported_at_its_own_states(tmp_path, capsys):
    rng = np.random.default_rng(0)
    step, a = np.tile([0, 1], 150), rng.random(300) < 0.5
    log = pd.DataFrame(
        {
            "episode": np.repeat(range(150), 2),
            "step": step,
            "state": rng.random(300) + 0.5 * step,
            "action": np.where(a, "a", "b"),
            "reward": np.where(step, 3 * ~a, a) + rng.normal(0, 0.1, 300),
        }
    )
    options = ["--discount", "1", "--episode-end", "terminated", "--horizon"]
    first, _ = run(log, tmp_path, *options, "2")
    second = pd.read_csv(tmp_path / "predictions-decision-2.csv")
    assert (set(first.policy), set(second.policy)) == ({"a"}, {"b"})
    assert first.state.max() < 1
    assert second.state.min() > 0.5
    printed = capsys.readouterr().out
    assert re.search(r"first of 2 .*“a” at 100.*Decision 2 .*“b” at 100", printed, re.S)
    _, low, high = headline(printed)
    assert 3.8 < low < 4 < high < 4.2
    run(log, tmp_path, *options, "1")
    assert not (tmp_path / "predictions-decision-2.csv").exists()


@pytest.fixture(scope="module")
def sample():
    return ks.Manufactured(discount=0.5).sample(200, np.random.default_rng(0))


@pytest.mark.parametrize(
    "estimator",
    [
        ks.KBRL(0.5, 0.1, correction="plug-in"),
        ks.KBRL(0.5, 0.1, correction="double"),
        ks.WindowedKBRL(0.5, 0.1, window=150),
    ],
)
def test_a_corrected_or_windowed_fit_is_reported_with_its_own_values(estimator, sample):
    fit = estimator.fit(sample)
    appraisal = ks.Appraisal(fit)
    table = appraisal.predictions([0.3, 0.6])
    np.testing.assert_allclose(table.value, fit.value([0.3, 0.6]), atol=1e-6)
    assert (table.max_bias >= 0).all()
    assert appraisal.report().sections[1].remarks == appraisal.findings


def test_a_given_policy_is_not_called_the_best(sample):
    appraisal = ks.Appraisal(ks.KBRL(0.5, 0.1).evaluate(sample, lambda x: np.zeros(len(x), int)))
    assert set(appraisal.predictions().policy) == {0}
    text = " ".join([*appraisal.findings, *appraisal.cautions])
    assert "action 0 at 100.0%" in text
    assert not re.search("best|better|optimal|Maximising", text)


def test_another_kind_of_fit_is_refused_with_the_reason(sample):
    with pytest.raises(ks.InputError, match="needs a fit from KBRL"):
        ks.Appraisal(ks.KBSF(0.5, representatives=10).fit(sample))
