"""States that cover a problem's box well enough for a supremum, and the errors measured there."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from kbrl_stats.arrays import Bools, Floats
from kbrl_stats.errors import InputError
from kbrl_stats.experiments.conditions import Smoothing
from kbrl_stats.experiments.evaluation import Evaluation
from kbrl_stats.problems.base import Problem
from kbrl_stats.problems.quadrature import cube_rule, tensor_grid
from kbrl_stats.theory.backup_law import simulated_backups
from kbrl_stats.theory.error_law import ErrorLaw
from kbrl_stats.theory.kept import kept
from kbrl_stats.theory.stages import StageTruth

#: In each half of a simulated backup, at the least. The seeds are none of the reference's.
_DRAWS, _SEEDS = 1024, (10, 11)
#: The stored errors, as figures and tables name them.
ERRORS = {
    "sup": "sup error of J",
    "l2": "L₂ error of J",
    "l1": "L₁ error of J",
    "interior": "sup error of J, interior",
    "boundary": "sup error of J, boundary",
    "any_stage": "sup error of J over the stages",
    "backup": "sup error of Q after one backup",
    "maximum": "sup error of J after one backup",
}


@dataclass(frozen=True, eq=False)
class Covering(Evaluation):
    """A quadrature rule for the L1 and L2 norms, then the faces, corners and centre at no weight.

    Attributes
    ----------
    interior, boundary : which states are at least `margin` from every face, and which are on one
    reference : the truth's numerical error, in the norm of each of the `ERRORS` that has its own
    stages : the truth at later times, for a kind that follows a finite horizon
    """

    interior: Bools
    boundary: Bools
    reference: Mapping[str, float] = field(default_factory=dict)
    stages: StageTruth | None = None

    @classmethod
    def of(cls, problem: Problem, count: int, margin: float = 0.0) -> "Covering":
        even = cube_rule(2 ** round(np.log2(count)), problem.dim).nodes
        unit = np.vstack([even, _landmarks(even)])
        states, depth = problem.from_unit(unit), np.minimum(unit, 1 - unit).min(axis=1)
        weights = (np.arange(len(unit)) < len(even)) / len(even)
        interior, boundary = depth >= margin - 1e-9, depth <= 1e-9
        covering = cls(states, problem.q(states), problem.q.error, weights, interior, boundary)
        return replace(covering, reference=covering._scalar_sizes(problem.value.errors(states)))

    def backed_up(self, problem: Problem) -> "Covering":
        """With a numerical Q* replaced by one simulated backup of its J*, if that is known better.

        It takes no interpolation at these states, where a steep Q* errs most, and averages the
        reference's errors at their successors. Two halves of the draws measure its own error.
        """
        if not problem.q.coarser or problem.horizon is not None:
            return self
        draws = max((problem.reference_draws or 0) // 2, _DRAWS * (1 + (problem.dim == 1)))
        versions = [problem.value.function, *problem.value.coarser]

        def simulate() -> dict[str, Floats]:
            each = [simulated_backups(problem, versions, self.states, draws, s) for s in _SEEDS]
            return {"halves": np.array(each)}

        halves = kept(problem, ("probes", self.states.tolist(), draws), simulate)["halves"]
        q, values = halves.mean(axis=0)[0], halves.mean(axis=0).max(axis=2)
        noise, noise_in_j = np.ptp(halves[:, 0], axis=0), np.ptp(halves[:, 0].max(axis=2), axis=0)
        reference = self._scalar_sizes(np.abs(values - values[0]).max(axis=0) + noise_in_j)
        # Lemmas 2 and 3 hold for any J, so the reference's own J* has no error there.
        one_backup = {"backup": float(noise.max()), "maximum": float(noise_in_j.max())}
        if reference["sup"] > self.reference["sup"] and noise.max() > self.error:
            return self
        return replace(self, q=q, reference=reference | one_backup)

    def sizes(self, errors: Floats) -> dict[str, Floats]:
        """The norms of errors in J, (n, …), and their supremum over each region."""
        return {
            **self.norms(errors)._asdict(),
            "interior": np.abs(errors[self.interior]).max(axis=0),
            "boundary": np.abs(errors[self.boundary]).max(axis=0),
        }

    def error_draws(self, law: ErrorLaw, smoothing: Smoothing, samples: int) -> dict[str, Floats]:
        """Draws of each of the `ERRORS` that the model describes; none if there is no model."""
        if self.stages is not None:
            by_stage = law.draw_stages(*smoothing, samples, self.stages)
            return self.sizes(by_stage[0]) | {"any_stage": np.abs(by_stage).max(axis=(0, 1))}
        if law.problem.horizon is not None:
            return {}
        try:
            backup, fixed_point = law.draw(*smoothing, samples)
        except InputError:  # a known Q* in more dimensions than a numerical model can have
            return {}
        q, value = self.q.T[..., None], self.value[:, None]
        return self.sizes((q + fixed_point).max(axis=0) - value) | {
            "backup": np.abs(backup).max(axis=(0, 1)),
            "maximum": self.norms((q + backup).max(axis=0) - value).sup,
        }

    def _scalar_sizes(self, errors: Floats) -> dict[str, float]:
        return {name: float(size) for name, size in self.sizes(errors).items()}


def _landmarks(even: Floats) -> Floats:
    """A grid with faces and centre; past three dimensions, the even points moved to them."""
    count, dim = even.shape
    if dim <= 3:
        side = max(3, 2 * int(count ** (1 / dim) / 2 + 1e-9) + 1)
        return tensor_grid(np.linspace(0, 1, side), dim)
    some = even[: count // 4]
    nearest = np.abs(some - 0.5).argmax(axis=1)[:, None] == np.arange(dim)
    faces, inner = np.where(nearest, some.round(), some), 0.25 + some / 2
    diagonal = np.outer([0, 0.5, 1], np.ones(dim))
    return np.unique(np.vstack([faces, some.round(), inner, diagonal]), axis=0)
