"""The validation page, on invented findings whose verdicts the tests choose."""

import re
from dataclasses import replace

import pytest

from kbrl_stats.diagnostics.charts import chart, layer
from kbrl_stats.diagnostics.findings import Check, Control
from kbrl_stats.diagnostics.verdicts import judge
from kbrl_stats.experiments.assertions import finding
from kbrl_stats.experiments.munos_szepesvari.claims import KERNEL_NORM
from kbrl_stats.experiments.ormoneit_sen import claims
from kbrl_stats.report import markdown
from kbrl_stats.report.blocks import Contents, Entry, Figure, Heading
from kbrl_stats.report.document import Report, Section
from kbrl_stats.report.html import write_html
from kbrl_stats.report.outline import outline
from kbrl_stats.study.background import SOURCES
from kbrl_stats.study.highlights import abstract, highlights

ESTIMATES = {"supported": 0.0, "contradicted": 2.0, "inconclusive": 1.0}
CONTROL = Control("planted", (Check("Planted", 5.0, None, high=1),), "contradicted")


def found(claim, verdict, remark="", figure=""):
    check = Check("Error", ESTIMATES[verdict], 0.01, high=1)
    drawn = chart(figure, claim.id, layer("points", [1], [1]), x_label="x", y_label="y")
    remarks = [remark or f"Numbers on {claim.id}."]
    return finding(claim, check, [CONTROL], charts=[drawn] * bool(figure), remarks=remarks)


def validation(studies, only=()):
    sections = {
        name: Section(name=name, title=name, findings=tuple(own)) for name, own in studies.items()
    }
    every = [one for own in studies.values() for one in own]
    judgements = judge(one for one in every if not only or one.claim.id in only)
    return Report(
        title="Validation",
        sections=tuple(sections.values()),
        judgements=judgements,
        answer=(abstract(judgements),),
        highlights=tuple(highlights(sections, dict.fromkeys(sections, "Design."), judgements)),
        sources=SOURCES,
    )


@pytest.fixture(scope="module")
def whole():
    return validation(
        {
            "max-bias": [
                found(claims.THEOREM_5, "supported", figure="max-bias-accuracy"),
                found(claims.THEOREM_5_AS_PRINTED, "contradicted", figure="max-bias-formulas"),
            ],
            "others": [
                found(claims.AVERAGE_UNIQUE, "supported"),
                found(claims.THEOREM_4, "inconclusive"),
                found(claims.THEOREM_4_UNIFORM, "contradicted"),
                found(claims.THEOREM_3_OPTIMALITY, "contradicted"),
                found(KERNEL_NORM, "supported"),
            ],
        }
    )


@pytest.mark.parametrize(
    ("verdict", "sentence"),
    [
        ("supported", "One backup tends to a Gaussian process. Numbers on lemma-1."),
        ("contradicted", "One backup does not tend to the predicted Gaussian process. Numbers"),
        ("inconclusive", "It is undecided whether one backup tends to a Gaussian process. “Error”"),
    ],
)
def test_the_opening_follows_the_verdict(verdict, sentence):
    (result,) = validation({"gaussian-limit": [found(claims.LEMMA_1, verdict)]}).highlights
    assert result.answer.startswith(sentence)


def test_the_opening_says_nothing_of_a_claim_that_was_not_asked_for():
    studies = {
        "rates": [found(claims.LEMMA_2, "supported"), found(claims.THEOREM_2, "supported")],
        "max-bias": [
            found(c, "supported") for c in (claims.THEOREM_5, claims.THEOREM_5_AS_PRINTED)
        ],
    }
    report = validation(studies, only=("lemma-2", "theorem-5"))
    (result,) = report.highlights
    assert result.claims == ("theorem-5",)
    assert "printed" not in " ".join([result.answer, *result.remarks])
    assert report.answer[0].startswith("We tested 2 claims ")
    assert "Both claims drawn from Ormoneit & Sen hold. " in report.answer[0]


def test_a_contradiction_is_told_by_the_study_that_found_it():
    report = validation(
        {
            "gaussian-limit": [found(claims.LEMMA_1, "supported", "All is well.")],
            "another": [found(claims.LEMMA_1, "contradicted", "It is skewed.")],
        }
    )
    assert report.highlights[0].answer.endswith("process. It is skewed.")


def test_a_finding_stored_with_no_gist_is_told_by_its_check():
    stored = replace(found(claims.LEMMA_1, "supported", "A remark on the control."), gist="")
    (result,) = validation({"gaussian-limit": [stored]}).highlights
    assert result.answer.endswith("“Error” is 0.000 ± 0.010, where the claim allows at most 1.")


def test_verdicts_are_grouped_by_source_and_by_meaning(whole):
    shown = outline(whole, rows=10).blocks
    start = next(at for at, b in enumerate(shown) if getattr(b, "anchor", "") == "verdicts")
    listed = [
        b.anchor if isinstance(b, Entry) else b.text.split(",")[0]
        for b in shown[start + 1 :]
        if isinstance(b, Entry | Heading)
    ]
    assert listed[:17] == [
        *("Ormoneit & Sen", "Holds", "theorem-5", "False as stated", "theorem-3-optimality"),
        *("Fails as printed", "theorem-5-as-printed"),
        *("A step in a proof that fails", "theorem-4-uniform", "Undecided", "theorem-4"),
        *("Munos & Szepesvári", "Holds", "kernel-norm-lemma"),
        *("Ormoneit & Glynn", "Holds", "average-unique"),
    ]
    assert "Ormoneit & Sen, 1 holds, 1 is false as stated, 1 is a formula" in whole.answer[0]
    assert "The claim drawn from Munos & Szepesvári holds." in whole.answer[0]
    assert [b.chart.name for b in shown if isinstance(b, Figure)] == ["max-bias-formulas"]
    assert sum(isinstance(block, Contents) for block in shown) == 1


def test_every_link_on_the_page_has_one_target(whole, tmp_path):
    page = write_html(whole, tmp_path).read_text("utf-8")
    ids = re.findall(r' id="(.*?)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'href="#(.*?)"', page)) <= set(ids)
    assert "Slides of a talk" in page


def test_the_markdown_has_a_file_for_each_source_and_no_broken_link(whole, tmp_path):
    markdown.write_markdown(whole, tmp_path)
    pages = {path.name: path.read_text("utf-8") for path in tmp_path.glob("*.md")}
    assert set(pages) == {
        "README.md",
        "ormoneit-sen.md",
        "munos-szepesvari.md",
        "ormoneit-glynn.md",
    }
    assert "(munos-szepesvari.md#kernel-norm-lemma)" in pages["README.md"]
    for name, text in pages.items():
        for file, anchor in re.findall(r"\]\(([\w.-]*)#([\w-]+)\)", text):
            assert f'<a id="{anchor}">' in pages[file or name]
