"""Each verdict on a limit, for KBRL and for estimators that are wrong on purpose."""

import re
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbrl_stats import KBRL, Study
from kbrl_stats.diagnostics.verdicts import judge
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.bellman import Bellman
from kbrl_stats.experiments.base import analysed
from kbrl_stats.experiments.cell import Cell, Schedule
from kbrl_stats.experiments.covering import Covering
from kbrl_stats.experiments.ormoneit_sen.rates import Rates
from kbrl_stats.experiments.outcomes import Outcome
from kbrl_stats.problems.manufactured import Manufactured
from kbrl_stats.problems.simulator import Simulator
from kbrl_stats.study.resolve import resolve
from kbrl_stats.theory.stages import StageTruth

KINK = {"name": "manufactured", "smoothness": "kink", "discount": 0.3, "noise": 0.05}
PAPER = {"constant": 0.6, "exponent": 1 / 6}
STONE = {"constant": 0.5, "exponent": 1 / 3, "log": True}
SIZES = [128, 1024, 8192]


def study(bandwidth=(PAPER,), samples=SIZES, **changes):
    grid = {"samples": list(samples), **({"bandwidth": list(bandwidth)} if bandwidth else {})}
    parts = {"kind": "rates", "seed": 1, "replicates": 24, "problem": KINK}
    parts |= {"estimator": {"name": "kbrl"}, "grid": grid, "settings": {"points": 64}}
    return Study(**(parts | changes))


@pytest.fixture
def run(tmp_path):
    return lambda *args, **changes: study(*args, **changes).run(tmp_path, jobs=1, report=False)


def judgement(results, claim):
    return next(each for each in results.judgements if each.claim.id == claim)


class NeverShrinks(KBRL):
    def fit(self, data):
        return KBRL.fit(replace(self, bandwidth=0.3), data)


class WrongDiscount(KBRL):
    def fit(self, data):
        return KBRL.fit(replace(self, discount=self.discount / 4), data)


@dataclass(frozen=True)
class Histogram:
    """A regression on bins that narrow as m grows, plus an offset. It has no bandwidth."""

    offset: float = 0.0

    def fit(self, data):
        bins = round(2 * len(data) ** (1 / 3))

        def index(states):
            return np.minimum(states[:, 0] * bins, bins - 1).astype(int)

        cells = index(data.states) * 2 + data.codes
        counts, sums = (np.bincount(cells, w, 2 * bins) for w in (None, data.rewards))
        table = (sums / np.maximum(counts, 1)).reshape(bins, 2) + self.offset
        return SimpleNamespace(q=lambda states: table[index(states)])


def test_kbrl_converges_faster_than_the_paper_allows(run):
    results = run([PAPER, STONE, 0.3, {"constant": 6, "exponent": 1}], replicates=32)
    holding = dict.fromkeys(["lemma-2", "lemma-3", "theorem-2", "theorem-3-rate"], "supported")
    assert results.verdicts == holding | {"theorem-3-optimality": "contradicted"}
    controls = [control.name for control in judgement(results, "lemma-2").controls]
    assert controls == ["b = 0.3", "b = 6·m^(−1)"]
    table = results.summary.pivot(index=["bandwidth", "samples"], columns="measure")
    errors = table["estimate"]
    assert ((errors["l1"] < errors["l2"]) & (errors["l2"] < errors["sup"])).all()
    assert np.allclose(errors["sup"], table["predicted"]["sup"], rtol=0.25)


def test_a_bandwidth_that_never_shrinks_contradicts_every_limit(run):
    verdicts = run(estimator=NeverShrinks).verdicts
    assert verdicts == dict.fromkeys(
        ["lemma-2", "lemma-3", "theorem-2", "theorem-3-rate"], "contradicted"
    )


def test_a_small_inconsistency_is_noticed(run):
    # Its error falls throughout, but towards a floor.
    results = run([STONE], [512, 4096, 32768], estimator=WrongDiscount, replicates=12)
    errors = results.summary.query("measure == 'sup'")["estimate"]
    assert errors.max() < 0.4
    assert results.verdicts["theorem-2"] == "contradicted"


def off_by(discount=1.0, reward=1.0):
    class Faulty(KBRL):
        def fit(self, data):
            data = data.replace(rewards=data.rewards * reward)
            return KBRL.fit(replace(self, discount=self.discount * discount), data)

    return Faulty


def test_a_discount_that_is_3_per_cent_off_turns_the_verdict(run):
    def theorem_2(estimator):
        problem = KINK | {"discount": 0.5, "noise": 0.1}
        stone, sizes = STONE | {"constant": 0.3}, [256, 16384]
        return judgement(run([stone], sizes, problem=problem, estimator=estimator), "theorem-2")

    sound = theorem_2(KBRL)
    assert sound.verdict == "supported"
    assert float(re.search(r"a discount that is ([\d.]+)% off", sound.resolution)[1]) < 3
    for factor in (0.97, 1.03):
        faulty = theorem_2(off_by(discount=factor))
        assert faulty.evidence.verdict == "supported"  # the slope alone does not see it
        assert faulty.verdict == "inconclusive"
        assert "Check its discount" in faulty.reasons[0]


def test_a_fault_that_averages_out_over_the_states_withholds_support(run):
    centred = Simulator(step=lambda x, a, rng: (x[:, 0] - 0.5, x), actions=1, discount=0.0)
    results = run([STONE], [1024, 16384], problem=centred, estimator=off_by(reward=1.02))
    assert "trend with Q*" in judgement(results, "theorem-2").reasons[0]


def test_an_error_well_above_the_models_withholds_support(run):
    class Wasteful(KBRL):
        def fit(self, data):
            return KBRL.fit(self, data.subset(slice(None, None, 16)))

    problem = {"name": "manufactured", "discount": 0.3, "noise": 0.3}
    results = run([STONE], [1024, 16384], problem=problem, estimator=Wasteful)
    assert "where the model predicts" in judgement(results, "theorem-2").reasons[0]


def spike(states, actions, rng):
    return np.maximum(1 - 30 * np.abs(states[:, 0] - 0.5), 0), rng.random(states.shape)


@pytest.mark.parametrize("horizon", [None, 3])
def test_a_slope_that_is_short_of_its_limit_is_no_contradiction(run, horizon):
    problem = Simulator(step=spike, actions=1, discount=0.5, horizon=horizon, reference_draws=64)
    results = run(problem=problem, samples=[128, 2048], replicates=8)
    assert set(results.verdicts.values()) == {"inconclusive"}
    assert all("m is too small" in each.reasons[0] for each in results.judgements)
    errors = results.summary.query("measure == 'sup'")
    assert np.allclose(errors["estimate"], errors["predicted"], rtol=0.1)


@pytest.mark.parametrize("whole", [True, False])
def test_the_proofs_are_checked_on_a_kbrl_fit_whichever_estimator_returns_it(whole):
    def rows(horizon):
        class Own:
            def fit(self, data):
                fit = KBRL(0.3, bandwidth=0.3, horizon=horizon).fit(data)
                return fit if whole else SimpleNamespace(q=lambda states: fit.q(states))

        problem = KINK | {"horizon": horizon}
        return study(None, [50, 100], estimator=Own(), problem=problem).replay(0)

    endless, staged = rows(None), rows(3)
    assert endless["bound_ratio"].notna().all() == whole
    assert "residual" in endless
    assert ("residual" in staged) == whole


def test_a_wrong_maximum_breaks_the_inequality_of_lemma_3(run, monkeypatch):
    step = Bellman.step
    monkeypatch.setattr(Bellman, "step", lambda self, values: step(self, values) + 0.5)
    checks = judgement(run(replicates=4), "lemma-3").evidence.checks
    assert checks[-1].status == "fails"


def test_a_solver_that_stops_early_breaks_the_inequality_of_theorem_2(run, monkeypatch):
    monkeypatch.setattr(
        "kbrl_stats.estimators.core.kernel_fit.KernelFit.successor_values",
        lambda f, t=0: 0 * f.solution.values,
    )
    assert judgement(run(replicates=4), "theorem-2").evidence.checks[-1].status == "fails"


def test_optimality_is_not_contradicted_by_a_rival_that_is_no_faster(run):
    class OneSchedule(KBRL):
        def fit(self, data):
            return KBRL.fit(replace(self, bandwidth=0.6 * (len(data) / 2) ** (-1 / 6)), data)

    assert (
        run([PAPER, STONE], estimator=OneSchedule).verdicts["theorem-3-optimality"] == "supported"
    )


def test_optimality_is_not_judged_while_noise_drives_the_papers_slope(run):
    results = run([{"constant": 0.1, "exponent": 1 / 6}, STONE], replicates=4)
    assert "noise still dominates" in judgement(results, "theorem-3-optimality").reasons[0]


@pytest.mark.parametrize(
    ("estimator", "verdict"), [(KBRL, "supported"), (WrongDiscount, "contradicted")]
)
def test_finite_horizon(run, estimator, verdict):
    problem = KINK | {"horizon": 3, "discount": 1.0}
    results = run([STONE], [1024, 16384], problem=problem, estimator=estimator, replicates=16)
    assert results.verdicts == {"theorem-2-finite-horizon": verdict}


@pytest.mark.parametrize(("offset", "verdict"), [(0.0, "supported"), (0.5, "contradicted")])
def test_an_estimator_with_no_bandwidth(run, offset, verdict):
    results = run(None, problem=KINK | {"discount": 0.0}, estimator=Histogram(offset))
    assert results.verdicts == {"theorem-2": verdict}


def drift(states, actions, rng):
    moved = states + 0.4 * (actions[:, None] - 0.5) + 0.6 * rng.standard_normal(states.shape)
    return np.abs(states[:, 0] - 3), np.clip(moved, 2, 6)


@pytest.mark.parametrize(("cells", "verdict"), [(128, "supported"), (3, "inconclusive")])
def test_a_users_problem_is_judged_only_if_its_reference_is_fine_enough(run, cells, verdict):
    sizes = {"reference_cells": cells, "reference_draws": 1024}
    problem = Simulator(step=drift, actions=2, discount=0.5, bounds=(2, 6), **sizes)
    results = run(problem=problem, replicates=12)
    assert results.verdicts["theorem-2"] == verdict
    assert not any(each.control_failed for each in results.judgements)


def test_the_truth_at_the_probes_is_not_interpolated():
    def step(states, actions, rng):
        return np.sin(40 * states[:, 0]), np.full(states.shape, 0.5)

    problem = Simulator(step=step, actions=1, discount=0.5, reference_cells=8)
    covering = Rates().prepare(Cell({}, problem, KBRL(0.5), 100))
    exact = np.sin(40 * covering.states[:, 0]) + np.sin(20)
    assert np.abs(problem.value(covering.states) - exact).max() > 1
    assert covering.value == pytest.approx(exact)


def test_one_backup_is_not_charged_the_error_of_the_references_fixed_point():
    def step(states, actions, rng):
        moved = np.clip(states + rng.normal(0, 0.1, states.shape), 0, 1)
        return states[:, 0] ** 2, moved

    problem = Simulator(step=step, actions=1, discount=0.99, reference_cells=16)
    errors = Rates().prepare(Cell({}, problem, KBRL(0.99), 100)).reference
    assert errors["backup"] < errors["sup"] / 5


def threshold(states, actions, rng):
    return 1.0 * (states[:, 0] > 0.437), rng.random(states.shape)


def wander(states, actions, rng):
    return states[:, 0] ** 2, states + rng.normal(size=states.shape)


SMALL = {"actions": 1, "discount": 0.8, "reference_cells": 64, "reference_draws": 128}
UNBOUNDED = {"first_states": lambda n, rng: rng.normal(size=(n, 1)), "box_steps": 1}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"bandwidth": [0.05, 0.1, 0.2], "settings": {}}, "No bandwidth in the grid shrinks"),
        ({"bandwidth": [{"constant": 5, "exponent": 0.2}]}, "spans the whole box"),
        ({"bandwidth": [{"constant": 0.001, "exponent": 0.2}]}, "too few samples"),
        ({"problem": KINK | {"noise": 30}, "settings": {"small_error": 0.01}}, "is falling, but"),
        ({"problem": KINK | {"smoothness": "jump"}}, "discontinuity study"),
        ({"problem": {"name": "chain-walk"}}, "discontinuity study"),
        ({"problem": Simulator(step=threshold, **SMALL)}, "values jump"),
        ({"problem": Simulator(step=wander, **SMALL, **UNBOUNDED)}, "bounded state space"),
        ({"problem": {"name": "sampled", "base": KINK, "starts": "partial"}}, "Assumption 3"),
    ],
)
def test_a_grid_that_cannot_answer_gives_no_verdict_and_says_why(run, changes, reason):
    results = run(**changes, samples=[128, 2048], replicates=6)
    assert results.verdicts["theorem-2"] == "inconclusive"
    assert reason in judgement(results, "theorem-2").reasons[0]
    assert not any(each.control_failed for each in results.judgements)
    assert len(results.analysis.charts) >= 2


@pytest.mark.parametrize(
    ("estimator", "verdict"), [(KBRL, "contradicted"), (NeverShrinks, "inconclusive")]
)
def test_the_sup_error_stalls_at_a_jump_unless_the_controls_stall_too(run, estimator, verdict):
    grid = {"samples": [1024, 16384], "bandwidth": [STONE], "problem.smoothness": ["jump", "kink"]}
    problem = {"name": "manufactured", "discount": 0.8, "noise": 0.05}
    results = run(kind="discontinuity", problem=problem, grid=grid, estimator=estimator)
    assert results.verdicts == {"theorem-2-without-continuity": verdict}
    errors = results.replicates.query("`problem.smoothness` == 'jump'")["sup"]
    assert errors.min() > 0.45 * Manufactured(discount=0.8, smoothness="jump").jump_size


def test_the_discontinuity_test_passes_where_nothing_jumps(run):
    problem = Simulator(step=drift, actions=2, discount=0.5, bounds=(2, 6), reference_draws=1024)
    results = run(kind="discontinuity", problem=problem, replicates=12)
    assert results.verdicts == {"theorem-2-without-continuity": "supported"}


def test_the_map_is_steepest_past_the_papers_choice(run):
    schedules = [{"constant": 0.2 * 64**e, "exponent": e} for e in (0, 1 / 6, 1 / 3, 1)]
    data = run(schedules, kind="schedule-map", replicates=12).analysis.charts[0].data
    points = data[data["series"] == "measured"]
    assert points["x"].iloc[points["y"].argmin()] == pytest.approx(1 / 3)
    assert data.loc[data["mark"] == "vspan", "x_high"].item() == 1 / 4
    assert data.loc[data["mark"] == "vline", "x"].item() == 1 / 6


def test_consistency_survives_a_tilt_but_not_a_hole(run):
    grid = {"samples": SIZES, "bandwidth": [STONE], "problem.starts": ["tilted", "partial"]}
    results = run(kind="sampling", problem={"name": "sampled", "base": KINK}, grid=grid)
    table = results.analysis.tables[0].data.query("error == 'sup error of J'")
    assert table["trend"].tolist() == ["falls", "stalls"]


@given(st.floats(0.2, 0.5), st.floats(0.1, 100))
@settings(derandomize=True, deadline=None, max_examples=4)
def test_a_power_law_is_supported_in_any_units_until_it_has_a_floor(rate, unit):
    def verdict(floor):
        outcomes = []
        for samples in (100, 1000, 10_000):
            errors = unit * (samples**-rate + floor) * np.linspace(0.9, 1.1, 30)
            columns = dict.fromkeys(["sup", "l2", "l1", "interior", "boundary"], errors)
            rows = {"replicate": range(30), **columns, "scale": 9 * unit, "numerical_error": 0}
            cell = Cell({"samples": samples}, Manufactured(), None, samples, Schedule(1, 0.2))
            outcomes.append(Outcome(cell, pd.DataFrame(rows), Covering.of(cell.problem, 16)))
        (result,) = judge(analysed(Rates(), outcomes).findings)
        return result.verdict, result.evidence.checks[0].check.estimate

    assert verdict(0.0) == ("supported", pytest.approx(-rate))
    assert verdict(8 * 100**-rate)[0] == "contradicted"


@pytest.mark.parametrize("dim", [1, 2, 3, 5])
def test_a_covering_integrates_evenly_and_reaches_the_corners(dim):
    covering = Covering.of(Manufactured(dim=dim), 256, 0.25)
    norms = covering.sizes(covering.states.mean(axis=1))
    assert norms["l1"] == pytest.approx(0.5, abs=2e-3)
    assert norms["l2"] == pytest.approx(np.sqrt(0.25 + 1 / (12 * dim)), abs=2e-3)
    assert norms["sup"] == norms["boundary"] == 1
    assert 0.6 < norms["interior"] <= 0.75


def test_each_stage_is_the_start_of_a_shorter_problem():
    problem = Manufactured(horizon=3, discount=1.0)
    states, truth = problem.evaluation_points(9), StageTruth.of(problem, 3)
    for t in range(3):
        shorter = replace(problem, horizon=3 - t).value(states)
        assert truth.value(problem, t, states) == pytest.approx(shorter, abs=1e-5)
    assert not truth.value(problem, 3, states).any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"samples": [100]}, "at least two samples"),
        ({"settings": {"judged": ["theorem2"]}}, "Did you mean 'theorem-2'"),
        ({"settings": {"judged": "theorem-2"}}, "list"),
        ({"settings": {"falling": 0}}, "falling"),
        ({"kind": "discontinuity"}, "may jump"),
        ({"kind": "schedule-map"}, "two exponents"),
    ],
)
def test_impossible_studies_are_refused_before_any_work(changes, message):
    with pytest.raises(InputError, match=message):
        resolve(study(**changes))


@dataclass
class Falling:
    """The truth, plus an error that falls as a power of m."""

    problem: object
    power: float = 0.5

    def fit(self, data, rng):
        error = 0.05 * (len(data) / 200) ** -self.power * (1 + 0.01 * rng.normal())
        return SimpleNamespace(q=lambda x: self.problem.q(x) + error)


def test_a_curve_that_falls_short_is_not_outvoted_by_a_good_one(run):
    def verdict(*powers):
        grid = {"samples": [100, 200, 400], "estimator.power": list(powers)}
        return judgement(run(estimator=Falling, problem="manufactured", grid=grid), "theorem-2")

    assert verdict(0.5).verdict == "supported"
    with pytest.warns(UserWarning, match="grid changed"):
        assert verdict(0.05).verdict == "inconclusive"
    assert verdict(0.5, 0.05).verdict == "inconclusive"
