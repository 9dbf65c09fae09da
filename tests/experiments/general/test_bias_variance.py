from types import SimpleNamespace

import numpy as np
import pytest

import kbrl_stats as ks
from kbrl_stats.diagnostics.montecarlo import Estimate
from kbrl_stats.experiments.general import bias_variance
from kbrl_stats.experiments.general.best_bandwidth import readings
from kbrl_stats.experiments.general.bias_variance import _size
from kbrl_stats.theory.fixed_point import Predictor, fixed_point_variance
from kbrl_stats.theory.tabulated import coarsened

PARTS = ["smoothing_bias", "finite_sample_bias", "maximum_bias"]


def run(folder, bandwidth=(0.2,), replicates=5, samples=(100,), **options):
    grid = {"samples": list(samples)} | ({"bandwidth": list(bandwidth)} if bandwidth else {})
    parts = {"problem": "manufactured", "estimator": "kbrl", "settings": {"points": 9}, **options}
    study = ks.Study(kind="bias-variance", seed=3, replicates=replicates, grid=grid, **parts)
    return study.run(folder, jobs=1)


def wide(results, column="estimate"):
    return results.summary.pivot(index="bandwidth", columns="measure", values=column)


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    widths = (0.02, 0.04, 0.08, 0.16, 0.32, 0.64)
    problem = ks.Manufactured(gap=0)
    return run(tmp_path_factory.mktemp("tied"), widths, 80, (600,), problem=problem)


def test_the_parts_add_up(tied):
    table = wide(tied)
    assert table[PARTS].sum(axis=1).to_numpy() == pytest.approx(table["bias"].to_numpy())
    assert (table["squared_bias"] + table["variance"]).to_numpy() == pytest.approx(table["mse"])


def test_the_maximum_raises_every_replicate_by_about_the_predicted_amount(tied):
    rows = tied.replicates
    assert (rows["estimate"] - rows["policy_fixed"]).min() > -1e-7
    excess = (wide(tied) - wide(tied, "predicted")) / wide(tied, "mcse")
    assert excess.loc[0.08:, ["maximum_bias", "mse_policy_fixed"]].abs().max(axis=None) < 4


def test_ties_widen_the_best_bandwidth(tied):
    best = tied.analysis.tables[0].data.iloc[0]
    assert best["best_on_grid"] == wide(tied)["mse"].idxmin()
    assert best["ratio"] - 2 * best["ratio_mcse"] > 1
    assert "wider" in tied.analysis.remarks[1]
    measures = tied.summary.pivot(index="bandwidth", columns="measure", values="estimate")
    least = measures.loc[measures["mse"].idxmin()]
    answer = tied.analysis.remarks[0]
    assert f"At b = {least.name:g} " in answer
    share, _, error = answer.partition("Bias makes ")[2].partition("%")[0].split()
    expected = 100 * least["squared_bias"] / least["mse"]
    assert float(share) == pytest.approx(expected, abs=float(error) / 10)
    size = float(answer.partition(" from the maximum")[0].split()[-3])
    assert size == pytest.approx(least["maximum_bias"], rel=0.05)  # at a tie it hardly varies
    stars = tied.charts["bias-variance-errors"].data.query("mark == 'star'")
    assert stars["x"].tolist() == [best["best_on_grid"]]


@pytest.mark.parametrize(("errors_from_zero", "shows"), [(1.5, False), (3.0, True)])
def test_a_part_of_the_bias_is_given_only_if_it_stands_out_of_the_noise(errors_from_zero, shows):
    part = np.resize([-1.0, 1.0], (100, 1)) + errors_from_zero / 10
    assert (_size(part).estimate > 0) == shows


def test_a_wide_gap_leaves_nothing_to_the_maximum(tmp_path):
    problem = ks.Manufactured(gap=5, gap_shape="constant")
    results = run(tmp_path, problem=problem, settings={"target": "q", "points": 5})
    assert wide(results)["maximum_bias"].abs().max() < 1e-7
    assert set(results.replicates["action"]) == {0, 1}


class Shifted:
    """The truth, plus 2, plus noise of variance 9; it has only fit and q."""

    def __init__(self, problem):
        self.problem = problem

    def fit(self, data, rng):
        shift = rng.normal(2, 3)
        return SimpleNamespace(q=lambda x: self.problem.q(x) + shift)


def test_a_users_estimator_gets_its_known_measures(tmp_path):
    summary = run(tmp_path, (), 500, (3,), estimator=Shifted).summary.set_index("measure")
    known = {"bias": 2, "squared_bias": 4, "variance": 9, "mse": 13}
    assert list(summary.index) == list(known)
    assert ((summary["estimate"] - list(known.values())).abs() < 4 * summary["mcse"]).all()
    assert summary.loc["bias", "mcse"] == pytest.approx(3 / np.sqrt(500), rel=0.15)


def test_a_finite_horizon_has_two_parts(tmp_path):
    table = wide(run(tmp_path, problem=ks.Manufactured(horizon=3))).iloc[0]
    assert table["smoothing_bias"] + table["remaining_bias"] == pytest.approx(table["bias"])


def test_a_square_gets_maps(tmp_path):
    results = run(tmp_path, (0.4,), problem=ks.Manufactured(dim=2))
    tiles = results.charts["bias-variance-map-variance"].data
    assert tiles.groupby("panel").size().to_dict() == {"measured": 9, "predicted": 9}


def test_schedules_and_chosen_bandwidths_run_together(tmp_path):
    widths = ("auto", {"constant": 0.5, "exponent": 0.2})
    summary = run(tmp_path, widths, samples=(60, 120)).summary
    assert summary["measure"].value_counts()[["mse", "maximum_bias"]].tolist() == [4, 2]


def test_a_coarse_reference_is_doubted(tmp_path, tied):
    step = ks.Manufactured().step
    problem = ks.Simulator(step=step, actions=2, discount=0.9, reference_cells=4, reference_draws=8)
    assert "inconclusive" in run(tmp_path, problem=problem).analysis.doubts[0]
    assert not tied.analysis.doubts


def test_a_slight_but_precise_difference_in_bandwidth_reads_as_none():
    ratios = [Estimate(0.997, 0.0005), Estimate(0.85, 0.025), Estimate(0.96, 0.03)]
    assert readings(ratios) == ["the same to within 5%", "narrower", "not shown to differ"]


def drift(states, actions, rng):
    rewards = np.sin(3 * states[:, 0]) * actions + states[:, -1] + rng.normal(size=len(states))
    return rewards, np.clip(states + rng.normal(0, 0.2, states.shape), 0, 1)


@pytest.mark.filterwarnings("ignore:In 1 of 1 cells")
def test_a_rerun_predicts_nothing_again(tmp_path, monkeypatch):
    line = ks.Simulator(step=drift, actions=2, discount=0.6, reference_cells=8, reference_draws=16)
    first = wide(run(tmp_path, problem=line), "predicted")
    monkeypatch.delattr(bias_variance, "_modelled")
    more = wide(run(tmp_path, problem=line, replicates=6), "predicted")
    assert more["mse"].iloc[0] == first["mse"].iloc[0] > 0


def test_predictions_on_the_coarse_grid_agree_with_the_references_own():
    sizes = {"reference_cells": 34, "reference_draws": 16}
    square = ks.Simulator(step=drift, dim=2, actions=2, discount=0.6, **sizes)
    smoothing, states = ("epanechnikov", 0.3), np.array([[0.5, 0.5]])
    quick = Predictor(coarsened(square).smoothed_solutions(*smoothing)[0], states)
    assert len(coarsened(square).models[0].nodes) < len(square.models[0].nodes)
    assert quick.q == pytest.approx(square.smoothed_q(*smoothing)(states), rel=0.002)
    assert quick.variance == pytest.approx(
        fixed_point_variance(square, *smoothing, states)[0], 0.01
    )


class Neighbours:
    def __init__(self, k=5, discount=0.9):
        self.k, self.discount = k, discount

    def fit(self, data):
        return ks.KBRL(self.discount, 0.1, weights="nearest", neighbours=self.k).fit(data)


def test_an_estimators_own_parameter_takes_the_bandwidths_place(tmp_path):
    grid = {"samples": 200, "estimator.k": [1, 5, 25, 200]}
    parts = {"problem": ks.Manufactured(discount=0.5), "estimator": Neighbours, "grid": grid}
    study = ks.Study(kind="bias-variance", replicates=10, settings={"points": 9}, **parts)
    results = study.run(tmp_path, jobs=1, report=False)
    errors = results.summary.query("measure == 'mse'").set_index("estimator.k")["estimate"]
    remarks, best = results.analysis.remarks, results.analysis.tables[0].data.iloc[0]
    assert best["best_on_grid"] == errors.idxmin() == 25
    assert remarks[0].startswith("At m = 200 the best k is")
    assert sum("the best k" in remark for remark in remarks) == 1
    assert sum("The split in three" in remark for remark in remarks) == 1
    assert results.charts["bias-variance-errors"].x_label == "k"
    assert not any("predicted" in chart.caption for chart in results.charts.values())
