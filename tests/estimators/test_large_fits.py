"""Large fits, in which a coarse operator leads the solver."""

from dataclasses import replace

import numpy as np
import pytest

import kbrl_stats as ks
from kbrl_stats.estimators.core.bellman import Bellman
from kbrl_stats.smoothing import threads

ROWS = 12_000


def slow_walk(ends=False, categories=0):
    """States move little in a step, so that plain sweeps converge slowly."""
    rng = np.random.default_rng(0)
    x, actions = rng.normal(size=(ROWS, 2)), rng.integers(2, size=ROWS)
    y = 0.97 * x + 0.2 * rng.normal(size=x.shape) + 0.1 * (actions[:, None] - 0.5)
    rewards = np.sin(x[:, 0]) * (actions - 0.5) + np.cos(x[:, 1]) + rng.normal(size=ROWS)
    names = {}
    if categories:
        x, y = (np.c_[each, rng.integers(categories, size=ROWS)] for each in (x, y))
        names = {"state_names": list("xyc"), "categories": {"c": list("abcdef")[:categories]}}
    return ks.Transitions(x, actions, rewards, y, ends & (y[:, 0] > 2), **names)


def coin(x):
    return np.full((len(x), 2), 0.5)


FITS = {
    "optimal": lambda kbrl: kbrl.fit(slow_walk()),
    "with ends": lambda kbrl: kbrl.fit(slow_walk(ends=True)),
    "a rule": lambda kbrl: kbrl.evaluate(slow_walk(), lambda x: (x[:, 0] > 0).astype(int)),
    "a coin": lambda kbrl: kbrl.evaluate(slow_walk(), coin),
    "behaviour": lambda kbrl: kbrl.evaluate(slow_walk(), "behaviour"),
    "categories": lambda kbrl: replace(kbrl, bandwidth=[0.1, 0.1, 1.2]).fit(
        slow_walk(categories=6)
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_a_few_exact_sweeps_give_a_true_error_bound(name, monkeypatch):
    kbrl = ks.KBRL(0.95, 0.05, tol=1e-3)
    fit = FITS[name](kbrl)
    monkeypatch.setattr(Bellman, "coarse", lambda _: None)
    exact = FITS[name](replace(kbrl, tol=1e-6))
    error = np.abs(fit.solution.values - exact.solution.values).max()
    assert error <= fit.error_bound + 1e-6
    assert fit.error_bound <= 1e-3
    assert fit.sweeps <= 7


def test_barred_actions_stay_barred_in_the_coarse_problem():
    core = ks.KBRL(0.95, 0.05, tol=1e-6).fit(slow_walk()).core
    right = core.layout.successors[:, 0] > 0.5
    bellman = core.bellman.restricted(np.array([right | True, ~right]))
    solution = core.criterion.solve(bellman, tol=1e-6)
    assert np.abs(bellman.step(solution.values) - solution.values).max() < 2e-6
    assert solution.sweeps <= 10


def test_a_second_core_changes_nothing(monkeypatch):
    found = []
    monkeypatch.setattr(threads, "_WORTH_THREADS", 0)
    for count in (1, 2):
        monkeypatch.setattr(threads, "_allowed", lambda count=count: count)
        found.append(ks.KBRL(0.95, 0.05, tol=1e-3).fit(slow_walk()).solution.values)
    np.testing.assert_array_equal(*found)
