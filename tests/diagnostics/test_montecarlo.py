import numpy as np
import pandas as pd
import pytest
from scipy import stats

from kbrl_stats.diagnostics import montecarlo as mc
from kbrl_stats.diagnostics.slopes import local_slopes, plain_slope, slope
from kbrl_stats.errors import InputError


def test_a_paired_difference_has_the_paired_t_interval():
    a, b = np.random.default_rng(0).normal(size=(2, 12))
    assert mc.difference(a, b).interval() == pytest.approx(
        stats.ttest_rel(a, b).confidence_interval()
    )


def test_a_covariance_is_the_unbiased_one_with_the_normal_error():
    a, b = np.random.default_rng(0).multivariate_normal([3, 0], [[4, 1], [1, 1]], 20_000).T
    assert mc.covariance(a[:5], b[:5]).estimate == pytest.approx(np.cov(a[:5], b[:5])[0, 1])
    assert mc.covariance(a, b).mcse == pytest.approx(np.sqrt((4 * 1 + 1**2) / 20_000), rel=0.05)


def test_pairs_are_matched_by_replicate_not_by_position():
    first = pd.Series([10.0, 20, 30, 40], index=[0, 1, 2, 3])
    found = mc.difference(first, first.drop(1) - 1)
    assert (found.estimate, found.mcse, found.dof) == (1, 0, 2)
    with pytest.raises(InputError, match="equally long"):
        mc.difference([1, 2], [1])


def test_a_ratios_error_is_its_spread_over_repeated_studies():
    rng = np.random.default_rng(1)
    bottom = rng.exponential(size=(200, 2000)) + 1
    found = mc.ratio(3 * bottom + rng.normal(size=bottom.shape), bottom)
    assert found.mcse.mean() == pytest.approx(found.estimate.std(), rel=0.07)


def test_a_proportion_of_none_still_has_an_error():
    found = mc.proportion(np.zeros(50, bool))
    assert found.mcse > 0
    assert found.interval()[1] == pytest.approx(3.8415 / 53.8415, rel=1e-4)
    with pytest.raises(InputError, match="booleans"):
        mc.proportion([0.5, 1.0])


def test_the_jackknife_of_a_mean_is_its_standard_error():
    x = np.random.default_rng(2).normal(size=40)
    assert mc.jackknife(np.mean, x).mcse == pytest.approx(stats.sem(x))


def test_the_grouped_jackknife_finds_the_error_of_a_variance():
    x = np.random.default_rng(3).exponential(size=(5000, 40))
    found = mc.jackknife(lambda rows: rows.var(axis=0), x)
    assert np.sqrt(np.mean(found.mcse**2)) == pytest.approx(np.sqrt(8 / 5000), rel=0.1)


def test_one_replicate_has_no_error():
    assert np.isnan([mc.mean([1.0]).mcse, mc.jackknife(np.mean, [1.0]).mcse]).all()


def test_rows_become_a_table_by_replicate():
    rows = pd.DataFrame({"replicate": [0, 0, 2, 2], "error": [1, 2, 3, 4]})
    assert mc.by_replicate(rows, "error").loc[2].tolist() == [3, 4]


@pytest.mark.parametrize("weighted", [True, False])
def test_slope_intervals_cover_at_their_level(weighted):
    m, rng = np.array([100, 400, 1600, 6400]), np.random.default_rng(4)
    errors = m**-0.4 * np.array([0.01, 0.02, 0.03, 0.05])
    found = [slope(m, rng.normal(m**-0.4, errors), errors, weighted=weighted) for _ in range(300)]
    z = [(one.estimate + 0.4) / one.mcse for one in found]
    assert abs(np.mean(z)) < 0.2
    assert np.std(z) == pytest.approx(1, abs=0.15)


def test_local_slopes_follow_a_bend():
    middles, found = local_slopes([16, 1, 4], [1 / 8, 1, 1 / 2], [0.1 / 8, 0.1, 0.05])
    np.testing.assert_allclose([middles, found.estimate], [[2, 8], [-0.5, -1]])
    np.testing.assert_allclose(found.mcse, 0.1 * np.sqrt(2) / np.log(4))
    assert plain_slope([1, 4, 16], [1, 1 / 2, 1 / 8]) == pytest.approx(-0.75)


def test_an_error_of_zero_has_no_slope():
    assert np.isnan(slope([1, 2], [1, 0], [0.1, 0]).estimate)
