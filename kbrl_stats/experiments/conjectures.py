"""Users' own claims about the rows of any study: each gets its verdict, a control and a figure."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Chart, Claim, Finding
from kbrl_stats.diagnostics.limits import holds_from
from kbrl_stats.diagnostics.montecarlo import Estimate, mean
from kbrl_stats.diagnostics.normality import qq_layers
from kbrl_stats.diagnostics.numbers import plain
from kbrl_stats.experiments.assertions import (
    Always,
    Assertion,
    Mean,
    Normal,
    Probability,
    Rate,
    control,
    finding,
)
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.exhibits import SAMPLES, noted
from kbrl_stats.experiments.outcomes import Outcome, Outcomes

_CONFIDENCE = 0.95
_MOST_CATEGORIES = 12  # in one panel
#: An output that is negative in none of this many replicates is taken to be a size.
_SHOWS_ITS_SIGN = 10


@dataclass(frozen=True, kw_only=True)
class Conjecture:
    """A [[claim]] of a study, checked and reduced to plain data.

    Attributes
    ----------
    within : the margin; None is an open end
    departures : a normal law's margins, where they are not the usual ones
    where, cells : what it selects, in words, and the numbers of those cells
    rows : values of output columns that select among a replicate's rows
    against, predictions : a column to divide the mean by, or else a number for each of `cells`
    """

    id: str
    type: str
    measure: str
    statement: str = ""
    within: tuple[float | None, float | None] = (None, None)
    departures: dict[str, float] = field(default_factory=dict)
    standard: bool = False
    where: str = ""
    cells: tuple[int, ...] = ()
    rows: dict[str, Any] = field(default_factory=dict)
    against: str = ""
    predictions: tuple[float, ...] = ()

    @property
    def columns(self) -> list[str]:
        """The outputs that it reads."""
        return [self.measure, *filter(None, [self.against]), *self.rows]

    @property
    def margin(self) -> dict[str, Any]:
        low, high = self.within
        return {
            "low": -math.inf if low is None else low,
            "high": math.inf if high is None else high,
        }

    @property
    def quantity(self) -> str:
        """What must lie within the margin."""
        ratio = self.type == "mean" and (self.against or self.predictions)
        over = f" over {self.against or 'its prediction'}" if ratio else ""
        return TYPES[self.type].quantity.format(self.measure) + over

    @property
    def claim(self) -> Claim:
        low, high = (None if end is None else plain(end, 6) for end in self.within)
        ends = f"at most {high}" if low is None else f"between {low} and {high}"
        title = f"{self.quantity} is {f'at least {low}' if high is None else ends}"
        if self.type == "normal":
            title = f"{self.quantity} is {'standard ' * self.standard}normal"
        title += f", where {self.where}" if self.where else ""
        # A statement is read as mathematics between dollar signs, and a column's name is not.
        statement = self.statement or title.replace("$", r"\$") + "."
        return Claim(self.id, title, "This study's own claim", statement)

    def chosen(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Those of a cell's rows that `where` selects; none if they lack a column."""
        if not all(column in rows for column in self.columns):
            return pd.DataFrame(columns=list({"replicate", *self.columns}))
        for column, wanted in self.rows.items():
            rows = rows[rows[column].isin(wanted if isinstance(wanted, list) else [wanted])]
        return rows

    def misfit(self, chosen: pd.DataFrame) -> str:
        """Why no number of rows like these could bear on the claim; empty if they could."""
        if not len(chosen):
            return f"no row has {self.measure} and meets `where`. Change `where`."
        for column in filter(None, [self.measure, self.against]):
            if not is_numeric_dtype(chosen[column].dropna().infer_objects()):
                return f"{column} is not a number. Use a measure that is."
        if self.type == "probability" and not chosen[self.measure].dropna().isin([0, 1]).all():
            return f"{self.measure} is not true or false. Use a measure that is, or the type mean."
        if self.type in ("probability", "normal") and chosen["replicate"].duplicated().any():
            return "a replicate has several rows. Choose one of them with `where`."
        return ""


def judged(conjecture: Conjecture, experiment: Experiment, study: Mapping[int, Outcome]) -> Finding:
    """The evidence on a conjecture, from the outcomes of a study's cells, by their numbers."""
    predictions = dict(zip(conjecture.cells, conjecture.predictions, strict=False))
    if not all(cell in study for cell in conjecture.cells):
        failed = "Every replicate failed in a cell that the claim selects. Mend that error first."
        return finding(conjecture.claim, [], [], doubts=[failed])
    cells = Outcomes.of(
        replace(study[cell], rows=conjecture.chosen(study[cell].rows)) for cell in conjecture.cells
    )
    found = ((one.name, conjecture.misfit(one.rows) or _doubt(conjecture, one)) for one in cells)
    if doubts := [f"At {name}, {doubt}" for name, doubt in found if doubt]:
        return finding(conjecture.claim, [], [], doubts=doubts[:3])
    outcomes = Outcomes(
        _as_values(conjecture, experiment, study[cell], one, predictions.get(cell, 1.0))
        for cell, one in zip(conjecture.cells, cells, strict=True)
    )
    kind = TYPES[conjecture.type]
    evidence = kind.evidence(conjecture, outcomes)
    altered = control(kind.control, [each.falsified() for each in evidence.asserted])
    result = finding(
        conjecture.claim,
        evidence.asserted,
        [altered],
        charts=[replace(evidence.chart, name=conjecture.id)],
        remarks=evidence.remarks,
    )
    return replace(result, resolution=evidence.resolution)


def _as_values(
    conjecture: Conjecture,
    experiment: Experiment,
    whole: Outcome,
    chosen: Outcome,
    prediction: float,
) -> Outcome:
    """The chosen rows, as `value` and `against`, the slack of each, and their ratio's `least`."""
    rows, against = chosen.rows, conjecture.against

    def is_size(column: str) -> bool:
        seen = rows["replicate"].nunique() >= _SHOWS_ITS_SIGN and (rows[column] >= 0).all()
        return column in experiment.never_negative or bool(seen)

    positive = is_size(conjecture.measure) and (is_size(against) if against else prediction > 0)
    columns = {
        "replicate": rows["replicate"],
        "value": rows[conjecture.measure].astype(float),
        "against": rows[against].astype(float) if against else prediction,
        "slack": experiment.slack(whole, conjecture.measure),
        "against_slack": experiment.slack(whole, against) if against else 0.0,
        "least": 0.0 if positive else -math.inf,
    }
    return replace(chosen, rows=pd.DataFrame(columns))


def _doubt(conjecture: Conjecture, chosen: Outcome) -> str:
    """Why the values that were drawn cannot bear on the claim; empty if they can."""
    measure, against = conjecture.measure, conjecture.against
    rows = chosen.rows[list(dict.fromkeys(filter(None, [measure, against])))].astype(float)
    for column, values in rows.items():
        usable = values.notna() if conjecture.type == "always" else np.isfinite(values)
        if not usable.all():
            return (
                f"{column} is not a finite number in {(~usable).sum():,} of {len(rows):,} rows. "
                "Mend the measure, or leave the cell out with `where`."
            )
    means = rows.groupby(chosen.rows["replicate"]).mean()
    if conjecture.type == "rate" and not means[measure].mean() > 0:
        return f"the mean of {measure} is not positive, so it has no rate. Measure its size."
    if conjecture.type == "mean" and len(means) > 1 and means.nunique().max() == 1:
        return (
            f"{measure} is the same in every replicate, so a rare departure could give it any "
            "mean. Run more replicates, or use the type always or probability."
        )
    if against and np.prod(mean(means[against]).interval()) <= 0:
        return (
            f"the mean of {against} is {mean(means[against])} and may be 0, so the ratio may be "
            "anything. Run more replicates, or state the claim of a difference."
        )
    return ""


class _Evidence(NamedTuple):
    asserted: Sequence[Assertion]
    chart: Chart
    remarks: Sequence[str] = ()
    resolution: str = ""


def _per_replicate(outcome: Outcome) -> Outcome:
    """Replicates are the independent units, so each one's rows are averaged."""
    return replace(outcome, rows=outcome.rows.groupby("replicate", as_index=False).mean())


def _rate(conjecture: Conjecture, outcomes: Outcomes) -> _Evidence:
    rates, layers = [], []
    for family in Outcomes(map(_per_replicate, outcomes)).along("samples"):
        values = (one.rows["value"] for one in family)
        samples, means = family.samples, Estimate.stacked(mean(own).skewed(own) for own in values)
        quantity, errors = noted(conjecture.quantity, family.name), family.mean("slack").estimate
        rates.append(Rate(quantity, samples, means, errors, **conjecture.margin))
        layers.append(measured(samples, means, series="measured", panel=family.name))
        for slope in (end for end in conjecture.within if end is not None):
            edge = means.estimate[0] * (samples / samples[0]) ** slope
            layers.append(
                layer("dashed", samples, edge, series=f"slope {plain(slope)}", panel=family.name)
            )
    caption = f"The mean of {conjecture.measure}, with 95% intervals, and the margin's slopes."
    labels: Any = {"x_label": SAMPLES, "y_label": f"Mean of {conjecture.measure}"}
    return _Evidence(rates, chart("", caption, *layers, **labels, log_x=True, log_y=True))


def _mean(conjecture: Conjecture, outcomes: Outcomes) -> _Evidence:
    means: list[Mean | Probability] = []
    for one in map(_per_replicate, outcomes):
        values, against = one.rows["value"], one.rows["against"]
        below, moved = abs(against.mean()) or 1.0, one.rows["against_slack"].mean()
        # The reference's error may move both the numerator and the denominator.
        above = one.rows["slack"].mean() + moved * abs(values.mean()) / below
        slack = above / (below - moved) if below > moved else math.inf
        quantity, least = noted(conjecture.quantity, one.name), one.rows["least"].min()
        if values.isin([0, 1]).all() and (against == 1).all() and not slack:
            means.append(Probability(quantity, values, **conjecture.margin))  # its law is known
        else:
            means.append(Mean(quantity, values, against, least, slack=slack, **conjecture.margin))
    return _Evidence(means, _by_cell(conjecture, outcomes, *_with_intervals(means)))


def _probability(conjecture: Conjecture, outcomes: Outcomes) -> _Evidence:
    shares = [
        Probability(noted(conjecture.quantity, one.name), one.rows["value"], **conjecture.margin)
        for one in outcomes
    ]
    return _Evidence(shares, _by_cell(conjecture, outcomes, *_with_intervals(shares)))


def _always(conjecture: Conjecture, outcomes: Outcomes) -> _Evidence:
    # With two ends, the value nearest to one says nothing of how near the other is.
    low, high = conjecture.within
    has_two = None not in (low, high) and low != high
    extremes = {", at its least": np.min, ", at its most": np.max} if has_two else {"": np.asarray}
    bounds = [
        Always(
            noted(conjecture.quantity + which, one.name),
            extreme(one.rows["value"]),
            slack=one.rows["slack"].max(),
            **conjecture.margin,
        )
        for one in outcomes
        for which, extreme in extremes.items()
    ]
    ranges = np.array([one.rows["value"].agg(["median", "min", "max"]) for one in outcomes])
    fewest = min(one.rows["replicate"].nunique() for one in outcomes)
    excluded = -math.expm1(math.log(1 - _CONFIDENCE) / fewest)
    resolution = (
        f"No violation in {fewest:,} replicates of a cell excludes, with {_CONFIDENCE:.0%} "
        f"confidence, a rate of violations there above {100 * excluded:.2g}%. Rarer ones could "
        "go unseen."
    )
    figure = _by_cell(conjecture, outcomes, ranges, "The median and the whole range")
    return _Evidence(bounds, figure, resolution=resolution)


def _normal(conjecture: Conjecture, outcomes: Outcomes) -> _Evidence:
    def law(one: Outcome) -> Normal:
        subject, values = f"{conjecture.measure} at {one.name}", one.rows["value"].to_numpy()
        return Normal(subject, values, standard=conjecture.standard, **conjecture.departures)

    families = outcomes.along("samples")
    # Many short episodes and few long ones may tie.
    largest = [
        one for family in families for one in family if one.cell.samples == family[-1].cell.samples
    ]
    plots = [
        qq_layers(one.rows["value"], standardise=not conjecture.standard, panel=one.name)
        for one in largest
    ]
    caption = (
        f"A normal QQ plot of {conjecture.measure}{', standardised' * (not conjecture.standard)}."
    )
    figure = chart("", caption, *plots, x_label="Normal quantile", y_label="Measured quantile")
    remarks = [
        noted(holds_from(family.samples, [law(one).checks() for one in family]), family.name)
        for family in families
        if len(family) > 1
    ]
    return _Evidence([law(one) for one in largest], figure, remarks)


def _with_intervals(asserted: Sequence[Mean | Probability]) -> tuple[Any, str]:
    rows = [(one.found.estimate, *one.found.interval()) for one in asserted]
    return np.array(rows), "The estimate and its 95% interval"


def _by_cell(conjecture: Conjecture, outcomes: Outcomes, numbers: Any, shown: str) -> Chart:
    """`numbers` holds a point and its range for each cell. Lines mark the margin."""
    point, low, high = numbers.T
    panels = np.arange(len(outcomes)) // _MOST_CATEGORIES + 1
    titles = [f"Cells, part {panel}" if panels[-1] > 1 else "" for panel in panels]
    cells = layer("points", point, [o.name for o in outcomes], x_low=low, x_high=high, panel=titles)
    edges = layer("vline", [end for end in conjecture.within if end is not None], series="margin")
    caption = f"{shown} in each cell, against the margin."
    return chart("", caption, cells, edges, x_label=conjecture.quantity, y_label="")


class _Type(NamedTuple):
    quantity: str
    evidence: Callable[[Conjecture, Outcomes], _Evidence]
    control: str


TYPES = {
    "rate": _Type(
        "The slope of log mean {} on log m", _rate, "The same rows, tilted by a power of m"
    ),
    "mean": _Type("The mean of {}", _mean, "The same rows, shifted past the margin"),
    "probability": _Type("The chance of {}", _probability, "The same rows, with most reversed"),
    "always": _Type("In every replicate, {}", _always, "The same rows, with one past the margin"),
    "normal": _Type("The law of {}", _normal, "The same rows, cut at their top tenth"),
}
