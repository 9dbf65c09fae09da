"""Every number that the pointwise intervals rest on. Those for a mean share a few."""

from kbrl_stats.estimators.bandwidth.choice import AT_TIES

# Chosen by simulation. `python -m benchmarks.ablation` shows what each of these buys.

#: A window is widened until it holds this many samples for each term of its quadratic.
SAMPLES_PER_TERM = 5
#: The bias that a correction may leave, as a share of its size.
LEFT = 0.5
#: The most that a rare outcome's squared residual counts, in mean squares.
RAREST = 30
#: The Bellman residual that a determined path meets, over its local fit, which smooths it.
ON_PATH = 1.75
#: There are at most this many cells, times the square root of the number of successors.
CELLS = 12

# Derived.

#: The first step's window, in bandwidths. On a line, a local quadratic has 5/4 over 3/5 of a local
#: mean's variance, so this window gives it about that of Q̂.
WINDOW = 2.0
#: For |x|, a local quadratic's bias, 5/32, over its gain on a local line, 7/32.
KINK = 5 / 7
#: At an exact tie, Theorem 5 with estimated gaps gives on average √2 − 1 of the true bias.
TIE = AT_TIES

# What it means that the log cannot bound a value.

#: The discounted chance of meeting an untried action that leaves a limit finite.
NEGLIGIBLE = 1e-3
#: Successors where an action was not tried are a region, not outliers, if there are this many in
#: one cell; or if they are this share of all, and at least half that many.
REGION_COUNT, REGION_SHARE = 10, 0.02
#: Above this mean sharpness a system is nearly deterministic, so a policy can leave the data.
STEERABLE = 2 / 3
#: With fewer episodes, rows stand for them in saying who tried an action.
MANY_EPISODES = 10

# Limits on rounding, time and memory.

RIDGE = 0.003  # in samples: it keeps a quadratic solvable where they cannot fix a term
GROUPS = 512  # more rows or episodes are merged at random, which leaves the variance unbiased
DRAWS = 1000  # of the multipliers for a band
MOST_CELLS = 1000
MOST_TRANSITIONS = 2e7  # entries of all actions' matrices between cells
MOST_WEIGHTS = 4_000_000  # in one batch of windows
PAIRS = 4096  # of a state and an action, in one batch of estimates
KEPT_BATCHES = 4  # for the next call at the same states
