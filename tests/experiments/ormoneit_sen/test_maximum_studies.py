import numpy as np
import pytest
from scipy.stats import norm

from kbrl_stats.diagnostics.verdicts import judge
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.corrections import normal
from kbrl_stats.estimators.kbrl import KBRL
from kbrl_stats.experiments.ormoneit_sen import max_bias as theorem
from kbrl_stats.experiments.ormoneit_sen.backup_corrections import BackupCorrections
from kbrl_stats.experiments.replications.maximum_mean import (
    known_variance_biases,
    least_biased_between,
)
from kbrl_stats.problems.simulator import Simulator
from kbrl_stats.study.study import Study
from kbrl_stats.theory import fixed_point
from kbrl_stats.theory.max_bias import max_bias

TIED = {"name": "manufactured", "gap": 0.0, "noise": 1.0}


def run(folder, kind, replicates, grid, problem=TIED, estimator="kbrl", **settings):
    parts = {"problem": problem, "estimator": estimator, "grid": grid, "settings": settings}
    study = Study(kind=kind, seed=1, replicates=replicates, **parts)
    return study.run(folder, jobs=1, report=False, progress=False)


def verdicts(results):
    return {one.claim.id: one.verdict for one in judge(results.analysis.findings)}


def measure(results, name, **labels):
    rows = results.summary
    for column, value in {"measure": name, **labels}.items():
        rows = rows[rows[column] == value]
    return rows["estimate"].to_numpy(), rows["mcse"].to_numpy()


def theorem_study(folder, **changes):
    grid = {"samples": [1000], "bandwidth": [0.1], "backups": [150]}
    options = {"grid": grid, "value": "linear", "gaps": [0, 0.25, 2], "largest_gap": 0.5}
    return run(folder, "max-bias", 30, **{**options, **changes})


def test_theorem_5_holds_corrected_and_fails_as_printed(tmp_path):
    results = theorem_study(tmp_path)
    assert verdicts(results) == {"theorem-5": "supported", "theorem-5-as-printed": "contradicted"}
    (bias, error), (plain, wider) = (measure(results, n) for n in ("bias", "plain_paired_bias"))
    assert (np.abs(bias - plain) < 4 * wider).all()
    assert error.sum() < wider.sum() / 3
    assert all("a linear function J" in one.remarks[0] for one in results.findings)


def test_a_wrong_formula_turns_theorem_5(tmp_path, monkeypatch):
    monkeypatch.setattr(theorem, "max_bias", lambda mu, sigma: 1.08 * max_bias(mu, sigma))
    assert verdicts(theorem_study(tmp_path))["theorem-5"] == "contradicted"


def test_a_right_formula_turns_the_printed_claim(tmp_path, monkeypatch):
    monkeypatch.setattr(theorem, "max_bias_as_printed", max_bias)
    assert verdicts(theorem_study(tmp_path))["theorem-5-as-printed"] == "supported"


def test_backups_that_are_not_the_estimators_give_no_verdict(tmp_path, monkeypatch):
    backup = KBRL.backup
    monkeypatch.setattr(KBRL, "backup", lambda *arguments: backup(*arguments) + 1e-3)
    assert set(verdicts(theorem_study(tmp_path)).values()) == {"inconclusive"}


def test_skewness_explains_an_excess_that_shrinks(tmp_path):
    problem = {**TIED, "noise_law": "exponential", "actions": 5}
    grid = {"samples": [60, 500], "bandwidth": [0.1], "backups": [300]}
    results = theorem_study(tmp_path, problem=problem, grid=grid, gaps=[0], least_window=0)
    (bias, error), formula = measure(results, "bias"), measure(results, "corrected_formula")[0]
    excess, skew = bias / formula - 1, measure(results, "skew_term")[0] / formula
    assert excess[0] > 2 * excess[1] > 0
    assert excess[1] == pytest.approx(skew[1], abs=4 * error[1] / formula[1])
    assert set(verdicts(results).values()) == {"inconclusive"}
    assert "m is too small" in results.analysis.findings[0].doubts[0]


def test_small_windows_are_not_judged(tmp_path):
    results = theorem_study(tmp_path, grid={"samples": [50], "bandwidth": [0.1], "backups": [20]})
    assert set(verdicts(results).values()) == {"inconclusive"}
    assert "No cell is judged" in results.analysis.findings[0].doubts[0]


def walk(states, actions, rng):
    rewards = states[:, 0] / 4 + 0.02 * actions + rng.normal(size=len(states))
    successors = np.clip(states + rng.normal(0, 0.5, states.shape), 2, 6)
    return rewards, successors, rng.random(len(states)) < 0.1


def test_a_users_problem_with_its_own_gaps(tmp_path):
    problem = Simulator(step=walk, actions=3, discount=0.5, bounds=(2, 6))
    results = theorem_study(tmp_path, problem=problem, gaps=[], value="optimal", state=[3.0])
    assert measure(results, "corrected_over_measured")[0] == pytest.approx(1, abs=0.04)
    assert results.replicates["gap"].iloc[0] == pytest.approx(0.02 / 0.1, abs=0.1)
    assert verdicts(results)["theorem-5"] == "supported"


def gamble(states, actions, rng):
    """Only the last of three actions has any noise, and the others pay exactly 5."""
    return 5 + (actions == 2) * rng.normal(size=len(states)), states, np.ones(len(states), bool)


def test_actions_with_no_noise_and_a_coarse_reference(tmp_path):
    problem = Simulator(step=gamble, actions=3, discount=0.9, reference_cells=2, reference_draws=8)
    results = theorem_study(tmp_path, problem=problem, value="optimal", draws=2**18)
    assert verdicts(results) == {"theorem-5": "supported", "theorem-5-as-printed": "contradicted"}
    # At a tie the bias is E max(U, 0), and m·Var U is 3/(5b).
    (bias, error), known = measure(results, "bias", gap=0), np.sqrt(6 / 1000 / (2 * np.pi))
    assert bias == pytest.approx(known, abs=4 * error[0] + 0.005 * known)


def corrections_study(folder):
    grid = {"samples": [200], "bandwidth": [0.1], "backups": [150]}
    return run(folder, "backup-corrections", 20, grid, gaps=[0, 1, 3], fractions=[1])


def test_lemma_4_and_the_trade_off(tmp_path):
    results = corrections_study(tmp_path)
    assert verdicts(results) == {"lemma-4": "supported"}
    gaps, (bias, error) = np.array([0, 1, 3]), measure(results, "bias", method="double")
    assert (np.abs(bias + gaps * norm.cdf(-gaps / 2)) < 4 * error + 0.02).all()
    bias, variance, mse = (measure(results, name)[0] for name in ("bias", "variance", "mse"))
    assert bias**2 + variance == pytest.approx(mse, abs=0.005)
    pays = results.analysis.tables[0].data.set_index("method")
    assert pays.loc["weighted"].tolist()[1:] == ["0σ", "3σ"]
    assert pays.loc["double"].tolist()[1:] == ["none", "0 to 3σ"]


def test_an_estimator_that_is_biased_downward_turns_lemma_4(tmp_path, monkeypatch):
    estimates = BackupCorrections.estimates
    monkeypatch.setattr(BackupCorrections, "estimates", lambda *a: estimates(*a)[[-1, 1, 2, -1]])
    assert verdicts(corrections_study(tmp_path)) == {"lemma-4": "contradicted"}


def test_the_published_crossovers(tmp_path):
    gaps = np.linspace(0, 4, 401)
    known = least_biased_between(gaps, known_variance_biases(gaps))
    assert known == pytest.approx([0.5, 1.8], abs=0.05)
    grid = {"samples": [100], "bandwidth": [1.0], "backups": [500]}
    results = run(
        tmp_path, "maximum-mean", 20, grid, "bandit", {"name": "kbrl", "kernel": "uniform"}
    )
    table = results.analysis.tables[0].data
    assert (np.abs(table["measured"] - known) < 4 * table["measured_mcse"]).all()


def fixed_point_study(folder):
    problem = {**TIED, "actions": 3, "discount": 0.7}
    return run(
        folder, "fixed-point-max-bias", 250, {"samples": [500], "bandwidth": [0.05]}, problem
    )


def test_the_bias_carried_through_the_fixed_point(tmp_path):
    assert verdicts(fixed_point_study(tmp_path)) == {"fixed-point-max-bias": "supported"}


def test_a_wrong_formula_turns_the_fixed_point_claim(tmp_path, monkeypatch):
    monkeypatch.setattr(fixed_point, "max_bias", lambda mu, sigma: 2 * max_bias(mu, sigma))
    assert verdicts(fixed_point_study(tmp_path)) == {"fixed-point-max-bias": "contradicted"}


def test_corrections_at_the_fixed_point(tmp_path):
    grid = {"samples": [60], "bandwidth": [0.15], "problem.gap": [0.0, 1.0]}
    results = run(tmp_path, "fixed-point-corrections", 12, grid, "manufactured")
    half, whole = (measure(results, "bias_change", method=f"plug-in {f}")[0] for f in (0.5, 1))
    assert (whole < half).all()
    assert (half < 0).all()
    assert measure(results, "policy_loss", gap=0.0)[0] == pytest.approx(0)
    assert (measure(results, "policy_loss", gap=1.0)[0] > 0).all()
    assert "All 24 fits of each method converged." in results.analysis.remarks


def test_a_tie_is_no_change_in_the_policys_loss(tmp_path):
    results = run(tmp_path, "fixed-point-corrections", 3, {"samples": [20], "bandwidth": [0.2]})
    assert "lowers it in 0 and raises it in 0" in results.analysis.remarks[-2]


@pytest.mark.parametrize(
    ("kind", "chart"), [("max-bias", "max-bias-formulas"), ("backup-corrections", "lemma-4-bias")]
)
def test_every_cell_is_drawn_along_its_sorted_gaps(tmp_path, kind, chart):
    grid = {"samples": list(range(20, 31)), "bandwidth": [0.2], "backups": [5]}
    results = run(tmp_path, kind, 3, grid, value="linear", gaps=[1, 0, 1])
    pages = [page for page in results.findings[-1].charts if page.name.startswith(chart)]
    panels = {panel for page in pages for panel in page.data["panel"]}
    assert panels == {f"m = {samples}" for samples in grid["samples"]}
    assert results.replicates["gap"].unique().tolist() == [0, 1]


def test_failed_corrections_are_counted(tmp_path, monkeypatch):
    monkeypatch.setitem(normal.RULES, "weighted", lambda q, errors: -1 - q[:, 0] ** 2)
    grid = {"samples": [20], "bandwidth": [0.2]}
    results = run(tmp_path, "fixed-point-corrections", 3, grid, "manufactured", fractions=[])
    assert "did not converge: weighted 3" in results.analysis.remarks[-1]
    assert np.isfinite(measure(results, "mse")[0]).all()


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("max-bias", {"grid": {"samples": [100]}}, "fixed bandwidth"),
        ("max-bias", {"estimator": {"name": "kbrl", "weights": "grid"}}, "kernel weights"),
        ("max-bias", {"problem": {"name": "manufactured", "actions": 1}}, "two actions"),
        ("max-bias", {"state": [2.0]}, "within the bounds"),
        ("max-bias", {"gaps": [-1]}, "gaps.* must be"),
        ("backup-corrections", {"fractions": [2]}, "at least 0 and at most 1"),
        ("maximum-mean", {}, "bandit"),
        ("fixed-point-max-bias", {"problem": {**TIED, "horizon": 3}}, "no horizon"),
    ],
)
def test_designs_that_cannot_answer_are_refused(tmp_path, kind, changes, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, kind, 3, **{"grid": {"samples": [100], "bandwidth": [0.1]}, **changes})
