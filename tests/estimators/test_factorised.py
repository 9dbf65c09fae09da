import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kbrl_stats.errors import InputError
from kbrl_stats.estimators.factorised import KBSF, k_means
from kbrl_stats.estimators.kbrl import KBRL
from kbrl_stats.problems.manufactured import Manufactured
from kbrl_stats.transitions import Transitions


def sample(seed, dim=2, size=90, decimals=9):
    rng = np.random.default_rng(seed)
    states, successors = rng.random((2, size, dim)).round(decimals)
    actions = rng.choice(["a", "b", "c"], size)
    return Transitions(states, actions, rng.normal(size=size), successors, rng.random(size) < 0.2)


def gaussian(queries, sources, b):
    weights = np.exp(-0.5 * np.square(queries[:, None] - sources).sum(axis=2) / b**2)
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("horizon", [None, 4])
def test_the_swapped_factors_written_out(horizon):
    data, centres = sample(0), np.random.default_rng(1).random((7, 2))
    ending = {"horizon": horizon, "terminal_reward": lambda x: x[:, 0]} if horizon else {}
    options = {"representatives": centres, "representative_bandwidth": 0.15, "bounds": (0, 1)}
    fit = KBSF(0.9, 0.3, "gaussian", **options, **ending).fit(data)
    landing = gaussian(data.next_states, centres, 0.15) * ~data.terminated[:, None]
    own = [data.actions == label for label in "abc"]
    values = centres[:, 0]
    for _ in range(horizon or 200):
        targets = data.rewards + 0.9 * landing @ values
        q = np.column_stack([gaussian(centres, data.states[s], 0.3) @ targets[s] for s in own])
        values = q.max(axis=1)
    expected = gaussian(data.states, centres, 0.15) @ q
    assert fit.converged
    assert_allclose(fit.q(data.states), expected, atol=1e-8)
    assert (fit.policy(data.states) == np.array(list("abc"))[expected.argmax(axis=1)]).all()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.integers(0, 1000),
    st.sampled_from(["epanechnikov", "uniform", "gaussian", "exponential", lambda z: z < 1.01]),
    st.sampled_from([1e-3, 0.05, 0.4]),
    st.sampled_from([1, 9]),
    st.sampled_from([1, 31]),
)
def test_batches_of_any_size_give_the_fit_on_all_the_data(seed, kernel, b, decimals, batch):
    data = sample(seed, decimals=decimals, size=40)
    centres = np.random.default_rng(seed).random((6, 2)).round(decimals)
    estimator = KBSF(0.8, b, kernel, representatives=centres, bounds=(0, 1))
    fit = estimator.fit(data.subset(slice(batch)))
    for start in range(batch, len(data), batch):
        fit = fit.update(data.subset(slice(start, start + batch)))
    whole = estimator.fit(data)
    assert_allclose(fit.q(data.states), whole.q(data.states), atol=1e-7)
    assert (fit.seen, fit.empty_neighbourhoods) == (40, whole.empty_neighbourhoods)


def test_with_every_successor_as_a_representative_it_is_kbrl():
    data = sample(2)
    options = {"representatives": data.next_states, "representative_bandwidth": 1e-6}
    fit = KBSF(0.9, 0.2, **options).fit(data)
    assert_allclose(
        fit.q(data.next_states), KBRL(0.9, 0.2).fit(data).q(data.next_states), atol=1e-7
    )


def test_the_defaults_approach_the_truth_in_constant_memory():
    problem, rng = Manufactured(discount=0.5), np.random.default_rng(0)
    x = problem.evaluation_points(21, margin=0.05)
    first = KBSF(0.5, representatives=30).fit(problem.sample(100, rng))
    later = first.update(problem.sample(50_000, rng))
    errors = [np.abs(fit.q(x) - problem.q(x)).max() for fit in (first, later)]
    assert errors[1] < 0.08 < errors[0]
    assert len(pickle.dumps(later)) < 1.01 * len(pickle.dumps(first))


def test_row_order_and_units_do_not_matter():
    data, order = sample(3), np.random.default_rng(0).permutation(90)
    moved = Transitions(
        data.states * [1, 1e3] + 1e4,
        data.actions,
        data.rewards,
        data.next_states * [1, 1e3] + 1e4,
        data.terminated,
    )
    estimator = KBSF(0.9, representatives=8)
    expected = estimator.fit(data).q(data.states)
    assert_allclose(estimator.fit(moved.subset(order)).q(moved.states), expected, atol=1e-7)


def test_k_means_finds_clusters_and_never_repeats_a_point():
    centres = np.array([[0.0], [0.5], [1.0]])
    assert_allclose(np.sort(k_means(np.r_[centres - 0.01, centres + 0.01], 3), axis=0), centres)
    assert len(k_means(np.tile(centres, (5, 1)), 10)) == 3


@pytest.mark.parametrize(("terminated", "value"), [(True, 1), (False, 1000)])
def test_one_transition(terminated, value):
    fit = KBSF(0.999).fit(Transitions([0.0], [0], [1.0], [0.0], [terminated]))
    assert_allclose(fit.value([0.0, 5.0]), value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"representatives": 0}, "representatives must be"),
        ({"representatives": 10**6}, "at most 5000"),
        ({"representatives": [[0, 1, 2]]}, r"shape \(n, 2\)"),
        ({"representative_bandwidth": -1}, "representative_bandwidth must be"),
        ({"bandwidth": [0.1, 0.2, 0.3]}, "each of the 2 coordinates"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        KBSF(0.9, **options).fit(sample(0))
