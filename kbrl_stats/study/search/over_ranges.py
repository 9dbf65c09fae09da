"""The search of a study's ranges, by differential evolution.

A trial is the study at one point of the ranges, with a share of its replicates. All trials draw the
same random numbers, so that they differ by their points and little by chance. No ordinary run
draws those numbers, so a run at the worst point is a fair test.
"""

import dataclasses
import math
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import differential_evolution
from scipy.stats import qmc

from kbrl_stats.arguments import choice, count
from kbrl_stats.arrays import Floats
from kbrl_stats.diagnostics.charts import chart, layer
from kbrl_stats.diagnostics.findings import Chart, Finding, Table
from kbrl_stats.errors import InputError
from kbrl_stats.memory import refuse_if_too_large
from kbrl_stats.report.wording import estimate, margin
from kbrl_stats.runner.pool import Failure, Pool
from kbrl_stats.runner.progress import tracked
from kbrl_stats.runner.schedule import Job, execute
from kbrl_stats.runner.store import Store
from kbrl_stats.runner.streams import Purpose, Streams
from kbrl_stats.study.analysis import analyse
from kbrl_stats.study.grid import Point, flat
from kbrl_stats.study.resolve import ResolvedStudy
from kbrl_stats.study.run import Options
from kbrl_stats.study.search import WorstCase
from kbrl_stats.study.search.ranges import AxisRange, ranges_of, study_at
from kbrl_stats.study.search.trial import HIGH, MarginEnd, Trial
from kbrl_stats.study.serialise import as_text
from kbrl_stats.study.spec import Spec, parse
from kbrl_stats.study.user_code import anchored

SHARE, _FEWEST_REPLICATES = 0.2, 10  # of the study's replicates, in a trial
_GENERATIONS, _POPULATIONS = 5, (5, 40)
_OVERHANG = 0.1  # the worst case is often at an end, so points a little past one are moved onto it


class RangeSearch:
    """The search for a study's own claims, or without any for its kind's; or for those in `only`.

    `budget` is the most points that are tried for each claim, each with this `share` of the
    study's replicates. Making a search checks everything.
    """

    def __init__(
        self, spec: Spec, budget: int | None = None, only: Sequence[str] = (), share: float = SHARE
    ) -> None:
        self.spec, self.share = spec, share
        self.ranges, extremes = ranges_of(spec)
        usual = 20 * (len(self.ranges) + 1)
        self.budget = count("budget", usual if budget is None else budget, at_least=10, at_most=1e5)
        study = extremes[0]
        own = [conjecture.id for conjecture in study.conjectures]
        kinds = [claim.id for claim in study.experiment.claims]
        chosen = [choice("claim", claim, own + kinds) for claim in dict.fromkeys(only)]
        self.claims = chosen or own or kinds
        if not self.claims:
            raise InputError("It has no claim to falsify. Add a [[claim]] table.")
        self.memory_needed = max(one.memory_needed for one in extremes)
        refuse_if_too_large(self.memory_needed, "One replicate at the end of a range")
        self._replicates = spec.replicates or spec.precision.pilot
        assert spec.file is not None
        self._keys = parse(spec.file)  # now, since the file may be edited during the search
        self._tried: dict[str, dict[str, Trial]] = {}

    def worst_cases(self, pool: Pool, options: Options) -> list[WorstCase]:
        with tempfile.TemporaryDirectory() as references:  # points may share a problem
            run = partial(self._try, references=Path(references), pool=pool, options=options)
            for claim in self.claims:
                options.inform(f"{claim}: searching {self._scope}.")
                self._optimise(claim, run, options)
        # A point that was tried for one claim counts for all.
        return [self._worst_case(claim) for claim in self.claims]

    @property
    def _scope(self) -> str:
        ranges = "; ".join(f"{axis} {own}" for axis, own in self.ranges.items())
        replicates = self._fewer(self._replicates)
        return f"{ranges}; at up to {self.budget:,} points with {replicates:,} replicates each"

    def _optimise(self, claim: str, run: Callable[[list[Point]], int], options: Options) -> None:
        """Push towards each side of the margin in turn, since one may lead away from the other."""
        # Every claim and side starts from the same points, which are run once.
        rng = Streams(self.spec.seed, "optimiser").generator(0, Purpose.DRAW)
        size = int(np.clip(self.budget // _GENERATIONS, *_POPULATIONS))
        if self.budget < 3 * size:  # too few to evolve towards both sides
            size = self.budget
        start = _first_generation(size, len(self.ranges), rng)

        def objective(shares: Floats, side: int) -> list[float]:
            points = [self._point(column) for column in shares.T.clip(0, 1).tolist()]
            if run(points):
                point, nearest = self._worst(claim)
                options.inform(
                    f"{claim}: {len(self._tried):,} points; the worst gives "
                    f"{estimate(nearest.judged.check)} (margin {margin(nearest.judged.check)}), "
                    f"at {as_text(point)}."
                )
            return [-self._tried[as_text(point)][claim].badness(side) for point in points]

        objective(start.T, HIGH)
        self._worst(claim)  # here, since SciPy would hide its error behind one of its own
        sides = sorted({one.side for trial in self._trials(claim) for one in trial.approaches})
        for side in sides:
            differential_evolution(
                objective,
                [(-_OVERHANG, 1 + _OVERHANG)] * len(self.ranges),
                args=(side,),
                init=start,
                maxiter=(self.budget // size - 1) // len(sides),
                atol=-1,  # points that fare alike have not converged
                seed=rng,
                polish=False,
                updating="deferred",
                vectorized=True,
            )

    def _point(self, shares: Sequence[float]) -> Point:
        pairs = zip(self.ranges.items(), shares, strict=True)
        return {axis: own.at(share) for (axis, own), share in pairs}

    def _try(self, points: list[Point], references: Path, pool: Pool, options: Options) -> int:
        """Run the new points together, judge every claim at each, and give their number."""
        new = {name: point for point in points if (name := as_text(point)) not in self._tried}
        with tempfile.TemporaryDirectory() as scratch:
            running: dict[str, tuple[ResolvedStudy, Job]] = {}
            failures: dict[str, Failure] = {}
            for number, (name, point) in enumerate(new.items()):
                try:
                    study = study_at(self.spec, point)
                    refuse_if_too_large(study.memory_needed, "One replicate")
                    running[name] = study, self._job(study, Path(scratch, str(number)), references)
                except InputError as error:  # ranges that are each valid need not be so together
                    failures[name] = Failure.of(error)
            jobs = [job for _, job in running.values()]
            with tracked(jobs, show=options.progress) as advanced:
                execute(jobs, pool, advanced)
            for name, point in new.items():
                found = failures.get(name) or _findings(*running[name])
                self._tried[name] = {one: Trial.of(point, one, found) for one in self.claims}
        return len(new)

    def _job(self, study: ResolvedStudy, rows: Path, references: Path) -> Job:
        groups = []
        for group in study.groups([self._fewer(n) for n in study.replicates(self._replicates)]):
            data = study.entries[next(iter(group.replicates))].data
            key = {axis: value for axis, value in data.items() if axis not in self.ranges}
            streams = Streams(self.spec.seed, ["search", key])
            groups.append(dataclasses.replace(group, streams=streams))
        keys = [str(cell) for cell in range(len(study.cells))]
        return Job(study.payload(references), groups, keys, Store(rows), self.spec.time_limit)

    def _fewer(self, replicates: int) -> int:
        return min(replicates, max(math.ceil(self.share * replicates), _FEWEST_REPLICATES))

    def _trials(self, claim: str) -> list[Trial]:
        return [trials[claim] for trials in self._tried.values()]

    def _worst(self, claim: str) -> tuple[Point, MarginEnd]:
        trial = max(self._trials(claim), key=lambda one: one.badness())
        if trial.nearest is None:
            assert trial.doubt is not None
            lead = f"The claim {claim!r} could not be judged at any point of the search."
            message = f"{lead} At {as_text(trial.point)}: {trial.doubt.message}"
            raise dataclasses.replace(trial.doubt, message=message).error()
        return trial.point, trial.nearest

    def _worst_case(self, claim: str) -> WorstCase:
        trials, (point, _) = self._trials(claim), self._worst(claim)
        remarks = [
            f"The search tried {self._scope}. It used random numbers of its own. Only the run at "
            "its worst point, on fresh ones, is evidence."
        ]
        if doubtful := [(one.point, one.doubt.message) for one in trials if one.doubt]:
            remarks.append(
                f"{len(doubtful):,} of the {len(trials):,} points could not have broken the claim. "
                f"The first is {as_text(doubtful[0][0])}: {doubtful[0][1]}"
            )
        judged = f", of which {len(doubtful):,} could not be judged" if doubtful else ""
        return WorstCase(
            claim=claim,
            study=self._study(claim, point),
            place=f"at {as_text(point)}",
            effort=f"{len(trials):,} points{judged}",
            charts=tuple(self._chart(axis, trials, point) for axis in self.ranges),
            tables=(_table(trials),),
            remarks=tuple(remarks),
        )

    def _study(self, claim: str, point: Point) -> dict[str, Any]:
        spec, dropped = self.spec, ("full", "search", "claims")
        keys = {key: value for key, value in self._keys.items() if key not in dropped}
        grid = flat(spec.grid) | {axis: [value] for axis, value in point.items()}
        own = [table for table in spec.claims if table["id"] == claim]
        keys |= {"seed": spec.seed, "grid": grid, "cases": spec.cases, "claim": own}
        given = {key: value for key, value in keys.items() if value not in ([], ())}
        return anchored(given, spec.folder)

    def _chart(self, axis: str, trials: Sequence[Trial], worst: Point) -> Chart:
        own = self.ranges[axis]
        rows = [
            layer(
                "star" if one.point == worst else "cross" if one.doubt else "points",
                one.point[axis] if isinstance(own, AxisRange) else as_text(one.point[axis]),
                one.nearest.excess,
                series="worst" if one.point == worst else "doubtful" if one.doubt else "tried",
            )
            for one in sorted(trials, key=lambda one: (one.point == worst, bool(one.doubt)))
            if one.nearest is not None and math.isfinite(one.nearest.excess)
        ]
        return chart(
            f"search-{axis}",
            f"The search, by {axis}: how far each point's worst estimate lies past its margin, as "
            "a share of the margin. The claim fails above the line, but for chance. The worst "
            "point is the likeliest to fail in a fresh run, which also depends on its error.",
            *rows,
            layer("hline", y=0.0, series="margin"),
            x_label=axis,
            y_label="Excess over the margin",
            log_x=isinstance(own, AxisRange) and own.is_log,
        )


def _first_generation(size: int, axes: int, rng: np.random.Generator) -> Floats:
    """Up to half are corners, where a monotone error is worst. The rest are spread evenly."""
    chosen = rng.choice(2**axes, min(2**axes, size // 2), replace=False)
    corners = chosen[:, None] >> np.arange(axes) & 1
    return np.vstack([corners, qmc.LatinHypercube(axes, seed=rng).random(size - len(corners))])


def _findings(study: ResolvedStudy, job: Job) -> Sequence[Finding] | Failure:
    if job.failure is not None:
        return job.failure
    counts = {cell: n for group in job.groups for cell, n in group.replicates.items()}
    stored = [job.store.read(key, counts[cell]) for cell, key in enumerate(job.keys)]
    try:
        with warnings.catch_warnings(action="ignore"):  # the run at the worst point reports its own
            findings = analyse(job, stored, study.conjectures).findings
    except Exception as error:
        return Failure.of(error)
    failed = max(len(rows.failed) / counts[cell] for cell, rows in enumerate(stored))
    if failed <= study.spec.tolerated_failures:
        return findings
    error_events = (event for rows in stored for event in rows.events if event.kind == "error")
    doubt = f"Replicates failed, with {next(error_events).message}"
    return [dataclasses.replace(one, doubts=(doubt, *one.doubts)) for one in findings]


def _table(trials: Sequence[Trial]) -> Table:
    rows: list[Mapping[str, Any]] = []
    for one in sorted(trials, key=lambda one: -one.badness()):
        row = dict(one.point)
        if one.nearest is not None:
            check = one.nearest.judged.check
            row |= {"check": check.quantity, "estimate": check.estimate}
            row |= {} if check.se is None else {"estimate_mcse": check.se}
            row |= {"excess": one.nearest.excess}
        rows.append(row | ({"doubt": one.doubt.message} if one.doubt else {}))
    return Table("search", "Every point of the search, the worst first.", pd.DataFrame(rows))
