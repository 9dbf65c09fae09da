from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from kbrl_stats.diagnostics.verdicts import judge
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.fitted import classes
from kbrl_stats.estimators.fitted.policy_iteration import FittedPolicyIteration
from kbrl_stats.estimators.fitted.value_iteration import FittedValueIteration
from kbrl_stats.estimators.kbrl import KBRL
from kbrl_stats.experiments import base
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.munos_szepesvari import claims, generalisation, kernel_norm, runs
from kbrl_stats.experiments.munos_szepesvari.bounds import FAMILIES, LpBounds
from kbrl_stats.experiments.munos_szepesvari.stability import Stability
from kbrl_stats.experiments.munos_szepesvari.tightness import LpTightness
from kbrl_stats.experiments.outcomes import Outcome
from kbrl_stats.experiments.replications.degree_sweep import DegreeSweep
from kbrl_stats.problems.finite import FiniteMDP
from kbrl_stats.problems.finite_cases import ONE_AND_TWO, TwoStates
from kbrl_stats.problems.finite_families import ChainWalk
from kbrl_stats.problems.manufactured import Manufactured
from kbrl_stats.problems.replacement import Replacement
from kbrl_stats.theory import lp_bounds
from kbrl_stats.theory.concentrability import Concentrability
from kbrl_stats.theory.norms import lp_norm


def analysed(experiment, cells, replicates):
    experiment.check(cells)
    outcomes = []
    for cell in cells:
        prepared, rows = experiment.prepare(cell), []
        for replicate in range(replicates):
            rng = np.random.default_rng(replicate)
            outputs = experiment.measure(cell, experiment.draw(cell, rng), prepared, rng)
            size = max(map(np.size, outputs.values()))
            rows.append(pd.DataFrame({"replicate": [replicate] * size, **outputs}))
        outcomes.append(Outcome(cell, pd.concat(rows, ignore_index=True), prepared))
    return base.analysed(experiment, outcomes)


def verdicts(analysis):
    return {judged.claim.id: judged.verdict for judged in judge(analysis.findings)}


def bounds(families=("deterministic",), problem=None, replicates=1):
    cells = [Cell({"family": family}, problem, None, None) for family in families]
    return analysed(LpBounds(iterations=6, cells=16), cells, replicates)


def test_only_the_two_printed_bounds_fail():
    found = verdicts(bounds(FAMILIES, Manufactured(), replicates=4))
    assert len(found) == 10
    for claim, verdict in found.items():
        assert verdict == ("contradicted" if claim.endswith("as-printed") else "supported")


@pytest.mark.parametrize("problem", [Manufactured(dim=2), ChainWalk(states=7), Replacement()])
def test_the_bounds_hold_on_a_studys_own_problem(problem):
    assert verdicts(bounds(["problem"], problem))["avi-lp-bound"] == "supported"


@pytest.mark.parametrize(
    ("case", "bound", "loss", "limit"),
    [
        (claims.A, claims.AVI_RHO_AS_PRINTED, 0.999 * 0.9 * 1.9 / 0.1, 6.975),
        (claims.A, claims.AVI_RHO, 0.999 * 0.9 * 1.9 / 0.1, 180),
        (claims.B, claims.RESIDUAL_RHO_AS_PRINTED, 0.999 * 0.9, 0.202),
        (claims.B, claims.RESIDUAL_RHO, 0.999 * 0.9, 18 * (0.1 + 0.009 / 0.9899)),
        (claims.CHAIN, claims.AVI_SUP, 180 * (1 - 0.9**40), 180 * (1 - 0.9**40)),
    ],
)
def test_constructed_cases_have_their_closed_forms(case, bound, loss, limit):
    assert case in bound.cases
    found = bound.sides(case.run())
    assert (found.losses[-1], found.bounds[-1]) == pytest.approx((loss, limit), rel=1e-3)


def test_loss_over_bound_of_a_fit_has_its_closed_form():
    # Constant values take the larger reward at the first state, and so earn 2 in place of 3.
    # The best constant in L∞ leaves the residual ±1, for a bound of 2/(1 − γ) = 4.
    moves = np.eye(3)[[[1, 2], [1, 1], [2, 2]]]
    problem = FiniteMDP(transitions=moves, rewards=[[1, 0], [1, 1], [3, 3]], discount=0.5)
    run = runs.ResidualRun.fitted(runs.LpSetting(problem, p=np.inf), np.ones((3, 1)), 30)
    assert claims.RESIDUAL_SUP.sides(run).worst == pytest.approx(1 / 4)


def test_a_new_bound_needs_only_its_definition(monkeypatch):
    halved = replace(
        claims.AVI_SUP,
        claim=replace(claims.AVI_SUP.claim, id="halved"),
        sides=lambda run: run.sup_form().scaled(0.5),
    )
    monkeypatch.setattr("kbrl_stats.experiments.munos_szepesvari.bounds.BOUNDS", [halved])
    assert verdicts(bounds()) == {"halved": "contradicted"}


@pytest.mark.parametrize(
    ("formula", "factor", "claim"),
    [
        ("value_iteration_bound", 0.9, "avi-sup-bound"),
        ("value_iteration_bound", 0.4, "avi-lp-bound"),
        ("value_iteration_mean_bound", 0.1, "avi-lp-rho-bound"),
        ("pointwise_residual_bound", -1, "residual-pointwise"),
        ("residual_bound", 0.01, "residual-sup-bound"),
        ("residual_bound", 0.01, "residual-lp-bound"),
    ],
)
def test_a_wrong_formula_is_contradicted(monkeypatch, formula, factor, claim):
    right = getattr(lp_bounds, formula)
    monkeypatch.setattr(lp_bounds, formula, lambda *given: factor * right(*given))
    assert verdicts(bounds())[claim] == "contradicted"


@pytest.mark.parametrize(
    ("name", "stand_in", "claim", "verdict"),
    [
        ("second_order", "as_printed", "avi-lp-rho-bound", "contradicted"),
        ("first_order", "second_order", "residual-lp-rho-bound", "contradicted"),
        ("as_printed", "second_order", "avi-lp-rho-bound-as-printed", "supported"),
        ("as_printed", "first_order", "residual-lp-rho-bound-as-printed", "supported"),
    ],
)
def test_another_coefficient_turns_the_verdict(monkeypatch, name, stand_in, claim, verdict):
    monkeypatch.setattr(Concentrability, name, getattr(Concentrability, stand_in))
    assert verdicts(bounds())[claim] == verdict


def test_lstd_breaks_the_policy_iteration_bound(monkeypatch):
    def lstd(**options):
        return FittedPolicyIteration(**options | {"evaluation": "lstd", "p": 2})

    monkeypatch.setattr(runs, "FittedPolicyIteration", lstd)
    assert verdicts(bounds())["api-bound"] == "contradicted"


def test_the_lemma_needs_its_weights(monkeypatch):
    study = kernel_norm.KernelNorm(), [Cell({}, None, None, None)], 30
    assert verdicts(analysed(*study)) == {"kernel-norm-lemma": "supported"}
    monkeypatch.setattr(kernel_norm, "lp_norm", lambda values, p, weights: lp_norm(values, p))
    assert verdicts(analysed(*study)) == {"kernel-norm-lemma": "contradicted"}


def test_the_generalisation_bound_holds_but_not_a_rate_of_one_over_k(monkeypatch):
    experiment = generalisation.GeneralisationGap(degrees=[1])
    cells = [Cell({"samples": k}, Replacement(), None, k) for k in (64, 4096)]
    assert verdicts(analysed(experiment, cells, 60)) == {"generalisation-gap": "supported"}
    assert verdicts(analysed(experiment, cells[:1], 60)) == {"generalisation-gap": "inconclusive"}
    monkeypatch.setattr(generalisation, "generalisation_bound", lambda k, *_: 0.1 / k)
    assert verdicts(analysed(experiment, cells, 60)) == {"generalisation-gap": "contradicted"}


def test_least_squares_diverges_where_kbrl_converges(monkeypatch):
    problem = TwoStates(discount=0.95, noise=0.1)
    estimators = {
        "least squares": FittedValueIteration(
            problem=problem, function_class=ONE_AND_TWO, iterations=100
        ),
        "KBRL": KBRL(0.95, 0.2),
    }
    cells = [Cell({"estimator": name}, problem, one, 100) for name, one in estimators.items()]
    analysis = analysed(Stability(), cells, 5)
    assert verdicts(analysis) == {"avi-may-diverge": "supported"}
    assert analysis.summary["estimate"].tolist() == [1, 0, 0, 1]
    right = classes.LpRegression
    monkeypatch.setattr(classes, "LpRegression", lambda f, w, p: right(f, w * f[:, 0] ** 2, p))
    assert verdicts(analysed(Stability(), cells, 1)) == {"avi-may-diverge": "contradicted"}


def test_a_fit_that_does_not_say_whether_it_converged_is_not_counted():
    silent = SimpleNamespace(fit=lambda data: SimpleNamespace(q=np.zeros_like))
    with pytest.raises(InputError, match="say `converged`"):
        analysed(Stability(), [Cell({}, TwoStates(), silent, 10)], 1)


def test_the_lp_bound_wins_only_where_mu_covers_the_problem():
    experiment = LpTightness(powers=[1, 1000], tilts=[0, 8], iterations=2, cells=64)
    summary = analysed(experiment, [Cell({"width": 0.01}, Manufactured(), None, None)], 3).summary
    ratios = summary[summary["measure"].str.contains("same run")].set_index(["tilt", "p"])[
        "estimate"
    ]
    assert ratios[0, 1] < 0.5 < 2 < ratios[8, 1]
    assert ratios[0, 1000] == pytest.approx(1, abs=0.01)


def test_the_replacement_error_is_least_at_a_middle_degree():
    problem = Replacement(boundary="redraw_free")
    experiment = DegreeSweep(degrees=[1, 5, 25], iterations=12)
    cell = Cell(
        {"samples": 1000, "draws": 10}, problem, KBRL(0.6, 0.1, bounds=problem.bounds), 1000
    )
    summary = analysed(experiment, [cell], 4).summary
    kbrl, low, middle, high = summary[summary["measure"] == "sup error"]["estimate"]
    assert max(kbrl, middle) < min(low, high)
    with pytest.raises(InputError, match="multiple"):
        experiment.check([replace(cell, samples=1001)])
