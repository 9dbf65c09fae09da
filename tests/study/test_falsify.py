import json
import tomllib

import pytest

from kbrl_stats.cli import main
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.munos_szepesvari import claims as munos_szepesvari
from kbrl_stats.experiments.ormoneit_sen import claims as ormoneit_sen
from kbrl_stats.runner.pool import Pool
from kbrl_stats.study import falsify
from kbrl_stats.study.run import Options
from kbrl_stats.study.search import WorstCase, built_in
from kbrl_stats.study.search.over_ranges import RangeSearch
from kbrl_stats.study.search.ranges import ranges_of
from kbrl_stats.study.spec import Spec, built_in_studies, parse

KIND = '''
from dataclasses import dataclass
from typing import ClassVar

import kbrl_stats as ks


@dataclass(frozen=True, kw_only=True)
class Hill(ks.Experiment):
    """The mean of `height` peaks at 1, at x = 0.7, and nears 0 at x = 0."""

    axes: ClassVar = {"x": [0.0]}
    uses: ClassVar = frozenset()
    breaks_above: float = 1.0

    def draw(self, cell, rng):
        return rng.normal()

    def measure(self, cell, data, prepared, rng):
        x = cell.labels["x"]
        if x > self.breaks_above:
            raise RuntimeError("out of order")
        return {"height": (1 + 0.1 * data) / (1 + (10 * (x - 0.7)) ** 2), "noise": data}

    def analyse(self, outcomes):
        return ks.Analysis(outcomes.summary(["height"]))
'''
STUDY = """
kind = "hill.py:Hill"
replicates = 50
[search]
x = [0, 1]
[[claim]]
id = "low"
type = "mean"
measure = "height"
within = [0, 0.85]
"""
TRUE_CLAIM = '[[claim]]\nid = "true"\ntype = "always"\nmeasure = "height"\nwithin = [0, 3]\n'
QUIET = Options(warn=print, progress=False)


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hill.py").write_text(KIND)
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(falsify, "write_html", lambda report, at: (at / "index.html").touch())


def cli(*arguments):
    return main([*map(str, arguments), "--jobs", "1"])


def verdicts(folder):
    return {one["claim"]: one for one in json.loads((folder / "verdicts.json").read_text())}


def test_a_false_claim_is_broken_and_replays_and_a_true_one_is_not_supported(
    study, tmp_path, monkeypatch
):
    study.write_text(STUDY + TRUE_CLAIM)
    out = tmp_path / "deep" / "out"
    assert cli("falsify", "study.toml", "--out", out) == 0
    found = verdicts(out)
    assert [one["verdict"] for one in found.values()] == ["contradicted", "inconclusive"]
    assert "not support" in found["true"]["reasons"][0]
    for claim in found:  # the peak, and not the 0 at which both margins end
        assert parse(out / f"{claim}.toml")["grid"]["x"] == [pytest.approx(0.7, abs=0.04)]
    page = (out / "index.html").read_text()
    assert page.index("low is contradicted at x = ") < page.index("<table")

    monkeypatch.chdir(tmp_path / "deep")
    assert cli("run", out / "low.toml", "--out", "again") == 0
    replayed = verdicts(tmp_path / "deep" / "again")["low"]
    assert replayed["verdict"] == "contradicted"
    assert replayed["checks"][0]["estimate"] == found["low"]["checks"][0]["estimate"]


@pytest.mark.usefixtures("undrawn")
def test_a_seed_repeats_and_another_keeps_what_was_there(study, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "notes.toml").write_text("mine")
    texts = []
    for seed in (1, 1, 2):
        assert cli("falsify", study, "--out", out, "--seed", seed, "--budget", 10) == 0
        texts.append([(out / name).read_text() for name in ("verdicts.json", "low.toml")])
    assert texts[0] == texts[1] != texts[2]
    assert [path.read_text() for path in out.glob("previous/*/low.toml")] == [texts[0][1]]
    assert (out / "notes.toml").read_text() == "mine"


@pytest.mark.parametrize(
    "name", ["index.html", "verdicts.json", "low.toml", "manifest.json", ".lock"]
)
def test_a_file_of_the_users_is_refused_before_any_work(study, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    assert cli("falsify", study, "--out", "out") == 2
    assert [(p.name, p.read_text()) for p in (tmp_path / "out").iterdir()] == [(name, "mine")]


@pytest.mark.usefixtures("undrawn")
def test_the_search_shares_its_streams_and_the_verdict_has_others(study, tmp_path):
    study.write_text(STUDY.replace('"height"', '"noise"').replace("= 50", "= 10"))
    (case,) = RangeSearch(Spec.from_toml(study), 10).worst_cases(Pool(1), QUIET)
    (searched,) = set(case.tables[0].data["estimate"])
    assert cli("falsify", study, "--out", "out", "--budget", 10) == 0
    assert verdicts(tmp_path / "out")["low"]["checks"][0]["estimate"] != pytest.approx(searched)


def test_points_that_fail_are_reported_and_passed_over(study, capsys):
    study.write_text(STUDY + "[settings]\nbreaks_above = 0.5\n")
    (case,) = RangeSearch(Spec.from_toml(study), 15).worst_cases(Pool(1), QUIET)
    assert case.study["grid"]["x"][0] <= 0.5
    assert "out of order" in case.remarks[1]
    study.write_text(STUDY + "[settings]\nbreaks_above = -1\n")
    assert cli("falsify", study) == 1
    assert "out of order" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({}, "nothing to search"),
        ({"problem.nois": [0, 1]}, "noise"),
        ({"problem.noise": [1, 1]}, "low end below"),
        ({"problem.noise": [0, 1, 2]}, r"\[low, high\]"),
        ({"problem.noise": 1}, r"\[low, high\]"),
        ({"problem.noise": [0, float("inf")]}, "finite"),
        ({"problem.discount": [0.5, 1.5]}, "problem.discount = 1.5"),
        ({"problem.actions": [2, 3.5]}, "whole"),
        ({"problem.dim": [1, 2]}, "cases"),
        ({"problem.noise": [0, 1]}, "no claim"),
    ],
)
def test_a_bad_search_is_refused_by_name(search, message):
    cases = [{"samples": 50, "problem.dim": 1}]
    with pytest.raises(InputError, match=message):
        RangeSearch(Spec(kind="comparison", replicates=5, cases=cases, search=search))


def test_ranges_are_whole_or_logarithmic_where_their_axes_are():
    search = {
        "samples": [1e2, 1e4],
        "bandwidth": [1, 2],
        "problem": {"actions": [2, 4], "noise": [0, 1], "noise_law": ["uniform", "student"]},
    }
    ranges, _ = ranges_of(Spec(kind="comparison", replicates=5, search=search))
    assert [one.at(0.5) for one in ranges.values()] == [998, 1.5, 3, 0.5, "student"]
    assert [one.at(0) for one in ranges.values()] == [100, 1, 2, 0, "uniform"]
    assert [one.at(1) for one in ranges.values()] == [10_000, 2, 4, 1, "student"]


def test_run_ignores_the_search(study, capsys):
    assert cli("run", study) == 0
    study.write_text(STUDY.replace("x = [0, 1]", "x = [0, 2]"))
    assert cli("run", study) == 0
    assert "50 of 50 replicates" in capsys.readouterr().err


@pytest.mark.parametrize("name", built_in_studies())
def test_any_study_is_written_as_it_was_read(name):
    keys = parse(built_in_studies()[name]) | {"title": "The worst case for a"}
    case = WorstCase(claim="a", study=keys, place="", effort="", charts=())
    assert tomllib.loads(falsify._study_file(case)) == keys


def test_every_built_in_claim_has_a_valid_search_or_says_that_it_has_none(capsys):
    claims = {claim.id for claim in (*ormoneit_sen.CLAIMS, *munos_szepesvari.CLAIMS)}
    claims.remove("avi-may-diverge")
    assert {c for one in built_in.searches(sorted(claims), 0, None) for c in one.claims} == claims
    assert cli("falsify", "--only", "avi-may-diverge") == 2
    assert "nothing to search" in capsys.readouterr().err


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("bound", ["avi-lp-rho-bound", "residual-lp-rho-bound"])
def test_a_bound_as_printed_is_broken_where_the_corrected_one_holds(bound, tmp_path):
    printed = f"{bound}-as-printed"
    assert cli("falsify", "--only", printed, "--only", bound, "--out", tmp_path, "--budget", 2) == 0
    assert verdicts(tmp_path)[bound]["verdict"] == "inconclusive"
    assert cli("falsify", "--only", printed, "--out", tmp_path) == 0
    (found,) = verdicts(tmp_path).values()
    assert found["verdict"] == "contradicted"
    assert found["controls"][0]["checks"][0]["estimate"] <= 1 < found["checks"][0]["estimate"]


def test_a_small_budget_is_spent_and_no_size_is_pushed_below_zero(tmp_path):
    (tmp_path / "hill.py").write_text(KIND)
    (tmp_path / "study.toml").write_text(STUDY.replace("0.85", "9"))
    search = RangeSearch(Spec.from_toml(tmp_path / "study.toml"), budget=12)
    (case,) = search.worst_cases(Pool(1), QUIET)
    tried = case.tables[0].data
    assert len(tried) == 12
    assert tried["excess"].idxmax() == tried["estimate"].idxmax() == 0
