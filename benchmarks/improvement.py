"""How often the answer of `kbrl-stats fit` covers the true improvement on the logged behaviour."""

from dataclasses import dataclass

import numpy as np

from benchmarks.timing import print_table
from kbrl_stats import KBRL, Appraisal, Manufactured
from kbrl_stats.diagnostics.montecarlo import proportion
from kbrl_stats.estimators.intervals.mean_value.improvement import chosen_on_halves
from kbrl_stats.problems.gallery.inventory import Inventory
from kbrl_stats.problems.gallery.job_search import JobSearch
from kbrl_stats.problems.gallery.linear_system import LinearSystem
from kbrl_stats.problems.process import Step
from kbrl_stats.problems.returns import mean_return

EPISODES, STEPS, FIRST_SEED = 100, 10, 1000
ROLL_OUTS = 3000  # of each half's policy; the behaviour, which costs little, gets four times more


@dataclass(frozen=True, kw_only=True)
class Null(Manufactured):
    """No action matters, and the behaviour leans to action 1 as the state rises."""

    gap: float = 0.0

    def behaviour(self, states):
        chance = 0.1 + 0.8 * states[:, 0]
        return np.column_stack([1 - chance, chance])


class NullWithTails(LinearSystem):
    """No action matters, and smoothing in eight dimensions pulls the states to higher rewards."""

    dim = 8
    behaviour = None

    def first_states(self, count, rng):
        return rng.standard_normal((count, self.dim))

    def step(self, states, actions, rng):
        rewards = rng.normal(-(states**2).sum(axis=1) / 2, 0.5)
        return Step(rewards, 0.7 * (states + rng.standard_normal(states.shape)))


#: Each problem, and its number of logs.
CASES = {
    "no action matters, d = 1": (Null(discount=0.8), 200),
    "no action matters, d = 8": (NullWithTails(discount=0.8), 40),
    "inventory": (Inventory(discount=0.8), 100),
    "job search": (JobSearch(), 200),
    "linear system, scenario B": (LinearSystem(scenario="B"), 150),
}


def coverage():
    rows = (
        summary(name, [replicate(problem, FIRST_SEED + k) for k in range(logs)])
        for name, (problem, logs) in CASES.items()
    )
    header = ("problem", "logs", "covers", "infinite", "yes", "no", "mean truth", "median width")
    print_table(header, rows)


def summary(name, replicates):
    """The coverage is that of the finite intervals."""
    low, high, truth = np.transpose(replicates)
    infinite = np.isinf(high - low)
    events = ((low <= truth) & (truth <= high))[~infinite], infinite, low > 0, high < 0
    shares = [f"{100 * each.estimate:.1f} ± {each.mcse:.1%}" for each in map(proportion, events)]
    return name, len(truth), *shares, f"{truth.mean():.3g}", f"{np.median(high - low):.3g}"


def replicate(problem, seed):
    """The limits from one log, and the truth."""
    rng = np.random.default_rng(seed)
    appraisal = Appraisal(KBRL(problem.discount).fit(problem.episodes(EPISODES, STEPS, rng)))
    null = isinstance(problem, Null | NullWithTails)
    truth = 0.0 if null else true_improvement(problem, appraisal.fit, rng)
    return appraisal.improvement.low, appraisal.improvement.high, truth


def true_improvement(problem, fit, rng):
    """The mean return of the two halves' policies, less the behaviour's, from the log's starts."""
    starts, order = fit.data.states[fit.data.steps == 0], fit._default.order

    def value(half):
        def policy(states):
            return fit.actions[order.actions[half.policy(states[:, order.columns])]]

        return mean_return(problem, policy, starts, ROLL_OUTS, rng).value

    halves = chosen_on_halves(fit.core, fit._default, only_tried=True)[1]
    logged = mean_return(problem, problem.behaviour, starts, 4 * ROLL_OUTS, rng).value
    return np.mean([value(half) for half in halves]) - logged
