"""The paper's assumptions, held against a user's data."""

import numpy as np
import pandas as pd

from kbrl_stats.estimators.kbrl import KBRLFit
from kbrl_stats.fit_report.numerals import action
from kbrl_stats.smoothing.duplicates import row_labels

_LEVEL = 0.01  # of the test of uniform starts
_ATOMS = 0.02  # share of repeated or unmoved successors beyond which there is no density
_BALANCE = 1.25  # largest ratio of counts that passes as equal

_Row = tuple[str, str, str, str]


def assumptions(fit: KBRLFit) -> pd.DataFrame:
    """A row per assumption: whether it fails here, the evidence, and what that costs."""
    checks = (_smoothness, _density, _independence, _uniformity, _balance, _kernel)
    columns = ["assumption", "here", "evidence", "if it fails"]
    return pd.DataFrame([check(fit) for check in checks], columns=columns)


def _status(fails: bool) -> str:
    return "fails" if fails else "not refuted"


def _smoothness(fit: KBRLFit) -> _Row:
    return (
        "1. Rewards and dynamics change smoothly with the state",
        "cannot be checked",
        "No finite sample rules out a jump.",
        "Values and limits within a bandwidth of a jump are wrong.",
    )


def _density(fit: KBRLFit) -> _Row:
    data = fit.data
    successors = data.next_states[~data.terminated]
    repeated = unmoved = 0.0
    if len(successors):
        repeated = 1 - (row_labels(successors).max() + 1) / len(successors)
        unmoved = (successors == data.states[~data.terminated]).all(axis=1).mean()
    return (
        "2. The next state has a density",
        _status(max(repeated, unmoved) > _ATOMS),
        f"{repeated:.1%} of next states repeat another, and {unmoved:.1%} equal their start."
        if len(successors)
        else "Every transition terminates, so no next state is used.",
        "The fit still converges. Values may have steps that smoothing blurs.",
    )


def _independence(fit: KBRLFit) -> _Row:
    episodes = fit.data.episodes
    groups = len(fit.data) if episodes is None else len(np.unique(episodes))
    chained = groups < len(fit.data)
    return (
        "3. Transitions are drawn independently",
        _status(chained),
        f"They come in {groups:,} episodes." if chained else "The log shows no episodes.",
        "The limits and the choice of bandwidth keep episodes together, and so allow for it.",
    )


def _uniformity(fit: KBRLFit) -> _Row:
    from scipy.stats import kstest

    data, bounds = fit.data, fit.estimator.bounds
    corners = (data.states.min(axis=0), data.states.max(axis=0)) if bounds is None else bounds
    low, high = map(np.asarray, corners)
    unit = (data.states - low) / np.where(low == high, 1, high - low)
    tests = [
        (kstest(unit[data.codes == a, axis], "uniform", method="asymp"), label, name)
        for a, label in enumerate(data.labels)
        for axis, name in enumerate(data.state_names)
        if name not in data.categories
    ]
    assumption = "3. Every action starts uniformly over the states"
    cost = "Estimates lean towards where the data are dense, and say nothing where there are none."
    if not tests:
        return assumption, "does not apply", "The states are categories.", cost
    worst, label, name = min(tests, key=lambda test: (test[0].pvalue, -test[0].statistic))
    return (
        assumption,
        _status(worst.pvalue * len(tests) < _LEVEL),
        f"Least uniform: {name} under {action(label)}, Kolmogorov distance {worst.statistic:.2f}.",
        cost,
    )


def _balance(fit: KBRLFit) -> _Row:
    counts = fit.data.counts
    return (
        "3. Every action has equally many samples",
        _status(counts.max() > _BALANCE * counts.min()),
        f"Counts run from {counts.min():,} to {counts.max():,}.",
        "A rare action is noisier, so the maximum favours it by chance more often.",
    )


def _kernel(fit: KBRLFit) -> _Row:
    kernel = fit.estimator.settings.kernel
    holds = bool(kernel.polynomial) and not kernel.from_rim[0]
    return (
        "4. The kernel is continuous and ends at one bandwidth",
        "holds" if holds else "fails",
        f"The kernel is {kernel.name}.",
        "Little: the proofs use it, and the method does not need it.",
    )
