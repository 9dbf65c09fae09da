"""Bias, variance and mean squared error over sample sizes and bandwidths (Section 6).

Each sample is fitted, and the estimate is kept at each *entry*: a state for Ĵ, or a state and an
action for Q̂. Let Q_b be the fixed point that bandwidth b gives with unlimited data, and π_b its
greedy policy. Where the theory describes the fit, the sample is also used to evaluate π_b, which
gives Q̂^π_b. In every replicate the error then splits as

    Q̂ − Q*  =  (Q_b − Q*)  +  (Q̂^π_b − Q_b)  +  (Q̂ − Q̂^π_b)
                 smoothing      finite sample      the maximum

Each part's mean, the variance and the MSE are set beside what `theory.fixed_point` expects, and
`best_bandwidth` finds where the MSE is least. The study gives no verdict.

Under the average reward the gain can be the one entry, and splits in the same way. Nothing is
predicted then but the smoothing bias.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Choice, Count, finite_array
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Design
from kbrl_stats.diagnostics.montecarlo import Estimate, covariance, jackknife, mean
from kbrl_stats.diagnostics.numbers import plain, with_error
from kbrl_stats.diagnostics.performance import performance
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.core.fit import Fit
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import Smoothing, smoothing_of
from kbrl_stats.experiments.evaluation import Evaluation, gain_errors
from kbrl_stats.experiments.exhibits import (
    SAMPLES,
    action_name,
    anchors,
    coordinate,
    noted,
    place,
    table,
)
from kbrl_stats.experiments.general.best_bandwidth import (
    BestSetting,
    Tuning,
    best_table,
    choice,
    optima,
    sentences,
)
from kbrl_stats.experiments.outcomes import Outcome, Outcomes, describe
from kbrl_stats.experiments.weighting import Over, thinned, whereabouts
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.model import chosen
from kbrl_stats.problems.truth import Truth
from kbrl_stats.theory.fixed_point import Predictor
from kbrl_stats.theory.kept import kept, once, smoothing_key
from kbrl_stats.theory.tabulated import Tabulated, coarsened, has_fixed_point
from kbrl_stats.transitions import Transitions

_LEVEL_DRAWS, _LEVEL_STATES = 100_000, 1000
_ERRORS = {"mse": "mean squared error", "variance": "variance", "squared_bias": "squared bias"}
_POLICIES = {"mse": "with the maximum", "mse_policy_fixed": "policy held fixed"}
_PARTS = {
    "bias": "total",
    "smoothing_bias": "smoothing",
    "finite_sample_bias": "finite sample",
    "maximum_bias": "maximum",
    "remaining_bias": "the rest",
}
_CAUSES = {
    "smoothing_bias": "smoothing",
    "finite_sample_bias": "the finite sample",
    "maximum_bias": "the maximum",
    "remaining_bias": "other causes",
}
_HELD = " The predicted variance is that with the policy held fixed"
_NO_SPLIT = (
    "The split in three is for KBRL at a given bandwidth, on uniform starts, with no horizon and, "
    "for a simulator, in at most three dimensions."
)


class Reference(NamedTuple):
    """Q* at the states. `limit` is Q_b there and `q_b` is it anywhere, where they are known.

    `predicted` has the model's value of some measures, at each entry.
    """

    truth: Evaluation
    limit: Evaluation | None = None
    q_b: Tabulated | None = None
    predicted: dict[str, Floats] | None = None


class Decomposition(NamedTuple):
    """A cell's measures, averaged over the entries; and the model's value of some, at each."""

    measures: dict[str, Estimate]
    predicted: dict[str, Floats]

    def expected(self, measure: str) -> float:
        """The predicted average, or NaN."""
        return float(np.mean(self.predicted.get(measure, np.nan)))


@dataclass(frozen=True, kw_only=True)
class BiasVariance(Experiment):
    """Bias in its three parts, variance and MSE over sample sizes and bandwidths.

    If the bandwidth does not vary and one positive parameter of the estimator does, such as
    "estimator.k", the error is followed along that.

    Parameters
    ----------
    target : "value" for Ĵ(x), "q" for every Q̂_a(x), or "gain" under the average reward
    points : about how many states; by default 41, or 121 past one dimension
    over : where they lie, as in the kind "comparison"; by default the box, or where a log goes
    """

    target: Annotated[str, Choice(("value", "q", "gain"))] = "value"
    points: Annotated[int | None, Count(at_least=3, at_most=1000)] = None
    over: Over = None

    average_reward: ClassVar = True
    design: ClassVar = Design(
        "How bias and variance trade off with the bandwidth, and what the maximum adds to that.",
        r"The optimal values at fixed states. With $\pi_b$ the greedy policy of $Q_b$, the bias is "
        r"the sum of smoothing, $Q_b - Q^*$; a finite-sample part, $E[\hat{Q}^{\pi_b}] - Q_b$; and "
        r"the maximum, $E[\hat{Q} - \hat{Q}^{\pi_b}]$, which is never negative, unless the "
        "values are relative to a gain.",
        "Each part of the bias, squared bias, variance and mean squared error, averaged over the "
        "states and pointwise; the best bandwidth, with the maximum and with the policy fixed.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        if self.target == "gain" and not all(cell.problem.averaged for cell in cells):
            raise InputError('target = "gain" needs criterion = "average" under [problem].')

    def slack(self, outcome: Outcome, column: str) -> float:
        if column == "gain_error":
            return outcome.cell.problem.gain_error
        truth, limit, *_ = outcome.prepared
        reference = {"truth": truth, "smoothed": limit}.get(column)
        return 0.0 if reference is None else reference.error

    def prepare(self, cell: Cell) -> Reference:
        problem, smoothing = cell.problem, smoothing_of(cell)
        if self.target == "gain":
            gain = problem.optimal_gain.mapped(lambda _, gains: gains[:, None])
            truth = Evaluation.at(problem.evaluation_points(1), gain)
        else:
            points = self.points or default_points(problem)
            truth = Evaluation.for_cell(cell, points, over=self.over)
        if smoothing is None or not _has_model(problem):
            return Reference(truth)
        key = ("bias-variance", smoothing_key(*smoothing), truth.states.tolist(), cell.samples)
        model = kept(
            problem, key, lambda: _modelled(problem, smoothing, truth.states, cell.samples)
        )
        limit = replace(truth, q=model["limit"], error=float(model["error"]))
        if self.target == "gain":
            limit = replace(truth, q=model["gains"][:1, None], error=float(np.ptp(model["gains"])))
        if "table" not in model:
            return Reference(truth, limit)
        described = "variance" in model and not cell.estimator.correction
        predicted = self._predicted(truth, model) if described else None
        return Reference(truth, limit, Tabulated(problem, model["table"]), predicted)

    def measure(
        self, cell: Cell, data: Transitions, prepared: Reference, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        fit, (truth, limit, q_b, _) = cell.fitted(data, rng), prepared
        estimate = self._entries(self._estimates(fit, truth))
        point, action = np.divmod(np.arange(len(estimate)), len(estimate) // len(truth.states))
        rows = {"point": point, "action": action} if self.target == "q" else {"point": point}
        rows |= {"estimate": estimate, "truth": self._entries(truth.q)}
        solver, reference = fit.error_bound, cell.problem.q.typical_error or truth.error
        if self.target == "gain":
            rows, reference = {"gain": estimate, **rows}, truth.error
        if limit is not None:
            rows["smoothed"] = self._entries(limit.q)
            if q_b is not None:
                held = cell.comparable(cell.estimator.evaluate(data, q_b.greedy), data)
                rows["policy_fixed"] = self._entries(self._estimates(held, truth), limit.q)
                solver += held.error_bound
        return {**rows, "numerical_error": solver + reference, **gain_errors(fit, cell.problem)}

    def _estimates(self, fit: Fit, truth: Evaluation) -> Floats:
        """Laid out as `truth.q`."""
        if self.target == "gain":
            return finite_array("The estimator's gain", [[fit.gain]])
        return finite_array("The estimator's q", fit.q(truth.states))

    def _entries(self, by_action: Floats, greedy_for: Floats | None = None) -> Floats:
        """The target's entries; for the value, those of the action best under `greedy_for`."""
        if self.target == "q":
            return by_action.ravel()
        return chosen(by_action, (by_action if greedy_for is None else greedy_for).argmax(axis=1))

    def analyse(self, outcomes: Outcomes) -> Analysis:
        found = {
            one: Decomposition(_measures(one), one.prepared.predicted or {}) for one in outcomes
        }
        tuning = Tuning.of(outcomes)
        families = outcomes.along("samples", tuning.axis)
        minima, unsaid, charts, answers, splits = [], [], [], [], []
        for number, family in enumerate(families, 1):
            best = optima(family, tuning, _squared_errors)
            shown = best[-1].best["mse"] if best else family[-1]
            minima += best
            unsaid += [one for one in best if one is not best[-1] or "ratio" in one.located]
            at = " and ".join(filter(None, [describe(shown.cell, ["samples"]), tuning.at(shown)]))
            start = f"{choice(best[-1])} At {tuning.at(shown)}" if best else f"At {at}"
            answers.append(noted(f"{start} {_answer(shown, found[shown])}", family.name))
            splits.append(noted(f"At {at} {_split(shown, found[shown])}", family.name))
            for each in (*_curves(family, best, found), *_by_state(shown, found[shown], at)):
                name = f"bias-variance-{each.name}" + (f"-{number}" if family.name else "")
                charts.append(replace(each, name=name, caption=noted(each.caption, family.name)))
        cells = [one for family in families for one in family]
        caption = "Performance at the central state (for Q̂, of the first action)."
        at_centre = table("performance", caption, map(_at_centre, cells))
        return Analysis(
            pd.DataFrame(record for one in cells for record in _records(one, found[one])),
            charts=tuple(charts),
            tables=(best_table(minima), at_centre) if minima else (at_centre,),
            remarks=(
                *answers,
                *sentences(unsaid[::-1]),
                *splits,
                *[_NO_SPLIT] * (not all(one.has("policy_fixed") for one in outcomes)),
                *whereabouts(outcomes.cells, self.over),
            ),
            doubts=tuple(doubt for family in families for doubt in _doubts(family, found)),
        )

    def _predicted(self, truth: Evaluation, model: Mapping[str, Floats]) -> dict[str, Floats]:
        """The finite-sample bias counts as 0."""
        limit, last = model["limit"], model["last_maximum"] if self.target == "value" else 0.0
        maximum = self._entries(model["later_maxima"], limit) + last
        smoothed = self._entries(limit) - self._entries(truth.q)
        bias, variance = smoothed + maximum, self._entries(model["variance"], limit)
        return {
            "bias": bias,
            "maximum_bias": maximum,
            "squared_bias": bias**2,
            "variance": variance,
            "mse": bias**2 + variance,
            "mse_policy_fixed": smoothed**2 + variance,
        }


def default_points(problem: Problem) -> int:
    return 41 if problem.dim == 1 else 121


def _has_model(problem: Problem) -> bool:
    """A simulator may know its Q*, and yet have no reference that is fine enough to give Q_b."""
    if problem.has_simulated_models and problem.dim > 3:
        return False
    try:
        return bool(problem.models)
    except InputError:
        return False


def _modelled(
    problem: Problem, smoothing: Smoothing, states: Floats, samples: int
) -> dict[str, Any]:
    """All that a cell takes from the model. Cells that differ only in m share most of the work."""

    def shared() -> tuple[dict[str, Any], Predictor | None]:
        coarse = coarsened(problem)
        q = coarse.smoothed_q(*smoothing)
        limit = q(states)
        # Of its mean over the states, which is what is reported.
        error = max(
            (np.abs((other(states) - limit).mean(axis=0)).max() for other in q.coarser),
            default=q.error,
        )
        found = {"limit": limit, "error": error}
        if problem.averaged:
            found["limit"] = limit + _level(problem, q)
            found["gains"] = np.array([s.gain for *_, s in coarse.smoothed_solutions(*smoothing)])
        if not has_fixed_point(problem):
            return found, None
        found["table"] = Tabulated.of(problem, q).values
        if problem.averaged:
            return found, None
        predictor = Predictor(coarse.smoothed_solutions(*smoothing)[0], problem.to_unit(states))
        return found, predictor

    found, predictor = once(problem, ("bias-variance", smoothing, states.tobytes()), shared)
    if predictor is None:
        return found
    return {**found, **predictor.bias(samples)._asdict(), "variance": predictor.variance / samples}


def _level(problem: Problem, q: Truth) -> float:
    """What aligns relative values with the true ones, as for a fit to unlimited data."""
    later = problem.sample(
        _LEVEL_DRAWS // problem.actions + 1, np.random.default_rng(0)
    ).next_states
    later = later[thinned(problem.to_unit(later), _LEVEL_STATES)]
    return float(np.mean(problem.value(later) - q(later).max(axis=1)))


def _parts(outcome: Outcome) -> dict[str, Floats]:
    """The error, then terms that add up to it in every replicate; each (replicates, entries)."""
    estimate, truth = outcome.matrix("estimate"), outcome.matrix("truth")
    parts = {"bias": estimate - truth}
    if not outcome.has("smoothed"):
        return parts
    smoothed = outcome.matrix("smoothed")
    parts["smoothing_bias"] = smoothed - truth
    if not outcome.has("policy_fixed"):
        return {**parts, "remaining_bias": estimate - smoothed}
    held = outcome.matrix("policy_fixed")
    return {**parts, "finite_sample_bias": held - smoothed, "maximum_bias": estimate - held}


def _squared_errors(outcome: Outcome) -> pd.DataFrame:
    """Each replicate's mean squared error, indexed by replicate so that cells can be paired."""
    rows, columns = outcome.rows, {"mse": "estimate", "mse_policy_fixed": "policy_fixed"}
    squares = {n: (rows[c] - rows["truth"]) ** 2 for n, c in columns.items() if outcome.has(c)}
    return pd.DataFrame(squares).groupby(rows["replicate"]).mean()


def _measures(outcome: Outcome) -> dict[str, Estimate]:
    """Averages over the entries. Squared bias and variance are unbiased, and sum to the MSE."""
    parts = _parts(outcome)
    found = {name: mean(part.mean(axis=1)) for name, part in parts.items()}
    if "smoothing_bias" in found:
        found["smoothing_bias"] = Estimate(found["smoothing_bias"].estimate, 0.0)
    split = jackknife(_squared_bias_and_variance, parts["bias"])
    found |= {"squared_bias": split[0].within(0), "variance": split[1].within(0)}
    if outcome.has("gain_error"):
        errors = outcome.matrix("gain_error")[:, 0]
        found |= {"gain_bias": mean(errors), "gain_mse": mean(errors**2)}
    squares = _squared_errors(outcome)
    return found | {str(name): mean(errors).within(0) for name, errors in squares.items()}


def _squared_bias_and_variance(errors: Floats) -> tuple[float, float]:
    if len(errors) < 2:
        return np.nan, np.nan
    variance = errors.var(axis=0, ddof=1).mean()
    return (errors**2).mean() - variance, variance


def _numerical_error(outcome: Outcome) -> float:
    """The solver's and the reference's errors together."""
    return float(outcome.rows["numerical_error"].max())


def _first_action(outcome: Outcome) -> slice:
    """One entry for each state."""
    return slice(None, None, outcome.cell.problem.actions if outcome.has("action") else 1)


def _records(outcome: Outcome, found: Decomposition) -> Iterator[dict[str, Any]]:
    error = _numerical_error(outcome)
    for name, estimate in found.measures.items():
        yield outcome.record(name, estimate, predicted=found.expected(name), numerical_error=error)


def _at_centre(outcome: Outcome) -> dict[str, Any]:
    states = outcome.prepared.truth.states
    centre = anchors(states)[1] if len(states) > 1 else 0
    errors = _parts(outcome)["bias"][:, _first_action(outcome)][:, centre]
    rows = performance(errors, 0.0, jackknife=True).iterrows()
    measures = {str(name): Estimate(row["estimate"], row["mcse"]) for name, row in rows}
    return {**outcome.cell.labels, "state": place(outcome.cell.problem, states[centre]), **measures}


def _answer(outcome: Outcome, found: Decomposition) -> str:
    """How large a cell's error is, how much of it is bias, and from what."""
    mse, squared_bias = (found.measures[name].estimate for name in ("mse", "squared_bias"))
    text = f"the root mean squared error is {found.measures['mse'].root()}"
    if not (mse > 0 and np.isfinite(squared_bias)):
        return f"{text}."
    parts = _parts(outcome)
    errors = parts["bias"]
    share = jackknife(lambda rows: _squared_bias_and_variance(rows)[0] / np.mean(rows**2), errors)
    percent = with_error(100 * max(share.estimate, 0.0), 100 * share.mcse)
    text += f". Bias makes {percent}% of its square. The rest is variance"
    common = errors.shape[1] > 1 and errors.mean(axis=1).var() > errors.var(axis=0).mean() / 2
    text += ", mostly from an error that all states share." if common else "."
    sizes = {name: _size(part) for name, part in parts.items() if name in _CAUSES}
    causes = [
        f"{_size_in_words(name, sizes[name])} from {_CAUSES[name]}"
        for name in sorted(sizes, key=lambda name: -sizes[name].estimate)
    ]
    if not causes:
        return text
    at_most = squared_bias + 2 * found.measures["squared_bias"].mcse
    largest, *others = sorted((size.estimate for size in sizes.values()), reverse=True)
    can_cancel = max(largest - sum(others), 0) ** 2 < at_most < largest**2
    cancel = " They partly cancel." if can_cancel else ""
    listed = f"{', '.join(causes[:-1])} and {causes[-1]}"
    return f"{text} At a typical state the parts of the bias are {listed}.{cancel}"


def _size(part: Floats) -> Estimate:
    """The root mean square of a part's mean over the entries, less what noise adds to it."""
    square = jackknife(_squared_bias_and_variance, part)[0]
    # A square is one of its errors above zero when its root is over two of its own.
    shows = square.estimate > np.nan_to_num(square.mcse)
    return square.root() if shows else Estimate(0.0, 0.0)


def _size_in_words(name: str, size: Estimate) -> str:
    if not size.estimate:
        return "none that shows"
    return plain(size.estimate, 2) if name == "smoothing_bias" else str(size)


def _split(outcome: Outcome, found: Decomposition) -> str:
    measures, predicted = found.measures, found.expected("maximum_bias")
    text = f"the mean bias is {measures['bias']}"
    if "maximum_bias" not in measures:
        return f"{text}."
    return (
        f"{text}: {plain(measures['smoothing_bias'].estimate, 3)} from smoothing "
        f"(to within {plain(outcome.prepared.limit.error, 1)}), "
        f"{measures['finite_sample_bias']} from the finite sample, and "
        f"{measures['maximum_bias']} from the maximum"
        + (f", for which the model predicts {predicted:.3g}." if np.isfinite(predicted) else ".")
    )


def _doubts(family: Outcomes, found: Mapping[Outcome, Decomposition]) -> Iterator[str]:
    coarse = family.where(lambda one: not _numerical_error(one) <= found[one].measures["bias"].mcse)
    if coarse:
        exact = coarse[0].prepared.truth.error < _numerical_error(coarse[0]) / 2
        remedy = "Lower tol" if exact else "Raise the problem's reference_cells and reference_draws"
        yield noted(
            f"In {len(coarse)} of {len(family)} cells the reference's and the solver's error, up "
            f"to {max(map(_numerical_error, coarse)):.2g}, is not below the Monte-Carlo error of "
            "the bias. Biases of that size, and best bandwidths that rest on them, are "
            f"inconclusive. {remedy}.",
            family.name,
        )


def _symbol(outcome: Outcome) -> str:
    return "the gain" if outcome.has("gain") else "Q" if outcome.has("action") else "J"


def _curves(
    family: Outcomes, best: Sequence[BestSetting], found: Mapping[Outcome, Decomposition]
) -> Iterator[Chart]:
    """Measures against the bandwidth, by sample size; with no such axis, against sample size."""
    panels = [optimum.sweep for optimum in best] or family.along("samples")
    legend = "Points are measured, with 95% intervals."
    if sum(map(len, panels)) < len(family):
        legend += " Only sample sizes with several numbers on this axis are drawn, at those."

    def positions(panel: Outcomes) -> ArrayLike:
        return [best[0].tuning.value(one) for one in panel] if best else panel.samples

    def figure(name: str, caption: str, series: Mapping[str, str], y_label: str) -> Chart:
        return chart(
            name,
            caption,
            *(rows for panel in panels for rows in _curve(panel, positions(panel), series, found)),
            *(star for optimum in best for star in _stars(optimum, series, found)),
            x_label=best[0].tuning.label if best else SAMPLES,
            y_label=f"{y_label} of {_symbol(family[0])}",
            log_x=True,
            log_y="mse" in series,
        )

    held = f"{_HELD}." * any(found[one].predicted for one in family)
    caption = (
        f"Mean squared error and its parts, averaged over the states. {legend}"
        f"{held} Squared biases not distinguishable from zero are left out."
    )
    yield figure("errors", caption, _ERRORS, "Squared error")
    parts = " and its parts" * any(one.has("smoothed") for one in family)
    caption = f"The bias{parts}, averaged over the states. {legend}"
    yield figure("bias", caption, _PARTS, "Bias")
    if best and "mse_policy_fixed" in best[-1].best:
        caption = "The error with the maximum, and on the same data with the policy fixed."
        yield figure("policy", f"{caption} {legend}", _POLICIES, "Mean squared error")


def _curve(
    panel: Outcomes,
    x: ArrayLike,
    series: Mapping[str, str],
    found: Mapping[Outcome, Decomposition],
) -> Iterator[pd.DataFrame]:
    cells = [found[one] for one in panel]
    for measure, name in series.items():
        if all(measure in cell.measures for cell in cells):
            rows = measured(x, [cell.measures[measure] for cell in cells])
            expected = [cell.expected(measure) for cell in cells]
            predicted = layer("dashed", x, expected, meaning="predicted")
            # A squared bias within its own noise of zero has no place on a log axis.
            if measure == "squared_bias":
                rows = rows[rows["low"] > 0].assign(mark="points")
            yield pd.concat([rows, predicted.dropna()]).assign(series=name, panel=panel.name)


def _stars(
    optimum: BestSetting, series: Mapping[str, str], found: Mapping[Outcome, Decomposition]
) -> Iterator[pd.DataFrame]:
    for measure, one in optimum.best.items():
        if measure in series:
            y = found[one].measures[measure].estimate
            star = layer("star", optimum.tuning.value(one), y, meaning="best of those tried")
            yield star.assign(series=series[measure], panel=optimum.sweep.name)


def _by_state(outcome: Outcome, found: Decomposition, at: str) -> list[Chart]:
    """Each measure at each state, with its prediction: profiles on a line, maps on a square."""
    states, first = outcome.prepared.truth.states, _first_action(outcome)
    if outcome.has("gain"):
        return []
    parts = {name: part[:, first] for name, part in _parts(outcome).items()}
    measures = {name: mean(part) for name, part in parts.items()}
    measures["variance"] = covariance(parts["bias"], parts["bias"]).within(0)
    predicted = {name: values[first] for name, values in found.predicted.items()}
    problem = outcome.cell.problem
    of = f"Q for {action_name(problem, 0)}" if outcome.has("action") else "J"
    subject = f"of {of} at each state, for {at}"
    if states.shape[1] == 1:
        return [_profiles(problem, states[:, 0], measures, predicted, subject)]
    on_grid = np.prod([len(np.unique(x)) for x in states.T]) == len(states)
    if states.shape[1] == 2 and on_grid:
        return [
            _map(problem, states, name, measures[name], predicted, subject) for name in measures
        ]
    return []


def _title(measure: str) -> str:
    return f"Bias: {_PARTS[measure]}" if measure in _PARTS else "Variance"


def _profiles(
    problem: Problem,
    x: Floats,
    measures: Mapping[str, Estimate],
    predicted: Mapping[str, Floats],
    subject: str,
) -> Chart:
    layers = []
    for measure, found in measures.items():
        panel, expected = _title(measure), predicted.get(measure)
        if measure == "smoothing_bias":
            expected = found.estimate
        else:
            layers.append(measured(x, found, "line", series="measured", panel=panel))
        if expected is not None:
            layers.append(layer("dashed", x, expected, series="predicted", panel=panel))
    caption = f"Bias and variance {subject}, with pointwise 95% bands."
    if predicted:
        caption += f"{_HELD}, which differs at ties."
    return chart(
        "pointwise", caption, *layers, x_label=coordinate(problem), y_label="Bias, or variance"
    )


def _map(
    problem: Problem,
    states: Floats,
    measure: str,
    found: Estimate,
    predicted: Mapping[str, Floats],
    subject: str,
) -> Chart:
    """One chart per measure, since their scales differ."""
    (x, y), exact = states.T, measure == "smoothing_bias"
    panels = {"from the model" if exact else "measured": found.estimate}
    panels |= {"predicted": predicted[measure]} if measure in predicted else {}
    error = "" if exact else f" Monte-Carlo errors are at most {np.max(found.mcse):.2g}."
    return chart(
        f"map-{measure.replace('_', '-')}",
        f"{_title(measure)}, {subject}.{error}",
        *(layer("tile", x, y, value=values, panel=name) for name, values in panels.items()),
        x_label=coordinate(problem, 0),
        y_label=coordinate(problem, 1),
        value_label=_title(measure),
    )
