"""The summaries, checks and verdicts of a small study of every kind, against a snapshot."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

from kbrl_stats import Study
from kbrl_stats.experiments import KINDS

GOLDEN = Path(__file__).with_name("golden_analyses.json")
ADVICE = (
    "A kind of study no longer gives the numbers or verdicts that it did. If that is intended, "
    "say so in the changelog, and run: python -m tests.study.test_golden_analyses"
)
ONE_CELL = {"grid": {"samples": 100, "bandwidth": 0.3}}
SCHEDULE = {"constant": 0.6, "exponent": 0.2}
SHRINKING = {"grid": {"samples": [50, 100, 200], "bandwidth": SCHEDULE}}
RATE = {"id": "falls", "type": "rate", "measure": "l2_error", "within": [-np.inf, 0]}
QUIET = {"discount": 0.5, "noise": 0.1}
TIED = {"problem": {"gap": 0.0}}
FEW_POINTS = {"settings": {"points": 16}}
FEW_BACKUPS = {"grid": {"samples": 100, "bandwidth": 0.2, "backups": 20}}
STUDIES = {
    "comparison": SHRINKING | {"settings": {"probes": 1}, "claims": [RATE]},
    "bias-variance": ONE_CELL | {"settings": {"points": 3}},
    "contraction": ONE_CELL,
    "rates": SHRINKING,
    "gaussian-limit": ONE_CELL,
    "max-bias": {"grid": {"samples": 1000, "bandwidth": 0.1}, "problem": {"gap": 0.0}},
    "lp-bounds": {"grid": {"family": "sparse"}, "settings": {"iterations": 5, "powers": [2]}},
    "kernel-norm": {},
    "dimension": {
        "grid": {"samples": [50, 100], "bandwidth": [0.2, 0.4], "problem.dim": [1, 2]},
        "problem": QUIET,
        "replicates": 4,
        **FEW_POINTS,
    },
    "bandwidth-choice": {
        "grid": {"samples": 60},
        "settings": {"points": 11, "multiples": [0.2, 0.4, 0.8]},
        "replicates": 4,
    },
    "policy-value": ONE_CELL | {"settings": {"policy": "optimal", "points": 10, "rollouts": 4000}},
    "coverage": ONE_CELL | {"settings": {"points": 3}, "replicates": 4, "problem": QUIET},
    "schedule-map": {"grid": {"samples": [50, 200], "bandwidth": [0.3, SCHEDULE]}} | FEW_POINTS,
    "discontinuity": SHRINKING | FEW_POINTS | {"problem": QUIET | {"smoothness": "jump"}},
    "sampling": SHRINKING | FEW_POINTS | {"problem": {"name": "sampled", "starts": "tilted"}},
    "policy-choice": SHRINKING | FEW_POINTS | {"problem": QUIET},
    "kernel-geometry": ONE_CELL,
    "deviation-bound": {"grid": {"samples": 200, "bandwidth": [0.1, 0.2]}},
    "fixed-point-limit": ONE_CELL,
    "fixed-point-ties": ONE_CELL | TIED,
    "fixed-point-max-bias": ONE_CELL | TIED | {"settings": {"points": 5}},
    "backup-corrections": FEW_BACKUPS | TIED | {"settings": {"gaps": [0, 1], "fractions": [1.0]}},
    "fixed-point-corrections": ONE_CELL | {"settings": {"points": 5, "fractions": [1.0]}},
    "average-reward": SHRINKING | FEW_POINTS | {"problem": {"criterion": "average"}},
    "lp-case": {
        "settings": {
            "claim": "kernel-norm-lemma",
            "transitions": [[[0.9, 0.1]], [[0.4, 0.6]]],
            "rewards": [[0.0], [1.0]],
            "values": [1.0, 3.0],
            "p": 2,
        },
        "replicates": 1,
    },
    "lp-tightness": {
        "grid": {"width": 0.1},
        "settings": {"powers": [1, 4], "tilts": [0, 2], "iterations": 2, "cells": 16},
    },
    "generalisation-gap": {"grid": {"samples": [64, 256]}, "settings": {"degrees": [1, 3]}},
    "stability": {
        "problem": "two-states",
        "estimator": [
            {"name": "value-iteration", "function_class": [[1], [2]], "iterations": 400},
            {"name": "kbrl", "bandwidth": 0.2},
        ],
        "grid": {"samples": 50, "problem.discount": [0.7, 0.95]},
    },
    "maximum-mean": {
        "problem": {"name": "bandit", "noise": 10.0},
        "estimator": {"kernel": "uniform"},
        "grid": {"samples": 100, "bandwidth": 1.0, "backups": 20},
        "settings": {"gaps": [0.0, 1.0]},
    },
    "option-pricing": {
        "problem": "bermudan-put",
        "grid": {"samples": 200, "bandwidth": 0.05},
        "settings": {"spots": [36]},
        "replicates": 3,
    },
    "puddle-returns": ONE_CELL | {"problem": "puddle-world", "replicates": 2},
    "published-intervals": {
        "problem": "linear-system",
        "estimator": {"name": "sieve-lstd", "standardise": False},
        "grid": {"episodes": 25, "length": 30},
        "settings": {"points": 10, "rollouts": 20_000},
    },
    "unjudged": {"settings": {"ids": ["lemma-1"], "doubt": "The starts are not uniform."}},
    "degree-sweep": {
        "problem": "replacement",
        "grid": {"samples": 100, "draws": 2},
        "settings": {"degrees": [1, 3], "iterations": 3, "points": 11},
        "replicates": 3,
    },
}


def snapshot(kind, folder):
    study = Study(kind=kind, seed=11, **{"replicates": 8} | STUDIES[kind])
    results = study.run(folder, jobs=1, report=False, progress=False)
    tests = [test for one in results.judgements for test in (one, *one.controls)]
    checks = [judged.check for test in tests for judged in test.evidence.checks]
    return {
        "verdicts": results.verdicts,
        "summary": rounded(results.summary[["estimate", "mcse"]]),
        "checks": rounded([(check.estimate, check.se or 0, check.slack) for check in checks]),
    }


def rounded(numbers):
    """As one line of text."""
    return " ".join(f"{x:.8g}" for x in np.asarray(numbers, dtype=float).ravel())


@pytest.mark.parametrize("kind", KINDS)
def test_no_number_or_verdict_has_moved(kind, tmp_path):
    found, golden = snapshot(kind, tmp_path), json.loads(GOLDEN.read_text())[kind]
    assert found["verdicts"] == golden["verdicts"], ADVICE
    for part in ("summary", "checks"):
        new, old = (np.array(each[part].split(), dtype=float) for each in (found, golden))
        np.testing.assert_allclose(new, old, rtol=1e-5, atol=1e-7, err_msg=ADVICE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        content = {kind: snapshot(kind, Path(scratch, kind)) for kind in STUDIES}
    GOLDEN.write_text(json.dumps(content, indent=1) + "\n")
