"""The page about a fit, and the files beside it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kbrl_stats import __version__
from kbrl_stats.arguments import choice, count, number, points
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.findings import Table
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.intervals.targets import MeanInterval
from kbrl_stats.estimators.kbrl import KBRLFit
from kbrl_stats.fit_report import sentences, tables
from kbrl_stats.fit_report.answer import Answer
from kbrl_stats.fit_report.assumptions import assumptions
from kbrl_stats.fit_report.charts import Figures, validation
from kbrl_stats.fit_report.decisions import Decision, decisions
from kbrl_stats.fit_report.folder import FIT, PAGE, TITLE, check, predictions_file, writing
from kbrl_stats.inputs.reader import read_states
from kbrl_stats.report.delimited import csv
from kbrl_stats.report.document import Report, Section
from kbrl_stats.report.html import write_html
from kbrl_stats.report.wording import counted

MOST_ACTIONS = 50
_ASSUMED = (
    "Everything here is estimated from the log. The true values are unknown, so the page can show "
    "neither the real bias nor how often its limits cover. The limits assume that values change "
    "smoothly, apart from kinks, and that the logged state holds all that drove the choice of "
    "action and what followed."
)


class Appraisal:
    """What a fit says and how far to trust it: the page and predictions of `kbrl-stats fit`.

    The log cannot say what an action is worth where it was not tried. So the policy, the values
    and the limits here are those of `fit.keeping_to_tried()`, which chooses among the actions
    tried near each state. A fit from `KBRL.evaluate` keeps the policy that it was given.

    Parameters
    ----------
    fit : a fit from `KBRL` or `WindowedKBRL`, with at most 50 actions
    level : the confidence level of every limit
    notes : sentences to add to the findings

    Attributes
    ----------
    fit : the fit that is reported, and that `write` saves
    question, answer : whether the policy is better than the logged behaviour, in sentences
    improvement : the interval behind that answer, from `fit.improvement_interval` over all the
        first states; None if the log gives none
    findings : the policy, where it is clear, and its value, in sentences
    cautions : what a reader must know before using the numbers

    Examples
    --------
    One decision, where treating pays for patients whose marker is above 0.5:

    >>> import numpy as np
    >>> import kbrl_stats as ks
    >>> rng = np.random.default_rng(0)
    >>> marker, treated = rng.random(400), rng.random(400) < 0.5
    >>> rewards = treated * (marker - 0.5) + rng.normal(0, 0.05, 400)
    >>> data = ks.Transitions(marker, np.where(treated, "treat", "wait"), rewards, marker)
    >>> appraisal = ks.Appraisal(ks.KBRL(discount=0).fit(data))
    >>> print(appraisal.answer[0])  # doctest: +ELLIPSIS
    Yes. The policy earns 0.1... more than the logged behaviour (95% limits 0.1... to 0.1...).
    >>> print(appraisal.findings[1])  # doctest: +ELLIPSIS
    It switches from “wait” to “treat” near x0 = 0...
    >>> appraisal.predictions([0.2, 0.8])[["x0", "policy", "policy_is_clear"]]
        x0 policy  policy_is_clear
    0  0.2   wait             True
    1  0.8  treat             True
    """

    def __init__(self, fit: KBRLFit, level: float = 0.95, *, notes: Sequence[str] = ()) -> None:
        if not isinstance(fit, KBRLFit):
            raise InputError(
                f"Appraisal needs a fit from KBRL or WindowedKBRL, not {type(fit).__name__}: its "
                "limits come from KBRL's weights on the transitions. Fit KBRL to the same data."
            )
        count("The number of actions on a page", len(fit.actions), at_most=MOST_ACTIONS)
        self.fit = fit.keeping_to_tried()
        self._level = number("level", level, above=0, below=1)
        self._notes = notes
        self._decisions = decisions(self.fit, self._level)
        self._answer = Answer(self._decisions[0])
        self.question = self._answer.question

    @cached_property
    def answer(self) -> tuple[str, ...]:
        return tuple(self._answer.sentences())

    @property
    def improvement(self) -> MeanInterval | None:
        found = self._answer.improvement
        return None if isinstance(found, InputError) else found

    @cached_property
    def findings(self) -> tuple[str, ...]:
        worth = self._answer.worth_in_words()
        return (*sentences.findings(self.fit, self._decisions, worth), *self._notes)

    @cached_property
    def cautions(self) -> tuple[str, ...]:
        return tuple(sentences.cautions(self.fit, self._decisions))

    def predictions(self, states: ArrayLike | None = None, t: int = 0) -> pd.DataFrame:
        """The policy, values and limits, with a row per state.

        By default the states are a grid over the data, or past two dimensions some logged ones.
        A DataFrame names its columns, and gives categories by their labels; an array gives their
        positions. With a horizon, `t` is the number of decisions already made.
        """
        t = count("t", t, at_least=0, at_most=(self.fit.estimator.horizon or 1) - 1)
        shown = (each for each in self._decisions if each.t == t)
        decision = next(shown, Decision(self.fit, t, self._level))
        gain = self._answer.gain_columns()
        if states is None:
            return tables.predictions(decision.survey, gain, decision.grid.predicted)
        return tables.predictions(decision.at(self._checked(states)), gain)

    def figure(self, name: str) -> Any:
        """One of the page's figures, as a matplotlib figure.

        Their names are "values", "advantages", "support" and "bandwidth"; past one dimension also
        "policy" and "support-map". A random policy always has "policy". Those of a second decision
        end in "-2", and so on.
        """
        from kbrl_stats.report.figures import draw

        charts = {chart.name: chart for part in self.report().sections for chart in part.charts}
        return draw(charts[choice("figure", name, charts)])

    def write(self, folder: str | PathLike[str], states: ArrayLike | None = None) -> Path:
        """Write fit.npz, predictions.csv and index.html, and return the page's path.

        Predictions are made at `states`, if given; each later decision on the page gets a file of
        them too. An earlier fit's files are replaced; if any other would be, nothing is written.
        """
        check(folder := Path(folder))
        report, times = self.report(), [each.t for each in self._decisions]
        texts = {predictions_file(t): csv(self.predictions(states, t)) for t in times}
        with writing(folder) as files:
            self.fit.save(files.path(FIT))
            for name, text in texts.items():
                files.write(name, text)
            return write_html(report, files.path(PAGE).parent)

    def report(self) -> Report:
        """The page's content, before it is written in any format."""
        versions = {"kbrl_stats": __version__}
        return Report(title=TITLE, sections=tuple(self._sections()), provenance=versions)

    def _checked(self, states: ArrayLike) -> Floats:
        data = self.fit.data
        if data.categories and isinstance(states, pd.DataFrame):
            return read_states(states, data.state_names, categories=data.categories)
        if data.categories and np.asarray(states).dtype.kind in "OU":
            raise InputError("To give categories by their labels, put the states in a DataFrame.")
        checked = points("The states", states, data.dim)
        for name, labels in data.categories.items():
            if not np.isin(checked[:, data.state_names.index(name)], range(len(labels))).all():
                raise InputError(
                    f"{name} must hold positions in its categories, from 0 to {len(labels) - 1}. "
                    "To give labels, put the states in a DataFrame."
                )
        return checked

    def _sections(self) -> Iterator[Section]:
        fit = self.fit
        yield Section(name="answer", title=self.question, remarks=self.answer)
        yield Section(
            name="summary", title="Summary", remarks=self.findings, warnings=self.cautions
        )
        figures = [Figures(decision) for decision in self._decisions]
        for decision, drawn in zip(self._decisions, figures, strict=True):
            which = f": decision {decision.t + 1}" * (len(figures) > 1)
            yield Section(
                name=f"policy-{decision.t + 1}" if decision.t else "policy",
                title=f"The policy and its values{which}",
                charts=drawn.policy(),
                tables=tuple(tables.by_state(decision)),
            )
        yield Section(
            name="support",
            title="Where there are data",
            charts=tuple(chart for drawn in figures for chart in drawn.support()),
            tables=(tables.by_action(fit, self._decisions),),
        )
        reading = getattr(fit.data, "reading", None)
        checked = Table("assumptions", "Appendix A.1 of Ormoneit & Sen (2002).", assumptions(fit))
        yield Section(
            name="assumptions", title="Assumptions", remarks=(_ASSUMED,), tables=(checked,)
        )
        yield Section(
            name="fit",
            title="The bandwidth and the fit",
            facts={**_facts(fit), **(reading.facts() if reading else {})},
            charts=tuple(validation(fit)),
        )


def _facts(fit: KBRLFit) -> dict[str, str]:
    """The fit's summary, for a reader. The table of actions has bandwidths in the log's units."""
    facts, ends = fit.summary(), int(fit.data.terminated.sum())
    facts["data"] = f"{counted(len(fit.data), 'transition')}, {ends:,} of them terminal"
    facts["bandwidth"] += ", as a share of each coordinate's range"
    return facts
