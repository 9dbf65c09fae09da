"""What each constant of the pointwise intervals buys: python -m benchmarks.ablation [SCALE].

Each is removed or moved in turn, on the same fits. None of these problems is in the gallery,
on which coverage is reported. SCALE multiplies the replicates.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

import kbrl_stats as ks
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.montecarlo import mean
from kbrl_stats.diagnostics.performance import covers
from kbrl_stats.estimators.intervals import constants
from kbrl_stats.estimators.intervals.influence import chain
from kbrl_stats.estimators.kbrl import KBRLFit

KINDS = ("Q", "J", "difference")
_set = partial(patch.multiple, constants)
CHANGES: dict[str, AbstractContextManager[Any]] = {
    "SAMPLES_PER_TERM = 1": _set(SAMPLES_PER_TERM=1),
    "LEFT = 0": _set(LEFT=0),
    "RAREST = 0": _set(RAREST=0),
    "RAREST = inf": _set(RAREST=1e9),
    "ON_PATH = 0": _set(ON_PATH=0),
    "CELLS = 3": _set(CELLS=3),
    "WINDOW = 1": _set(WINDOW=1),
    "KINK = 0": _set(KINK=0),
    "TIE = 1": _set(TIE=1),
    "local means downstream": patch.object(chain, "quadratic_rows", lambda window, *_: window),
}


@dataclass(frozen=True)
class Scenario:
    problem: ks.Problem
    replicates: int
    draw: Callable[[Any, np.random.Generator], ks.Transitions] = lambda p, rng: p.sample(300, rng)


def _log(problem: ks.Problem, rng: np.random.Generator) -> ks.Transitions:
    return problem.episodes(100, 20, rng)


def _lattice(problem: ks.Problem, rng: np.random.Generator) -> ks.Transitions:
    data = problem.sample(600, rng)
    return data.replace(states=data.states.round(), next_states=data.next_states.round())


def _autoregression(dim: int, persistence: float, discount: float) -> ks.Problem:
    def step(x: Floats, actions: Any, rng: np.random.Generator) -> Any:
        y = rng.normal(persistence * x, np.sqrt(1 - persistence**2))
        y[:, 0] += (1 - persistence) * (2 * actions - 1)
        return 0, y

    def q(x: Floats) -> Floats:
        level = 2 * np.sin(x[:, 0] - x[:, 1] / 2) + 0.3 * x[:, 0] * x[:, -1] - (x**2).mean(axis=1)
        return level[:, None] + np.outer(np.tanh(x[:, 1]), [-0.5, 0.5])

    def first(count: int, rng: np.random.Generator) -> Floats:
        return rng.standard_normal((count, dim))

    return ks.Prescribed(
        step=step, known_q=q, first_states=first, actions=2, discount=discount, noise=0.5
    )


def _steering() -> ks.Problem:
    """Steps of ±0.1, with no noise at all, towards a kink."""
    return ks.Prescribed(
        step=lambda x, actions, rng: (0, np.clip(x + 0.2 * actions[:, None] - 0.1, 0, 1)),
        known_q=lambda x: -5 * np.abs(np.clip(x + np.array([-0.1, 0.1]), 0, 1) - 0.5),
        actions=2,
        discount=0.9,
        dim=1,
    )


def _wild_corner() -> ks.Problem:
    """One step, whose noise is a hundred times larger at a hundredth of the states."""

    def step(x: Floats, actions: Any, rng: np.random.Generator) -> Any:
        return rng.normal(np.sin(6 * x[:, 0]) - actions, np.where(x[:, 0] > 0.99, 30, 0.3)), x

    return ks.Simulator(
        step=step, known_q=lambda x: np.sin(6 * x) - [0, 1], actions=2, discount=0, dim=1
    )


def scenarios() -> dict[str, Scenario]:
    made = ks.Manufactured
    return {
        "smooth": Scenario(made(), 100),
        "kink": Scenario(made(discount=0, smoothness="kink", noise=0.1), 200),
        "skewed noise": Scenario(made(discount=0, noise_law="exponential"), 200),
        "wild corner": Scenario(_wild_corner(), 50),
        "six tied actions": Scenario(made(gap=0, actions=6), 50),
        "chain walk": Scenario(ks.ChainWalk(states=20), 50, _lattice),
        "steering": Scenario(_steering(), 50),
        "tie, d = 3": Scenario(made(dim=3, gap=0, actions=3), 20),
        "smooth, d = 6": Scenario(made(dim=6), 20),
        "slow, d = 3": Scenario(_autoregression(3, 0.97, 0.9), 20, _log),
        "fast, d = 6": Scenario(_autoregression(6, 0.8, 0.8), 20, _log),
    }


def _measured(fit: KBRLFit, x: Floats, q: Floats) -> list[Floats]:
    """For each kind of interval: whether it covers, its width and the error, (3, points)."""
    fit, tried = replace(fit), {"untried": "forbidden"}  # a copy has nothing cached
    pairs = (
        (fit.q_interval(x, **tried), q),
        (fit.value_interval(x, **tried), q.max(axis=1)),
        (fit.difference_interval(x, 0, 1, **tried), q[:, 0] - q[:, 1]),
    )
    return [
        np.reshape([covers(i.low, i.high, true), i.high - i.low, i.estimate - true], (3, -1))
        for i, true in pairs
    ]


def _run(scenario: Scenario, scale: float) -> dict[str, list[Floats]]:
    """For no change and for each: `_measured`, with the replicates on the second axis."""
    problem, rng = scenario.problem, np.random.default_rng(0)
    logged = scenario.draw in (_log, _lattice)
    x = scenario.draw(problem, rng).states[::41] if logged else problem.evaluation_points(25)
    found: dict[str, list[list[Floats]]] = {}
    for _ in range(max(round(scale * scenario.replicates), 2)):
        fit = ks.KBRL(problem.discount).fit(scenario.draw(problem, rng))
        for name, change in {"": nullcontext(), **CHANGES}.items():
            with change:
                found.setdefault(name, []).append(_measured(fit, x, problem.q(x)))
    return {
        name: [np.stack(kind, axis=1) for kind in zip(*rows, strict=True)]
        for name, rows in found.items()
    }


def _coverage(found: Floats) -> float:
    return 100 * found[0].mean()


def _worst_point(found: Floats) -> float:
    return 100 * found[0].mean(axis=0).min()


def _width(found: Floats) -> float:
    """Over the oracle's."""
    _, widths, errors = found
    return np.median(np.median(widths, axis=0) / np.sqrt((errors**2).mean(axis=0))) / (2 * 1.96)


def main(scale: float = 1.0) -> None:
    results = {
        f"{label}, {kind}": {change: found[k] for change, found in run.items()}
        for label, run in ((label, _run(each, scale)) for label, each in scenarios().items())
        for k, kind in enumerate(KINDS)
    }
    for label, found in results.items():
        share = mean(100 * found[""][0].mean(axis=1))
        print(f"{label:30} covers {share}, at {_width(found['']):.2f} of the oracle's width")
    for change in CHANGES:
        print(f"\nWith {change}, the greatest harm:")
        for name, measure, sign in (
            ("coverage", _coverage, 1),
            ("worst point", _worst_point, 1),
            ("width", _width, -1),
        ):
            pairs = {label: (measure(f[""]), measure(f[change])) for label, f in results.items()}
            label = max(pairs, key=lambda each: sign * np.subtract(*pairs[each]))
            print(f"  {name:12} {pairs[label][0]:6.2f} to {pairs[label][1]:6.2f}  {label}")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
