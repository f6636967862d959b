"""Times coder-eval beside its peers and the floors: `make bench`, or `make bench ARGS="plan stream"`."""

import argparse
import os

from tests.benchmarks.cases import CASES
from tests.benchmarks.measuring import BENCH, Bench

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
parser.add_argument("--runs", type=int, default=3, help="runs of each quick command; the best counts")
parser.add_argument("--release", type=os.path.abspath, help="the command of an earlier release, to time beside ours")
arguments = parser.parse_args()
if unknown := set(arguments.cases) - set(CASES):
    parser.error(f"no such case: {', '.join(unknown)}")
if not BENCH.is_dir():
    parser.error(f"the workloads are not in {BENCH}")

print("| Case | coder-eval | Beside | Ratio | Goal |\n|---|---|---|---|---|", flush=True)
for name in arguments.cases or CASES:
    CASES[name](Bench(arguments.runs, arguments.release))
