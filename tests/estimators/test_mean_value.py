"""A policy's mean value: against dense matrices, closed forms, and its coverage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import kbrl_stats as ks
from kbrl_stats.estimators.intervals.mean_value import estimator
from kbrl_stats.estimators.intervals.mean_value.balance import trend_correction
from kbrl_stats.estimators.intervals.persistence import scarcity
from kbrl_stats.estimators.intervals.targets import MeanValue
from kbrl_stats.problems.gallery.linear_system import LinearSystem

X = np.linspace(0, 1, 21)


def coin(states):
    return np.column_stack([1 - states[:, 0], states[:, 0]])


def lottery(rng, rows=400, gain=1.0, actions=2):
    """Fresh uniform states. Every action pays x, and the last one `gain`·(x − ½) more."""
    x, y, taken = rng.random(rows), rng.random(rows), rng.integers(actions, size=rows)
    rewards = x + gain * (taken == actions - 1) * (x - 0.5) + rng.normal(0, 0.3, rows)
    return ks.Transitions(x, taken, rewards, y)


def covers(interval, truth):
    return interval.low <= truth <= interval.high < np.inf


def share_covered(interval_of, truth, replicates=60):
    intervals = [interval_of(np.random.default_rng(seed)) for seed in range(replicates)]
    errors = np.array([each.corrected for each in intervals]) - truth
    width = np.mean([each.high - each.low for each in intervals])
    assert width < 1.6 * 3.92 * np.sqrt(np.mean(errors**2))
    return np.mean([covers(each, truth) for each in intervals])


def dense_weights(data, widths, points):
    """(n, N): the coin's mixture of the actions' Epanechnikov weights; and each action's alone."""
    heights = np.maximum(1 - ((points[:, None] - data.states.T) / widths[data.codes, 0]) ** 2, 0)
    each = [heights * (data.codes == a) for a in (0, 1)]
    each = [w / w.sum(axis=1, keepdims=True) for w in each]
    return (1 - points[:, None]) * each[0] + points[:, None] * each[1], each


@pytest.mark.parametrize("horizon", [None, 4])
def test_the_correction_is_that_of_the_dense_formula(horizon, monkeypatch):
    monkeypatch.setattr(estimator, "trend_correction", lambda *_: 0.0)
    data = lottery(np.random.default_rng(0))
    fit = ks.KBRL(0.7, horizon=horizon).evaluate(data, coin)
    first = dense_weights(data, fit.widths, X)[0].mean(axis=0)
    chain = 0.7 * dense_weights(data, fit.widths, data.next_states[:, 0])[0]
    own = np.where(
        data.codes[:, None], *dense_weights(data, fit.widths, data.states[:, 0])[1][::-1]
    )
    powers = [np.linalg.matrix_power(chain, k) for k in range(horizon or 50)]
    targets = np.cumsum([power @ data.rewards for power in powers], axis=0)[::-1]
    residuals = targets - targets @ own.T
    correction = sum(first @ power @ each for power, each in zip(powers, residuals, strict=True))
    interval = fit.mean_value_interval(X)
    assert interval.estimate == pytest.approx(first @ targets[0], abs=1e-6)
    assert interval.corrected - interval.estimate == pytest.approx(correction, abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "later"), [({"discount": 0.8}, 4), ({"discount": 1, "horizon": 3}, 2)]
)
def test_a_random_policy_is_covered(settings, later):
    # The coin earns x + x(x − ½) at x, and 7/12 on average.
    truth = np.mean(X + X * (X - 0.5)) + later * 7 / 12
    kbrl = ks.KBRL(**settings)

    def value(rng):
        return kbrl.evaluate(lottery(rng), coin).mean_value_interval(X)

    assert share_covered(value, truth) > 0.87


def test_the_gain_and_its_lead_over_the_behaviour_are_covered():
    def lead(rng):
        fit = ks.KBRL(criterion="average").evaluate(lottery(rng), coin)
        return fit.gain_interval(against=fit.behaviour)

    assert share_covered(lead, 1 / 12, 40) > 0.85


def test_the_behaviour_takes_each_action_as_often_as_the_log():
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 4000))
    taken = rng.random(4000) < x
    logged = ks.KBRL(0.5).evaluate(ks.Transitions(x, taken, 1.0 * taken, y), "behaviour")
    assert_allclose(logged.value([0.2, 0.8]), [0.7, 1.3], atol=0.08)
    assert covers(logged.mean_value_interval([0.2], 0.99), 0.7)


def test_the_error_that_two_policies_share_cancels():
    data, kbrl = lottery(np.random.default_rng(0), 2000), ks.KBRL(0.5)
    one, other = (kbrl.evaluate(data, lambda x, at=at: 1 * (x[:, 0] > at)) for at in (0.5, 0.55))
    lead = one.mean_value_interval(X, against=other)
    assert lead.se < one.mean_value_interval(X).se / 2
    assert covers(lead, 0.05**2 / 2 + 0.05 / 21)
    back = other.mean_value_interval(X, against=one)
    assert_allclose([back.low, back.high], [-lead.high, -lead.low])


@pytest.mark.parametrize("actions", [2, 6])
def test_the_optimum_is_covered_where_all_actions_tie(actions):
    def optimum(rng):
        return ks.KBRL(0.5).fit(lottery(rng, gain=0, actions=actions)).mean_value_interval(X)

    assert share_covered(optimum, 1.0, 40) > 0.82


@pytest.mark.parametrize(
    "settings", [{"discount": 0.5}, {"discount": 1, "horizon": 2}, {"criterion": "average"}]
)
def test_noise_is_no_improvement_and_a_real_one_is_found(settings):
    kbrl, streams = ks.KBRL(**settings), map(np.random.default_rng, range(25))
    fits = [kbrl.fit(lottery(rng, gain=0, actions=4)) for rng in streams]
    assert np.mean([covers(fit.improvement_interval(X), 0) for fit in fits]) > 0.8
    real = kbrl.fit(lottery(np.random.default_rng(0), 3000)).improvement_interval(X, 0.99)
    assert real.low > 0
    assert covers(real, 1 / 8 if "criterion" in settings else 1 / 8 + np.abs(X - 0.5).mean() / 2)


def test_an_improvement_follows_a_policy_that_changes_with_the_time():
    """Investing costs 1 and pays 3 a step later, so it is right only at the first of two steps."""
    rng = np.random.default_rng(0)
    x, invest = rng.integers(2, size=(2, 2000))
    data = ks.Transitions(x, invest, 3 * x - invest + rng.normal(0, 0.1, 2000), invest)
    gained = ks.KBRL(1, horizon=2).fit(data).improvement_interval([0], 0.99)
    assert covers(gained, 2 - 0.5)
    assert gained.high - gained.low < 0.5


@pytest.mark.parametrize(("horizon", "steps"), [(None, 2), (3, 1.75)])
def test_a_linear_value_is_followed_into_the_tail(horizon, steps):
    """The reward is the state, which moves to 3: further out than nearly all the samples."""
    rng = np.random.default_rng(0)
    x = rng.normal(0, 1, 2000)
    data = ks.Transitions(x, np.zeros(2000), x + rng.normal(0, 0.5, 2000), np.full(2000, 3.0))
    interval = ks.KBRL(0.5, horizon=horizon).fit(data).mean_value_interval([3.0])
    assert covers(interval, 3 * steps)


@pytest.mark.parametrize(("rival", "expected"), [(0.0, 0.5), (1.0, (0.81 + 1.21) / 2 - 0.35)])
def test_weights_that_miss_a_trend_are_made_up_for(rival, expected):
    """The targets are x², whose line has slope 1. The far point counts as if it were at 1.1."""
    x, arrivals = np.linspace(0, 1, 11), [(np.array([[0.9], [7.0]]), np.array([0.5, 0.5]))]
    added = trend_correction(x[:, None], x**2, np.full(11, 1 / 11), arrivals, 0.1, rival)
    assert added == pytest.approx(expected)


def test_in_eight_dimensions_a_bowl_is_valued_and_noise_is_no_improvement():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 1000, 8))
    rewards = -(x**2).sum(axis=1) / 2 + rng.normal(0, 0.5, 1000)
    data = ks.Transitions(x, rng.integers(2, size=1000), rewards, 0.6 * x + 0.8 * noise)
    fit, squares = ks.KBRL(0.5).fit(data), (x[:200] ** 2).sum(axis=1).mean()
    truth = -(8 / 0.5 + (squares - 8) / (1 - 0.5 * 0.36)) / 2
    assert covers(fit.behaviour.mean_value_interval(x[:200], 0.99), truth)
    assert covers(fit.improvement_interval(x[:200], 0.99), 0)


def test_a_behaviour_that_changes_with_the_step_is_valued_as_it_was():
    """Acting pays 1. The log acts in 9 of 10 first steps and 1 of 10 second ones."""
    rng, steps = np.random.default_rng(0), np.arange(2000) % 2
    acts, (x, y) = rng.random(2000) < 0.9 - 0.8 * steps, rng.random((2, 2000))
    rewards = acts + rng.normal(0, 0.1, 2000)
    data = ks.Transitions(x, acts, rewards, y, episodes=np.arange(2000) // 2, steps=steps)
    gained = ks.KBRL(0.5, horizon=2).fit(data).improvement_interval(X, 0.99)
    assert covers(gained, 0.1 + 0.5 * 0.9)


def test_starts_in_gaussian_tails_widen_the_limits_only_a_little():
    problem, rng = LinearSystem(), np.random.default_rng(0)
    fit = ks.KBRL(0.5).evaluate(problem.episodes(25, 30, rng), problem.target_policy)
    interval = fit.mean_value_interval(rng.standard_normal((2000, 2)))
    assert 0 < interval.untried < 0.05
    assert interval.high - interval.low < 5 * interval.se
    far = fit.mean_value_interval([[9.0, 9.0]])
    assert (far.low, far.high, far.se) == (-np.inf, np.inf, np.inf)
    assert far.untried > 0.4


def test_a_real_region_of_untried_actions_opens_the_optimum_above():
    """Action 1 looks bad, so the fitted policy never takes it. Past 0.7 it was never tried."""
    data = lottery(np.random.default_rng(0), 2000)
    data = data.replace(rewards=data.rewards - 2 * data.actions)
    data = data.subset((data.actions == 0) | (data.states[:, 0] < 0.7))
    fit = ks.KBRL(0.5).fit(data)
    optimum = fit.mean_value_interval([0.1])
    assert 0.4 < optimum.low < 0.6
    assert optimum.high == np.inf
    assert covers(fit.mean_value_interval([0.1], 0.99, untried="forbidden"), 0.6)
    assert covers(ks.KBRL(0.5).evaluate(data, lambda x: 0).mean_value_interval([0.1], 0.99), 0.6)
    assert ks.KBRL(0.5).evaluate(data, lambda x: 1).mean_value_interval([0.1]).low == -np.inf


def test_an_avoided_stretch_counts_though_samples_are_near():
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 1500, 4))
    taken = rng.integers(2, size=1500) * (x[:, 0] > 0.25)
    data = ks.Transitions(x, taken, x.sum(axis=1) - taken + rng.normal(0, 0.1, 1500), y)
    fit = ks.KBRL(0.5).fit(data)
    assert fit.mean_value_interval(x[x[:, 0] > 0.5]).high == np.inf
    assert ks.KBRL(0.5).evaluate(data, lambda x: 1).mean_value_interval(x[:50]).low == -np.inf
    allowed = ks.KBRL(0.5).evaluate(data, lambda x: 1 * (x[:, 0] > 0.25))
    assert covers(allowed.mean_value_interval(x, 0.99), x.sum(axis=1).mean() + 0.5)


def test_an_idle_coordinate_still_shows_where_the_data_end():
    rng = np.random.default_rng(0)
    (x, y), taken = rng.random((2, 1000, 2)), rng.integers(2, size=1000)
    data = ks.Transitions(x, taken, taken + x[:, 0] + rng.normal(0, 0.3, 1000), y)
    fit, far = ks.KBRL(0.5).fit(data), [[0.5, 50]]
    assert np.isinf(fit.widths[0, 1])
    assert not fit.tried(far).any()
    assert fit.mean_value_interval(far).low == fit.value_interval(far).low[0] == -np.inf
    leaving = data.replace(next_states=y + np.outer(taken, [0, 50]))
    assert ks.KBRL(0.5).evaluate(leaving, lambda x: 1).mean_value_interval(x).low == -np.inf


def test_a_rare_reward_may_be_missing_from_one_action():
    x, y = np.random.default_rng(0).random((2, 600))
    data = ks.Transitions(x, np.arange(600) % 2, np.isin(np.arange(600), (0, 2, 4)), y)
    assert covers(ks.KBRL(0.9).evaluate(data, lambda x: 1).mean_value_interval(X), 10 * 3 / 600)


def test_one_gain_is_not_made_of_separate_parts_or_of_a_broken_state():
    rng, kbrl = np.random.default_rng(0), ks.KBRL(criterion="average")
    data, site = lottery(rng, 1000), 1.3 * rng.integers(2, size=(1000, 1))
    apart = data.replace(states=data.states + site, next_states=data.next_states + site)
    with pytest.raises(ks.InputError, match="several gains"):
        kbrl.fit(apart)
    x, y = rng.random((2, 1000))
    x[:10], y[:14] = 1.5, 1.5
    broken = ks.Transitions(x, np.arange(1000) % 2, rng.normal(x < 1.2, 0.3), y)
    assert kbrl.evaluate(broken, "behaviour").gain == pytest.approx(broken.rewards[:10].mean())


def test_a_policy_may_work_in_place_and_actions_may_have_their_own_bandwidths():
    def shifted(states):
        states -= 0.5
        return 1 * (states[:, 0] > 0)

    data, starts = lottery(np.random.default_rng(0)), X.copy()
    kbrl = ks.KBRL(0.5, [[0.1], [0.4]])
    assert np.isfinite(kbrl.evaluate(data, shifted).mean_value_interval(starts).high)
    assert (starts == X).all()
    assert kbrl.evaluate(data, "behaviour").bandwidth == pytest.approx(0.2)


def test_episodes_that_err_together_widen_the_limits():
    rng, episodes = np.random.default_rng(0), np.arange(400) // 20
    data = lottery(rng)
    data = data.replace(rewards=data.rewards + rng.normal(0, 1, 20)[episodes])
    by_row, by_episode = (
        ks.KBRL(0).evaluate(each, coin).mean_value_interval(X)
        for each in (data, data.replace(episodes=episodes))
    )
    assert by_episode.se > 2.5 * by_row.se


def test_units_names_and_order_do_not_move_the_limits():
    data, rows = lottery(np.random.default_rng(0)), np.random.default_rng(1).permutation(400)
    moved = data.replace(
        states=5 * data.states,
        next_states=5 * data.next_states,
        actions=np.array(["z", "a"])[data.actions],
        rewards=1e-9 * data.rewards,
    ).subset(rows)
    for method in ("mean_value_interval", "improvement_interval"):
        one = getattr(ks.KBRL(0.8).fit(data), method)(X)
        other = getattr(ks.KBRL(0.8).fit(moved), method)(5 * X)
        assert_allclose([1e9 * other.low, 1e9 * other.high], [one.low, one.high], rtol=1e-3)


def test_a_saved_fit_keeps_a_random_policy_and_its_gain(tmp_path):
    data, path = lottery(np.random.default_rng(0)), tmp_path / "fit.npz"
    fit = ks.KBRL(criterion="average").evaluate(data, coin)
    fit.save(path)
    assert ks.load_fit(path).gain == fit.gain
    assert_allclose(ks.load_fit(path).value(data.states), fit.value(data.states))
    assert_allclose(ks.load_fit(path, policy=coin).probabilities(X), coin(X[:, None]))
    with pytest.raises(ks.InputError, match="Pass the policy again"):
        ks.load_fit(path).value([0.5])
    with pytest.raises(ks.InputError, match="not the one"):
        ks.load_fit(path, policy=lambda x: coin(x).argmax(axis=1))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda x: np.full((len(x), 2), 0.4), "must sum to 1"),
        (lambda x: np.full((len(x), 3), 1 / 3), "a column for each action"),
        (lambda x: [[1.5, -0.5]], "none below 0"),
        (lambda x: [[1], [0.5, 0.5]], "one form"),
        ("logged", '"behaviour"'),
    ],
)
def test_a_bad_policy_is_refused(policy, message):
    with pytest.raises(ks.InputError, match=message):
        ks.KBRL(0.5, 0.2).evaluate(lottery(np.random.default_rng(0)), policy)


def test_only_fits_of_one_sample_and_criterion_are_compared():
    data, other = (lottery(np.random.default_rng(seed)) for seed in (0, 1))
    fit = ks.KBRL(0.5, 0.2).fit(data)
    cases = {"same transitions": (0.5, other), "one discount": (0.6, data)}
    for message, (discount, sample) in cases.items():
        with pytest.raises(ks.InputError, match=message):
            fit.mean_value_interval(X, against=ks.KBRL(discount, 0.2).fit(sample))
    with pytest.raises(ks.InputError, match="must be a fit"):
        fit.mean_value_interval(X, against=coin)
    with pytest.raises(ks.InputError, match="has a gain"):
        fit.gain_interval()


def test_a_slow_run_has_the_degrees_of_freedom_of_its_autoregression():
    rng, rho, rows = np.random.default_rng(0), 0.9, 20_000
    x = lfilter([1], [1, -rho], rng.normal(size=rows + 1))
    data = ks.Transitions(x[:-1], np.zeros(rows, int), x[:-1], x[1:])
    fit = ks.KBRL(criterion="average", bandwidth=0.5).fit(data).core
    residuals = (x[1:] - rho * x[:-1]) / (1 - rho)
    # The relative variance of 1/(1 − ρ̂) is (1 + ρ)/(N(1 − ρ)), and that of χ_ν is 1/2ν.
    freedom = rows * (1 - rho) / (2 * (1 + rho))
    assert 1 / scarcity(fit, residuals, np.ones(rows)) == pytest.approx(freedom, rel=0.1)


def test_outliers_that_only_a_ruinous_action_reaches_hardly_raise_the_best_value():
    def reach(cost):
        data = lottery(np.random.default_rng(0), 1000)
        leaps = (data.actions == 1) & (np.arange(1000) < 12)
        later = data.next_states + 0.6 * leaps[:, None]
        data = data.replace(next_states=later, rewards=data.rewards - cost * data.actions)
        fit = ks.KBRL(0.9).fit(data)
        return fit._mean(MeanValue(X[:, None], 0, False)).doubt[1]

    assert reach(cost=5) < 1e-3 < reach(cost=0)


def test_limits_reach_past_the_log_for_a_policy_that_drifts_out_of_it():
    """The action adds itself to a level that decays, and the level is the reward."""

    def interval(rng):
        x, rows = np.zeros(100), []
        for _ in range(20):
            actions = rng.random(100) < 0.2
            y = np.maximum(0.9 * x + actions - 0.5 + rng.normal(0, 0.3, 100), 0)
            rows.append((x, actions * 1, x, y))
            x = y
        data = ks.Transitions(*map(np.concatenate, zip(*rows, strict=True)))
        return ks.KBRL(0.9).evaluate(data, lambda x: 1).mean_value_interval([0.0])

    rng, x, truth = np.random.default_rng(0), np.zeros(10_000), 0.0
    for t in range(100):
        truth += 0.9**t * x.mean()
        x = np.maximum(0.9 * x + 0.5 + rng.normal(0, 0.3, len(x)), 0)
    found = [interval(np.random.default_rng(seed)) for seed in range(20)]
    assert np.mean([each.estimate for each in found]) < 0.8 * truth
    assert np.mean([each.low <= truth <= each.high for each in found]) >= 0.9


def test_a_start_in_a_tail_that_leads_inwards_gets_no_such_allowance():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 0.5, 2000)
    data = ks.Transitions(x, np.zeros(2000), rng.normal(x, 0.3), x**0.9)
    start = np.quantile(x, 0.995)
    found = ks.KBRL(0.9).fit(data).mean_value_interval([start])
    truth = sum(0.9**t * start ** (0.9**t) for t in range(200))
    assert 0.8 * truth < found.low < truth < found.high < 1.2 * truth
