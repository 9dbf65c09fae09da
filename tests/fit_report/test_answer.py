"""Is the policy better than what was done? On logs whose answer is known by arithmetic."""

import re

import numpy as np
import pandas as pd
import pytest

import kbrl_stats as ks
from kbrl_stats.cli import main
from kbrl_stats.fit_report.numerals import rounded
from tests.fit_report.test_sentences import numbers


def trial(effect, chance=0.5, rows=1000):
    """One decision at a uniform x. Treating gains `effect(x)`, and is done with this chance."""
    rng = np.random.default_rng(0)
    x = rng.random(rows)
    treated = rng.random(rows) < (chance(x) if callable(chance) else chance)
    rewards = 5 + treated * effect(x) + rng.normal(0, 0.1, rows)
    return ks.Transitions(x, np.where(treated, "treat", "wait"), rewards, x, np.ones(rows, bool))


def test_a_better_policy_is_called_so_with_its_size_and_scale():
    data = trial(lambda x: x - 0.5)
    appraisal = ks.Appraisal(ks.KBRL(0.9).fit(data))
    verdict, scale, method, _ = appraisal.answer
    size, _, low, high = numbers(verdict)
    assert verdict.startswith("Yes.")
    assert 0.1 < low < np.abs(data.states - 0.5).mean() / 2 < high < 0.15
    found = appraisal.improvement
    assert [size, low, high] == pytest.approx([found.estimate, found.low, found.high], abs=1e-3)
    assert numbers(scale) == pytest.approx([5, 1000], abs=0.02)
    assert "the other half judged it" in method
    first = appraisal.report().sections[0]
    assert (first.title, first.remarks) == (appraisal.question, appraisal.answer)


def test_a_worse_policy_is_called_so():
    data = trial(lambda x: -1.0)
    appraisal = ks.Appraisal(ks.KBRL(0.9).evaluate(data, lambda x: np.full(len(x), "treat")))
    answer, found = appraisal.answer, appraisal.improvement
    assert re.match(r"No\. .* less than", answer[0])
    assert -0.6 < found.low < -0.5 < found.high < -0.4
    assert numbers(answer[0])[2:] == pytest.approx([-found.high, -found.low], abs=1e-3)
    assert "half" not in answer[2]


def test_the_best_of_many_equal_actions_is_not_called_better():
    rng = np.random.default_rng(0)
    x = rng.random(600)
    data = ks.Transitions(x, rng.integers(10, size=600), rng.normal(size=600), x)
    appraisal = ks.Appraisal(ks.KBRL(0, 0.1).fit(data))
    assert appraisal.fit.value(x).mean() - data.rewards.mean() > 0.3
    assert re.match("The log cannot tell.* include zero", appraisal.answer[0])


def test_a_log_that_never_explores_cannot_tell_and_says_why():
    appraisal = ks.Appraisal(ks.KBRL(0.9).fit(trial(lambda x: 0, chance=lambda x: x > 0.5)))
    assert re.match("The log cannot tell.* only one action was tried", appraisal.answer[0])


def test_a_policy_that_leaves_the_data_gets_no_verdict():
    data = trial(lambda x: 1.0, chance=lambda x: 0.5 * (x < 0.5))
    appraisal = ks.Appraisal(ks.KBRL(0.9).evaluate(data, lambda x: np.full(len(x), "treat")))
    assert re.match("The log cannot tell.* with no limits", appraisal.answer[0])
    beyond = np.mean(data.states > data.states[data.actions == "treat"].max())
    assert numbers(appraisal.answer[0])[-1] == pytest.approx(100 * beyond, abs=3)
    assert "with no limits" in appraisal.findings[-1]


@pytest.mark.parametrize(
    ("actions", "why"), [([0, 0, 1, 1], "too small"), ([7] * 4, "only action")]
)
def test_a_log_with_nothing_to_compare_still_gets_its_page(actions, why):
    x = [0.1, 0.6, 0.3, 0.8]
    appraisal = ks.Appraisal(ks.KBRL(0.5, 0.5).fit(ks.Transitions(x, actions, [1, 2, 4, 3], x)))
    assert appraisal.improvement is None
    assert re.match(f"The log cannot tell.*{why}", appraisal.report().sections[0].remarks[0])


def test_the_average_reward_from_the_command_line(tmp_path, capsys):
    """Pushing gains x − ½ at a fresh uniform x, so the best gain is 2⅛, and a coin's is 2."""
    rng = np.random.default_rng(0)
    x, push = rng.random(2001), rng.integers(2, size=2000)
    rewards = 2 + push * (x[:-1] - 0.5) + rng.normal(0, 0.1, 2000)
    log = pd.DataFrame({"state": x[:-1], "action": push, "reward": rewards, "next_state": x[1:]})
    log.to_csv(tmp_path / "log.csv", index=False)
    options = ["--criterion", "average", "--out", str(tmp_path)]
    assert main(["fit", str(tmp_path / "log.csv"), *options]) == 0
    question, verdict, scale, *_ = capsys.readouterr().out.splitlines()
    assert question == "Is the fitted policy better than what was done in the log?"
    _, _, low, high = numbers(verdict)
    assert 0.1 < low < 0.125 < high < 0.15
    assert numbers(scale) == pytest.approx([2], abs=0.03)
    table = pd.read_csv(tmp_path / "predictions.csv")
    assert table.gain_low.between(2.1, 2.125).all()
    assert table.gain_high.between(2.125, 2.15).all()
    relative = np.maximum(table.state - 0.5, 0) - 0.125
    assert ((table.value_low < relative) & (relative < table.value_high)).mean() > 0.85
    assert (table.value_high - table.value_low).median() < 0.15
    assert "Values are relative" in (tmp_path / "index.html").read_text()


def test_a_random_policy_is_shown_by_its_probabilities():
    def policy(x):
        treat = np.where(x[:, 0] > 0.5, 0.4, 0.0)
        return np.column_stack([treat, 1 - treat])

    data = trial(lambda x: 1.0)
    appraisal = ks.Appraisal(ks.KBRL(0.9).evaluate(data, policy))
    mean = policy(data.states)[:, 0].mean()
    assert f"{mean:.1%} for “treat”" in appraisal.findings[1]
    table = appraisal.predictions([0.2, 0.8])
    assert table["probability[treat]"].tolist() == [0, 0.4]
    assert table.policy.fillna("").tolist() == ["wait", ""]
    assert table.value.tolist() == pytest.approx([5, 5.4], abs=0.05)
    drawn = appraisal.report().sections[2].charts[0].data.query("series == 'treat'")
    assert drawn.y.tolist() == np.where(drawn.x > 0.5, 0.4, 0).tolist()


def test_the_answer_for_one_long_run_does_not_hang_on_its_first_state():
    rng = np.random.default_rng(0)
    x, acts = np.r_[0.1, rng.random(1000)], rng.integers(2, size=1000)
    rewards = (2 * acts - 1) * 4 * np.maximum(x[:-1] - 0.5, 0) + rng.normal(0, 0.3, 1000)
    data = ks.Transitions(x[:-1], acts, rewards, x[1:], episodes=np.zeros(1000))
    found = ks.Appraisal(ks.KBRL(0.1).fit(data), 0.99).improvement
    assert found.low < 0.5 / 0.9 < found.high


def test_limits_keep_their_trailing_zeros():
    assert [rounded(x, 4.2) for x in (3.01, 5.14, -7.2)] == ["3.0", "5.1", "−7.2"]
    assert [rounded(x, 64) for x in (131.2, 0.004)] == ["131", "0.004"]
