"""Whether the policy is better than what was done in the log, and what it is worth."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.intervals.targets import MeanInterval
from kbrl_stats.fit_report.decisions import Decision
from kbrl_stats.fit_report.numerals import (
    action,
    estimate_with_limits,
    figure,
    percent,
    rounded,
    share,
)
from kbrl_stats.report.wording import counted

_MOSTLY = 0.5  # of the logged states
_FEWEST_STARTS = 10
_UNTRIED = "where the action taken was too seldom tried"


@dataclass(frozen=True, eq=False)
class Answer:
    """From the first `decision` on. An interval that cannot be made is the error that says why."""

    decision: Decision

    @property
    def question(self) -> str:
        which = "fitted" if self.decision.fit.given_policy is None else "given"
        return f"Is the {which} policy better than what was done in the log?"

    @cached_property
    def improvement(self) -> MeanInterval | InputError:
        fit = self.decision.fit
        if len(fit.actions) == 1:
            return InputError(f"It has only {action(fit.actions[0])}, which the policy repeats.")
        try:
            return fit.improvement_interval(self._starts[0], self.decision.level)
        except InputError as error:
            return error

    @cached_property
    def worth(self) -> MeanInterval | InputError:
        """The gain, or the mean value over the first states."""
        fit, level = self.decision.fit, self.decision.level
        try:
            if self.decision.averaged:
                found = fit.gain_interval(level, untried="forbidden")
            else:
                found = fit.mean_value_interval(self._starts[0], level, untried="forbidden")
        except InputError as error:
            return error
        return cast(MeanInterval, found)

    def gain_columns(self) -> dict[str, float]:
        """For the table of predictions; none unless the criterion is the average reward."""
        if not self.decision.averaged:
            return {}
        found, low, high = self.worth, -np.inf, np.inf
        if not isinstance(found, InputError):
            low, high = float(found.low), float(found.high)
        return {"gain": self.decision.fit.gain, "gain_low": low, "gain_high": high}

    def sentences(self) -> Iterator[str]:
        """The verdict, its scale, how it was reached, and what it assumes."""
        if isinstance(found := self.improvement, InputError):
            yield f"The log cannot tell. {found}"
            return
        yield self._verdict(found)
        width = float(found.high - found.low)
        yield self._scale(width)
        yield self._method() + _allowance(found) * bool(np.isfinite(width))
        yield "This assumes that the logged state holds all that drove the choice of action."

    def worth_in_words(self) -> str:
        fit, found = self.decision.fit, self.worth
        what = f"The mean value {self._where('over')} is"
        if self.decision.averaged:
            what = "The policy's gain, its long-run reward per step, is"
        if isinstance(found, InputError):
            estimate = fit.gain if self.decision.averaged else fit.value(self._starts[0]).mean()
            return f"{what} estimated at {figure(estimate)}, with no limits. {found}"
        estimate, low, high = map(float, (found.estimate, found.low, found.high))
        if np.isinf([low, high]).all():
            return f"{what} estimated at {figure(estimate)}, with no limits: {_beyond(found)}."
        text = f"{what} {estimate_with_limits(estimate, low, high, self._limits + ' ')}."
        if fit.given_policy is None and len(fit.actions) > 1:
            text += " This estimate is from the data that chose the policy, so it may flatter it."
        return text + _allowance(found)

    def _verdict(self, found: MeanInterval) -> str:
        estimate, low, high = map(float, (found.estimate, found.low, found.high))
        lead = "The log cannot tell. The policy's lead over the logged behaviour is estimated at"
        if np.isinf(high - low):
            return f"{lead} {rounded(estimate, abs(estimate))}, with no limits: {_beyond(found)}."
        if low > 0 or high < 0:
            word, more = ("Yes", "more") if low > 0 else ("No", "less")
            sizes = abs(estimate), *sorted(np.abs([low, high]))
            size, least, most = (rounded(each, high - low) for each in sizes)
            limits = f"({self._limits} {least} to {most})"
            return f"{word}. The policy earns {size} {more} than the logged behaviour {limits}."
        size, least, most = (rounded(each, high - low) for each in (estimate, low, high))
        text = f"{lead} {size}, but its {self._limits} of {least} to {most} include zero."
        census = self.decision.census
        if (alone := census.share(census.tried.sum(axis=1) == 1)) > _MOSTLY:
            text += f" At {share(alone, 0)} of the logged states only one action was tried."
        return text

    def _scale(self, width: float) -> str:
        fit = self.decision.fit
        if self.decision.averaged:
            value, unit = fit.behaviour.gain, "per step in the long run"
        else:
            value = fit.behaviour.value(self._starts[0]).mean()
            unit = f"in {self._reward()}, {self._where('on average from')}"
        about = rounded(value, min(width, abs(value)))
        return f"For scale, the logged behaviour earns about {about} {unit}."

    def _reward(self) -> str:
        fit = self.decision.fit
        discount, horizon = fit.estimator.discount, fit.estimator.horizon
        if discount == 0 or horizon == 1 or fit.data.terminated.all():
            return "one decision"
        reward = "total reward" if discount == 1 else "discounted reward"
        return f"{reward} over {counted(horizon, 'decision')}" if horizon else reward

    def _method(self) -> str:
        fit = self.decision.fit
        if fit.given_policy is not None:
            return "The policy was given, so the whole log judged it."
        plainly = ", without the correction," * (fit.estimator.correction is not None)
        return (
            f"To judge fairly, each half of the log chose a policy{plainly} and the other half "
            "judged it: the answer is for the mean of those two policies."
        )

    def _where(self, over: str) -> str:
        starts, which = self._starts
        return f"{over} the {len(starts):,} {which}" if len(starts) > 1 else "at the first state"

    @property
    def _limits(self) -> str:
        return f"{percent(self.decision.level)} limits"

    @cached_property
    def _starts(self) -> tuple[Floats, str]:
        """All of them, since a sample of them would add an error that the limits leave out."""
        data, horizon = self.decision.fit.data, self.decision.fit.estimator.horizon
        first, which = data.states[:0], ""
        if data.steps is not None and (data.steps == 0).any():
            first, which = data.states[data.steps == 0], "first states of the episodes"
        elif data.episodes is not None:
            first = data.states[np.unique(data.episodes, return_index=True)[1]]
            which = "first logged states of the episodes"
        # Where a long run happens to begin says little, unless a horizon counts from there.
        enough = len(first) >= (1 if horizon else _FEWEST_STARTS)
        return (first, which) if enough else (data.states, "logged states")


def _beyond(found: MeanInterval) -> str:
    return f"{share(found.untried)} of the decisions fall {_UNTRIED} to say what it is worth"


def _allowance(found: MeanInterval) -> str:
    if not found.untried:
        return ""
    return (
        f" Of the decisions, {share(found.untried)} fall {_UNTRIED}. The limits are widened for "
        "them, in proportion to their distance from its data."
    )
