"""What every kind of study provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kbrl_stats.arguments import Checked
from kbrl_stats.diagnostics.charts import paged
from kbrl_stats.diagnostics.findings import Analysis, Chart, Claim, Design, Finding
from kbrl_stats.errors import InputError
from kbrl_stats.estimators.user_fit import offered
from kbrl_stats.experiments.cell import Cell
from kbrl_stats.experiments.outcomes import Outcome, Outcomes


class Experiment(Checked, ABC):
    """A kind of study: a frozen, keyword-only dataclass whose fields are the file's [settings].

    It states a statistical design. `draw` says what is drawn, `measure` what is measured, and
    `analyse` what must hold. Margins for verdicts are fields, so that the study file declares them.

    Attributes
    ----------
    claims, design : the `Claim`s that it judges, and its `Design` in words
    axes : further axes of the grid, with their defaults. They shape the data; read them from
        `cell.labels`.
    uses : which of "problem", "estimator" and "samples" it needs. A cell holds None for the others.
    average_reward : whether its measures make sense on a problem whose criterion is "average"
    analysis_only : fields that only `analyse` reads, such as margins. Changing them keeps the rows.
    never_negative : outputs such as norms, on which a claim shows no limit below 0

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True, kw_only=True)
    ... class ValueBias(ks.Experiment):
    ...     state: float = 0.5
    ...     def prepare(self, cell):
    ...         return cell.problem.value([self.state])[0]
    ...     def measure(self, cell, data, prepared, rng):
    ...         return {"error": cell.fitted(data, rng).value([self.state])[0] - prepared}
    ...     def analyse(self, outcomes):
    ...         return ks.Analysis(outcomes.summary(["error"]))
    >>> study = ks.Study(kind=ValueBias, replicates=5, grid={"samples": 100, "bandwidth": 0.2})
    >>> study.run("bias", jobs=1, report=False, progress=False).summary["measure"].tolist()
    ['error']
    """

    claims: ClassVar[tuple[Claim, ...]] = ()
    design: ClassVar[Design]
    axes: ClassVar[Mapping[str, Sequence[Any]]] = {}
    uses: ClassVar[frozenset[str]] = frozenset({"problem", "estimator", "samples"})
    average_reward: ClassVar[bool] = False
    analysis_only: ClassVar[frozenset[str]] = frozenset()
    never_negative: ClassVar[frozenset[str]] = frozenset()

    def check(self, cells: Sequence[Cell]) -> None:
        """Raise InputError, before any work, if this grid cannot answer the question."""

    def check_estimator(self, estimator: Any, label: str) -> None:
        """Raise InputError unless the estimator has the method that `measure` calls."""
        if not callable(offered(estimator, "fit")):
            raise InputError(f"The estimator {label!r} has no method fit(data).")

    def memory_needed(self, cell: Cell) -> float:
        """Bytes that one replicate takes. It limits the workers, and refuses what cannot fit."""
        if cell.problem is None or cell.samples is None:
            return 0.0
        dim, actions = cell.problem.dim, cell.problem.actions
        if own := offered(cell.estimator, "memory_needed"):
            return own(cell.samples * actions, dim, actions)
        return 16.0 * (2 * dim + 4) * cell.samples * actions

    def outputs(self, cell: Cell) -> Collection[str] | None:
        """The names that `measure` gives, if known before it runs. Claims are checked by them."""
        return None

    def slack(self, outcome: Outcome, column: str) -> float:
        """The most that numerical errors, such as the reference's, can move an output."""
        return 0.0

    def prepare(self, cell: Cell) -> Any:
        """What all replicates of a cell share, such as true values. Deterministic, and cached."""
        return None

    def draw(self, cell: Cell, rng: np.random.Generator) -> Any:
        """One replicate's data, shared by every bandwidth and estimator: use neither here."""
        return cell.draw(rng)

    @abstractmethod
    def measure(
        self, cell: Cell, data: Any, prepared: Any, rng: np.random.Generator
    ) -> Mapping[str, ArrayLike]:
        """One replicate's rows for one cell: scalars, or equally long vectors for several rows.

        `rng` starts from the same state in every cell that shares the data. An output that is
        `Seconds` is kept apart from the rows, in the outcome's `timings`.
        """

    @abstractmethod
    def analyse(self, outcomes: Outcomes) -> Analysis:
        """Turn the rows of the cells that have any into findings, in time linear in the rows."""


def analysed(
    experiment: Experiment, outcomes: Iterable[Outcome], conjectured: Iterable[Finding] = ()
) -> Analysis:
    """The experiment's analysis, after the findings on the study's own claims.

    A chart of too many panels is continued in further ones.
    """
    named = Outcomes.of(outcomes)
    analysis = experiment.analyse(named)
    if not isinstance(analysis, Analysis):
        raise TypeError(f"analyse must return an Analysis, not {type(analysis).__name__}.")

    def pages(charts: Iterable[Chart]) -> tuple[Chart, ...]:
        return tuple(page for chart in charts for page in paged(chart))

    counts = {outcome.rows["replicate"].nunique() for outcome in named}
    each = counts.pop() if len(counts) == 1 else 0
    findings = tuple(
        replace(one, charts=pages(one.charts), replicates=each)
        for one in (*conjectured, *analysis.findings)
    )
    return replace(analysis, findings=findings, charts=pages(analysis.charts))
