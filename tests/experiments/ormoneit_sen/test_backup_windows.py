from itertools import product

import numpy as np
import pytest
from scipy.stats import ks_2samp

from kbrl_stats.estimators.kbrl import KBRL
from kbrl_stats.experiments.ormoneit_sen.backup_corrections import BackupCorrections
from kbrl_stats.experiments.ormoneit_sen.max_bias import mean_maximum
from kbrl_stats.experiments.ormoneit_sen.one_backup import BackupSums, KernelWindow
from kbrl_stats.problems.manufactured import Manufactured
from kbrl_stats.problems.simulator import Simulator
from kbrl_stats.smoothing.kernels import KERNELS
from kbrl_stats.transitions import Transitions


def value(states):
    return np.sin(3 * states[:, 0])


def drift(states, actions, rng):
    ended = rng.random(len(states)) < 0.2
    successors = np.where(ended[:, None], np.nan, (states + rng.random(states.shape)) / 2)
    return states[:, 0] + actions + rng.normal(size=len(states)), successors, ended


def rows_of(seen, backup):
    edges = [*seen.starts, len(seen.states)]
    return [column[edges[backup] : edges[backup + 1]] for column in (seen.states, *seen.step)]


def as_transitions(each_action):
    states, *rest = (np.concatenate(column) for column in zip(*each_action, strict=True))
    actions = np.repeat(np.arange(len(each_action)), [len(rows[0]) for rows in each_action])
    return Transitions(states, actions, *rest)


def as_backups(window, each_action):
    table = np.stack([window.sums(seen, value, 0.0, errors=True) for seen in each_action], axis=-1)
    return BackupSums(table[2:], table[:2])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("centre", "bandwidth"), [([0.5], [0.2]), ([0.0, 0.8], [0.1, 0.2])])
def test_backups_equal_the_estimators_on_the_same_samples(kernel, centre, bandwidth):
    bounds = ([-1.0] * len(centre), [3.0] * len(centre))
    problem = Simulator(step=drift, actions=2, discount=0.8, bounds=bounds)
    window = KernelWindow(problem, KERNELS[kernel], np.array(bandwidth), np.array(centre))
    rng, x = np.random.default_rng(0), problem.from_unit(centre)
    seen = [window.draw(action, 30, 8, rng) for action in range(2)]
    ours, estimator = as_backups(window, seen), KBRL(0.8, bandwidth, kernel, bounds=bounds)
    for backup in range(8):
        data = as_transitions([rows_of(each, backup) for each in seen])
        assert ours.means[backup] == pytest.approx(estimator.backup(data, value, x)[0], abs=1e-8)


@pytest.mark.parametrize(("dim", "samples", "centre"), [(1, 5, 0.5), (2, 25, 0.05), (2, 150, 0.4)])
def test_backups_have_the_law_of_those_from_whole_samples(dim, samples, centre):
    problem, rng = Manufactured(dim=dim, noise=0.05, discount=0.1), np.random.default_rng(1)
    window = KernelWindow(problem, KERNELS["epanechnikov"], np.full(dim, 0.1), np.full(dim, centre))
    ours = window.backups(value, np.zeros(1), samples, 2500, rng).means[:, 0]
    states = rng.random((2500, samples, dim))
    step = problem.step(states.reshape(-1, dim), np.zeros(2500 * samples, int), rng)
    targets = (step.rewards + 0.1 * value(step.next_states)).reshape(2500, samples)
    z = np.linalg.norm(states - centre, axis=2) / 0.1
    weights = (1 - z**2).clip(0) + 1e-200 * (z == z.min(axis=1, keepdims=True))
    assert ks_2samp(ours, np.average(targets, weights=weights, axis=1)).pvalue > 1e-3


@pytest.mark.parametrize("samples", [3, 60])
def test_corrected_backups_equal_the_estimators(samples):
    problem = Simulator(step=drift, actions=3, discount=0.8, dim=1)
    window = KernelWindow(problem, KERNELS["epanechnikov"], np.array([0.15]), np.array([0.5]))
    rng = np.random.default_rng(2)
    halves = [[window.draw(action, samples, 6, rng) for action in range(3)] for _ in range(2)]
    study = BackupCorrections(fractions=[0.5])
    ours = study.estimates(*(as_backups(window, half) for half in halves), np.zeros(3))
    for backup in range(6):
        each = [
            [np.concatenate(pair) for pair in zip(*(rows_of(s, backup) for s in seen), strict=True)]
            for seen in zip(*halves, strict=True)
        ]
        for row, (correction, fraction) in enumerate(
            [(None, 1), ("plug-in", 0.5), ("weighted", 1)]
        ):
            options = {"correction": correction, "fraction": fraction, "terminal_reward": value}
            fit = KBRL(0.8, 0.15, bounds=(0, 1), horizon=1, **options).fit(as_transitions(each))
            assert ours[row, backup] == pytest.approx(fit.value([0.5])[0], abs=1e-7)


def test_the_mean_maximum_is_over_every_combination():
    draws = np.random.default_rng(3).integers(4, size=(5, 3)).astype(float)
    assert mean_maximum(draws) == pytest.approx(np.mean([max(c) for c in product(*draws.T)]))
