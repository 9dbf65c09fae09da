import numpy as np
import pytest
from scipy import integrate, stats

from kbrl_stats.errors import InputError
from kbrl_stats.problems.replacement import Replacement

BOUNDARIES = ["clip", "redraw_free"]
OTHER = {"discount": 0.95, "rate": 2, "replacement_cost": 5, "maintenance_cost": 3, "limit": 3}


def expected_next(problem, value, start):
    """E[V(Y)] from the problem's description, by adaptive quadrature."""

    def within(origin):
        def integrand(y):
            return stats.expon.pdf(y - origin, scale=1 / problem.rate) * value(y)

        kink = [max(origin, problem.threshold)]
        return integrate.quad(integrand, origin, problem.limit, points=kink)[0]

    fresh = within(0) / (1 - np.exp(-problem.rate * problem.limit))
    beyond = value(problem.limit) if problem.boundary == "clip" else fresh
    return within(start) + np.exp(-problem.rate * (problem.limit - start)) * beyond


def test_clipping_gives_the_published_solution():
    # Munos & Szepesvári (2008), section 9.
    problem, use = Replacement(), np.linspace(0, 10, 21)
    published = np.where(
        use <= 4.8665, -10 * use + 30 * (np.exp(0.2 * (use - 4.8665)) - 1), -48.665
    )
    assert problem.threshold == pytest.approx(4.8665, abs=5e-5)
    assert problem.value(use) == pytest.approx(published, abs=1e-4)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("options", [{}, OTHER])
def test_q_solves_bellmans_equation(boundary, options):
    problem = Replacement(boundary=boundary, **options)

    def later(start):
        return problem.discount * expected_next(problem, lambda y: problem.value(y)[0], start)

    replaced = later(0) - problem.replacement_cost
    for use in problem.limit * np.array([0.1, 0.6, 0.99]):
        kept = later(use) - problem.maintenance_cost * use
        assert problem.q(use)[0] == pytest.approx([kept, replaced], abs=1e-9)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_the_simulator_agrees_with_the_truth(boundary):
    problem = Replacement(boundary=boundary)
    data = problem.sample(100_000, np.random.default_rng(1))
    taken = np.arange(len(data)), data.codes
    errors = data.rewards + 0.6 * problem.value(data.next_states) - problem.q(data.states)[taken]
    excess = errors**2 - problem.target_variance(problem.value)(data.states)[taken]
    assert abs(errors.mean()) < 4 * stats.sem(errors)
    assert abs(excess.mean()) < 4 * stats.sem(excess)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_policy_values_are_within_their_stated_error(boundary):
    problem, use = Replacement(boundary=boundary), np.linspace(0, 10, 7)
    best = problem.policy_value(problem.policy)
    assert np.abs(best(use) - problem.value(use)).max() < best.error < 0.01
    assert problem.policy_value(lambda x: np.ones(len(x)))(use) == pytest.approx(-30 / 0.4)


def test_only_the_redraw_has_a_density():
    problem, later = Replacement(boundary="redraw_free"), (np.arange(10_000) + 0.5) / 1000
    density = problem.density([0.0, 3.0, 9.0], 0, later)
    assert 10 * density.mean(axis=1) == pytest.approx(1, abs=1e-6)
    assert problem.concentrability == pytest.approx(10 * density.max(), abs=2e-3)
    assert Replacement().concentrability == np.inf
    with pytest.raises(InputError, match="atom"):
        Replacement().density([0.0], 0, later)


def test_costs_that_never_justify_replacement_are_refused():
    with pytest.raises(InputError, match="never replaced"):
        Replacement(replacement_cost=1000)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_the_gain_and_relative_values_solve_the_average_reward_equation(boundary):
    problem, states = Replacement(boundary=boundary, criterion="average"), [0, 2, 4.5, 9]
    later = [expected_next(problem, lambda y: problem.value([y])[0], x) for x in states]
    backups = problem.mean_reward(states) + np.column_stack([later, np.full(4, later[0])])
    np.testing.assert_allclose(problem.q(states) + problem.gain, backups, atol=1e-7)
    assert problem.policy_gain(problem.policy)([1.0]) == pytest.approx(problem.gain, abs=1e-3)
    if boundary == "clip":  # βcx̄²/2 + cx̄ = C, and g = −cx̄
        assert problem.gain == pytest.approx(-4 * 2 * (8.5**0.5 - 1))
