import re
from html import unescape

import pandas as pd

from kbrl_stats.diagnostics.findings import Claim, Table
from kbrl_stats.diagnostics.verdicts import judge
from kbrl_stats.report.document import Report, Section
from kbrl_stats.report.html import table_html, verdict_table, write_html
from tests.report.examples import AWKWARD, finding, gallery, report


def page_of(document, folder):
    return write_html(document, folder).read_text(encoding="utf-8")


def test_the_page_is_whole_in_itself_and_starts_with_the_verdicts(tmp_path):
    page = page_of(report(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["index.html"]
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )
    assert set(re.findall(r'href="#(.*?)"', page)) <= set(re.findall(r'id="(.*?)"', page))
    order = [
        "Of 2 claims, 1 holds and 1 is false as stated.",
        "<mfrac>",
        "<img",
        "As printed in our copy",
        "Aims",
        "kbrl-stats run",
    ]
    assert sorted(order, key=page.index) == order
    assert "0.1235 ± 0.0046" in page
    assert "3 errors" in page


def test_users_text_stays_text(tmp_path):
    document = report(AWKWARD)
    fragments = verdict_table(document.judgements), table_html(pd.DataFrame({AWKWARD: [AWKWARD]}))
    for page in page_of(document, tmp_path), *fragments:
        assert "<script" not in page
        assert AWKWARD in unescape(page)


def test_a_page_with_no_claims_has_no_verdicts_and_folds_long_tables(tmp_path):
    long = Table("long", "Many rows.", pd.DataFrame({"row": range(5000)}))
    section = Section(name="a", title="Fit", warnings=("Few data.",), tables=(long,))
    page = page_of(Report(title="A fit", sections=(section,)), tmp_path)
    assert "Verdict" not in page
    assert all(text in page for text in ("Few data.", "<details>", "first 300 of 5,000 rows"))


def test_a_chart_given_twice_is_drawn_once(tmp_path):
    page = page_of(report(charts=(gallery()[1], gallery()[1])), tmp_path)
    assert page.count("<img") == 1
    assert ">Figure 1</a>" in page


def test_a_claims_figures_follow_the_study_that_drew_them(tmp_path):
    claim = Claim("mean", "The mean", "p. 1", "$a$")
    findings = [finding(claim, 1.0, (drawn,)) for drawn in gallery()[:2]]
    sections = tuple(
        Section(name=name, title=name, findings=(own,))
        for name, own in zip(("first", "second"), findings, strict=True)
    )
    page = page_of(Report(title="Two", sections=sections, judgements=judge(findings)), tmp_path)
    assert re.findall('href="#s-first"|href="#s-second"|<img', page)[-4:] == [
        'href="#s-first"',
        "<img",
        'href="#s-second"',
        "<img",
    ]


def test_our_symbols_are_typeset_and_users_labels_are_not():
    page = table_html(pd.DataFrame({"b": ["0.6·m^(−1/6)", "m·b^d of Q_b", "a^b x_b", "2·m^-0.25"]}))
    assert all(
        t in page
        for t in (
            "m<sup>−1/6</sup>",
            "m<sup>−0.25</sup>",
            "b<sup>d</sup> of Q<sub>b</sub>",
            "a^b x_b",
        )
    )
