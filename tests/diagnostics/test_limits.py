import numpy as np
import pytest

from kbrl_stats.diagnostics.findings import Check
from kbrl_stats.diagnostics.limits import Approach, excess_check
from kbrl_stats.diagnostics.montecarlo import covariance
from kbrl_stats.diagnostics.verdicts import decide
from kbrl_stats.experiments.assertions import departures


def approach(estimates, allowance=None, se=0.01):
    checks = [Check("Excess", estimate, se, -0.3, 0.3) for estimate in estimates]
    samples = 100.0 * 4 ** np.arange(len(checks))
    return Approach(samples, [departures(check, allowance) for check in checks])


def test_undecided_small_sizes_do_not_hide_that_the_largest_holds():
    assert "from m = 1,600" in approach([0.3, 0.3, 0.279]).remark


def test_a_departure_that_shrinks_is_doubted_and_one_that_stays_is_not():
    assert "m ≈ 15,000" in approach([1.2, 0.6]).doubts[0]
    assert not approach([0.6, 0.6]).doubts


def test_only_a_departure_beyond_its_allowance_contradicts():
    assert approach([0.6], allowance=0.4).doubts[0].startswith("m is too small")
    assert not approach([0.6], allowance=0.1).doubts


@pytest.mark.parametrize("replicates", [3, 8])
def test_a_variance_that_is_small_by_chance_contradicts_nothing(replicates):
    samples = np.random.default_rng(0).normal(size=(replicates, 500))
    found = covariance(samples, samples)
    checks = [excess_check("", found[k], np.ones(1), 1.0, 0.15)[0] for k in range(500)]
    assert np.mean([decide([check]) == ["fails"] for check in checks]) < 0.02
