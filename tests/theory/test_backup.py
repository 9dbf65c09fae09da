import math

import numpy as np
import pytest
from scipy import integrate

from kbrl_stats.problems.manufactured import Manufactured
from kbrl_stats.problems.replacement import Replacement
from kbrl_stats.smoothing.kernels import KERNELS, as_kernel
from kbrl_stats.theory.backup import (
    backup_covariance,
    backup_moments,
    kernel_mass,
    version_error,
)


def cauchy(z):
    return 1 / (1 + z**2)


@pytest.mark.parametrize("name", [*KERNELS, cauchy])
def test_moments_agree_with_adaptive_quadrature(name):
    problem, kernel, x = Manufactured(smoothness="kink", discount=0), as_kernel(name), 0.85

    def integral(function, power=1):
        def integrand(z):
            return float(kernel(np.abs(z - x) / 0.4)) ** power * function(z)

        return integrate.quad(integrand, 0, 1, points=[0.45, 0.5, x])[0]

    mass = integral(lambda z: 1)
    mean = integral(lambda z: problem.q(z)[0, 1]) / mass
    variance = integral(lambda z: 0.25 + (problem.q(z)[0, 1] - mean) ** 2, 2) / mass**2
    moments = backup_moments(problem, problem.value, name, 0.4, [x])
    assert moments.mean[0, 1] == pytest.approx(mean, abs=1e-8)
    assert moments.variance[0, 1] == pytest.approx(variance, rel=1e-7)
    assert moments.variance_error < 1e-4


@pytest.mark.parametrize(
    ("dim", "tolerance"), [(1, 1e-8), (2, 1e-5), (3, 5e-3), (5, 0.01), (8, 0.02)]
)
def test_kernel_mass_at_the_centre_and_at_a_corner(dim, tolerance):
    problem, states = Manufactured(dim=dim), np.outer([0.5, 0], np.ones(dim))
    ball = math.pi ** (dim / 2) / math.gamma(dim / 2 + 1)
    for kernel, volume in [
        ("epanechnikov", 2 * ball / (dim + 2)),
        ("gaussian", math.tau ** (dim / 2)),
    ]:
        expected = volume * 0.05**dim * np.array([1, 2.0**-dim])
        assert kernel_mass(problem, kernel, 0.05, states) == pytest.approx(expected, rel=tolerance)


def test_smoothing_works_in_the_problems_own_units():
    problem = Replacement()
    square = problem.smoother("epanechnikov", 0.1).averaged(lambda x: problem.from_unit(x) ** 2)
    assert square(problem.to_unit([5.0])).item() == pytest.approx(25 + 1 / 5)


@pytest.mark.parametrize("dim", [1, 2])
def test_both_covariances_match_the_influences_of_simulated_samples(dim):
    problem = Manufactured(dim=dim, offset=0.3)
    states = np.outer([0.0, 0.15, 0.3, 0.9], np.ones(dim))
    data = problem.sample(200_000, np.random.default_rng(0)).subset(slice(200_000))
    targets = data.rewards + 0.9 * problem.value(data.next_states)
    weights = np.maximum(1 - ((states[:, None] - data.states) ** 2).sum(axis=2) / 0.16, 0)
    weights /= weights.mean(axis=1, keepdims=True)
    backups = (weights * targets).mean(axis=1, keepdims=True)
    for centred in (True, False):
        measured = np.cov(weights * (targets - centred * backups))
        predicted = backup_covariance(
            problem, problem.value, "epanechnikov", 0.4, states, centred=centred
        )
        scale = np.sqrt(np.outer(np.diag(measured), np.diag(measured)))
        assert np.abs((predicted[0, 0] - measured) / scale).max() < 0.05
        assert version_error(predicted) < 0.02 * predicted.max()
