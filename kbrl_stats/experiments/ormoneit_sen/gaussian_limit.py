"""Lemma 1: one backup of a fixed function J tends to a Gaussian process over the states.

Each replicate draws m transitions (Z, r, Y) of each action, and takes one action's backup Γ̂J(x):
the mean of the targets Υ = r + αJ(Y), weighted by the kernel. With k̃ the kernel scaled to
integrate to 1, and h_b(x) the backup's limit, √m·(Γ̂J − EΓ̂J) must be normal, with covariance

    E[k̃(Z, x)·k̃(Z, x′)·(Υ − h_b(x))·(Υ − h_b(x′))].

The paper's proof takes the backup for the plain mean of k̃(Z, x)·Υ, and so has the covariance of
that. The plain mean is measured too, as the control on the proof's formula.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Choice, Count, Flag, Number, finite_array
from kbrl_stats.arrays import Floats, Ints
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Chart, Check, Design, Finding
from kbrl_stats.diagnostics.limits import Approach, Departure, draws_doubts, excess_check
from kbrl_stats.diagnostics.montecarlo import covariance
from kbrl_stats.diagnostics.normality import joint_shape, qq_layers, shape, uniform_distance
from kbrl_stats.diagnostics.verdicts import weigh
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.kbrl import KBRL
from kbrl_stats.experiments.assertions import control, departures, finding
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import smoothing_of
from kbrl_stats.experiments.exhibits import action_name, anchors, place, state_axis, table
from kbrl_stats.experiments.ormoneit_sen.claims import LEMMA_1, PROOF_COVARIANCE
from kbrl_stats.experiments.ormoneit_sen.limit_law import (
    LimitStudy,
    Margin,
    Statistics,
    scaled_variance,
)
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.process import Step, ValueFunction
from kbrl_stats.problems.quadrature import Smoother
from kbrl_stats.theory.backup_law import (
    DRAWS,
    BackupLaw,
    Draws,
    FixedFunction,
    shape_allowance,
    targets,
    variance_allowance,
)
from kbrl_stats.transitions import Transitions

LARGEST_INSET = 0.4  # of the states from the faces
_GAUSSIAN_PATHS = 100_000
_PLAIN_SAMPLES = 1000  # the plain mean has its covariance at every m, so these suffice


@dataclass(frozen=True, eq=False)
class BackupStates:
    """The states of a cell. Covariances are judged for `pairs`, which involve only `judged`.

    Where the theory describes the cell, `smoother` is its kernel, `mass` its integral there, and
    `law` the limit.
    """

    states: Floats
    pairs: list[tuple[int, int]]
    judged: Ints
    smoother: Smoother | None = None
    mass: Floats | None = None
    law: BackupLaw | None = None


@dataclass(frozen=True, kw_only=True)
class GaussianLimit(LimitStudy):
    """The limiting Gaussian process of one backup: shape, covariance and supremum (Lemma 1).

    Parameters
    ----------
    points : about how many states, spread over [b, 1 − b]^d
    action : whose backup is followed
    alone : whether only that action is sampled, which saves time
    value, shift : the fixed J, "optimal" or "zero", and a constant added to it
    draws : fresh draws, from which the covariance is found if there is no closed form
    covariance_margin : on measured minus predicted covariance, over the predicted deviations
    """

    action: Annotated[int, Count(at_least=0)] = 0
    alone: Annotated[bool, Flag()] = False
    value: Annotated[str, Choice(("optimal", "zero"))] = "optimal"
    shift: Annotated[float, Number()] = 0.0
    draws: Draws = DRAWS
    covariance_margin: Margin = 0.15

    claims: ClassVar = (LEMMA_1, PROOF_COVARIANCE)
    analysis_only: ClassVar = LimitStudy.analysis_only | {"covariance_margin"}
    design: ClassVar = Design(
        "Whether one backup tends to a Gaussian process, and with which covariance.",
        r"The joint law of $\sqrt{m}\,(\hat{\Gamma}_a J(x) - E[\hat{\Gamma}_a J(x)])$ over states, "
        "for a fixed function and bandwidth.",
        "Skewness, kurtosis and Kolmogorov distance at three states and jointly; the covariance "
        "against its prediction from the problem; the law of the supremum over all states.",
    )

    def check(self, cells: Sequence[Cell]) -> None:
        super().check(cells)
        if any(self.action >= cell.problem.actions for cell in cells):
            raise InputError(f"action is {self.action}, but the problem has no such action.")
        if self.alone and not all(cell.uniform_starts for cell in cells):
            raise InputError("One action is sampled alone only from uniform starts: drop alone.")

    def draw(self, cell: Cell, rng: np.random.Generator) -> Transitions:
        if not self.alone:
            return super().draw(cell, rng)
        problem, actions = cell.problem, np.full(cell.samples, self.action)
        starts = problem.from_unit(rng.random((cell.samples, problem.dim)))
        return Transitions(starts, actions, *problem.step(starts, actions, rng))

    def prepare(self, cell: Cell) -> BackupStates:
        problem, smoothing = cell.problem, smoothing_of(cell)
        margin = 0.1 if smoothing is None else min(max(smoothing.bandwidth), LARGEST_INSET)
        states = problem.evaluation_points(self.points, margin)
        unit = problem.to_unit(states)
        pairs = [(i, j) for i in anchors(states) for j in (i, _neighbour(unit, i, margin / 2))]
        judged = np.unique(pairs)
        if smoothing is None:
            return BackupStates(states, pairs, judged)
        smoother = problem.smoother(*smoothing)
        law = self._function.law(problem, smoothing, states, [self.action], self.draws)
        return BackupStates(states, pairs, judged, smoother, smoother.mass(unit[judged]), law)

    def measure(
        self, cell: Cell, data: Transitions, prepared: BackupStates, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        problem, states, value = cell.problem, prepared.states, self._function.of(cell.problem)
        if isinstance(cell.estimator, KBRL):
            backups = cell.estimator.backup(data, value, states)
        else:  # a fit to targets with no continuation is one backup
            found, ended = _targets(problem, data, value, slice(None)), np.ones(len(data), bool)
            once = Transitions(data.states, data.actions, found, data.next_states, ended)
            backups = finite_array("The estimator's q", cell.fitted(once, rng).q(states))
        column = 0 if self.alone else self.action
        rows = {"point": np.arange(len(states)), "backup": backups[:, column]}
        if prepared.smoother is None or prepared.mass is None:
            return rows
        own, plain = np.flatnonzero(data.codes == column), np.full(len(states), np.nan)
        own = own[:_PLAIN_SAMPLES]
        centres, starts = (problem.to_unit(x) for x in (states[prepared.judged], data.states[own]))
        sums = prepared.smoother.profile(centres, starts) @ _targets(problem, data, value, own)
        # Scaled to the variance of a mean of all m.
        plain[prepared.judged] = sums / prepared.mass / np.sqrt(len(own) * cell.samples)
        return {**rows, "unnormalised": plain}

    def statistics(self, outcome: Outcome) -> Statistics:
        backups, states = outcome.matrix("backup"), outcome.prepared.states
        places = {i: place(outcome.cell.problem, states[i]) for i in anchors(states)}
        return {f"the backup at {where}": backups[:, i] for i, where in places.items()}

    def findings(self, family: Outcomes) -> list[Finding]:
        largest = family[-1]
        law, (normal, folded) = largest.prepared.law, self.all_normal(largest)
        charts = [self.quantiles_by_size(family, normal[1].subject), self.shape_chart(family)]
        if law is None:
            shapes = Approach(family.samples, [self._shape(one, None) for one in family])
            remark = "Only the shape is judged: the covariance is for KBRL on uniform starts."
            remarks, doubts = [shapes.remark, remark], shapes.doubts
            return [
                finding(
                    LEMMA_1, shapes.checks, [folded], charts=charts, remarks=remarks, doubts=doubts
                )
            ]
        if not law.variances[0].all():
            doubts = [self._no_variance(largest)]
            return [finding(claim, [], [], doubts=doubts) for claim in self.claims]
        limit = law.covariance[:, 0]
        suprema = _gaussian_suprema(limit)
        approach = Approach(family.samples, [self._departures(one, suprema) for one in family])
        doubled = _checks(self._has_covariance(largest, "backup", 2 * limit))
        errors = [law.error(versions) / versions[0] for versions in law.variances[:, 0].T]
        error = max(errors) if law.simulated else 0.0
        lemma = finding(
            LEMMA_1,
            approach.checks,
            [folded, control("Twice the covariance", doubled)],
            charts=[
                *charts,
                _covariance_chart(largest, limit[0]),
                _supremum_chart(_suprema(largest), suprema[0], largest.cell.samples),
            ],
            remarks=[
                approach.remark,
                self._skewness(family, normal[1].subject),
                *self._function.remarks,
            ],
            doubts=approach.doubts
            + draws_doubts(approach.checks, error, self.covariance_margin, self.draws),
        )
        return [lemma, self._proof_finding(family, limit, law.uncentred[:, 0])]

    def _skewness(self, family: Outcomes, subject: str) -> str:
        ends = (
            f"{shape(self.statistics(one)[subject]).skewness} at m = {one.cell.samples:,}"
            for one in dict.fromkeys([family[0], family[-1]])
        )
        action = action_name(family[0].cell.problem, self.action)
        return f"For {action}, the skewness of {subject} is {', and '.join(ends)}."

    def _proof_finding(self, family: Outcomes, limit: Floats, proof: Floats) -> Finding:
        outcome = family[-1]
        by_size = [self._has_covariance(one, "backup", proof) for one in family]
        approach = Approach(family.samples, by_size)
        states, found = outcome.prepared.states, scaled_variance(outcome.matrix("backup"), outcome)
        corrected, printed = np.diag(limit[0]), np.diag(proof[0])
        rows = [
            {
                "state": place(outcome.cell.problem, states[i]),
                "printed": printed[i],
                "corrected": corrected[i],
                "measured": found[i],
            }
            for i in anchors(states)
        ]
        centre = anchors(states)[1]
        described = _checks(self._has_covariance(outcome, "unnormalised", proof))
        return finding(
            PROOF_COVARIANCE,
            approach.checks,
            [control("The proof's own mean, with no ratio", described, "supported")],
            charts=[_variance_chart(outcome, corrected, printed)],
            tables=[table("variances", "m times the variance of the backup.", rows)],
            remarks=[
                f"At {place(outcome.cell.problem, states[centre])}, the proof's formula gives "
                f"{printed[centre] / found.estimate[centre]:.3g} times the measured variance, and "
                f"the corrected one {corrected[centre] / found.estimate[centre]:.3g} times.",
                *self._function.remarks,
            ],
            doubts=self._too_alike(outcome, approach.checks, corrected, printed) or approach.doubts,
        )

    @property
    def _function(self) -> FixedFunction:
        return FixedFunction(self.value, self.shift)

    def _no_variance(self, outcome: Outcome) -> str:
        problem = outcome.cell.problem
        state = outcome.prepared.states[outcome.prepared.law.variances[0, 0].argmin()]
        return (
            f"No variance is seen in the backup of {action_name(problem, self.action)} at "
            f"{place(problem, state)}, so it "
            "has no law to judge. Choose another action or a wider bandwidth, or raise draws."
        )

    def _too_alike(
        self, outcome: Outcome, checks: Sequence[Check], corrected: Floats, printed: Floats
    ) -> list[str]:
        """The two formulas agree where the targets' mean is near zero, which is no support."""
        judged = outcome.prepared.judged
        apart = np.abs(corrected / printed - 1)[judged].max()
        if apart > 2 * self.covariance_margin or weigh([checks])[0].verdict == "contradicted":
            return []
        return [
            f"Here the proof's variances are within {apart:.0%} of the corrected ones, so this "
            "design cannot tell the two apart. Move the targets' mean away from zero: add about "
            f"{3 * np.sqrt(corrected[judged].max()):.2g} to the rewards, or that over the "
            "discount to the setting shift."
        ]

    def _departures(self, outcome: Outcome, suprema: Sequence[Floats]) -> list[Departure]:
        law = outcome.prepared.law
        allowance = shape_allowance(law.kurtosis, outcome.cell.samples)
        return [
            *self._shape(outcome, allowance),
            *self._has_covariance(outcome, "backup", law.covariance[:, 0]),
            *departures(self._supremum(outcome, suprema), allowance),
        ]

    def _shape(self, outcome: Outcome, allowance: float | None) -> list[Departure]:
        skewness, *others = self._jointly_normal(outcome)
        # Mardia's skewness is a sum of squares, one for each state.
        squares = allowance and len(outcome.prepared.judged) * allowance**2
        marginal = departures([self.all_normal(outcome)[0], others], allowance)
        return [*marginal, Departure(skewness, squares, 1.0)]

    def _jointly_normal(self, outcome: Outcome) -> list[Check]:
        """Mardia's measures, with the margins that independent coordinates would have."""
        backups = outcome.matrix("backup")[:, outcome.prepared.judged]
        size, joint = backups.shape[1], joint_shape(backups)
        where, margin = f"over {size} states", self.kurtosis_margin / (size + 2)
        return [
            joint.skewness.check(f"Mardia's skewness {where}", high=size * self.skewness_margin**2),
            joint.kurtosis.check(f"Mardia's relative kurtosis {where}", low=-margin, high=margin),
            joint.distance.check(f"Distance of lengths to χ² {where}", high=self.distance_margin),
        ]

    def _has_covariance(self, outcome: Outcome, column: str, predicted: Floats) -> list[Departure]:
        """`predicted` is (versions, n, n)."""
        values, prepared, samples = outcome.matrix(column), outcome.prepared, outcome.cell.samples
        law, found = prepared.law, []
        allowance = variance_allowance(law.kurtosis[0, prepared.judged], samples)
        for i, j in prepared.pairs:
            first, second = (place(outcome.cell.problem, prepared.states[k]) for k in (i, j))
            name = f"variance at {first}" if i == j else f"covariance of {first} and {second}"
            scale, own = (np.sqrt(c[i, i] * c[j, j]) for c in (predicted[0], law.covariance[0, 0]))
            excess = excess_check(
                f"Relative excess {name}",
                covariance(values[:, i], values[:, j]).scaled(samples),
                predicted[:, i, j],
                scale,
                self.covariance_margin,
            )
            found.append(Departure(law.allowing_for(*excess), allowance * own / scale, 1.0))
        return found

    def _supremum(self, outcome: Outcome, laws: Sequence[Floats]) -> Check:
        """The law of max |error|/σ(x) over the states, against the limiting process's."""
        distance = uniform_distance(np.searchsorted(laws[0], _suprema(outcome)) / len(laws[0]))
        quantity = "Distance of the supremum's law to the Gaussian process's"
        # The laws are simulated: 2/√paths bounds that error but for a chance below 0.001.
        check = distance.check(quantity, high=self.distance_margin, slack=2 / len(laws[0]) ** 0.5)
        means = np.array([np.mean(law) for law in laws])
        # A law moved by δ moves by its largest density times δ, which is about 0.4δ/deviation.
        return outcome.prepared.law.allowing_for(check, 0.4 * means / laws[0].std())


def _checks(found: Sequence[Departure]) -> list[Check]:
    return [one.check for one in found]


def _targets(
    problem: Problem, data: Transitions, value: ValueFunction, rows: Ints | slice
) -> Floats:
    step = Step(data.rewards[rows], data.next_states[rows], data.terminated[rows])
    return targets(problem, value, data.states[rows], step)


def _neighbour(unit: Floats, index: int, distance: float) -> int:
    """The other point whose distance from this one is nearest to the given one."""
    misses = np.abs(np.linalg.norm(unit - unit[index], axis=1) - distance)
    misses[index] = np.inf
    return int(misses.argmin())


def _suprema(outcome: Outcome) -> Floats:
    """Each replicate's largest error, in predicted deviations."""
    backups, variances = outcome.matrix("backup"), outcome.prepared.law.variances[0, 0]
    errors = (backups - backups.mean(axis=0)) / np.sqrt(variances / outcome.cell.samples)
    return np.abs(errors).max(axis=1)


def _gaussian_suprema(covariances: Floats) -> list[Floats]:
    """Under each version, max |G|/σ on paths of a Gaussian, sorted; σ is the first version's.

    The same noise and the symmetric root give close covariances close paths.
    """
    deviations, laws = np.sqrt(np.diag(covariances[0])), []
    noise = np.random.default_rng(0).standard_normal((len(deviations), _GAUSSIAN_PATHS))
    for matrix in covariances / deviations / deviations[:, None]:
        variances, directions = np.linalg.eigh(matrix)
        root = (directions * np.sqrt(np.maximum(variances, 0))) @ directions.T
        laws.append(np.sort(np.abs(root @ noise).max(axis=0)))
    return laws


def _covariance_chart(outcome: Outcome, limit: Floats) -> Chart:
    backups, states = outcome.matrix("backup"), outcome.prepared.states
    samples, problem = outcome.cell.samples, outcome.cell.problem
    positions, x_label = state_axis(problem, states)
    layers = []
    for index in anchors(states):
        series = f"with {place(problem, states[index])}"
        found = covariance(backups, backups[:, [index]]).scaled(samples)
        layers.append(layer("dashed", positions, limit[index], series=series, meaning="predicted"))
        layers.append(measured(positions, found, "points", series=series))
    return chart(
        "covariance",
        f"The covariance function at m = {samples:,}: measured, with 95% intervals (points), and "
        "predicted from the model (dashes).",
        *layers,
        x_label=x_label,
        y_label="m × covariance of the backups",
    )


def _supremum_chart(found: Floats, gaussian: Floats, samples: int) -> Chart:
    return chart(
        "supremum",
        f"The largest standardised error over all states at m = {samples:,}, against its law "
        "under the predicted Gaussian process.",
        qq_layers(found, standardise=False, quantile=partial(np.quantile, gaussian)),
        x_label="Quantile under the Gaussian process",
        y_label="Measured quantile of the supremum",
    )


def _variance_chart(outcome: Outcome, corrected: Floats, printed: Floats) -> Chart:
    positions, x_label = state_axis(outcome.cell.problem, outcome.prepared.states)
    judged = outcome.prepared.judged
    found = scaled_variance(outcome.matrix("backup"), outcome)
    described = scaled_variance(outcome.matrix("unnormalised")[:, judged], outcome)
    return chart(
        "variance",
        f"The variance at m = {outcome.cell.samples:,}, with 95% intervals: of the backup, and of "
        "the mean that the proof describes, which does not divide by the sum of the weights.",
        layer("dashed", positions, corrected, series="corrected formula"),
        layer("dotted", positions, printed, series="the proof's formula"),
        measured(positions, found, "points", series="measured: the backup"),
        measured(positions[judged], described, "points", series="measured: the proof's mean"),
        x_label=x_label,
        y_label="m × variance",
        log_y=True,
    )
