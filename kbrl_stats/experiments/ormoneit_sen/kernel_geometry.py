"""Lemma 5 and (A.2): the volume of a kernel, and how far from its centre it reaches.

For a kernel φ with moments ν_i = ∫zⁱφ(z)dz and a bandwidth b, inside the d-dimensional cube:

- Lemma 5: the mean of φ over uniform starts, its volume, is 2π^(d/2)·b^d·ν_(d−1)/Γ(d/2).
- (A.2): smoothing a function with Lipschitz constant 1 moves it by at most b·ν_d/ν_(d−1), which
  the cone ‖z − x‖ attains.

Each replicate draws m starts, and measures both as ratios to their formulas. They must fail at a
corner, and for a cusp, which is not Lipschitz.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from kbrl_stats.arguments import Number
from kbrl_stats.diagnostics.charts import chart, layer, measured
from kbrl_stats.diagnostics.findings import Analysis, Chart, Design, Finding, Table
from kbrl_stats.diagnostics.numbers import span
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.assertions import Mean, control, finding
from kbrl_stats.experiments.base import Experiment
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.conditions import require_one_bandwidth
from kbrl_stats.experiments.curves import sort_out
from kbrl_stats.experiments.exhibits import SAMPLES, table
from kbrl_stats.experiments.ormoneit_sen.claims import BOUND_A2, LEMMA_5
from kbrl_stats.experiments.outcomes import Outcome, Outcomes
from kbrl_stats.smoothing.weights import Requirements
from kbrl_stats.theory.rates import bias_bound, kernel_radius, kernel_volume
from kbrl_stats.transitions import Transitions

#: The stored ratios: of Σφ/m to Lemma 5's volume, and of a bias to the bound (A.2).
_VOLUMES = {"centre": "centre", "edge": "edge of the interior", "corner": "corner"}
_BIASES = {"cone": "cone ‖z − x‖", "ridge": "ridge |z₁ − x₁|", "cusp": "cusp √‖z − x‖"}
#: With fewer effective samples in the kernel, the limiting kernel is not yet the one measured.
_LIMIT_SAMPLES = 100
_TOO_FEW = (
    f"the kernel holds fewer than {_LIMIT_SAMPLES} samples' worth of weight, and the bound is "
    "about the limit. Add larger samples"
)


class _Formulas(NamedTuple):
    """Lemma 5's volume, the bound (A.2), and the distance at which the kernel ends."""

    volume: float
    bound: float
    radius: float


@dataclass(frozen=True, kw_only=True)
class KernelGeometry(Experiment):
    """Lemma 5 and the bias bound (A.2), from the weights that the estimator computes.

    Only the problem's starts are used, so its dimension is all that matters.

    Parameters
    ----------
    volume_margin, bias_margin : how far the measured volume and the cone's bias may lie from
        their formulas, as shares of them
    """

    volume_margin: Annotated[float, Number(above=0, at_most=0.25)] = 0.03
    bias_margin: Annotated[float, Number(above=0, at_most=0.25)] = 0.02

    claims: ClassVar = (LEMMA_5, BOUND_A2)
    design: ClassVar = Design(
        aims="Whether the constants in the proof of Lemma 2 are those of the weights in use.",
        estimands="The mean of the denominator of (4) over $m$, at the centre, the edge of the "
        "interior and a corner; and the smoothing bias at the centre for a cone, a ridge and a "
        "cusp.",
        measures="Each mean as a ratio to its formula, judged at the largest $m$.",
    )
    analysis_only: ClassVar = frozenset({"volume_margin", "bias_margin"})

    def check(self, cells: Sequence[Cell]) -> None:
        for cell in cells:
            bandwidth = require_one_bandwidth(cell)
            widest = 0.5 / kernel_radius(cell.estimator.kernel)
            if bandwidth > widest:
                raise InputError(
                    f"Lemma 5 is about a kernel that fits inside the cube: for the "
                    f"{cell.estimator.settings.kernel.name} kernel the bandwidth must be at most "
                    f"{widest:.3g}, not {bandwidth:.3g}."
                )
            if not cell.uniform_starts:
                raise InputError("Lemma 5 and (A.2) are integrals over uniform starts.")

    def prepare(self, cell: Cell) -> _Formulas:
        kernel, b, dim = cell.estimator.kernel, require_one_bandwidth(cell), cell.problem.dim
        volume, bound = kernel_volume(kernel, b, dim), bias_bound(kernel, b, dim)
        return _Formulas(volume, bound, kernel_radius(kernel) * b)

    def measure(
        self, cell: Cell, data: Transitions, prepared: _Formulas, rng: np.random.Generator
    ) -> Mapping[str, Any]:
        (volume, bound, radius), estimator = prepared, cell.estimator
        starts = cell.problem.to_unit(data.states[data.codes == 0])
        places = np.outer([0.5, radius, 0.0], np.ones(data.dim))
        bandwidth = np.full(data.dim, estimator.bandwidth, dtype=np.float64)
        weights = estimator.settings.scheme.weights(starts, places, bandwidth, Requirements())
        distance = np.linalg.norm(starts - 0.5, axis=1)
        # Each vanishes at the centre, so its average there is its bias.
        shapes = np.column_stack([distance, np.abs(starts[:, 0] - 0.5), np.sqrt(distance)])
        return {
            **dict(zip(_VOLUMES, weights.mass / (len(starts) * volume), strict=True)),
            **dict(zip(_BIASES, weights.apply(shapes)[0] / bound, strict=True)),
        }

    def analyse(self, outcomes: Outcomes) -> Analysis:
        cases = [Outcomes(family, family.name or "KBRL") for family in outcomes.along("samples")]
        summaries = [case.summary([*_VOLUMES, *_BIASES]) for case in cases]
        findings = self._volume(cases), self._bias(cases)
        return Analysis(pd.concat(summaries, ignore_index=True), findings)

    def _volume(self, cases: Sequence[Outcomes]) -> Finding:
        def matches(column: str) -> list[Mean]:
            quantity = f"Volume over Lemma 5's, {_VOLUMES[column]}"
            return _means(quantity, cases, column, 1 - self.volume_margin, 1 + self.volume_margin)

        return finding(
            LEMMA_5,
            [matches("centre"), matches("edge")],
            [control("The same formula at a corner", matches("corner"))],
            charts=[_volume_chart(cases)],
            tables=[
                _table("kernel-volume", "The measured volume over Lemma 5's.", cases, _VOLUMES)
            ],
            remarks=[f"The measured volume is {_ratios(cases, 'centre')} times the formula."],
        )

    def _bias(self, cases: Sequence[Outcomes]) -> Finding:
        judged, notes, doubts = sort_out({c: "" if _near_limit(c[-1]) else _TOO_FEW for c in cases})

        def bounded(column: str, low: float = -math.inf) -> list[Mean]:
            quantity = f"Bias over the bound, {_BIASES[column]}"
            return _means(quantity, judged, column, low, 1 + self.bias_margin)

        return finding(
            BOUND_A2,
            [bounded("cone", 1 - self.bias_margin), bounded("ridge")],
            [control("A cusp, which has no Lipschitz constant", bounded("cusp"))],
            charts=[_bias_chart(cases)],
            tables=[
                _table("bias-bound", "The measured bias over the bound (A.2).", cases, _BIASES)
            ],
            remarks=[*_attained(judged), *notes],
            doubts=doubts,
        )


def _means(
    quantity: str, cases: Sequence[Outcomes], column: str, low: float, high: float
) -> list[Mean]:
    """That a ratio lies in [low, high] at each case's largest m."""
    return [Mean(f"{quantity}: {c.name}", c[-1].rows[column], low=low, high=high) for c in cases]


def _ratios(cases: Sequence[Outcomes], column: str) -> str:
    return span(case[-1].mean(column).estimate for case in cases)


def _attained(cases: Sequence[Outcomes]) -> Iterator[str]:
    if cases:
        ratios = _ratios(cases, "cone")
        yield f"For the worst Lipschitz function, the bias is {ratios} times the bound."


def _near_limit(outcome: Outcome) -> bool:
    peak = outcome.cell.estimator.settings.kernel(np.linspace(0, 1, 101)).max()
    return bool(outcome.cell.samples * outcome.prepared.volume >= _LIMIT_SAMPLES * peak)


def _table(name: str, caption: str, cases: Sequence[Outcomes], titles: Mapping[str, str]) -> Table:
    rows = [
        {"case": case.name, "m": outcome.cell.samples}
        | {title: outcome.mean(column) for column, title in titles.items()}
        for case in cases
        for outcome in case
    ]
    return table(name, caption, rows)


def _volume_chart(cases: Sequence[Outcomes]) -> Chart:
    names, largest = [case.name for case in cases], [case[-1] for case in cases]
    return chart(
        "kernel-volume",
        "The measured volume over Lemma 5's, at the largest m, with 95% intervals.",
        *(
            measured(names, [outcome.mean(column) for outcome in largest], "points", series=place)
            for column, place in _VOLUMES.items()
        ),
        layer("star", names, [0.5**outcome.cell.problem.dim for outcome in largest], series="2⁻ᵈ"),
        layer("hline", y=1.0, series="Lemma 5"),
        x_label="Case",
        y_label="Measured volume / formula",
    )


def _bias_chart(cases: Sequence[Outcomes]) -> Chart:
    layers = [
        measured(case.samples, [one.mean(column) for one in case], series=case.name, panel=title)
        for column, title in _BIASES.items()
        for case in cases
    ]
    return chart(
        "bias-bound",
        "The smoothing bias over the bound (A.2), with 95% intervals. The cone is the Lipschitz "
        "function with the largest bias; the cusp is not Lipschitz.",
        *layers,
        *(layer("hline", y=1.0, panel=title, series="the bound") for title in _BIASES.values()),
        x_label=SAMPLES,
        y_label="Measured bias / bound",
        log_x=True,
    )
