"""The figures of a fit's page, in the user's own units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.diagnostics.charts import chart, layer
from kbrl_stats.diagnostics.findings import Chart
from kbrl_stats.estimators.bandwidth.choice import typical_bandwidth
from kbrl_stats.estimators.kbrl import KBRLFit
from kbrl_stats.fit_report.decisions import Decision
from kbrl_stats.fit_report.grid import Axis
from kbrl_stats.fit_report.numerals import action, percent
from kbrl_stats.fit_report.survey import MOST_DRAWN
from kbrl_stats.report.wording import in_series

_MOST_MAPS = 4
_MOST_HELD = 10  # coordinates whose values a caption gives
_BINS = 40


@dataclass(frozen=True, eq=False)
class Figures:
    """Those of one decision."""

    decision: Decision

    def policy(self) -> tuple[Chart, ...]:
        policy = self._chances() if self.decision.survey.random.any() else self._policy_map()
        return self._named([*policy, *self._advantages(), self._values()])

    def support(self) -> tuple[Chart, ...]:
        return self._named([self._counts(), *self._support_map()])

    def _values(self) -> Chart:
        survey, q = self.decision.survey, self.decision.survey.q
        layers = [
            self._line(axis, a, survey.tried[:, a], q.estimate[:, a], q.low[:, a], q.high[:, a])
            for axis in self.decision.grid.lines
            for a in survey.drawn
        ]
        caption = (
            f"The value of each action, with {self._limits()}. An action is not drawn where it was "
            "too seldom tried nearby."
        )
        label = "Action value Q"
        if self.decision.averaged:
            label = "Relative action value Q"
            caption += " Values are relative: the policy's mean at the logged next states is 0."
        return self._along_lines("values", caption + self._held(1), layers, label)

    def _limits(self) -> str:
        shaded = {not self.decision.grid.axes[k].few for k in self.decision.grid.lines}
        marks = " or ".join("shading" if each else "bars" for each in sorted(shaded))
        return f"{marks} for pointwise {percent(self.decision.level)} limits"

    def _advantages(self) -> Iterator[Chart]:
        survey, layers = self.decision.survey, [layer("hline", y=0.0, series="no difference")]
        base, leads = survey.base, survey.leads
        for axis in self.decision.grid.lines:
            for a, lead in leads.items():
                both = survey.tried[:, a] & survey.tried[:, base]
                layers.append(self._line(axis, a, both, lead.estimate, lead.low, lead.high))
        name = action(survey.fit.actions[base])
        caption = (
            f"Each action's value less that of {name}, where both were tried, with "
            f"{self._limits()}. The two clearly differ where the limits exclude zero."
        )
        if leads:
            yield self._along_lines(
                "advantages", caption + self._held(1), layers, f"Lead over {name}"
            )

    def _chances(self) -> Iterator[Chart]:
        grid, survey = self.decision.grid, self.decision.survey
        layers = [
            self._marks(k, a, grid.states[rows, k], survey.chances[rows, a], "line")
            for k, rows in grid.lines.items()
            for a in survey.drawn
        ]
        caption = "The chance that the given policy takes each action." + self._held(1)
        yield self._along_lines("policy", caption, layers, "Probability")

    def _policy_map(self) -> Iterator[Chart]:
        fit, grid, survey = self.decision.fit, self.decision.grid, self.decision.survey
        if not grid.plane_axes:
            return
        taken, tried = survey.taken[grid.plane], survey.tried[grid.plane].sum(axis=1)
        actions = np.array([_series(fit, a) for a in taken], dtype=object)
        panels, caption = {"The policy's action": actions}, "The policy that was given."
        if fit.given_policy is None:
            cases = [tried == 0, survey.clear[grid.plane], tried == 1]
            words: Any = ["no action tried", actions, "only one action tried"]
            panels["Where it is clear"] = np.select(cases, words, "uncertain")
            caption = "The fitted policy, and where its action is clearly the best of those tried."
        order = tuple(_series(fit, a) for a in dict.fromkeys([*survey.drawn, *np.unique(taken)]))
        yield self._on_plane("policy", caption, panels, order=order)

    def _counts(self) -> Chart:
        decision, layers = self.decision, []
        codes = decision.fit.data.codes[decision.rows]
        for k in decision.grid.lines:
            axis = decision.grid.axes[k]
            starts = axis.ticks(_BINS + 1)
            starts = starts if axis.discrete or len(starts) == 1 else starts[:-1]
            for a in decision.survey.drawn:
                x = decision.states[codes == a, k]
                bins = starts.searchsorted(x[axis.holds(x)], "right") - 1
                counts = np.bincount(bins, minlength=len(starts))
                layers.append(self._marks(k, a, starts, np.where(counts, counts, np.nan), "curve"))
        caption = "Where each action was tried: its samples at each value, or from it to the next."
        caption += " No mark means none."
        return self._along_lines("support", caption, layers, "Samples", log_y=True)

    def _support_map(self) -> Iterator[Chart]:
        fit, grid = self.decision.fit, self.decision.grid
        if grid.plane_axes:
            mass = fit.support(grid.states[grid.plane], self.decision.t).mass
            drawn = self.decision.survey.drawn[:_MOST_MAPS]
            panels = {_series(fit, a): np.log10(1 + mass[:, a]) for a in drawn}
            caption = "The kernel weight of an action's samples near each state."
            caption += _omitted(len(panels), fit)
            yield self._on_plane("support-map", caption, panels, value_label="log₁₀(1 + weight)")

    def _line(self, k: int, a: int, known: Bools, *curves: Floats) -> pd.DataFrame:
        grid = self.decision.grid
        rows = grid.lines[k]
        y, low, high = (np.where(known, curve, np.nan)[rows] for curve in curves)
        return self._marks(k, a, grid.states[rows, k], y, "line", low=low, high=high)

    def _marks(
        self, k: int, a: int, x: Floats, y: Floats, mark: str, **columns: Any
    ) -> pd.DataFrame:
        axes = self.decision.grid.axes
        if len(axes) > 1:
            columns |= {"panel": f"Along {axes[k].name}", "x_label": _label(axes[k])}
        series = _series(self.decision.fit, a)
        mark = "points" if axes[k].few else mark
        return layer(mark, _positions(axes[k], x), y, series=series, **columns)

    def _held(self, free: int) -> str:
        """Where the coordinates that a figure does not vary are."""
        grid = self.decision.grid
        held = [k for k in grid.axes if free == 1 or k not in grid.plane_axes]
        if len(grid.axes) <= free:
            return ""
        values = [f"{grid.axes[k].name} = {grid.axes[k].text(grid.centre[k])}" for k in held]
        values = values[:_MOST_HELD] + ["so on"] * (len(held) > _MOST_HELD)
        return f" Coordinates that a panel does not vary are held at {in_series(values)}."

    def _along_lines(
        self, name: str, caption: str, layers: list[pd.DataFrame], y_label: str, **options: Any
    ) -> Chart:
        fit = self.decision.fit
        order = tuple(_series(fit, a) for a in self.decision.survey.drawn)
        x_label = _label(next(iter(self.decision.grid.axes.values())))
        caption += _omitted(len(order), fit)
        return chart(
            name, caption, *layers, x_label=x_label, y_label=y_label, order=order, **options
        )

    def _on_plane(self, name: str, caption: str, panels: dict[str, Any], **options: Any) -> Chart:
        grid = self.decision.grid
        across, up = (grid.axes[k] for k in grid.plane_axes)
        x, y = grid.states[grid.plane][:, grid.plane_axes].T
        order = np.lexsort([x, -y])  # categories are listed from the top
        x, y = _positions(across, x[order]), _positions(up, y[order])
        layers = [layer("tile", x, y, value=v[order], panel=panel) for panel, v in panels.items()]
        labels = {"x_label": _label(across), "y_label": _label(up)}
        return chart(name, caption + self._held(2), *layers, **labels, **options)

    def _named(self, charts: list[Chart]) -> tuple[Chart, ...]:
        """Captions say which decision they show, and a later one's names do, as values-2."""
        t, horizon = self.decision.t, self.decision.fit.estimator.horizon
        suffix, prefix = f"-{t + 1}" * bool(t), f"Decision {t + 1}. " * bool(horizon)
        return tuple(replace(c, name=c.name + suffix, caption=prefix + c.caption) for c in charts)


def validation(fit: KBRLFit) -> Iterator[Chart]:
    """The error by which the bandwidth was chosen, if it was."""
    choice, kept = fit.bandwidth_choice, np.flatnonzero(np.isfinite(fit.widths[0]))
    if choice is None or not choice.curve or not len(kept):
        return
    curve, layers, k = pd.DataFrame(choice.curve), [], kept[0]
    units, unit = 1.0, "as a share of the range"
    if len(kept) == 1 and (name := fit.data.state_names[k]) not in fit.data.categories:
        units, unit = fit.widths[0, k] / choice.bandwidths[0, k], f"in {name}"
    for a in np.sort(np.argsort(-fit.data.counts, kind="stable")[:MOST_DRAWN]):
        own, panel = curve[curve["action"] == fit.actions[a]], _series(fit, a)
        x, y, margin = own["bandwidth"] * units, own["error"], 1.96 * own["error_se"]
        used = units * typical_bandwidth(choice.bandwidths)[a]
        layers += [
            layer("curve", x, y, low=y - margin, high=y + margin, series="error", panel=panel),
            layer("vline", used, series="bandwidth used", panel=panel),
        ]
    yield chart(
        "bandwidth",
        "Held-out error of the Bellman targets. Bars are 95% limits on its excess over the best. "
        "The bandwidth used also allows for bias that builds up over many steps."
        + _omitted(MOST_DRAWN, fit),
        *layers,
        x_label=f"Bandwidth, {unit}",
        y_label="Held-out squared error",
        log_x=True,
    )


def _series(fit: KBRLFit, a: int) -> str:
    label = fit.actions[a]
    return str(label) if isinstance(label, str) else f"action {label}"


def _omitted(shown: int, fit: KBRLFit) -> str:
    actions = len(fit.actions)
    return f" Only {shown} of the {actions} actions are drawn." if shown < actions else ""


def _positions(axis: Axis, x: Floats) -> Any:
    """Text for a few values, which a chart spaces evenly; else the values or their percentiles."""
    if axis.few:
        return np.array([axis.text(each) for each in x], dtype=object)
    return x if axis.even else np.interp(x, axis.values, np.linspace(0, 100, len(axis.values)))


def _label(axis: Axis) -> str:
    if axis.even or axis.few:
        return axis.name
    quartiles = ", ".join(map(axis.text, axis.ticks(5)[1:-1]))
    return f"Percentile of {axis.name} (quartiles {quartiles})"
