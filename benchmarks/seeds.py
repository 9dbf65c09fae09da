"""How often the default validation gives each verdict, over fresh seeds.

python -m benchmarks.seeds [SEED ...] [--jobs N]

Only the cells that bear on a verdict are run, with no report. Each worker takes whole seeds.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.timing import print_table
from kbrl_stats.diagnostics.verdicts import judge
from kbrl_stats.experiments import KINDS
from kbrl_stats.runner.pool import Failure, Pool, local_pool
from kbrl_stats.study.resolve import resolve
from kbrl_stats.study.results import Results
from kbrl_stats.study.run import Options, run_together
from kbrl_stats.study.spec import Spec, built_in_studies

VERDICTS = ("supported", "contradicted", "inconclusive")
#: Their smaller sample sizes show the approach to a limit, and bear on no verdict.
JUDGED_AT_THE_LARGEST = (
    "gaussian-limit",
    "fixed-point-limit",
    "fixed-point-ties",
    "fixed-point-max-bias",
)


def judgements_at(seed):
    """Those of `kbrl-stats validate --seed`. A cell's rows do not depend on the other cells."""
    quiet, studies = Options(warn=print, progress=False), {}
    with tempfile.TemporaryDirectory() as folder:
        for name, file in built_in_studies(full=False).items():
            spec = Spec.from_toml(file, seed=seed)
            if spec.kind in JUDGED_AT_THE_LARGEST:
                spec = replace(spec, grid={**spec.grid, "samples": [max(spec.grid["samples"])]})
            if KINDS[spec.kind].claims:
                studies[Path(folder, name)] = resolve(spec)
                Path(folder, name).mkdir()
        run_together(studies, Pool(1), quiet)
        return judge(finding for own in studies for finding in Results(own).findings)


def verdicts_at(seed):
    """Each claim's verdict, and the CPU seconds that they took."""
    start = time.process_time()
    return {one.claim.id: one.verdict for one in judgements_at(seed)}, time.process_time() - start


def verdict_rates(*arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.seeds")
    parser.add_argument("seeds", nargs="*", type=int, default=range(1, 21), help="default: 1 to 20")
    parser.add_argument("--jobs", type=int, help="default: one for each core")
    asked = parser.parse_args(arguments)
    tallies, whole = defaultdict(Counter), 0
    tasks = [(seed, partial(verdicts_at, seed)) for seed in asked.seeds]
    for seed, result in local_pool(asked.jobs).run(tasks):
        if isinstance(result, Failure):
            print(f"seed {seed}: failed. {result.error()}", flush=True)
            continue
        verdicts, seconds = result
        for claim, verdict in verdicts.items():
            tallies[claim][verdict] += 1
        undecided = [claim for claim, verdict in verdicts.items() if verdict == "inconclusive"]
        whole += not undecided
        counts = ", ".join(f"{list(verdicts.values()).count(each)} {each}" for each in VERDICTS)
        print(f"seed {seed}, in {seconds:.0f} s of CPU: {counts}", *undecided, flush=True)
    print_table(("claim", *VERDICTS), ((c, *(n[v] for v in VERDICTS)) for c, n in tallies.items()))
    print(f"Every verdict was given on {whole} of {len(tasks)} seeds.")
    mixed = [claim for claim, n in tallies.items() if n["supported"] and n["contradicted"]]
    print(f"Both supported and contradicted: {', '.join(mixed) or 'none'}.")


if __name__ == "__main__":
    verdict_rates(*sys.argv[1:])
