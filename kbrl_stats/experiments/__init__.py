"""Kinds of study. Each is one file, which says what is drawn, what is measured and what must hold.

The kit that they are written in:

- `base`: `Experiment`, the class of a kind
- `cell`, `conditions`: a point of the grid, and what a kind may ask of it
- `evaluation`: the states at which a fit is compared with the truth
- `covering`: such states for a supremum, with the faces of the box
- `boundaries`: the states at which the best action changes, or the truth jumps
- `outcomes`: the stored rows, grouped and named
- `curves`: errors against the sample size, with their slopes and figures
- `assertions`: the five types of claim, and findings
- `exhibits`: tables and labels
"""

from kbrl_stats.registry import Registry

KINDS = Registry(
    "kind of study",
    {
        "bias-variance": "experiments.general.bias_variance:BiasVariance",
        "dimension": "experiments.general.dimension:Dimension",
        "bandwidth-choice": "experiments.general.bandwidth_choice:BandwidthChoiceStudy",
        "comparison": "experiments.general.comparison:Comparison",
        "policy-value": "experiments.general.policy_value:PolicyValue",
        "coverage": "experiments.general.coverage:Coverage",
        "contraction": "experiments.ormoneit_sen.contraction:Contraction",
        "rates": "experiments.ormoneit_sen.rates:Rates",
        "schedule-map": "experiments.ormoneit_sen.schedule_map:ScheduleMap",
        "discontinuity": "experiments.ormoneit_sen.discontinuity:Discontinuity",
        "sampling": "experiments.ormoneit_sen.sampling:Sampling",
        "policy-choice": "experiments.ormoneit_sen.policy_choice:PolicyChoice",
        "kernel-geometry": "experiments.ormoneit_sen.kernel_geometry:KernelGeometry",
        "deviation-bound": "experiments.ormoneit_sen.deviation_bound:DeviationBound",
        "gaussian-limit": "experiments.ormoneit_sen.gaussian_limit:GaussianLimit",
        "fixed-point-limit": "experiments.ormoneit_sen.fixed_point_limit:FixedPointLimit",
        "fixed-point-ties": "experiments.ormoneit_sen.fixed_point_ties:FixedPointTies",
        "max-bias": "experiments.ormoneit_sen.max_bias:MaxBias",
        "fixed-point-max-bias": "experiments.ormoneit_sen.fixed_point_max_bias:FixedPointMaxBias",
        "backup-corrections": "experiments.ormoneit_sen.backup_corrections:BackupCorrections",
        "fixed-point-corrections": (
            "experiments.ormoneit_sen.fixed_point_corrections:FixedPointCorrections"
        ),
        "average-reward": "experiments.ormoneit_sen.average_reward:AverageRewardStudy",
        "lp-bounds": "experiments.munos_szepesvari.bounds:LpBounds",
        "lp-case": "experiments.munos_szepesvari.case:LpCase",
        "lp-tightness": "experiments.munos_szepesvari.tightness:LpTightness",
        "kernel-norm": "experiments.munos_szepesvari.kernel_norm:KernelNorm",
        "generalisation-gap": "experiments.munos_szepesvari.generalisation:GeneralisationGap",
        "stability": "experiments.munos_szepesvari.stability:Stability",
        "maximum-mean": "experiments.replications.maximum_mean:MaximumMean",
        "option-pricing": "experiments.replications.option_pricing:OptionPricing",
        "puddle-returns": "experiments.replications.puddle_returns:PuddleReturns",
        "published-intervals": "experiments.replications.published_intervals:PublishedIntervals",
        "unjudged": "experiments.pilots.unjudged:Unjudged",
        "degree-sweep": "experiments.replications.degree_sweep:DegreeSweep",
    },
)
