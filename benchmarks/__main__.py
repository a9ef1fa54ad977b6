"""Run benchmark suites, or single tables of them, and print the tables as Markdown."""

import argparse
import warnings
from collections.abc import Sequence
from pathlib import Path

from benchmarks import (
    answers,
    calibration,
    cluster,
    dependence,
    interfaces,
    irm,
    jci,
    observational,
    outcomes,
    peers,
    prediction,
    real,
    recovery,
    scaling,
    screens,
    search,
    shifts,
    speed,
    tables,
    trust,
)
from benchmarks.common import Settings
from benchmarks.journal import Journal, show
from invcausal import DataWarning

SUITES = {
    "speed": [
        speed.enumeration,
        speed.residual_tests,
        speed.startup,
        search.search,
        search.wide,
        search.threads,
    ],
    "scaling": [scaling.rows, scaling.environments, interfaces.interfaces, cluster.cluster],
    "calibration": [
        calibration.true_set,
        calibration.laws,
        calibration.targets,
        calibration.diagnosis,
        calibration.hidden,
        calibration.exactness,
    ],
    "recovery": [recovery.noise, recovery.scenarios, recovery.tiers, recovery.sempler],
    "shifts": [shifts.tunnel, shifts.graphs, observational.observational, shifts.shift_speed],
    "trust": [trust.troubles, trust.unseen_troubles, trust.troubles_left_out, trust.outside_graphs],
    "answers": [
        answers.origins,
        answers.origins_beside_dowhy,
        answers.no_change,
        answers.coverage,
        answers.predictions,
    ],
    "dependence": [
        dependence.dependence_size,
        dependence.dependence_power,
        dependence.dependence_series,
        dependence.dependence_coin_flip,
        dependence.dependence_speed,
    ],
    "outcomes": [
        outcomes.outcome_size,
        outcomes.outcome_power,
        outcomes.outcome_speed,
        outcomes.outcome_search,
    ],
    "irm": [irm.chain, irm.unit_tests, irm.colored, irm.colored_nets, irm.group_dro],
    "prediction": [prediction.left_out, prediction.new_shift],
    "jci": [jci.oracle, jci.ancestors, jci.jci_scenarios, jci.fci_speed, jci.adaptation],
    "screens": [screens.knock_outs, screens.pooled_counts, screens.screen_speed],
    "real": [tables.tables, real.college, real.sachs_speed, real.sachs_graph, real.bike],
}
TABLES = {table.__name__.replace("_", "-"): table for own in SUITES.values() for table in own}
CHOICES = {"all": list(TABLES.values())} | SUITES | {name: [own] for name, own in TABLES.items()}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=", ".join(CHOICES))
    add(
        "--quick",
        action="store_true",
        help="a few small problems of each kind; all suites by default",
    )
    add("--share", type=float, help="the share of the usual runs")
    add("--seed", type=int, default=31, help="the base of all seeds (31)")
    add("--rscript", default="Rscript", help="an Rscript with InvariantCausalPrediction")
    add("--data", type=Path, help="the folder of real data sets")
    add(
        "--images",
        type=Path,
        default="/usr/share/datasets/fashion-mnist",
        help="a folder of IDX files",
    )
    add("--results", type=Path, default="benchmark_results.jsonl", help="where rows are recorded")
    add("--fresh", action="store_true", help="measure recorded rows again")
    args = parser.parse_args(arguments)
    names = args.suites or ["all"] * args.quick
    if not names or not CHOICES.keys() >= set(names):
        parser.error(f"choose suites from {', '.join(CHOICES)}")

    share = args.share or (0.005 if args.quick else 1)
    settings = Settings(share, args.seed, args.quick, args.rscript, args.data, args.images)
    missing = peers.missing(args.rscript)
    record = {key: str(value) for key, value in settings._asdict().items()} | {"missing": missing}
    journal = Journal(args.results, record, args.fresh)
    if missing:
        print(f"Skipped, as they are not installed: {', '.join(missing)}.")
    chosen = {table for name in names for table in CHOICES[name]}
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        for name, table in TABLES.items():
            if table in chosen:
                print(f"\n## {name}\n\n{' '.join(table.__doc__.split())}\n", flush=True)
                show(journal.row(name, *job) for job in table(settings))


if __name__ == "__main__":
    main()
