"""A study's own claims, on outputs whose laws are known."""

import json
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

from kbrl_stats import Analysis, Experiment, InputError, Simulator, Study, load_results
from kbrl_stats.cli import main

INF = float("inf")


@dataclass(frozen=True, kw_only=True)
class Known(Experiment):
    uses: ClassVar = frozenset({"samples"})
    axes: ClassVar = {"shift": [0.0]}

    def draw(self, cell, rng):
        return rng.normal(), rng.exponential(), rng.random()

    def measure(self, cell, data, prepared, rng):
        z, e, u = data
        return {
            "z": z + cell.labels["shift"],
            "error": e * cell.samples**-0.5,
            "expected": cell.samples**-0.5,
            "hit": u < 0.9,
            "u": u,
            "rare": u < 1e-9,
            "fifth": int(5 * u),
            "gappy": np.nan if u < 0.1 else u,
        }

    def analyse(self, outcomes):
        return Analysis(outcomes.summary(["z"]))


class Several(Known):
    def measure(self, cell, data, prepared, rng):
        return {"part": ["a", "b"], "z": [data[0], data[0] + 5]}


def study(*claims, **changes):
    keys = {"kind": Known, "replicates": 2500, "grid": {"samples": [100, 400, 1600]}} | changes
    return Study(**keys, claims=[{"id": f"c{k}"} | claim for k, claim in enumerate(claims)])


def run(folder, *claims, **changes):
    return study(*claims, **changes).run(folder, jobs=1, report=False, progress=False)


def root(cell):
    return cell.samples**-0.5


TRUE_AND_FALSE = [
    ("rate", "error", {"within": [-INF, -0.4]}, {"within": [-0.4, -0.2]}),
    ("mean", "z", {"within": [-0.2, 0.2]}, {"within": [0.2, INF]}),
    (
        "mean",
        "error",
        {"within": [0.8, 1.2], "against": "expected"},
        {"within": [1.2, 2], "against": root},
    ),
    ("probability", "hit", {"within": [0.85, 1]}, {"within": [0.95, 1]}),
    ("always", "u", {"within": [0, 1]}, {"within": [0.01, 1]}),
    ("normal", "z", {"standard": True}, {"measure": "error"}),
]


def test_each_type_is_judged_drawn_and_controlled(tmp_path):
    claims = [{"type": t, "measure": m} | own for t, m, *pair in TRUE_AND_FALSE for own in pair]
    results = run(tmp_path, *claims)
    assert list(results.verdicts.values()) == ["supported", "contradicted"] * len(TRUE_AND_FALSE)
    assert set(results.charts) == set(results.verdicts)
    stored = json.loads((tmp_path / "verdicts.json").read_text())
    assert all(one["controls"][0]["verdict"] == "contradicted" for one in stored)
    assert [bool(one["resolution"]) for one in stored] == [True, False] * len(TRUE_AND_FALSE)
    assert "above 0.12%" in stored[8]["resolution"]  # 1 − 0.05^(1/2500)
    assert "from m = 100" in results.findings[10].remarks[0]
    assert load_results(tmp_path).verdicts == results.verdicts


def test_where_selects_cells_and_rows(tmp_path):
    centred = {"type": "mean", "measure": "z", "within": [-0.5, 0.5]}
    normal = {"type": "normal", "measure": "z"}
    shifted = run(
        tmp_path / "cells",
        *(centred, centred | {"where": {"shift": 0}}, normal, normal | {"standard": True}),
        grid={"samples": 1, "shift": [0, 1]},
    )
    assert list(shifted.verdicts.values()) == [
        "contradicted",
        "supported",
        "supported",
        "contradicted",
    ]
    parts = run(
        tmp_path / "rows",
        centred,
        centred | {"where": {"part": "a"}},
        kind=Several,
        grid={"samples": 1},
    )
    assert list(parts.verdicts.values()) == ["contradicted", "supported"]


def test_the_replicates_that_an_inconclusive_claim_asks_for_decide_it(tmp_path):
    claim, decided = {"type": "mean", "measure": "u", "within": [0.46, INF]}, []
    for seed in range(12):
        sizes = {"replicates": 100, "grid": {"samples": 1}, "seed": seed}
        (first,) = run(tmp_path / str(seed), claim, **sizes).judgements
        if first.verdict == "inconclusive" and "more replicates" in first.reasons[0]:
            more = int(first.reasons[0].split("about ")[1].split()[0].replace(",", ""))
            later = run(tmp_path / str(seed), claim, **sizes | {"replicates": 100 + more})
            decided.append(later.verdicts["c0"] == "supported")
    assert len(decided) > 3
    assert np.mean(decided) > 0.6


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"measure": "gappy"}, "gappy is not a finite number"),
        ({"measure": "u", "against": "gappy"}, "gappy is not a finite number"),
        ({"measure": "u", "against": "z"}, "may be 0"),
        ({"measure": "u", "where": {"rare": True}}, "no row has u"),
    ],
)
def test_what_only_the_whole_run_shows_is_named(tmp_path, keys, cause):
    claim = {"type": "mean", "within": [0, 1]} | keys
    (judgement,) = run(tmp_path, claim, replicates=50).judgements
    assert judgement.verdict == "inconclusive"
    assert cause in judgement.reasons[0]


def test_editing_a_claim_keeps_every_row(tmp_path):
    file = tmp_path / "mine.toml"
    head = 'kind = "comparison"\nreplicates = 20\n[grid]\nsamples = [50, 800]\nbandwidth = 0.15\n'
    claim = '[[claim]]\nid = "my-rate"\ntype = "rate"\nmeasure = "l2_error"\nwithin = {}\n'
    verdicts, parts = [], []
    for text in ("", claim.format("[-inf, -0.1]"), claim.format("[0, inf]")):
        file.write_text(head + text)
        verdicts.append(Study.from_toml(file).run(tmp_path / "out", 1, report=False).verdicts)
        parts.append({p: p.stat().st_mtime_ns for p in (tmp_path / "out/rows").rglob("*.parquet")})
    assert verdicts == [{}, {"my-rate": "supported"}, {"my-rate": "contradicted"}]
    assert parts[0] == parts[1] == parts[2]
    assert not (tmp_path / "out" / "previous").exists()
    file.write_text(head + claim.format("[0, inf]").replace("l2_error", "l2_eror"))
    assert main(["run", str(file), "--out", str(tmp_path / "other")]) == 2
    assert not list(tmp_path.glob("other/rows/*/*.parquet"))


MEAN = {"type": "mean", "measure": "z", "within": [0, 1]}


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        (MEAN | {"type": "meen"}, "Did you mean 'mean'"),
        (MEAN | {"witin": [0, 1]}, "Did you mean 'within'"),
        ({"type": "mean", "within": [0, 1]}, "needs a measure"),
        (MEAN | {"within": None}, r"within must be \[low, high\]"),
        (MEAN | {"within": [1, 0]}, "low below high"),
        (MEAN | {"within": [0, np.nan]}, "low below high"),
        (MEAN | {"within": [-INF, INF]}, "could not fail"),
        (MEAN | {"type": "probability"}, "could not fail"),
        (MEAN | {"type": "probability", "within": [90, 100]}, "from 0 to 1"),
        (MEAN | {"type": "normal"}, "three margins"),
        (MEAN | {"type": "rate", "where": {"samples": 100}}, "two values of samples"),
        (MEAN | {"where": {"samples": 7}}, "Unknown value of samples"),
        (MEAN | {"standard": True}, "belongs to the type 'normal'"),
        (MEAN | {"against": lambda cell: 1 / 0}, "ZeroDivisionError"),
        (MEAN | {"against": 0}, "is 0"),
    ],
)
def test_a_bad_claim_is_refused_by_name_when_the_study_is_made(claim, message):
    with pytest.raises(InputError, match=f"'c1'.*{message}"):
        study(MEAN, claim)


@pytest.mark.parametrize("bad", [{"measure": "eror"}, {"against": "eror"}, {"where": {"eror": 1}}])
def test_an_unknown_column_is_refused_before_any_row_is_stored(bad, tmp_path):
    with pytest.raises(InputError, match=r"'c0'.*Did you mean 'error'"):
        run(tmp_path, MEAN | bad)
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("kind", "bad", "message"),
    [
        (Known, {"type": "probability", "within": [0.2, 1]}, "z is not true or false"),
        (Several, {"where": {"part": "c"}}, "no row has z and meets"),
        (Several, {"against": "part"}, "part is not a number"),
        (Several, {"type": "normal", "within": None}, "a replicate has several rows"),
    ],
)
def test_a_claim_that_does_not_suit_the_rows_is_refused_first(kind, bad, message, tmp_path):
    with pytest.raises(InputError, match=f"'c0'.*{message}"):
        run(tmp_path, MEAN | bad, kind=kind)
    assert not list(tmp_path.rglob("*.parquet"))


def test_where_may_select_rows_that_only_some_replicates_give(tmp_path):
    claims = [MEAN | {"within": [-1, 1], "where": {"fifth": fifth}} for fifth in (1, 3)]
    results = run(tmp_path, *claims, replicates=300, grid={"samples": 1})
    assert set(results.verdicts.values()) == {"supported"}


@pytest.mark.parametrize("ids", [["a", "a"], [None], ["../up"]])
def test_a_claim_needs_an_id_of_its_own(ids):
    with pytest.raises(InputError, match="id"):
        study(*(MEAN | {"id": name} for name in ids))


class Rare(Known):
    def measure(self, cell, data, prepared, rng):
        return {"z": data[0], "never": 0.0, "sometimes": float(data[2] < 0.3)}


def test_a_mean_is_not_known_from_replicates_that_are_all_equal(tmp_path):
    def judged(type, measure):
        claim = {"type": type, "measure": measure, "within": [-INF if type == "mean" else 0, 0.9]}
        return run(tmp_path, claim, kind=Rare, replicates=30, grid={"samples": 10}).judgements[0]

    constant = judged("mean", "never")
    assert constant.verdict == "inconclusive"
    assert "the same in every replicate" in constant.reasons[0]
    mean, share = (judged(type, "sometimes").evidence.checks[0] for type in ("mean", "probability"))
    assert mean.interval == share.interval


def wavy(states, actions, rng):
    rewards = np.sin(12 * states[:, 0]) + 0.1 * actions + rng.normal(0, 0.1, len(states))
    return rewards, rng.random(states.shape)


@pytest.mark.parametrize(("cells", "verdict"), [(8, "inconclusive"), (512, "supported")])
def test_a_coarse_reference_contradicts_no_squared_error(tmp_path, cells, verdict):
    def problem(dim=1):
        return Simulator(step=wavy, actions=2, discount=0.5, dim=dim, reference_cells=cells)

    claim = {"type": "mean", "measure": "squared_error", "within": [-INF, 0.015]}
    grid = {"problem.dim": [1], "samples": [2000, 4000], "bandwidth": 0.01}
    results = run(tmp_path, claim, kind="dimension", problem=problem, grid=grid, replicates=20)
    assert results.verdicts == {"c0": verdict}


def test_a_normal_law_is_checked_in_every_cell_of_the_largest_size(tmp_path):
    cases = [{"episodes": 4, "length": 16}, {"episodes": 16, "length": 4}]
    keys = {"kind": "comparison", "settings": {"policy_loss": False}, "grid": {"bandwidth": 0.3}}
    claim = {"type": "normal", "measure": "l2_error"}
    (found,) = run(tmp_path, claim, cases=cases, replicates=8, **keys).judgements
    assert len(found.evidence.checks) == 2 * 3


class Sizes(Known):
    never_negative = frozenset({"size"})

    def measure(self, cell, data, prepared, rng):
        size = np.exp(3 * data[0])
        return {"z": data[0], "size": size, "undeclared": size}


@pytest.mark.parametrize(
    ("measure", "replicates", "against", "is_size"),
    [
        ("size", 3, 1, True),
        ("size", 3, -1, False),
        ("undeclared", 3, 1, False),
        ("undeclared", 12, "expected", True),
        ("z", 12, 1, False),
    ],
)
def test_the_mean_of_a_size_shows_no_negative_limit(
    tmp_path, measure, replicates, against, is_size
):
    against = root if against == "expected" else against
    claim = {"type": "mean", "measure": measure, "against": against, "within": [-INF, 0.1]}
    results = run(tmp_path, claim, kind=Sizes, replicates=replicates, grid={"samples": 100})
    (judged,) = results.judgements[0].evidence.checks
    assert judged.interval[0] < 0
    assert (judged.shown[0] == 0) == (results.charts["c0"].data["x_low"][0] == 0) == is_size


def test_a_title_says_what_the_claim_selects(tmp_path):
    claim = {"type": "always", "measure": "u", "within": [0, 1], "where": {"samples": 400}}
    title = run(tmp_path, claim, replicates=2).judgements[0].claim.title
    assert title == "In every replicate, u is between 0 and 1, where samples = 400"


def test_a_claim_named_as_a_chart_of_the_kind_hides_neither(tmp_path):
    claim = {"id": "errors", "type": "always", "measure": "l2_error", "within": [0, 99]}
    grid = {"samples": 30, "bandwidth": 0.4}
    charts = run(tmp_path, claim, kind="comparison", replicates=2, grid=grid).charts
    assert [charts[name].data["mark"][0] for name in ("errors", "errors-2")] == ["points", "stem"]
