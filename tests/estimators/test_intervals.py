import pickle
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbrl_stats import KBRL, Transitions
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.intervals import constants
from kbrl_stats.estimators.intervals.influence import inference
from kbrl_stats.estimators.intervals.influence.windows import kernel_rows, quadratic_rows
from kbrl_stats.problems.finite_families import ChainWalk
from kbrl_stats.problems.manufactured import Manufactured
from tests import reference
from tests.samples import SHAPES, chain, covers

X = np.linspace(0, 1, 9)


def fits(problem, samples, count, **options):
    rng = np.random.default_rng(0)
    estimator = KBRL(problem.discount, bounds=(0, 1), horizon=problem.horizon, **options)
    return (estimator.fit(problem.sample(samples, rng)) for _ in range(count))


@pytest.fixture(scope="module")
def fit():
    return next(fits(Manufactured(), 500, 1))


def test_the_local_quadratic_is_weighted_least_squares():
    rng = np.random.default_rng(0)
    sources, y = rng.random((3000, 2)), rng.normal(size=3000)
    sources, queries = sources[sources[:, 0].argsort()], np.array([[0.5, 0.5], [0.1, 0.9]])
    window = kernel_rows(sources, queries, np.array([0.3, 0.4]), 1)
    kernel = reference.weights(sources, queries, "epanechnikov", np.array([0.3, 0.4]))
    np.testing.assert_allclose(window @ y, kernel @ y, atol=1e-7)
    for query, root, found in zip(
        queries, kernel**0.5, quadratic_rows(window, sources, queries) @ y, strict=True
    ):
        design = np.c_[np.ones(3000), sources - query, (sources - query) ** 2]
        assert found == pytest.approx(
            np.linalg.lstsq(design * root[:, None], y * root)[0][0], abs=1e-3
        )


def test_a_local_quadratic_is_averaged_over_the_scatter_about_its_point():
    sources, centre = np.linspace(0, 1, 400)[:, None], np.array([[0.4]])
    window = kernel_rows(sources, centre, np.array([0.3]), 1)
    mean = quadratic_rows(window, sources, centre, np.array([[0.01]])) @ sources[:, 0] ** 2
    assert mean == pytest.approx(0.4**2 + 0.01, abs=1e-5)


@pytest.mark.parametrize("discount", [0.9, 0.9999])
def test_the_error_matches_the_influence_function_on_all_samples(discount):
    data = chain("walk", "uniform", 500, 1, 2, np.random.default_rng(0))
    fit = KBRL(discount, bounds=(0, 1)).fit(data)
    b, rows, policy = fit.bandwidths[0, 0], np.arange(500), fit.policy(data.next_states)

    def quadratic(x, action):
        kernel = reference.operators(data, np.array([[x]]), "epanechnikov", 2 * b)[action, 0]
        design = (data.states - x) ** [0, 1, 2]
        return np.linalg.solve(design.T * kernel @ design, design.T * kernel)[0]

    p = reference.operators(data, data.next_states, "epanechnikov", b)[policy, rows]
    targets = data.rewards + discount * fit.value(data.next_states)
    residuals, first = targets - fit.q(data.states)[rows, data.codes], quadratic(0.5, 0)
    visits = discount * np.linalg.solve(np.eye(500) - discount * p.T, first)
    later = np.array(list(map(quadratic, data.next_states[:, 0], policy)))
    influence = (first + visits @ later) * residuals
    assert fit.q_interval(0.5).se[0, 0] == pytest.approx(np.linalg.norm(influence), rel=0.2)


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (Manufactured(), {}),
        (Manufactured(discount=0, smoothness="kink", noise_law="exponential"), {}),
        (Manufactured(gap=0, actions=4), {}),
        (Manufactured(discount=1, horizon=4), {}),
        (Manufactured(discount=0.5), {"bandwidth": 1.0}),
        (Manufactured(discount=0.5), {"bandwidth": 0.01, "kernel": "gaussian"}),
    ],
)
def test_every_interval_covers_without_being_wide(problem, options):
    truth, shares, widths, errors = problem.q(X[:, None]), [], [], []
    for fit in fits(problem, 300, 100, **options):
        interval, band = fit.q_interval(X), fit.q_interval(X, simultaneous=True)
        shares.append(
            [
                covers(interval, truth).mean(),
                covers(band, truth).all(),
                covers(fit.value_interval(X), truth.max(axis=1)).mean(),
                covers(fit.difference_interval(X, 1, 0), truth[:, 1] - truth[:, 0]).mean(),
                covers(fit.mean_value_interval(X), truth.max(axis=1).mean()),
            ]
        )
        widths.append(interval.high - interval.low)
        errors.append(interval.estimate - truth)
    assert np.mean(shares, axis=0).min() > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 100)
    assert (
        np.median(np.median(widths, axis=0) / np.sqrt(np.mean(np.square(errors), 0))) < 1.5 * 3.92
    )


def test_rare_slips_on_a_lattice_are_allowed_for():
    problem, rng = ChainWalk(states=20), np.random.default_rng(0)
    x, shares = np.arange(20.0)[:, None], []
    for _ in range(100):
        drawn = problem.sample(600, rng)
        data = Transitions(
            drawn.states.round(), drawn.actions, drawn.rewards, drawn.next_states.round()
        )
        shares.append(covers(KBRL(problem.discount).fit(data).q_interval(x), problem.q(x)).mean())
    assert np.mean(shares) > 0.93


def test_later_times_have_their_own_truth():
    fit = next(fits(Manufactured(discount=1, horizon=4), 2000, 1))
    for t in range(4):
        truth = Manufactured(discount=1, horizon=4 - t).q(X[:, None])
        assert covers(fit.q_interval(X, 0.999, simultaneous=True, t=t), truth).all()
    assert np.median(fit.q_interval(X, t=3).se) < np.median(fit.q_interval(X).se)


def test_deterministic_moves_into_a_wall():
    rng, actions, shares = np.random.default_rng(0), np.arange(600) % 2, []

    def q(x, action):
        path = np.minimum(np.clip(x + 0.2 * action - 0.1, 0, 1)[:, None] + 0.1 * np.arange(300), 1)
        return x + path @ 0.9 ** np.arange(1, 301)

    for _ in range(30):
        x = rng.random(600)
        fit = KBRL(0.9).fit(Transitions(x, actions, x, np.clip(x + 0.2 * actions - 0.1, 0, 1)))
        interval = fit.q_interval(X[1:-1])
        shares.append(covers(interval, np.c_[q(X, 0), q(X, 1)][1:-1]).mean())
    assert np.mean(shares) > 0.93
    assert np.median(interval.high - interval.low) < 1


@pytest.mark.parametrize("count", [4, 40])
def test_an_effect_shared_by_an_episode_widens_the_interval(count):
    rng, episodes, shares = np.random.default_rng(0), np.arange(400) % count, []
    for _ in range(60):
        x, rewards = rng.random(400), rng.normal(size=count)[episodes] + rng.normal(size=400)
        samples = (Transitions(x, 0 * x, rewards, x[::-1], episodes=e) for e in (episodes, None))
        shares.append([covers(KBRL(0.8).fit(s).q_interval(X), 0).mean() for s in samples])
    clustered, naive = np.mean(shares, axis=0)
    assert clustered > 0.88 > naive


def test_an_evaluated_policy_gets_intervals_for_its_own_value():
    problem = Manufactured(gap=0.5, gap_shape="constant")
    data = problem.sample(2000, np.random.default_rng(0))
    interval = KBRL(0.9, 0.1).evaluate(data, lambda x: np.ones(len(x))).q_interval(X, 0.999)
    assert covers(interval, problem.q(X[:, None]) - 0.5 * 0.9 / 0.1).all()
    assert (interval.high < problem.q(X[:, None])).all()


def test_a_random_policy_gets_intervals_for_the_mixture_of_its_actions():
    problem, rng, shares = (
        Manufactured(gap=2, gap_shape="constant", discount=0.5),
        np.random.default_rng(0),
        [],
    )
    # Action 1 costs 2 whenever it is taken, which is a quarter of the time.
    truth = problem.q(X[:, None])[:, 0] - 0.25 * 2 / (1 - 0.5)
    for _ in range(40):
        fit = KBRL(0.5).evaluate(problem.sample(300, rng), lambda x: [[0.75, 0.25]] * len(x))
        interval = fit.value_interval(X)
        shares.append(covers(interval, truth).mean())
    assert np.mean(shares) > 0.92
    assert np.median(interval.high - interval.low) < 0.8
    np.testing.assert_allclose(interval.corrected, fit.q_interval(X).corrected @ [0.75, 0.25])


@pytest.mark.parametrize(("chance", "bounded"), [(0.0, True), (1e-6, True), (0.1, False)])
def test_a_random_policy_is_unbounded_only_if_it_may_well_take_an_untried_action(chance, bounded):
    fit = KBRL(0.9).evaluate(half_tried(True), lambda x: [[1 - chance, chance]] * len(x))
    interval = fit.value_interval([0.05, 0.9])
    assert (np.isfinite([interval.low, interval.high]) == bounded).all()


def test_relative_values_and_their_differences_under_the_average_reward():
    problem, rng, shares, widths, errors = (
        Manufactured(criterion="average"),
        np.random.default_rng(0),
        [],
        [],
        [],
    )
    for _ in range(40):
        data = problem.sample(300, rng)
        fit = KBRL(criterion="average").fit(data)
        truth = problem.q(X[:, None]) - problem.value(data.next_states).mean()
        q, lead = fit.q_interval(X), fit.difference_interval(X, 1, 0)
        shares.append(
            [
                covers(q, truth).mean(),
                covers(fit.value_interval(X), truth.max(axis=1)).mean(),
                covers(lead, truth[:, 1] - truth[:, 0]).mean(),
            ]
        )
        widths.append(q.high - q.low)
        errors.append(q.estimate - truth)
    assert np.mean(shares, axis=0).min() > 0.92
    assert np.median(widths) < 2 * 3.92 * np.sqrt(np.mean(np.square(errors)))


def test_the_bias_that_accumulates_in_four_dimensions_is_removed():
    problem = Manufactured(dim=4)
    x = problem.evaluation_points(25)
    intervals, truth = [fit.q_interval(x) for fit in fits(problem, 1000, 5)], problem.q(x)
    plain, corrected = np.mean([[i.estimate - truth, i.corrected - truth] for i in intervals], 0)
    assert abs(corrected.mean()) < 0.4 * abs(plain.mean())
    assert np.mean([covers(each, truth) for each in intervals]) > 0.93


def test_each_action_has_its_windows_made_once_for_all_differences(monkeypatch):
    fit, made = next(fits(Manufactured(actions=5), 100, 1)), []
    monkeypatch.setattr(
        inference, "quadratic_rows", lambda *given: made.append(1) or quadratic_rows(*given)
    )
    leads = {pair: fit.difference_interval(X, *pair) for pair in combinations(range(5), 2)}
    assert len(made) == 5
    np.testing.assert_array_equal(leads[2, 4].low, replace(fit).difference_interval(X, 2, 4).low)


def half_tried(leads_there):
    """Action 1 is tried only below 0.4; states below 0.4 stay there unless `leads_there`."""
    rng = np.random.default_rng(0)
    x, actions = rng.random(2000), np.arange(2000) % 2
    x[actions == 1] *= 0.4
    stays = (x < 0.4) & ~(leads_there & (actions == 0))
    y = np.where(stays, 0.15 * rng.random(2000), 0.7 + 0.3 * rng.random(2000))
    return Transitions(x, actions, rng.normal(size=2000) - (~stays), y)


@pytest.mark.parametrize("options", [{}, {"bandwidth": 2.0}, {"horizon": 5}])
def test_untried_actions_leave_limits_open(options):
    closed, leaky = (KBRL(0.9, **options).fit(half_tried(leak)) for leak in (False, True))
    there = leaky.q_interval(0.9)
    assert (there.low[0, 1], there.high[0, 1], there.se[0, 1]) == (-np.inf, np.inf, np.inf)
    upstream = leaky.q_interval(0.05)
    assert np.isfinite(upstream.low).all()
    assert np.isinf(upstream.high).all()
    assert np.isinf(leaky.value_interval(0.05).high).all()
    assert np.isinf(leaky.difference_interval(0.05, 0, 1).high).all()
    assert np.isinf(leaky.mean_value_interval([0.05, 0.1]).high)
    assert np.isfinite(leaky.value_interval([0.05, 0.9], untried="forbidden").high).all()
    assert np.isfinite(leaky.mean_value_interval([0.05, 0.9], untried="forbidden").high)
    assert np.isinf(closed.value_interval(0.9).high).all()


def test_an_avoided_stretch_opens_the_limits_though_samples_lie_nearby():
    rng, x = np.random.default_rng(0), [[0.8, 0.5, 0.5, 0.5]]
    states, successors = rng.random((2, 2000, 4))
    actions = rng.integers(2, size=2000) * (states[:, 0] > 0.25)
    data = Transitions(states, actions, np.sin(6 * states).sum(axis=1), successors)
    kbrl = KBRL(0.9)
    best = kbrl.fit(data).value_interval(x)
    assert (np.isfinite(best.low), best.high) == (True, np.inf)
    for start, bounded in ((0.25, True), (0.1, False)):
        fit = kbrl.evaluate(data, lambda y, start=start: (y[:, 0] > start).astype(int))
        assert np.isfinite(fit.value_interval(x).high) == bounded


def test_the_maximum_inflates_no_relative_value_on_average():
    data = Manufactured(criterion="average", gap=0).sample(300, np.random.default_rng(0))
    bias = KBRL(criterion="average").fit(data).max_bias(data.next_states)
    assert abs(bias.mean()) < np.ptp(bias) < 0.2


def test_an_untried_region_that_cannot_be_reached_does_no_harm():
    data = half_tried(False)
    rewards = data.rewards + np.sin(30 * data.states[:, 0])
    fit = KBRL(0.9).fit(Transitions(data.states, data.actions, rewards, data.next_states))
    assert np.isfinite(fit.q_interval(0.05).high).all()


def test_a_walk_that_never_saw_a_reward_does_not_rule_one_out():
    moves = np.random.default_rng(0).choice([-1, 1], (40, 50))
    after = moves.cumsum(axis=1).ravel()
    data = Transitions(
        after - moves.ravel(), moves.ravel(), -np.ones(2000), after, episodes=np.arange(2000) // 50
    )
    interval = KBRL(0.99).fit(data).value_interval(0)
    assert (interval.low, interval.high) == (pytest.approx(-100), np.inf)


@pytest.mark.parametrize(("shape", "dim"), [("uniform", 1), ("duplicates", 1), ("uniform", 2)])
def test_row_order_and_units_do_not_matter(shape, dim):
    rng = np.random.default_rng(0)
    data = chain(
        "drift" if shape == "uniform" else "disconnected", shape, 1200, dim, 2, rng, terminal=0.05
    )
    columns = (data.states, data.actions, data.rewards, data.next_states, data.terminated)
    data, rows = Transitions(*columns, np.arange(1200) // 20), rng.permutation(1200)
    moved = Transitions(
        *(1e3 * data.states[rows] + 5, data.actions[rows], data.rewards[rows]),
        *(1e3 * data.next_states[rows] + 5, data.terminated[rows], data.episodes[rows]),
    )
    x, first, second = data.states[:9], KBRL(0.8).fit(data), KBRL(0.8).fit(moved)
    one = first.q_interval(x, simultaneous=True, untried="forbidden")
    other = second.q_interval(1e3 * x + 5, simultaneous=True, untried="forbidden")
    assert np.isfinite(one.low).any()
    np.testing.assert_allclose([one.low, one.high], [other.low, other.high], atol=1e-5)
    np.testing.assert_allclose(first.max_bias(x), second.max_bias(1e3 * x + 5), atol=1e-6)


def test_batches_and_repeated_points_change_nothing(fit, monkeypatch):
    def limits(fit, x):
        band, mean = fit.q_interval(x, simultaneous=True), fit.mean_value_interval(x)
        return np.r_[band.high[:9].ravel(), mean.low, mean.high]

    whole = limits(fit, X)
    monkeypatch.setattr(constants, "PAIRS", 8)
    np.testing.assert_allclose(limits(replace(fit), X), whole, rtol=1e-6)
    repeated = limits(fit, np.tile(X, 3))
    np.testing.assert_allclose(repeated[-2:], whole[-2:])
    np.testing.assert_allclose(repeated, whole, atol=0.02)


def test_a_difference_cancels_the_shared_error_at_a_high_discount():
    fit = next(fits(Manufactured(discount=0.9999), 1000, 1))
    gap, q = fit.difference_interval(X, 0, 1), fit.q_interval(X)
    assert (gap.high - gap.low).max() < 1 < (q.high - q.low).min() / 100
    np.testing.assert_allclose(fit.difference_interval(X, 1, 0).low, -gap.high)


@pytest.mark.parametrize("gap", [0.5, 0.0])
def test_max_bias_against_the_measured_gain_over_the_best_policy(gap):
    problem, pairs = Manufactured(gap=gap, noise=1.0), []
    for fit in fits(problem, 1000, 60, bandwidth=0.05):
        fixed = fit.estimator.evaluate(fit.data, problem.policy).q(X)
        gain = fit.value(X) - fixed[np.arange(9), problem.policy(X[:, None])]
        pairs.append([fit.max_bias(X).mean(), gain.mean()])
    estimated, measured = np.mean(pairs, axis=0)
    assert estimated == pytest.approx(measured, rel=0.3)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(SHAPES),
    st.integers(3, 60),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([0.0, 0.3, 1.0]),
    st.sampled_from([None, 1, 3]),
)
@pytest.mark.filterwarnings("error")
def test_limits_are_nested_and_never_nan(shape, count, dim, actions, terminal, horizon):
    data = chain("walk", shape, count, dim, actions, np.random.default_rng(count), terminal)
    fit, x = KBRL(0.9, horizon=horizon).fit(data), np.vstack([data.states[:3], np.full(dim, 1e9)])
    for method in (fit.q_interval, fit.value_interval, fit.mean_value_interval):
        narrow, wide = method(x, 0.5), method(x, 0.99)
        ordered = np.array([wide.low, narrow.low, narrow.estimate, narrow.high, wide.high])
        assert (ordered[:-1] <= ordered[1:]).all()
    assert np.isinf(fit.q_interval(x, simultaneous=True).low[-1]).all()
    assert (fit.max_bias(x) >= 0).all()


def test_a_fit_with_intervals_can_be_pickled(fit):
    low = fit.q_interval(X).low
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).q_interval(X).low, low)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.q_interval(X, 95), "level"),
        (lambda fit: fit.q_interval([]), "at least one state"),
        (lambda fit: fit.q_interval([np.nan]), "finite"),
        (lambda fit: fit.q_interval(X, untried="ignore"), "forbidden"),
        (lambda fit: fit.difference_interval(X, 0, "left"), "Unknown action 'left'"),
        (lambda fit: fit.difference_interval(X, 1, 1), "two actions"),
        (lambda fit: KBRL(0.9, horizon=2).fit(fit.data).q_interval(X, t=2), "t must"),
        (lambda fit: KBRL(0.9, 0.1, max_sweeps=2).fit(fit.data).q_interval(X), "converged"),
        (lambda fit: KBRL(0.9, 0.1, correction="double").fit(fit.data).max_bias(X), "plain"),
    ],
)
@pytest.mark.filterwarnings("ignore:KBRL stopped")
def test_bad_requests_are_explained(fit, call, message):
    with pytest.raises(InputError, match=message):
        call(fit)
