"""Monte-Carlo studies, theorem checks and intervals for kernel-based reinforcement learning."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Loaded on first use, so that importing the package starts no plotting or compiler stack.
_HOMES = {
    "InputError": "errors",
    "KbrlStatsError": "errors",
    "SeveralGainsError": "estimators.core.gain",
    "Transitions": "transitions",
    "read_transitions": "inputs.reader",
    "sample_environment": "inputs.environments",
    "roll_out": "inputs.environments",
    "KBRL": "estimators.kbrl",
    "load_fit": "estimators.loading",
    "Appraisal": "fit_report.page",
    "FittedValueIteration": "estimators.fitted.value_iteration",
    "FittedPolicyIteration": "estimators.fitted.policy_iteration",
    "ResidualMinimisation": "estimators.fitted.residual",
    "SieveLSTD": "estimators.fitted.sieve",
    "KBSF": "estimators.factorised",
    "WindowedKBRL": "estimators.windowed",
    "RustOperator": "estimators.known_density",
    "FiniteMDP": "problems.finite",
    "RandomFinite": "problems.finite_families",
    "ChainWalk": "problems.finite_families",
    "BermudanPut": "problems.options",
    "MaxCall": "problems.options",
    "PuddleWorld": "problems.puddle_world",
    "discretise": "problems.discretisation",
    "concentrability": "theory.concentrability",
    "lp_norm": "theory.norms",
    "Problem": "problems.base",
    "Step": "problems.process",
    "Truth": "problems.truth",
    "Manufactured": "problems.manufactured",
    "Replacement": "problems.replacement",
    "Simulator": "problems.simulator",
    "Prescribed": "problems.prescribed",
    "Inventory": "problems.gallery.inventory",
    "JobSearch": "problems.gallery.job_search",
    "Fishery": "problems.gallery.fishery",
    "QueueAdmission": "problems.gallery.queue_admission",
    "MountainCar": "problems.gallery.mountain_car",
    "LinearSystem": "problems.gallery.linear_system",
    "cart_pole": "problems.gallery.cart_pole",
    "trading": "problems.gallery.trading",
    "max_bias": "theory.max_bias",
    "max_bias_as_printed": "theory.max_bias",
    "max_probabilities": "theory.max_bias",
    "Bandit": "problems.bandit",
    "Sampled": "problems.sampling",
    "Experiment": "experiments.base",
    "Fit": "estimators.core.fit",
    "Evaluation": "experiments.evaluation",
    "Rate": "experiments.assertions",
    "Mean": "experiments.assertions",
    "Probability": "experiments.assertions",
    "Always": "experiments.assertions",
    "Normal": "experiments.assertions",
    "finding": "experiments.assertions",
    "control": "experiments.assertions",
    "table": "experiments.exhibits",
    "chart": "diagnostics.charts",
    "layer": "diagnostics.charts",
    "draw": "report.figures",
    "timed": "runner.batches",
    "Claim": "diagnostics.findings",
    "Design": "diagnostics.findings",
    "Check": "diagnostics.findings",
    "Control": "diagnostics.findings",
    "Finding": "diagnostics.findings",
    "Analysis": "diagnostics.findings",
    "performance": "diagnostics.performance",
    "Study": "study.study",
    "load_results": "study.results",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
