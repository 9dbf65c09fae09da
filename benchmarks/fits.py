"""Whole fits, weights included, against QuantEcon: the headline cells, the surface, and growth."""

import itertools
import time
from typing import NamedTuple

import numpy as np

import kbrl_stats as ks
from benchmarks.timing import best_time, duration, peak_memory, print_table, ratio
from kbrl_stats.smoothing.kernels import KERNELS

PEER_MEMORY = 8e9  # bytes


class Case(NamedTuple):
    dim: int
    kernel: str
    bandwidth: float
    samples: int
    actions: int = 2
    discount: float = 0.95
    shape: str = "uniform"

    def arrays(self, seed=0):
        """A slow random walk between reflecting walls; each action pushes its own way."""
        rng, size = np.random.default_rng(seed), self.samples * self.actions
        actions, states = (
            np.repeat(np.arange(self.actions), self.samples),
            rng.random((size, self.dim)),
        )
        if self.shape == "clustered":
            centres = rng.uniform(0.15, 0.85, (5, self.dim))[rng.integers(5, size=size)]
            states = _reflected(centres + 0.04 * rng.normal(size=states.shape))
        push = np.linspace(-0.05, 0.05, self.actions)[actions, None]
        successors = _reflected(states + push + 0.15 * rng.normal(size=states.shape))
        rewards = np.sin(2 * np.pi * states.mean(axis=1) + actions) + 0.5 * rng.normal(size=size)
        return states, actions, rewards, successors

    def fit(self, arrays):
        estimator = ks.KBRL(self.discount, self.bandwidth, self.kernel, bounds=(0, 1))
        return estimator.fit(ks.Transitions(*arrays))

    def peer_forms(self):
        from benchmarks import peer

        pairs = (self.samples * self.actions) ** 2
        forms = ["dense"] if 8 * pairs * (self.actions + 2) < PEER_MEMORY else []
        share = min(1, (2 * self.bandwidth) ** self.dim) if self.kernel in peer.COMPACT else 1
        share = min(1, share * (20 if self.shape == "clustered" else 1))
        return forms + (["sparse"] if 70 * pairs * share < PEER_MEMORY else [])


def _reflected(points):
    return 1 - np.abs(1 - np.abs(points) % 2)


def compare(case, seed=0, budget=0.6):
    """Our time, the peer's in its faster form, and the largest difference in the values."""
    from benchmarks import peer  # not at the top, where it would count in our peak memory

    arrays = case.arrays(seed)
    ours, fit = best_time(lambda: case.fit(arrays), budget)
    form = (arrays, case.kernel, case.bandwidth, case.discount)
    runs = [best_time(lambda f=f: peer.solve(*form, f), budget) for f in case.peer_forms()]
    theirs, values = min(runs, key=lambda run: run[0])
    return ours, theirs, np.nan if values is None else np.abs(fit.value(arrays[3]) - values).max()


HEADLINES = [
    Case(1, "epanechnikov", 0.15, 200),
    Case(1, "epanechnikov", 0.1, 1000),
    Case(1, "epanechnikov", 0.1, 4000),
    Case(1, "gaussian", 0.05, 4000),
    Case(2, "gaussian", 0.1, 250),
    Case(2, "gaussian", 0.1, 4000),
    Case(2, "epanechnikov", 0.2, 4000),
    Case(4, "gaussian", 0.2, 2000),
]


def headlines():
    def rows():
        for case in HEADLINES:
            ours, theirs, gap = compare(case)
            timings = (duration(ours), duration(theirs), ratio(theirs / ours))
            yield *case[:3], f"{case.samples:,}", *timings, f"{gap:.0e}"

    print_table(["d", "kernel", "b", "m", "ours", "QuantEcon", "ratio", "difference"], rows())


def surface(cells=150, seed=0, largest=6e6):
    """Cells drawn at random from the whole grid, up to `largest` pairs of transitions."""
    grid = itertools.product(
        (1, 2, 3, 4, 6, 8),
        KERNELS,
        (0.02, 0.05, 0.1, 0.2, 0.4, 0.8),
        (50, 200, 600, 2000, 10_000),
        (2, 4, 10),
        (0.8, 0.95, 0.99, 0.9999),
        ("uniform", "clustered"),
    )
    cases = [c for c in map(Case._make, grid) if (c.samples * c.actions) ** 2 <= largest]
    results = []
    for pick in np.random.default_rng(seed).choice(len(cases), cells, replace=False):
        ours, theirs, gap = compare(cases[pick], seed, budget=0.05)
        results.append((theirs / ours, ours, gap, cases[pick]))
    results.sort(key=lambda result: result[0])

    def by_dimension():
        for dim in sorted({result[3].dim for result in results}):
            ratios = np.array([result[0] for result in results if result[3].dim == dim])
            quantiles = map(ratio, np.quantile(ratios, [0, 0.5, 1]))
            yield dim, len(ratios), (ratios < 2).sum(), *quantiles

    print_table(["d", "cells", "below 2×", "least", "median", "greatest"], by_dimension())
    worst = (
        (*case, duration(ours), ratio(r)) for r, ours, _, case in results[: max(5, cells // 30)]
    )
    print_table([*Case._fields, "ours", "ratio"], worst)
    gaps = np.array([result[2] for result in results])
    print(f"Largest difference in the values: {np.nanmax(gaps):.1e}.")
    print(f"The peer had not finished in {np.isnan(gaps).sum()} cells.\n")


def growth():
    cases = [Case(1, kernel, 0.05, 0) for kernel in KERNELS] + [Case(2, "gaussian", 0.1, 0)]

    def rows():
        for base, shape in itertools.product(cases, ("uniform", "clustered")):
            times = []
            for samples in (10**3, 10**4, 10**5, 10**6):
                case = base._replace(samples=samples, shape=shape)
                arrays = case.arrays()
                times.append(best_time(lambda c=case, a=arrays: c.fit(a), 0.3)[0])
            steepest = max(b / a for a, b in itertools.pairwise(times))
            yield base.dim, base.kernel, shape, *map(duration, times), ratio(steepest)

    print_table(["d", "kernel", "data", "10³", "10⁴", "10⁵", "10⁶", "steepest step"], rows())


def machine_limit():
    """One sweep at m = 10⁶, against copying the bytes that it must touch."""
    case = Case(1, "epanechnikov", 0.1, 10**6)
    fit = case.fit(case.arrays())
    sweep = best_time(lambda: fit.core.bellman.step(fit.core.successor_values()))[0] / len(fit.data)
    source, target = np.ones(10**8), np.ones(10**8)
    start = time.perf_counter()
    np.copyto(target, source)
    bandwidth = 2 * source.nbytes / (time.perf_counter() - start)
    # A sample's reward, successor, value, target (twice) and position; then for each action a
    # window's ends, three coefficients, and the result written and read.
    touched = (8 + 4 + 8 + 16 + 8) + case.actions * (8 + 24 + 16)
    row = (f"{1e9 * sweep:.1f} ns", touched, f"{bandwidth / 1e9:.0f} GB/s")
    header = ["sweep, per sample", "bytes touched", "copy bandwidth", "times the limit"]
    print_table(header, [(*row, ratio(sweep * bandwidth / touched))])


def million():
    def rows():
        for kernel in ("exponential", "gaussian", "epanechnikov", "biweight", "triangular"):
            case = Case(1, kernel, 0.05, 10**6)
            yield (
                kernel,
                duration(best_time(lambda c=case: c.fit(c.arrays()).sweeps, 0)[0]),
                peak_memory(),
            )

    print_table(["m = 10⁶, d = 1", "time", "peak memory so far"], rows())


def four_dimensions():
    def rows():
        for kernel, bandwidth in (("epanechnikov", 0.3), ("gaussian", 0.2)):
            case = Case(4, kernel, bandwidth, 25_000)
            arrays, start, began = case.arrays(), time.process_time(), time.perf_counter()
            case.fit(arrays)
            wall = time.perf_counter() - began
            cores = f"{(time.process_time() - start) / wall:.1f}"
            yield kernel, bandwidth, duration(wall), cores, peak_memory()

    print_table(["50,000 transitions, d = 4", "b", "time", "cores", "peak memory so far"], rows())
