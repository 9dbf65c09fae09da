"""The manual's examples run, and its links lead somewhere."""

import doctest
import re
import shutil
import sys
import types
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import kbrl_stats
from kbrl_stats.experiments import KINDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

RELEASED_IMPORTS = [
    "diagnostics.charts:chart",
    "diagnostics.charts:layer",
    "diagnostics.findings:Analysis",
    "diagnostics.findings:Claim",
    "diagnostics.findings:Control",
    "diagnostics.findings:Finding",
    "diagnostics.montecarlo:mean",
    "diagnostics.performance:performance",
    "diagnostics.verdicts:judge",
    "estimators.factorised:KBSF",
    "estimators.fitted.value_iteration:FittedValueIteration",
    "estimators.known_density:RustOperator",
    "estimators.windowed:WindowedKBRL",
    "experiments.base:Experiment",
    "problems.finite:FiniteMDP",
    "problems.finite_cases:TwoStates",
    "problems.manufactured:Manufactured",
    "problems.options:BermudanPut",
    "problems.replacement:Replacement",
    "report.figures:draw",
    "theory.backup:backup_covariance",
    "theory.concentrability:concentrability",
    "theory.lp_bounds:value_iteration_bound",
    "theory.max_bias:max_probabilities",
]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    for block in examples(page):
        exec(compile(block, "<example>", "exec"), vars(notebook))


@each_page
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@each_page
def test_examples_import_no_inner_module(page):
    assert not re.findall(r"(?:from|import) kbrl_stats\.\w+", "".join(examples(page)))


def test_pages_that_the_source_names_exist():
    source = "".join(file.read_text("utf-8") for file in (ROOT / "kbrl_stats").rglob("*.py"))
    named = re.findall(r"docs/[\w/-]+\.md", source)
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_files_that_the_architecture_names_exist():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    named = re.findall(r"`([\w/]+(?:\.py|/))`", page)
    files = [
        f"/{path.relative_to(ROOT).as_posix()}"
        for folder in ("kbrl_stats", "tests", "studies")
        for path in (ROOT / folder).rglob("*")
    ]
    assert named
    assert [name for name in named if not any(f"/{name}" in file for file in files)] == []


def test_every_kind_of_study_is_listed():
    listed = (ROOT / "docs" / "kinds.md").read_text("utf-8")
    assert [kind for kind in KINDS if f"`{kind}`" not in listed] == []


@pytest.mark.parametrize("name", RELEASED_IMPORTS)
def test_what_a_released_manual_imported_keeps_its_path(name):
    assert callable(resolve_name(f"kbrl_stats.{name}"))


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    for name in kbrl_stats.__all__:
        assert ">>> " in getattr(kbrl_stats, name).__doc__, name
        assert f"`{name}" in reference, name


def test_the_examples_in_docstrings_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, package = doctest.DocTestRunner(), Path(kbrl_stats.__file__).parent
    for file in sorted(package.rglob("*.py")):
        if ">>> " in file.read_text("utf-8"):
            module = import_module(".".join(file.relative_to(package.parent).with_suffix("").parts))
            for example in doctest.DocTestFinder().find(
                module, extraglobs={"np": np, "ks": kbrl_stats}
            ):
                runner.run(example)
    assert (runner.failures, runner.tries > 0) == (0, True)
