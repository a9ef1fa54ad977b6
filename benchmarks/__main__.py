"""Run benchmark suites, and print their tables as Markdown."""

import argparse
import warnings
from pathlib import Path

from benchmarks import accuracy, models, real, search, speed
from benchmarks.common import Settings, show
from invcausal import DataWarning

SUITES = {
    "speed": speed.against_causalicp,
    "residual-tests": speed.against_scipy,
    "scale": speed.scale,
    "startup": speed.startup,
    "calibration": accuracy.calibration,
    "recovery": accuracy.recovery,
    "tiers": accuracy.tiers,
    "exactness": search.exactness,
    "search": search.default_budget,
    "search-100": search.one_hundred,
    "wide": search.wide,
    "threads": search.threads,
    "targets": models.targets,
    "diagnosis": models.diagnosis,
    "hidden": models.hidden,
    "college": real.college,
    "sachs": real.sachs,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="+", choices=SUITES, metavar="SUITE", help=", ".join(SUITES)
    )
    parser.add_argument("--share", type=float, default=1, help="share of the usual runs (1)")
    parser.add_argument("--seed", type=int, default=31, help="base of all seeds (31)")
    parser.add_argument("--rscript", default="Rscript", help="an Rscript with R's package")
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    args = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    for name in args.suites:
        print(f"\n## {name}\n", flush=True)
        show(SUITES[name](Settings(args.share, args.seed, args.rscript, args.data)))


if __name__ == "__main__":
    main()
