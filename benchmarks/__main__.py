"""Generates seeded logs, times gateaudit beside its peers, and prints Markdown tables."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import commands
from benchmarks.buckets import buckets
from benchmarks.contract import contract
from benchmarks.limiters import limiters
from benchmarks.pages import pages
from benchmarks.timing import Bench

SUITES = {
    each.__name__: each
    for each in (
        *(commands.peers, contract, commands.formats, commands.features, commands.shapes),
        *(buckets, limiters, commands.scale, pages),
    )
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"some of: {', '.join(SUITES)} (default: all)")
parser.add_argument("--requests", type=int, default=2_000_000)
parser.add_argument("--runs", type=int, default=3, help="for the headline figures")
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"no such suite: {', '.join(sorted(unknown))}")
with tempfile.TemporaryDirectory(prefix="gateaudit-benchmarks-") as folder:
    bench = Bench(Path(folder), options.requests, options.runs)
    commands.warm_up(bench)
    for name in options.suites or SUITES:
        SUITES[name](bench)
