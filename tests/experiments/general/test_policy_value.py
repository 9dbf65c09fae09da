from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

from kbrl_stats.errors import InputError, KbrlStatsError
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.manufactured import Manufactured
from kbrl_stats.problems.process import Step
from kbrl_stats.problems.returns import mean_gain, mean_return
from kbrl_stats.study.study import Study


@dataclass(frozen=True)
class Coin(Problem):
    """Action a pays a + x₁, and the state stays. So V(x) = (P(a = 1) + x₁)/(1 − α)."""

    dim: int = 1
    horizon: int | None = None
    terminal_reward: object = None
    discount, actions = 0.5, 2

    def step(self, states, actions, rng):
        return Step(actions + states[:, 0], states)


def mostly_one(states):
    return [[0.25, 0.75]]


TRUTH = 2.5  # from x = 0.5


@dataclass
class Known:
    """Its error is N(bias, 0.1²). It declines to answer in a share of the replicates."""

    bias: float = 0.0
    declines: float = 0.0
    nothing: float = np.inf

    def evaluate(self, data, policy, rng):
        assert policy(data.states).shape == (len(data), 2)
        self.estimate = TRUTH + self.bias + rng.normal(0, 0.1)
        self.half = self.nothing if rng.random() < self.declines else 0.1 * norm.ppf(0.975)
        return self

    def mean_value_interval(self, starts, level):
        low, high = self.estimate - self.half, self.estimate + self.half
        return SimpleNamespace(estimate=self.estimate, low=low, high=high)


def study(estimator=Known, replicates=200, problem=Coin, claims=(), **settings):
    return Study(
        kind="policy-value",
        replicates=replicates,
        problem=problem,
        estimator=estimator,
        claims=claims,
        grid={"episodes": 10, "length": 5},
        settings={"policy": mostly_one, "starts": [0.5], "rollouts": 50_000, **settings},
    )


def measures(results):
    return results.summary.set_index("measure")


@pytest.mark.parametrize(
    ("problem", "value"),
    [(Coin(dim=12), 2.5), (Coin(horizon=2, terminal_reward=lambda x: 8 * x[:, 0]), 1.875 + 1)],
)
def test_roll_outs_find_the_value_and_know_their_error(problem, value):
    starts = np.linspace(0, 1, 5)[:, None].repeat(problem.dim, axis=1)
    found = mean_return(problem, mostly_one, starts, 5000, np.random.default_rng(0))
    variance = 0.25 * 0.75 * sum(0.25**t for t in range(problem.horizon or 50))
    assert found.error == pytest.approx(np.sqrt(variance / 5000), rel=0.1)
    assert found.value == pytest.approx(value, abs=4 * found.error)


class Sticky(Problem):
    """It pays the state, which becomes the action with chance 0.02. So the gain is P(a = 1)."""

    discount, dim, actions, criterion = 1, 1, 2, "average"

    def step(self, states, actions, rng):
        moves = rng.random(len(states)) < 0.02
        return Step(states[:, 0], np.where(moves, actions, states[:, 0])[:, None].astype(float))


def test_roll_outs_for_a_gain_go_on_until_the_start_is_forgotten(monkeypatch):
    monkeypatch.setattr("kbrl_stats.problems.returns._BATCH", 3000)
    found = mean_gain(Sticky(), mostly_one, np.zeros((1, 1)), 1, np.random.default_rng(0))
    assert found.value == pytest.approx(0.75, abs=3 * found.error)
    assert found.error < 0.015


def test_under_the_average_reward_the_interval_is_for_the_gain():
    problem = Manufactured(criterion="average", offset=3.0)
    parts = {"problem": problem, "grid": {"samples": 300}, "settings": {"policy": "optimal"}}
    row = Study(kind="policy-value", replicates=1, **parts).replay(0).iloc[0]
    assert row["truth"] == pytest.approx(3)
    assert abs(row["error"]) < row["width"] < 0.5


def test_the_measures_of_a_known_estimator(tmp_path):
    found = measures(study(Known(bias=0.1), 400).run(tmp_path, jobs=1, report=False))
    z = norm.ppf(0.975)
    expected = {
        "bias": 0.1,
        "rmse": 0.1 * np.sqrt(2),
        "coverage": norm.cdf(z - 1) - norm.cdf(-z - 1),
        "width": 0.2 * z,
        "width_over_oracle": 1 / np.sqrt(2),
        "unbounded": 0,
    }
    for name, value in expected.items():
        estimate, mcse = found.loc[name, ["estimate", "mcse"]]
        assert estimate == pytest.approx(value, abs=4 * mcse + 1e-12)
        assert mcse < 0.03


@pytest.mark.parametrize("nothing", [np.inf, np.nan])
def test_an_unbounded_interval_does_not_cover(tmp_path, nothing):
    results = study(Known(declines=0.5, nothing=nothing)).run(tmp_path, jobs=1, report=False)
    found = measures(results)["estimate"]
    assert found["unbounded"] == pytest.approx(0.5, abs=0.15)
    assert found["coverage"] == pytest.approx(0.95 * (1 - found["unbounded"]), abs=0.05)
    assert found["width"] == pytest.approx(0.392, abs=0.001)


def test_an_estimator_that_never_answers_misses_every_target(tmp_path):
    results = study(Known(declines=1), 30).run(tmp_path, jobs=1)
    assert sum("missed in 1 of 1" in remark for remark in results.analysis.remarks) == 3
    assert results.incidents.empty


def test_the_error_of_the_truth_is_charged(tmp_path):
    claim = {"id": "unbiased", "type": "mean", "measure": "error", "within": [-0.1, 0.1]}
    fine, coarse = (
        study(claims=[claim], rollouts=n).run(tmp_path / str(n), jobs=1, report=False)
        for n in (50_000, 100)
    )
    assert measures(fine).loc["bias", "mcse"] == pytest.approx(0.1 / np.sqrt(200), rel=0.2)
    assert measures(coarse).loc["bias", "mcse"] == pytest.approx(0.5 / np.sqrt(100), rel=0.2)
    lengths = [measures(each).eval("high - low")["coverage"] for each in (fine, coarse)]
    assert lengths[1] > 1.5 * lengths[0]
    assert [each.verdicts["unbiased"] for each in (fine, coarse)] == ["supported", "inconclusive"]
    assert [any("rollouts" in w for w in each.warnings) for each in (fine, coarse)] == [False, True]


def test_the_optimal_value_is_asked_of_the_fit(tmp_path):
    problem, grid = Manufactured(discount=0.5), {"samples": 300}
    settings = {"policy": "optimal", "starts": [0.2, 0.9]}
    parts = {"problem": problem, "estimator": "sieve-lstd", "grid": grid, "settings": settings}
    rows = Study(kind="policy-value", replicates=1, **parts).replay(0)
    assert rows["truth"][0] == pytest.approx(problem.value([0.2, 0.9]).mean())
    assert abs(rows["error"][0]) < rows["width"][0] < 1


def test_the_starts_follow_their_law():
    def low_starts(count, rng):
        return rng.random((count, 1)) ** 3

    truth = study(starts=low_starts, points=200).replay(0)["truth"][0]
    assert truth == pytest.approx(2 * (0.75 + 0.25), abs=0.02)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"policy": None}, "has no target_policy"),
        ({"policy": "best"}, "must be a function of states"),
        ({"policy": lambda x: 2}, "policy must give each state an action in 0…1"),
        ({"policy": lambda x: np.random.default_rng().integers(2, size=len(x))}, "probabilities"),
        ({"starts": [3.0]}, "outside the bounds"),
        ({"estimator": "value-iteration"}, "no method evaluate"),
        ({"policy": "optimal"}, "no method fit"),
        ({"estimator": "sieve-lstd", "problem": Coin(dim=8), "starts": None}, "Lower degree"),
    ],
)
def test_mistakes_are_refused_before_any_work(keys, message):
    with pytest.raises(InputError, match=message):
        study(**keys)


@pytest.mark.parametrize(
    ("interval", "message"),
    [((0, 1), "each one number"), (SimpleNamespace(estimate=0, low=1, high=-1), "above high")],
)
def test_a_malformed_interval_is_named(interval, message):
    class Malformed(Known):
        def mean_value_interval(self, starts, level):
            return interval

    with pytest.raises(KbrlStatsError, match=message):
        study(Malformed).replay(0)
