import json
import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from kbrl_stats.diagnostics.findings import Check, Claim, Control, Finding
from kbrl_stats.diagnostics.montecarlo import exact, proportion
from kbrl_stats.diagnostics.verdicts import judge, weigh
from kbrl_stats.experiments.assertions import Normal

GOOD_CONTROL = Control("far out", (exact("x", 2, high=1),), "contradicted")


def finding(*checks, claim="claim", controls=(GOOD_CONTROL,), doubts=()):
    return Finding(Claim(claim, "Title", "Source", "Statement"), checks, controls, doubts=doubts)


def share(hits, trials):
    return proportion(np.arange(trials) < hits)


def near(estimate, se=0.1, **options):
    return Check("x", estimate, se, -1, 1, **options)


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        (near(0), "supported"),
        (near(0, se=1), "inconclusive"),
        (near(1.1), "inconclusive"),
        (near(1.3), "contradicted"),
        (near(-1.3), "contradicted"),
        (near(1.3, dof=2), "inconclusive"),
        (near(1.3, slack=0.2), "inconclusive"),
        (near(0, slack=0.9), "inconclusive"),
        (near(math.nan), "inconclusive"),
        (near(0, se=math.nan), "inconclusive"),
        (near(1, se=None), "supported"),
        (near(1 + 1e-12, se=None), "contradicted"),
        (near(math.inf, se=None), "contradicted"),
        (near(math.nan, se=None), "inconclusive"),
        (share(0, 20).check("p", high=0.05), "inconclusive"),
        (share(0, 100).check("p", high=0.05), "supported"),
        (share(100, 100).check("p", low=0.9, high=1), "supported"),
        (share(0, 100).check("p", high=0), "inconclusive"),
        (share(1, 100).check("p", high=0), "contradicted"),
    ],
)
def test_one_check(check, verdict):
    assert judge([finding(check)])[0].verdict == verdict


def test_a_proportion_has_the_exact_binomial_interval():
    (evidence,) = weigh([[share(7, 40).check("p", high=0.5)]])
    assert evidence.checks[0].interval == pytest.approx(stats.binomtest(7, 40).proportion_ci())


def test_holm_steps_down_and_stops():
    def verdicts(*p_values):
        tests = [[Check("x", stats.norm.isf(p / 2), 1, low=0)] for p in p_values]
        return [evidence.verdict[0] for evidence in weigh(tests)]

    assert verdicts(0.04, 0.01, 0.02) == ["s", "s", "s"]
    assert verdicts(0.04, 0.01, 0.03) == ["i", "s", "i"]


def test_adjusted_p_values_agree_with_statsmodels():
    z = np.random.default_rng(0).normal(2, size=25)
    found = [evidence.p_value for evidence in weigh([[Check("x", x, 1, low=0)] for x in z])]
    assert found == pytest.approx(multipletests(2 * stats.norm.sf(abs(z)), method="holm")[1])


def test_many_checks_make_contradiction_harder_but_not_support():
    assert weigh([[near(0.79)] * 20])[0].verdict == "supported"
    assert weigh([[near(1.21)]])[0].verdict == "contradicted"
    assert weigh([[near(1.21), *[near(0)] * 19]])[0].verdict == "inconclusive"


def test_wrong_verdicts_are_rare_when_every_truth_is_on_its_margin():
    reports = np.random.default_rng(0).normal(size=(300, 10))
    decided = [
        any(
            e.verdict != "inconclusive" for e in weigh([[Check("x", z, 1, high=0)] for z in report])
        )
        for report in reports
    ]
    assert 0.01 < np.mean(decided) < 0.09


def test_findings_on_one_claim_are_pooled():
    first, other = judge([finding(near(0)), finding(near(0), claim="b"), finding(near(5))])
    assert (first.verdict, len(first.controls), other.verdict) == ("contradicted", 2, "supported")


@pytest.mark.parametrize(
    ("control", "doubts", "failed"),
    [
        (near(1), (), False),
        (near(0), (), True),
        (near(0), ("Coarse.",), False),
        (near(5), ("Coarse.",), False),
    ],
)
def test_doubts_and_controls_withhold_the_verdict(control, doubts, failed):
    controls = (Control("c", (control,), "contradicted"),)
    (judgement,) = judge([finding(near(0), controls=controls, doubts=doubts)])
    assert (judgement.verdict, judgement.control_failed) == ("inconclusive", failed)
    assert judgement.reasons


def test_no_control_or_no_check_gives_no_verdict():
    judgements = judge([finding(near(0), controls=()), finding(claim="empty")])
    assert [j.verdict for j in judgements] == ["inconclusive"] * 2
    assert judge([]) == ()


def test_the_json_form_is_strict_and_nests_controls():
    (judgement,) = judge([finding(near(math.nan), Check("y", np.float32(1), np.float64(0.1)))])
    record = json.loads(json.dumps(judgement.to_json(), allow_nan=False))
    assert (record["claim"], record["verdict"]) == ("claim", "inconclusive")
    assert record["controls"][0]["verdict"] == "contradicted"


checks = st.one_of(
    st.builds(
        near,
        st.floats(-2, 2),
        st.floats(0.01, 0.5),
        dof=st.integers(2, 99),
        slack=st.floats(0, 0.1),
    ),
    st.integers(0, 60).map(lambda hits: share(hits, 60).check("p", low=0.2, high=0.8, slack=0.01)),
    st.builds(near, st.floats(-1.2, 1.2), st.none()),
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.lists(checks, min_size=1, max_size=3), min_size=1, max_size=5))
def test_the_intervals_decide_exactly_when_the_adjusted_p_value_does(tests):
    for evidence in weigh(tests):
        assert (evidence.verdict != "inconclusive") == (evidence.p_value <= 0.05)


@pytest.mark.parametrize(
    ("check", "remedy"),
    [
        (Check("q", 0.85, 0.1, high=1), "about 250 more replicates."),  # ((1.96 + 0.84)/1.5)²
        (Check("q", 0.999, 0.1, high=1), "or many more if the truth is as near the edge"),
        (share(0, 100).check("q", high=0), "more replicates"),
        (Check("q", 0.5, 0.01, high=1, slack=0.6), "a finer reference"),
        (Check("q", 0.5, None, high=1, slack=0.6), "a finer reference"),
        (Check("q", float("nan"), 0.1, high=1), "missing, infinite or all the same"),
    ],
)
def test_an_inconclusive_verdict_names_its_remedy(check, remedy):
    control = Control("c", (Check("q", 5, None, high=1),), "contradicted")
    (judgement,) = judge([Finding(Claim("a", "", "", ""), (check,), (control,), replicates=100)])
    assert (judgement.verdict, judgement.resolution) == ("inconclusive", "")
    assert remedy in judgement.reasons[0]


@pytest.mark.parametrize("replicates", [20, 400])
def test_a_normal_law_is_said_to_need_about_the_replicates_that_support_it(replicates):
    rng = np.random.default_rng(0)

    def judged(size):
        checks = Normal("e", rng.normal(size=size)).checks()
        claim = Claim("a", "", "", "")
        return judge([Finding(claim, checks, (GOOD_CONTROL,), replicates=size)])[0]

    said = [re.search(r"([\d,]+) more", judged(replicates).reasons[0])[1] for _ in range(41)]
    needed = replicates + int(np.median([int(more.replace(",", "")) for more in said]))
    enough, half = (
        np.mean([judged(size).verdict == "supported" for _ in range(40)])
        for size in (needed, needed // 2)
    )
    assert half < 0.7 < enough


def test_a_fault_of_the_stated_size_turns_a_supported_verdict():
    def judged(estimate):
        control = Control("c", (Check("q", 5, None, high=1),), "contradicted")
        return judge(
            [Finding(Claim("a", "", "", ""), (Check("q", estimate, 0.1, high=1),), (control,))]
        )[0]

    assert "by 0.3 would have withheld support, and one of about 0.7" in judged(0.5).resolution
    verdicts = [judged(0.5 + fault).verdict for fault in (0.29, 0.31, 0.69, 0.71)]
    assert verdicts == ["supported", "inconclusive", "inconclusive", "contradicted"]
