"""Score the policies on a folder of public traces; docs/reference/benchmarks.md describes the folder."""

import sys
from pathlib import Path
from statistics import fmean

from tests.bench import gpu, packing, rebalance, rightsize

# Given the folder, a section yields a title and its runs, each a mapping of figures. The first has all.
SECTIONS = {
    "rebalance": rebalance.cases,
    "sizing": packing.sizing,
    "compaction": packing.compaction,
    "room": packing.room,
    "rightsize": rightsize.cases,
    "gpu": gpu.cases,
}


def add_arguments(parser):
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", action="append", choices=SECTIONS, help="Run this section alone.")


def run(arguments):
    found = False
    for name in arguments.only or SECTIONS:
        for title, runs in SECTIONS[name](arguments.folder):
            found = True
            print(f"{name}: {title}")
            for figure in runs[0]:
                values = [each[figure] for each in runs if figure in each]
                each_run = ", ".join(f"{round(value, 2):g}" for value in values)
                spread = f"   ({each_run})" if len(values) > 1 else ""
                print(f"  {figure:<28}{fmean(values):8.2f}{spread}", flush=True)
    if not found:
        print(
            f"error: there is no trace in {arguments.folder}; see docs/reference/benchmarks.md",
            file=sys.stderr,
        )
        sys.exit(2)
