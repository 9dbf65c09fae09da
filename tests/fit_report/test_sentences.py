"""Each sentence is held against the fit itself, at states that the page did not choose."""

import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kbrl_stats as ks

PUMPS = Path(__file__).parents[2] / "examples" / "pump_log.csv"
NUMBER = r"−?\d[\d,]*(?:\.\d+)?(?:e−?\d+)?"


def numbers(text):
    return [float(n.replace("−", "-").replace(",", "")) for n in re.findall(NUMBER, text)]


def last_place(text):
    return 10.0 ** Decimal(text.replace("−", "-").replace(",", "")).normalize().as_tuple().exponent


def said(appraisal):
    return " ".join(appraisal.findings)


def one_decision(x, gain, rng, allowed=True, bandwidth="auto"):
    """Treating gains `gain` over waiting, and is tried only where it is `allowed`."""
    treated = (rng.random(len(x)) < 0.5) & allowed
    rewards = treated * gain + rng.normal(0, 0.1, len(x))
    data = ks.Transitions(x, np.where(treated, "treat", "wait"), rewards, x, np.ones(len(x), bool))
    return ks.Appraisal(ks.KBRL(0.5, bandwidth).fit(data))


def pumps(sentinel):
    log = pd.read_csv(PUMPS)
    if sentinel:
        log.loc[100, "vibration"] = 9999
    return ks.Appraisal(ks.KBRL(0.95).fit(ks.read_transitions(log)))


def spread_as(transform):
    rng = np.random.default_rng(0)
    u = rng.random(1200)
    return one_decision(transform(u, rng), np.sin(8 * u), rng)


LOGS = {
    "pumps": lambda: pumps(sentinel=False),
    "pumps with a sentinel": lambda: pumps(sentinel=True),
    "skewed": lambda: spread_as(lambda u, _: np.expm1(4 * u)),
    "two sites": lambda: spread_as(lambda u, _: u + 1000 * (u > 0.6)),
    "a code for missing": lambda: spread_as(lambda u, _: np.where(u < 0.01, -999, u)),
    "far from zero": lambda: spread_as(lambda u, _: -1e6 + 50 * u),
    "tiny": lambda: spread_as(lambda u, _: 1e-7 * u),
}


@pytest.fixture(scope="module", params=LOGS)
def appraisal(request):
    return LOGS[request.param]()


def test_a_switch_is_the_fits_own_to_the_digits_shown(appraisal):
    pattern = rf"switches from “(\w+)” to “(\w+)” near \w+ = ({NUMBER})"
    switches = re.findall(pattern, said(appraisal))
    assert switches
    for before, after, text in switches:
        place, unit = numbers(text)[0], last_place(text)
        assert appraisal.fit.policy([place - unit, place + unit]).tolist() == [before, after]


def test_the_ranges_called_clear_are_clear_and_are_all_there_are(appraisal):
    fit = appraisal.fit
    x = np.random.default_rng(1).choice(fit.data.states[:, 0], 500)
    x = x[(x != 9999) & (x != -999)]
    for action, other in (fit.actions, fit.actions[::-1]):
        clause = re.search(rf"“{action}” is clearly better (.*?)(;|\. )", said(appraisal))
        ranges = re.findall(rf"from {NUMBER} to {NUMBER}", clause[1] if clause else "")
        ends = np.reshape([numbers(each) for each in ranges], (-1, 2))
        stated = ((ends[:, 0] <= x[:, None]) & (x[:, None] <= ends[:, 1])).any(axis=1)
        clear = fit.difference_interval(np.r_[x, ends.ravel()], action, other).low > 0
        assert clear[len(x) :].all()
        assert clear[: len(x)][stated].all()
        assert (clear[: len(x)] & ~stated).mean() < 0.03  # ends are rounded inwards


def test_the_shares_are_those_of_all_the_logged_states(appraisal):
    taken = appraisal.fit.policy(appraisal.fit.data.states)
    for action in np.unique(taken):
        assert f"“{action}” at {(taken == action).mean():.1%}" in appraisal.findings[0]


def test_the_predictions_lie_among_the_data(appraisal):
    logged = np.sort(appraisal.fit.data.states[:, 0])
    grid = appraisal.predictions().iloc[:, 0]
    tenths = np.bincount(10 * logged.searchsorted(grid) // (len(logged) + 1), minlength=10)
    assert tenths.min() >= 3


def test_a_policy_that_wanders_among_tied_actions_is_given_no_threshold():
    rng = np.random.default_rng(0)
    x = rng.random(120)
    data = ks.Transitions(x, rng.integers(6, size=120), rng.normal(size=120), x)
    appraisal = ks.Appraisal(ks.KBRL(0, 0.15).fit(data))
    taken = appraisal.fit.policy(np.linspace(x.min(), x.max(), 5000))
    times, *_, actions = numbers(re.search(r"at least .* among \d+", said(appraisal))[0])
    assert actions == len(set(taken))
    assert 4 < times <= np.count_nonzero(np.diff(taken))
    assert "no action is clearly the best" in said(appraisal)
    assert "switches from" not in said(appraisal)


def test_rounding_does_not_close_the_limits_and_one_action_is_not_the_best():
    rng = np.random.default_rng(0)
    x = rng.random(200)
    data = ks.Transitions(x, np.zeros(200, int), 1e6 + rng.normal(size=200), x[::-1])
    text = said(ks.Appraisal(ks.KBRL(0.5, 0.1, horizon=2).fit(data)))
    low, high = numbers(re.search(r"limits \S+ to \S+\)", text)[0])
    assert low < 1.5e6 < high
    assert "clearly" not in text
    assert "first of 2 decisions" in text


def test_an_action_is_not_called_better_where_its_rival_was_never_tried():
    rng = np.random.default_rng(0)
    x = rng.random(2000)
    text = said(one_decision(x, x - 0.7, rng, allowed=x > 0.4, bandwidth=0.1))
    start, end = numbers(re.search(r"“wait” is clearly better from \S+ to \S+;", text)[0])
    assert 0.25 < start < 0.5 < end < 0.7
    assert "“wait” is the only one tried from 0.0" in text


def test_whole_numbers_are_shown_at_whole_numbers():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, 2000)
    appraisal = one_decision(age, (age - 50.5) / 5, rng)
    assert appraisal.predictions().x0.tolist() == list(range(18, 80))
    assert "from “wait” to “treat” between x0 = 50 and 51." in said(appraisal)


def headline(appraisal):
    estimate, _, low, high = numbers(re.search(r"episodes is .*?\)", said(appraisal))[0])
    return estimate, low, high


def test_a_first_state_where_one_action_was_tried_leaves_the_limits_finite():
    rng = np.random.default_rng(0)
    x, actions = np.r_[rng.random(199), 2.0], np.r_[rng.integers(2, size=199), 0]
    rewards = 1 + actions + rng.normal(0, 0.1, 200)
    data = ks.Transitions(x, actions, rewards, x, np.ones(200, bool), np.arange(200))
    appraisal = ks.Appraisal(ks.KBRL(0.9, 0.05).fit(data))
    estimate, low, high = headline(appraisal)
    assert estimate == pytest.approx(appraisal.fit.value(x).mean(), abs=1e-3)
    assert 1.8 < low < 1.995 < high < 2.2
    assert re.search(r"Action 1 was too seldom tried .* 0.5% .* x0 = 2\.", appraisal.cautions[0])


def leading_off_the_data(strays):
    rng, rows = np.random.default_rng(0), np.arange(200)
    x = np.r_[rng.random(200 - strays), np.full(strays, 20.0)]
    rewards = 1 + rows % 2 + rng.normal(0, 0.1, 200)
    data = ks.Transitions(x, rows % 2, rewards, np.full(200, 40.0), x < 20, rows)
    return ks.Appraisal(ks.KBRL(0.5, 0.03).fit(data))


def test_a_stray_widens_the_limits_and_is_counted():
    appraisal = leading_off_the_data(1)
    _, low, high = headline(appraisal)
    assert 1.8 < low < 2 < high < 2.2
    assert re.search(r"0\.\d% fall where the action taken was too seldom tried", said(appraisal))


def test_many_first_states_that_lead_off_the_data_leave_no_limits():
    appraisal = leading_off_the_data(20)
    assert re.search(r"no limits: \d\.\d% of the decisions fall where", said(appraisal))


@pytest.mark.parametrize("dim", [2, 4])
def test_figures_of_two_distant_sites_pass_through_the_data(dim):
    rng = np.random.default_rng(0)
    u = rng.random((1500, dim))
    x = u + 1000 * (np.arange(1500)[:, None] % 2) * (-1) ** np.arange(dim)
    appraisal = one_decision(x, 2 * (u[:, 0] - u[:, 1]), rng)
    charts = {c.name: c.data for part in appraisal.report().sections for c in part.charts}
    assert charts["values"].y.notna().mean() > 0.4
    tiles = charts["policy"].query("panel == 'Where it is clear'").value
    assert min((tiles == "treat").mean(), (tiles == "wait").mean()) > 0.05
    taken = appraisal.fit.policy(x)
    assert f"“treat” at {(taken == 'treat').mean():.1%}" in appraisal.findings[0]
    gain = appraisal.fit.difference_interval(x, "treat", "wait")
    clear = (gain.low > 0) | (gain.high < 0)
    stated = numbers(re.search(r"clearly the best at \d+%", appraisal.findings[0])[0])[0]
    assert stated / 100 == pytest.approx(clear.mean(), abs=0.07)


def test_a_long_tail_is_drawn_by_percentile_with_few_ticks():
    appraisal = LOGS["skewed"]()
    axes = appraisal.figure("advantages").axes[0]
    quartiles = numbers(axes.get_xlabel().partition("quartiles")[2])
    logged = np.quantile(appraisal.fit.data.states, [0.25, 0.5, 0.75])
    assert quartiles == pytest.approx(logged, rel=0.02)
    assert len(axes.get_xticks()) < 10
