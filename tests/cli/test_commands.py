import io
import json
import re

import pandas as pd
import pytest

from kbrl_stats import load_results
from kbrl_stats.cli import main
from kbrl_stats.experiments import KINDS
from kbrl_stats.runner.origins import PACKAGE
from kbrl_stats.study import spec, validate
from tests.study import toys


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def built_in(tmp_path, monkeypatch):
    """Two cheap studies, on the claims `centred` and `other`, in place of the built-in ones."""
    file = toys.write_study(tmp_path / "studies")
    with (file.parent / "mine.py").open("a") as code:
        code.write("\ndef fail(data, row):\n    raise RuntimeError('out of order')\n")
    other = (file.parent / "mine.py").read_text().replace('Claim("centred"', 'Claim("other"')
    (file.parent / "other.py").write_text(other)
    (file.parent / "other.toml").write_text(file.read_text().replace("mine.py", "other.py"))
    monkeypatch.setattr(spec, "BUILT_IN", file.parent)
    return file.parent


def verdicts(folder):
    return {v["claim"]: v["verdict"] for v in json.loads((folder / "verdicts.json").read_text())}


def test_help_loads_no_numerical_plotting_or_compiler_stack():
    heavy = {"numpy", "pandas", "matplotlib", "numba", "scipy", "joblib"}
    script = (
        "import sys; from kbrl_stats.cli import main; main(['--help']);"
        f"print({heavy} & set(sys.modules))"
    )
    output = toys.python("-c", script).stdout
    assert output.endswith("set()\n")
    assert all(name in output for name in ("validate", "run", "report", "fit", "plan", "replay"))


def test_a_new_study_runs_and_redraws_for_publication(cli, tmp_path):
    assert cli("new")[0] == 0
    assert cli("new")[0] == 2
    status, out, _ = cli("run", "study.toml", "--replicates", 4, "--jobs", 1)
    folder = tmp_path / "results" / "study"
    assert status == 0
    assert "index.html" in out
    assert verdicts(folder) == {}
    assert load_results(folder).analysis.remarks[0] in out
    assert r"\caption{Mine." in cli("table", folder, "summary", "--caption", "Mine.")[1]
    page = (folder / "index.html").read_text(encoding="utf-8")
    assert "kbrl-stats run study.toml --replicates 4" in page
    assert str(tmp_path) not in page
    assert str(PACKAGE) not in page


def test_report_redraws_with_the_users_code_gone(cli, tmp_path):
    file = toys.write_study(tmp_path / "mine")
    assert cli("run", file, "--out", "out", "--jobs", 1)[0] == 0
    page = (tmp_path / "out" / "index.html").read_bytes()
    for path in (file, file.with_name("mine.py"), tmp_path / "out" / "index.html"):
        path.unlink()
    assert cli("report", "out", "--publication", "--markdown", "md", "--jobs", 1)[0] == 0
    assert (tmp_path / "out" / "index.html").read_bytes() == page
    assert list(tmp_path.glob("out/publication/tables/study-summary.tex"))
    assert list(tmp_path.glob("out/publication/replicates/*"))
    assert "centred" in (tmp_path / "md" / "README.md").read_text(encoding="utf-8")
    assert "summary" in cli("table", "out")[1]
    latex = cli("table", "out", "summary", "--column", "estimate", "--digits", 1)[1]
    assert re.search(r"\d\.\d \$\\pm\$ \d\.\d \\\\", latex)
    assert cli("table", "out", "sumary")[0] == 2


def test_new_brings_an_examples_code_along(cli):
    assert cli("new", "mine/own", "--example", "own-problem")[0] == 0
    status, out, _ = cli("replay", "mine/own.toml", 0)
    assert status == 0
    assert (pd.read_csv(io.StringIO(out))["l2_error"] > 0).all()


@pytest.mark.parametrize(
    ("extra", "status", "verdict"),
    [
        ("", 0, "supported"),
        ("control_shift = 0", 1, "inconclusive"),
        ("margin = 0.001", 0, "inconclusive"),
    ],
)
def test_only_a_wrong_control_fails_the_run(cli, tmp_path, extra, status, verdict):
    found, out, _ = cli("run", toys.write_study(tmp_path, extra=extra), "--out", "out", "--jobs", 1)
    assert (found, verdicts(tmp_path / "out")) == (status, {"centred": verdict})
    assert verdict in out


def test_a_contradicted_claim_is_a_finding(cli, tmp_path):
    file = toys.write_study(tmp_path, "biased")
    with file.with_name("mine.py").open("a") as code:
        code.write("biased = lambda data, row: {'mean': row['mean'] + 5}")
    assert cli("run", file, "--out", "out", "--jobs", 1)[0] == 0
    assert verdicts(tmp_path / "out") == {"centred": "contradicted"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run missing.toml", "no study file"),
        ("run", "STUDY"),
        ("runn study.toml", "run"),
        ("run study.toml --jobs 0", "jobs must be"),
        ("run study.toml --jobs many", "many"),
        ("run study.toml --out mine.py", "Cannot write to"),
        ("report .", "holds no results"),
        ("validate --only theorem5", "Did you mean 'theorem-5'"),
        ("validate --problem nothing.py:mine", "Cannot read"),
        ("validate --problem inventry", "Did you mean 'inventory'"),
        ("validate --problem inventory --full", "--full is for"),
        ("validate --problem inventory --only api-bound", "Unknown claim"),
        ("validate --seed -4", "seed must be"),
        ("replay study.toml 0 --where samples=5", "Valid: 4, 9"),
        ("replay study.toml 0 --where samples", "NAME=VALUE"),
        ("plan study.toml --mcse 0.1 --where sample=4 --jobs 1", "Did you mean 'samples'"),
        ("list estimater", "Did you mean 'estimators'"),
        ("new x --example startr", "Did you mean 'starter'"),
    ],
)
def test_bad_input_exits_2_with_its_cause(cli, tmp_path, arguments, message):
    toys.write_study(tmp_path)
    status, _, error = cli(*arguments.split())
    assert (status, message in error, "Traceback" in error) == (2, True, False), error
    assert not (tmp_path / "results").exists()


def test_replay_prints_the_stored_row_or_the_traceback(cli, built_in):
    file = built_in / "study.toml"
    cli("run", file, "--out", "out", "--jobs", 1)
    out = cli("replay", file, 29, "--where", "samples=9")[1]
    row = [float(text) for text in out.splitlines()[1].split(",")]
    assert row == load_results("out").replicates.iloc[-1].tolist()
    file.write_text(file.read_text() + 'hook = "mine.py:fail"')
    status, _, error = cli("replay", file, 29)
    assert (status, "in fail" in error) == (1, True)


def test_plan_states_replicates_time_and_memory(cli, tmp_path):
    status, out, _ = cli("plan", toys.write_study(tmp_path), "--mcse", 1e-9, "--jobs", 1)
    assert status == 0
    assert all(word in out for word in ("1,000,000 (the limit", "Time:", "Memory:"))


def test_list_shows_everything_built_in_with_its_parameters(cli):
    out = cli("list")[1]
    assert all(f"  {name}: " in out for name in [*KINDS, "kbrl", "manufactured", "theorem-5"])
    assert 'kernel="epanechnikov"' in out
    assert "reference_cells" in cli("list", "simulator")[1]


def test_validate_reseeds_every_study_and_keeps_the_old_results(cli, built_in, tmp_path):
    folder = tmp_path / "results" / "validate"
    assert cli("validate", "--jobs", 2)[0] == 0
    assert verdicts(folder) == {"centred": "supported", "other": "supported"}
    before = load_results(folder).replicates
    status, _, error = cli("validate", "--seed", 8, "--jobs", 1)
    assert (status, error.count("seed changed from 7 to 8")) == (0, 1)
    assert (load_results(folder).replicates["mean"] != before["mean"]).all()
    kept = load_results(folder / "studies" / "other" / "previous" / "1").replicates
    assert kept["mean"].tolist() == before["mean"][before["study"] == "other"].tolist()
    assert (folder / "previous" / "1" / "index.html").exists()
    (folder / "index.html").unlink()
    assert cli("report", folder, "--jobs", 1)[0] == 0
    assert "kbrl-stats validate --seed 8" in (folder / "index.html").read_text(encoding="utf-8")
    assert cli("run", "other", "--out", folder)[0] == 2


def test_validate_only_runs_the_studies_of_those_claims(cli, built_in, tmp_path):
    assert cli("validate", "--only", "other", "--out", "out", "--jobs", 1)[0] == 0
    assert verdicts(tmp_path / "out") == {"other": "supported"}
    assert [path.name for path in tmp_path.glob("out/studies/*")] == ["other"]


def test_a_study_that_fails_loses_no_other(cli, built_in, tmp_path):
    with (built_in / "study.toml").open("a") as file:
        file.write('hook = "mine.py:fail"')
    status, _, error = cli("validate", "--out", "out", "--jobs", 2)
    assert (status, "out of order" in error) == (1, True)
    assert verdicts(tmp_path / "out") == {"centred": "inconclusive", "other": "supported"}
    assert "out of order" in (tmp_path / "out" / "index.html").read_text(encoding="utf-8")


SHOP = """
import numpy as np
import kbrl_stats as ks

def step(states, actions, rng):
    stock = np.minimum(states[:, 0] + 5 * actions, 10)
    sold = np.minimum(stock, rng.gamma(2.0, 1.0, len(stock)))
    return 2 * sold - 3.0 * actions, stock - sold

def shop():
    return ks.Simulator(step=step, bounds=(0, 10), actions=2, discount=0.5, reference_cells=40)
"""


@pytest.fixture
def small_pilots(monkeypatch):
    """Designs of a few replicates in place of the real ones, with a size drawn from the stream."""

    def pilot(kind):
        def design(problem, rng):
            assert problem.q.error < 1
            sizes = [int(rng.integers(100, 200)), 400]
            return {"kind": kind, "replicates": 3, "grid": {"samples": sizes, "bandwidth": 0.3}}

        return design

    monkeypatch.setattr(validate, "PILOTS", {k: pilot(k) for k in ("gaussian-limit", "sampling")})


def test_validate_a_problem_shares_one_reference_and_resumes(cli, small_pilots, tmp_path):
    (tmp_path / "mine.py").write_text(SHOP)
    command, folder = ("validate", "--problem", "mine.py:shop"), tmp_path / "results/validate-shop"
    assert cli(*command, "--jobs", 1)[0] == 0
    stored = json.loads((folder / "verdicts.json").read_text())
    assert {one["claim"] for one in stored} >= {"lemma-1"}
    assert all(one["reasons"] for one in stored if one["verdict"] == "inconclusive")
    assert len([file for file in folder.rglob("*.npz") if "predicted" not in file.stem]) == 1
    assert "validate --problem mine.py:shop" in (folder / "index.html").read_text("utf-8")
    assert "12 of 12 replicates, counted over cells, were stored" in cli(*command, "--jobs", 1)[2]


def test_a_full_validation_has_a_table_of_the_gallery(cli, built_in, small_pilots, monkeypatch):
    monkeypatch.setattr(validate, "GALLERY", ("manufactured", "replacement"))
    monkeypatch.delitem(validate.PILOTS, "sampling")
    status, out, _ = cli("validate", "--full", "--out", "out", "--jobs", 1)
    assert (status, "problem replacement:" in out) == (0, True)
    results = load_results("out")
    table = results.document().sections[0].tables[0].data.set_index("claim")
    assert list(table) == ["manufactured", "replacement"]
    assert table["replacement"].to_dict() == results.gallery["replacement"].verdicts
    assert set(results.verdicts) == {"centred", "other"}
