"""How often the default validation gives each verdict, over fresh seeds.

python -m benchmarks.seeds [SEED ...] [--jobs N]

Only the studies that judge a claim are run, and no report is drawn. Each worker takes whole seeds.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from benchmarks.timing import print_table
from kbrl_stats.experiments import KINDS
from kbrl_stats.runner.pool import Failure, local_pool
from kbrl_stats.study.run import Options
from kbrl_stats.study.validate import Request, validate

VERDICTS = ("supported", "contradicted", "inconclusive")


def verdicts_at(seed):
    """Each claim's verdict, and the CPU seconds that they took."""
    claims = sorted({claim.id for kind in KINDS.values() for claim in kind.claims})
    quiet, start = Options(warn=print, progress=False, report=False), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        verdicts = validate(Request(seed=seed, only=claims, jobs=1), Path(folder), quiet).verdicts
    return verdicts, time.process_time() - start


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
