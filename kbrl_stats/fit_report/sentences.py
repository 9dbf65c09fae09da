"""Sentences about a fit, each generated from the numbers that it states."""

import math
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.estimators.kbrl import KBRLFit
from kbrl_stats.fit_report.decisions import Decision
from kbrl_stats.fit_report.grid import Axis
from kbrl_stats.fit_report.numerals import action, figure, in_full, percent, share, to_within
from kbrl_stats.fit_report.ranges import (
    CLEAR,
    UNRIVALLED,
    Range,
    evidence_ranges,
    only_axis,
    policy_ranges,
)
from kbrl_stats.fit_report.rule import short_rule
from kbrl_stats.report.wording import counted, in_series

_MOST_SWITCHES = 4
_MOST_NAMED = 3  # actions that get a caution each
_SIZEABLE = 0.03  # share of the logged states, in a range that is more than a flicker


def findings(fit: KBRLFit, decisions: list[Decision], worth: str) -> Iterator[str]:
    """Which action is taken where, how much of that is clear, and what it is `worth`."""
    if fit.given_policy is not None:
        yield "The policy was given, not fitted: all values and limits are those of following it."
    for decision in decisions:
        if fit.estimator.horizon is not None and (len(fit.actions) > 1 or not decision.t):
            yield _introduction(decision)
        if len(fit.actions) > 1:
            yield from _policy(decision)
    yield worth
    if names := np.array(fit.data.state_names)[np.isinf(fit.widths[0])].tolist():
        why = "idle, showing no effect on the values" if fit.bandwidth_choice else "asked"
        yield f"The fit dropped {in_series(names)} as {why}."
    if not fit.pooled:
        yield "The steps behave differently, so the fit pools them only as far as the data allow."
    if fit.copies:
        yield (
            f"The choice of bandwidth and the limits leave out {counted(fit.copies, 'row')} of the "
            "log as mere copies of others."
        )


def _introduction(decision: Decision) -> str:
    horizon = decision.fit.estimator.horizon or 1
    first = f"The first of {counted(horizon, 'decision')}"
    which = f"Decision {decision.t + 1} of {horizon}" if decision.t else first
    if decision.rows.all():
        return f"{which}, at all the logged states:"
    return f"{which}, at the {counted(len(decision.states), 'state')} logged there:"


def _policy(decision: Decision) -> Iterator[str]:
    fit, grid, census = decision.fit, decision.grid, decision.census
    shares = zip(_names(decision), census.share(census.chances), strict=True)
    if census.random.any():
        means = in_series([f"{share(s)} for {a}" for a, s in shares if s])
        yield f"The policy is random. Its mean probability at {_counted(decision)} is {means}."
        return
    taken = in_series([f"{a} at {share(s)}" for a, s in shares if s])
    text = f"Of {_counted(decision)}, the policy takes {taken}."
    if fit.given_policy is None:
        clear = share(np.average(decision.survey.clear[grid.logged], weights=grid.counts), 0)
        checked = grid.counts.sum()
        which = "them" if checked == len(decision.states) else f"the {checked} that were checked"
        text += f" Its action is clearly the best{_among(decision)} at {clear} of {which}."
        if alone := census.share(census.tried.sum(axis=1) == 1):
            text += f" It is the only one tried at {share(alone)} of {_counted(decision)}."
    yield text
    if len(grid.axes) == 1:
        yield from _switches(decision)
        if fit.given_policy is None:
            yield from _evidence(decision)
    else:
        yield from _roughly(decision)


def _names(decision: Decision) -> list[str]:
    return list(map(action, decision.fit.actions))


def _opening(text: str) -> str:
    return text[0].upper() + text[1:]


def _counted(decision: Decision) -> str:
    rows = decision.census.counts.sum()
    return "the logged states" if rows == len(decision.states) else f"{rows:,} logged states"


def _among(decision: Decision) -> str:
    """Words for where an action can be clear though one of its rivals was not tried."""
    tried = decision.survey.tried
    return " of those tried" * (tried.shape[1] > 2 and not tried.all())


def _roughly(decision: Decision) -> Iterator[str]:
    if (rule := short_rule(decision)) is None:
        return
    names = _names(decision)
    parts = [
        f"{names[a]} if {', or if '.join(text for _, text in clauses)}"
        for a, clauses in groupby(rule.clauses, key=lambda clause: clause[0])
    ]
    yield (
        f"Roughly, it takes {'; otherwise '.join([*parts, names[rule.otherwise]])}. This rule "
        f"agrees with the policy at {share(rule.agreement, 0)} of {_counted(decision)}. The "
        "values and limits given are the policy's, not the rule's."
    )


def _switches(decision: Decision) -> Iterator[str]:
    axis, names, ranges = only_axis(decision)[1], _names(decision), policy_ranges(decision)
    codes = dict.fromkeys(each.code for each in ranges)
    if axis.few and len(codes) > 1:
        places = {code: _places(axis, [r for r in ranges if r.code == code]) for code in codes}
        yield f"It takes {'; '.join(f'{names[a]} {at}' for a, at in places.items())}."
        return
    for group in _grouped(ranges):
        first, last = names[group[0][0].code], names[group[-1][1].code]
        start, end = _switch(axis, *group[0])[0], _switch(axis, *group[-1])[1]
        where = f"{axis.name} = {start}"
        where = f"near {where}" if start == end else f"between {where} and {end}"
        if len(group) == 1:
            yield f"It switches from {first} to {last} {where}."
        else:
            actions = len({each.code for switch in group for each in switch})
            among = f", among {actions} actions" * (actions > 2)
            sides = "on either side" if first == last else f"just below that, and {last} just above"
            yield (
                f"It changes its action at least {len(group)} times {where}{among}. "
                f"It takes {first} {sides}."
            )


def _grouped(ranges: list[Range]) -> list[list[tuple[Range, Range]]]:
    """The switches, as the ranges on either side: one by one, or if many, in a few groups."""
    switches = [(a, b) for a, b in pairwise(ranges) if a.code != b.code]
    groups: list[list[tuple[Range, Range]]] = []
    for before, after in switches:
        if not groups or len(switches) <= _MOST_SWITCHES or before.share >= _SIZEABLE:
            groups.append([])
        groups[-1].append((before, after))
    return groups if len(groups) <= _MOST_SWITCHES else [switches]


def _switch(axis: Axis, before: Range, after: Range) -> tuple[str, str]:
    """Its place twice, or the logged values on either side if it lies in a gap."""
    if axis.discrete or after.after_gap:
        return axis.text(before.high), axis.text(after.low)
    # Enough digits to tell it from the switches on either side.
    room = [each.high - each.low for each in (before, after) if each.high > each.low]
    error = min([axis.spacing(after.low) / 10, *room])
    place = in_full(to_within((before.high + after.low) / 2, error))
    return place, place


def _evidence(decision: Decision) -> Iterator[str]:
    axis, names, found = only_axis(decision)[1], _names(decision), evidence_ranges(decision)
    better = "better" if len(names) == 2 else f"the best{_among(decision)}"
    clear = [
        f"{names[a]} is clearly {better} {_places(axis, ranges)}"
        for (a, kind), ranges in found.items()
        if kind == CLEAR
    ]
    others = {a for a, _ in found} - {a for a, kind in found if kind == CLEAR}
    if not clear:
        clear = ["no action is clearly the best anywhere"]
    elif others:
        subject = in_series([names[a] for a in sorted(others)])
        clear.append(f"{subject} {'is' if len(others) == 1 else 'are'} nowhere clearly {better}")
    along = f" and along {axis.name}" * (decision.fit.data.dim > 1 and not axis.few)
    yield f"At the {percent(decision.level)} level{along}, {'; '.join(clear)}."
    for (a, kind), ranges in found.items():
        if kind == UNRIVALLED and (wide := [each for each in ranges if each.share >= _SIZEABLE]):
            yield _opening(f"{names[a]} is the only one tried {_places(axis, wide)}.")


def _places(axis: Axis, ranges: list[Range]) -> str:
    if not axis.few:
        return in_series([_place(axis, each) for each in ranges])
    values = [x for each in ranges for x in axis.values if each.low <= x <= each.high]
    return f"at {axis.name} = {in_series([axis.text(x) for x in values])}"


def _place(axis: Axis, where: Range) -> str:
    """A range with its ends rounded inwards, so that what is said of it holds at them too."""
    if where.low == where.high:
        return f"at {axis.text(where.low)}"
    if axis.discrete:
        return f"from {axis.text(where.low)} to {axis.text(where.high)}"
    width = where.high - where.low
    low = to_within(where.low, min(axis.spacing(where.low), width) / 3, math.ceil)
    high = to_within(where.high, min(axis.spacing(where.high), width) / 3, math.floor)
    return f"from {in_full(low)} to {in_full(high)}"


def _span(decision: Decision, states: Floats) -> str:
    """Where some states lie, if only one coordinate counts."""
    if len(decision.grid.axes) > 1:
        return ""
    k, axis = only_axis(decision)
    x = np.unique(states[:, k])
    if axis.labels or len(x) == 1:
        return f", at {axis.name} = {in_series([axis.text(each) for each in x])}"
    return f", all between {axis.name} = {axis.text(x[0])} and {axis.text(x[-1])}"


def cautions(fit: KBRLFit, decisions: list[Decision]) -> Iterator[str]:
    """What a reader must know before using the numbers."""
    data = fit.data
    if not fit.converged:
        yield f"The solver did not converge: values may be off by {fit.error_bound:.2g}."
    nothing_to_lose = data.rewards[0] == 0 or not data.terminated.any()
    if np.ptp(data.rewards) == 0 and nothing_to_lose and fit.estimator.terminal_reward is None:
        yield (
            f"Every reward in the log is {figure(data.rewards[0])}"
            f"{' and no episode terminates' * (not data.terminated.any())}, so all actions look "
            "alike and no policy is better than another. The limits make no allowance for a reward "
            "or an ending that the log never shows. Log a policy that sometimes reaches a goal."
        )
    for decision in decisions:
        when = f"Decision {decision.t + 1}: " if len(decisions) > 1 else ""
        yield from (when + text for text in _coverage(decision))
    if fit.given_policy is None and not all(each.census.tried.all() for each in decisions):
        yield (
            "The policy, its values and their limits keep to the actions tried near each state. An "
            "action could be worth anything where it was not tried, so a better policy may exist."
        )
    if fit.bandwidth_choice is not None and fit.bandwidth_choice.at_limit:
        yield (
            "The search for a bandwidth ended at its limit, as it does with very few samples or "
            "states, values that hardly vary, or nearly deterministic moves."
        )


def _coverage(decision: Decision) -> Iterator[str]:
    """Where the log has too little to go on, and what the page leaves out."""
    names, census = _names(decision), decision.census

    def at(where: Any) -> str:
        places = _span(decision, census.states[where])
        return f"at {share(census.share(where))} of {_counted(decision)}{places}"

    seldom, lacking = "was too seldom tried to say what it is worth", ~census.tried
    if len(actions := np.flatnonzero(lacking.any(axis=0))) > _MOST_NAMED:
        yield f"Some action {seldom} {at(lacking.any(axis=1))}."
    else:
        yield from (_opening(f"{names[a]} {seldom} {at(lacking[:, a])}.") for a in actions)
    if (blind := (lacking & (census.chances > 0)).any(axis=1)).any():
        yield f"The policy's own action {seldom} {at(blind)}."
    for axis in (decision.grid.axes[k] for k in decision.grid.lines):
        if axis.outliers:
            ends = [axis.text(x) for x in axis.values[[0, -1]]]
            yield (
                f"The figures and ranges leave out {counted(axis.outliers, 'logged state')} whose "
                f"{axis.name} is far outside the others' range of {ends[0]} to {ends[1]}."
            )
