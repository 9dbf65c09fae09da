"""Theorems 1 and 4, Lemma 5 and the two bounds, with wrong estimators and wrong formulas."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from kbrl_stats import KBRL, Study
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.ormoneit_sen import deviation_bound, kernel_geometry
from kbrl_stats.experiments.ormoneit_sen.policy_choice import PolicyStates
from kbrl_stats.problems.manufactured import Manufactured
from kbrl_stats.problems.replacement import Replacement
from kbrl_stats.study.resolve import resolve
from kbrl_stats.theory import rates

GRIDS = {
    "contraction": {"samples": [20], "bandwidth": [0.05]},
    "policy-choice": {"samples": [64, 2048], "bandwidth": [{"constant": 0.5, "exponent": 1 / 6}]},
    "kernel-geometry": {"samples": [8000], "bandwidth": [0.4], "problem.dim": [1, 2]},
    "deviation-bound": {"samples": [500], "bandwidth": [0.04, 0.16]},
}


def study(kind, problem=None, **changes):
    problem = {"name": "manufactured", **(problem or {})}
    parts = {"seed": 1, "replicates": 24, "estimator": {"name": "kbrl"}, "grid": GRIDS[kind]}
    return Study(kind=kind, problem=problem, **(parts | changes))


@pytest.fixture
def run(tmp_path):
    return lambda *args, **changes: study(*args, **changes).run(tmp_path, jobs=1, report=False)


@pytest.mark.parametrize(("weights", "dim"), [("kernel", 1), ("nearest", 2), ("local-linear", 3)])
def test_non_negative_weights_contract_and_attain_the_bound(run, weights, dim):
    estimator = {"name": "kbrl", "weights": weights}
    results = run("contraction", {"dim": dim}, estimator=estimator, replicates=8)
    assert results.verdicts == {"theorem-1": "supported"}
    assert results.replicates["modulus"].to_numpy() == pytest.approx(1, abs=1e-6)


def test_unconstrained_weights_contradict_theorem_1_and_their_divergence_is_counted(run):
    estimator = {"name": "kbrl", "kernel": "gaussian", "weights": "local-linear-unconstrained"}
    results = run("contraction", estimator=estimator, replicates=40)
    diverged = results.replicates.query("sweep == 0")["diverged"].sum()
    assert results.verdicts == {"theorem-1": "contradicted"}
    assert diverged > 0
    assert f"diverged on {diverged:.0f} of 40" in results.analysis.findings[0].remarks[1]


def test_a_solver_that_returns_another_point_contradicts_theorem_1(run):
    class Shifted(KBRL):
        def fit(self, data):
            fit = super().fit(data)
            shifted = replace(fit.solution, values=fit.solution.values + 50)
            return replace(fit, core=replace(fit.core, solution=shifted))

    assert run("contraction", estimator=Shifted, replicates=2).verdicts == {
        "theorem-1": "contradicted"
    }


POLICY = {"replicates": 40, "settings": {"points": 32, "chance_margin": 0.2}}
QUIET = {"noise": 0.1, "discount": 0.5}


def test_wrong_actions_vanish_at_each_state_but_not_uniformly(run):
    results = run("policy-choice", QUIET, **POLICY)
    assert results.verdicts == {"theorem-4": "supported", "theorem-4-uniform": "contradicted"}
    first, last = results.summary.query("measure == 'loss'")["estimate"]
    assert 0 < last < first / 3


def test_a_favourite_action_contradicts_theorem_4(run):
    class Partial(KBRL):
        def fit(self, data):
            fit = super().fit(data)
            return SimpleNamespace(q=lambda states: fit.q(states) + np.array([0, 0.5]))

    results = run("policy-choice", QUIET, estimator=Partial, **POLICY | {"replicates": 12})
    assert results.verdicts["theorem-4"] == "contradicted"
    assert not any(each.control_failed for each in results.judgements)


def test_the_actions_judged_are_those_of_the_fits_own_policy(run):
    class Contrary(KBRL):
        def fit(self, data):
            truth = Manufactured(**QUIET)
            return SimpleNamespace(q=truth.q, policy=lambda states: 1 - truth.policy(states))

    results = run("policy-choice", QUIET, estimator=Contrary, **POLICY | {"replicates": 2})
    assert results.replicates["volume"].min() > 0.95


@pytest.mark.parametrize("kind", ["policy-choice", "rates"])
def test_values_that_are_not_finite_are_refused(tmp_path, kind):
    class Undefined(KBRL):
        def fit(self, data):
            return SimpleNamespace(q=lambda states: np.full((len(states), 2), np.nan))

    undefined = Study(kind=kind, replicates=2, estimator=Undefined, grid=GRIDS["policy-choice"])
    with pytest.raises(InputError, match="q must be finite"):
        undefined.run(tmp_path, jobs=1, report=False)


def test_an_estimator_that_finds_the_boundary_supports_the_uniform_claim(run):
    class Exact(KBRL):
        def fit(self, data):
            return Manufactured(**QUIET) if len(data) > 1000 else super().fit(data)

    verdicts = run("policy-choice", QUIET, estimator=Exact, **POLICY).verdicts
    assert verdicts["theorem-4-uniform"] == "supported"


@pytest.mark.parametrize(
    ("problem", "claim", "reason"),
    [
        ({"gap": 0.0}, 0, "actions tie"),
        ({"gap_shape": "constant"}, 1, "no decision boundary"),
        ({"noise": 3.0}, 0, "Add larger samples"),
    ],
)
def test_policy_questions_with_no_answer_say_why(run, problem, claim, reason):
    results = run("policy-choice", QUIET | problem, **POLICY | {"replicates": 8})
    assert reason in results.judgements[claim].reasons[0]


@pytest.mark.parametrize("problem", [Manufactured(dim=2), Replacement()])
def test_the_ladder_closes_in_on_the_known_boundary_from_both_sides(problem):
    prepared = PolicyStates.of(problem, 64)
    boundary = getattr(problem, "threshold", 0.5)
    assert prepared.states[prepared.on_ladder][-2:, 0] == pytest.approx(boundary, abs=1e-5)
    best = prepared.q[prepared.on_ladder].argmax(axis=1).reshape(-1, 2)
    assert (best[:, 0] != best[:, 1]).all()


@pytest.mark.parametrize(
    ("formula", "turned"), [(None, None), ("kernel_volume", "lemma-5"), ("bias_bound", "bound-a2")]
)
def test_kernel_constants_hold_and_are_turned_by_a_tenth(run, monkeypatch, formula, turned):
    if formula:
        monkeypatch.setattr(kernel_geometry, formula, lambda *a: 0.9 * getattr(rates, formula)(*a))
    results = run("kernel-geometry")
    expected = {c: "contradicted" if c == turned else "supported" for c in ("lemma-5", "bound-a2")}
    assert results.verdicts == expected
    corner, centre = (results.summary.query(f"measure == '{m}'") for m in ("corner", "centre"))
    shares = corner["estimate"].to_numpy() / centre["estimate"].to_numpy()
    assert shares == pytest.approx([1 / 2, 1 / 4], rel=0.04)


def test_the_bias_bound_is_not_judged_on_a_nearly_empty_kernel(run):
    results = run("kernel-geometry", grid={"samples": [20], "bandwidth": [0.1]})
    assert "bound is about the limit" in results.judgements[1].reasons[0]


def test_the_printed_deviation_bound_fails_and_the_deviation_follows_lemma_1(run):
    results = run("deviation-bound")
    assert results.verdicts == {"bound-a1-as-printed": "contradicted"}
    table = results.analysis.findings[0].tables[0].data
    assert table["deviation at a point"].to_numpy() == pytest.approx(table["by Lemma 1"], rel=0.2)


def test_a_deviation_bound_that_allows_for_rewards_is_supported(run, monkeypatch):
    def allowing(*arguments):
        return rates.deviation_bound(*arguments[:-1], arguments[-1] + 2)

    monkeypatch.setattr(deviation_bound, "deviation_bound", allowing)
    assert run("deviation-bound").verdicts == {"bound-a1-as-printed": "supported"}


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("contraction", {"problem": {"horizon": 3}}, "no horizon"),
        (
            "contraction",
            {"estimator": {"name": "value-iteration"}, "grid": {"samples": [9]}},
            "kbrl",
        ),
        ("policy-choice", {"problem": {"actions": 1}}, "two actions"),
        ("kernel-geometry", {"estimator": {"name": "kbrl", "kernel": "gaussian"}}, "at most 0.08"),
        ("kernel-geometry", {"grid": {"samples": [9], "bandwidth": ["auto"]}}, "equation"),
        ("deviation-bound", {"estimator": {"name": "kbrl", "kernel": "uniform"}}, "Lipschitz"),
        ("deviation-bound", {"problem": {"discount": 0.0}}, "positive discount"),
    ],
)
def test_impossible_studies_are_refused_before_any_work(kind, changes, message):
    with pytest.raises(InputError, match=message):
        resolve(study(kind, **changes))
