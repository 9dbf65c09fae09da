"""Absorbing states: which are found, and the values of logs whose truth has a closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kbrl_stats as ks
from kbrl_stats.estimators.core.absorbing import absorbing_states

HAZARD = 0.02


def breaking(seed, code, rows=10, dim=1, repair=0.0):
    """Work pays about 1 a step until the first coordinate is `code`. Then it pays nothing."""
    rng = np.random.default_rng(seed)
    x, y = rng.random((2, 1000, dim))
    x[:rows, 0] = code
    broken = x[:, 0] == code
    y[rng.random(1000) < np.where(broken, 1 - repair, HAZARD), 0] = code
    return ks.Transitions(x, np.arange(1000) % 2, ~broken * rng.normal(1, 0.3, 1000), y)


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("code", [1.5, 0.0, 0.5])
def test_a_few_rows_set_the_gain_and_the_values_wherever_they_lie(code, dim):
    data = breaking(0, code, dim=dim)
    fit = ks.KBRL(criterion="average").evaluate(data, "behaviour")
    assert fit.gain == pytest.approx(0, abs=1e-6)
    assert fit.copies == 0
    assert "absorbing states" in fit.summary()
    values = ks.KBRL(0.99).evaluate(data, "behaviour").value(data.states)
    hazard = np.mean(data.next_states[10:, 0] == code)
    assert_allclose(values[:10], 0, atol=1e-6)
    assert values[10:].mean() == pytest.approx(1 / (1 - 0.99 * (1 - hazard)), rel=0.1)


@pytest.mark.parametrize(("rows", "repair"), [(10, 0.0), (4, 0.0), (8, 0.1)])
def test_limits_hold_whether_or_not_the_state_only_seems_to_absorb(rows, repair):
    gain, covered = repair / (repair + HAZARD), []
    chain = [[1 - HAZARD, HAZARD], [repair, 1 - repair]]
    value = np.linalg.solve(np.eye(2) - 0.95 * np.array(chain), [1, 0])[0]
    for seed in range(10):
        data = breaking(seed, 0.5, rows, repair=repair)
        long_run = ks.KBRL(criterion="average").evaluate(data, "behaviour").gain_interval()
        mean = ks.KBRL(0.95).evaluate(data, "behaviour").mean_value_interval([0.2])
        covered += [long_run.low <= gain <= long_run.high, mean.low <= value <= mean.high]
    assert np.mean(covered) >= 0.9


def test_a_cell_of_a_grid_absorbs_though_neither_of_its_coordinates_does():
    rng = np.random.default_rng(0)
    x, y = rng.integers(4, size=(2, 400, 2))
    y[(x == [1, 2]).all(axis=1)] = [1, 2]
    assert_array_equal(absorbing_states(ks.Transitions(x, [0] * 400, x[:, 0], y)), [[1, 2]])


def test_staying_is_no_sign_where_it_is_usual():
    rng = np.random.default_rng(0)
    x, wait = rng.integers(5, size=400), rng.random(400) < 0.5
    y = np.where(wait, x, rng.integers(6, size=400))
    x[:20], y[:20], wait[:20] = 5, 5, True  # that state was seen only with the action that waits
    assert not len(absorbing_states(ks.Transitions(x, wait, y, y)))
    site = np.column_stack([rng.random(400), x]), np.column_stack([rng.random(400), x])
    assert not len(absorbing_states(ks.Transitions(site[0], wait, y, site[1])))


def test_the_order_of_the_columns_does_not_matter_and_a_saved_fit_is_the_same(tmp_path):
    data, states = breaking(1, 0.5, rows=20, dim=2), np.array([[0.5, 0.3], [0.2, 0.3]])
    fit = ks.KBRL(0.9).fit(data)
    swapped = data.replace(states=data.states[:, ::-1], next_states=data.next_states[:, ::-1])
    assert_allclose(ks.KBRL(0.9).fit(swapped).q(states[:, ::-1]), fit.q(states), atol=1e-6)
    fit.save(tmp_path / "fit.npz")
    assert_allclose(ks.load_fit(tmp_path / "fit.npz").q(states), fit.q(states), atol=1e-6)


def padded(seed, dead=None, one_action=False):
    """Episodes that end with chance 0.05 a step, padded with `dead` or with their last state."""
    rng, rows = np.random.default_rng(seed), []
    x, over = rng.random(300), np.zeros(300, dtype=bool)
    for _ in range(20):
        actions = rng.integers(2, size=300) * ~(over & one_action)
        y, ends = np.where(over, x, rng.random(300)), ~over & (rng.random(300) < 0.05)
        y = y if dead is None else np.where(ends, dead, y)
        rows.append((x, actions, ~over * rng.normal(1, 0.3, 300), y))
        x, over = y, over | ends
    return ks.Transitions(*map(np.concatenate, zip(*rows, strict=True)))


@pytest.mark.parametrize(("dead", "one_action"), [(None, False), (0.0, True), (-999.0, True)])
def test_padding_is_worth_nothing(dead, one_action):
    value = ks.KBRL(0.9).fit(padded(0, dead, one_action)).value(np.linspace(0.1, 0.9, 50)).mean()
    assert value == pytest.approx(1 / (1 - 0.9 * 0.95), rel=0.1)


def test_neither_a_stuck_reading_nor_an_idle_clock_absorbs():
    rng = np.random.default_rng(0)
    x = rng.random((1201, 2))
    x[500:511] = x[500]
    x[:, 1] = np.minimum(np.arange(1201), 1100)
    data = ks.Transitions(x[:-1], np.arange(1200) % 2, rng.normal(x[:-1, 0], 0.3), x[1:])
    found = ks.KBRL(criterion="average").evaluate(data, "behaviour").gain_interval()
    assert 0.4 < found.low < 0.5 < found.high < 0.6


def test_a_flag_absorbs_beside_a_coordinate_that_moves_and_matters():
    data = breaking(0, 0.0, dim=2)
    data = data.replace(rewards=data.rewards + data.states[:, 1])
    gain = ks.KBRL(criterion="average").evaluate(data, "behaviour").gain
    assert gain == pytest.approx(0.5, abs=0.25)


@pytest.mark.parametrize("correction", [None, "plug-in", "weighted", "double"])
def test_an_action_never_logged_there_does_not_revive_the_dead(correction):
    fit = ks.KBRL(0.9, correction=correction).fit(padded(0, 0.0, one_action=True))
    assert_allclose(fit.value([0]), 0, atol=1e-4)
    assert_allclose(fit.plain.q([0]), 0, atol=1e-4)


def test_a_policy_that_takes_such_an_action_has_its_value_but_no_limits():
    fit = ks.KBRL(0.9).evaluate(padded(0, 0.0, one_action=True), lambda x: 1)
    assert_allclose(fit.value([0, 0.5]), [0, 1 / (1 - 0.9 * 0.95)], rtol=0.1, atol=1e-4)
    assert fit.mean_value_interval([0.5]).high == fit.value_interval([0.5]).high == np.inf


@pytest.mark.parametrize("untried", ["nearest", "forbidden"])
def test_a_flag_holds_in_the_tails_of_another_coordinate(untried):
    rng = np.random.default_rng(0)
    broken, z = rng.random(3000) < 0.3, rng.normal(size=3000)
    later = np.column_stack([broken | (rng.random(3000) < 0.1), rng.normal(0.8 * z, 0.6)])
    actions, rewards = rng.integers(2, size=3000) * ~broken, ~broken * (1 + 0.3 * z)
    data = ks.Transitions(np.column_stack([broken, z]), actions, rewards, later)
    assert_allclose(ks.KBRL(0.9, untried=untried).fit(data).value([[1, 0], [1, 6]]), 0, atol=1e-4)


def test_a_state_that_only_one_action_keeps_is_kept_apart():
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 2000))
    x[:150], repairs = 0.5, rng.random(2000) < 0.5
    down = x == 0.5
    y[np.where(down, ~repairs, rng.random(2000) < 0.05)] = 0.5
    data = ks.Transitions(x, repairs * 1, ~down * rng.normal(1, 0.3, 2000), y)
    never_repaired = ks.KBRL(0.95).evaluate(data, lambda x: 0)
    hazard = np.mean(y[~down & ~repairs] == 0.5)
    assert never_repaired.value([0.5]) == pytest.approx(0, abs=1e-6)
    working = never_repaired.value(x[~down]).mean()
    assert working == pytest.approx(1 / (1 - 0.95 * (1 - hazard)), rel=0.1)


def test_a_wall_that_one_action_runs_into_is_not():
    rng = np.random.default_rng(0)
    x, up = rng.uniform(-0.1, 1, 2000).clip(0), rng.random(2000) < 0.5
    y = (x + np.where(up, 0.2, -0.2) + 0.05 * rng.normal(size=2000)).clip(0, 2)
    assert not len(absorbing_states(ks.Transitions(x, up, x, y)))


@pytest.mark.parametrize("dim", [1, 2])
def test_padding_that_fills_a_region_gives_its_value_to_all_of_it(dim, tmp_path):
    rng, rows = np.random.default_rng(0), []
    x = rng.random((300, dim))
    for _ in range(15):
        gone = x[:, 0] < 0
        y = np.where(gone[:, None], x, rng.uniform(-0.2, 1, x.shape))
        rows.append((x, rng.integers(2, size=300), ~gone * (1 + x[:, -1]), y))
        x = y
    fit = ks.KBRL(0.9).fit(ks.Transitions(*map(np.concatenate, zip(*rows, strict=True))))
    states = np.array([[-0.15, 0.3], [-0.1, 0.6], [0.5, 0.5]])[:, :dim]
    assert_allclose(fit.value(states)[:2], 0, atol=1e-6)
    assert fit.value(states)[2] > 3
    fit.save(tmp_path / "fit.npz")
    assert_allclose(ks.load_fit(tmp_path / "fit.npz").q(states), fit.q(states), atol=1e-6)


def test_padding_of_episodes_that_end_at_random_fills_none():
    assert ks.KBRL(0.9).fit(padded(0)).value(np.linspace(0, 1, 2000)).min() > 3


def test_the_last_stage_does_not_absorb():
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 1000))
    steps = np.arange(1000) % 5
    rewards = rng.normal(x * (steps - 2) + steps, 0.1)
    data = ks.Transitions(x, rng.integers(2, size=1000), rewards, y, steps=steps)
    fit = ks.KBRL(1, horizon=5).fit(data)
    assert not fit.pooled
    assert "absorbing states" not in fit.summary()


def test_the_walls_of_a_grid_world_absorb_under_no_action():
    rng = np.random.default_rng(0)
    x, actions = rng.integers(8, size=(6000, 2)), rng.integers(4, size=6000)
    taken = np.where(rng.random(6000) < 0.1, rng.integers(4, size=6000), actions)
    y = (x + np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])[taken]).clip(0, 7)
    assert not len(absorbing_states(ks.Transitions(x, actions, x.sum(axis=1), y)))
