"""simulate.benchmark, and the command that runs the suites."""

import gzip
import json
import struct

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks import __main__ as command
from benchmarks import observational, peers, shifts
from benchmarks.irm import read_idx
from invcausal import icp, invariance_test, jci
from invcausal.simulate import (
    SCENARIOS,
    LinearSEM,
    Scenario,
    Shift,
    benchmark,
    plot_benchmark,
    random_data,
)


def first(X, y, env):
    return [X.columns[0]]


def fickle(X, y, env):
    if y.iloc[0] > 0:
        raise RuntimeError("no luck")
    X.iloc[:] = np.nan  # must not reach the next method
    return []


def test_the_summary_is_that_of_the_runs():
    options = {
        "methods": [fickle, first, icp],
        "scenarios": Scenario(4),
        "runs": 30,
        "progress": False,
    }
    runs, table = benchmark(**options, by_run=True), benchmark(**options).set_index("method")
    own = runs[runs.method == "first"]
    interval = stats.binomtest(int(own.false_parent.sum()), 30).proportion_ci()
    expected = [own.false_parent.mean(), *interval, own.recall.mean()]
    assert table.loc["first", "false_parent_rate":"recall"].tolist() == pytest.approx(expected)
    assert 0 < expected[0] < 1
    failed = table.loc["fickle"]
    assert (failed.error, failed.low, failed.recall) == ("RuntimeError: no luck", 0, 0)
    assert failed.high == pytest.approx(1 - 0.025 ** (1 / (30 - failed.failed)))
    assert (table.failed.icp, table.runs.icp) == (0, 30)


def test_the_data_depend_only_on_the_seed_and_the_scenario():
    def recalls(scenarios, **options):
        runs = benchmark(first, scenarios, runs=12, by_run=True, progress=False, **options)
        return runs.recall[runs.scenario == "p=4"].tolist()

    alone = recalls(Scenario(4))
    assert alone == recalls([Scenario(5), Scenario(4)], n_jobs=2) != recalls(Scenario(4), rng=1)


def test_jci_is_scored_on_the_target():
    methods = {
        "whole": lambda X, y, env: jci(X.join(y), env),
        "y": lambda X, y, env: jci(X.join(y), env).parents("y"),
    }
    table = benchmark(methods, Scenario(4, rows=1000, degree=2), runs=8, progress=False)
    assert table.recall[0] == table.recall[1] > 0


def test_scenarios_break_what_they_say():
    pd.testing.assert_frame_equal(Scenario()(0).X, random_data(rng=0).X)

    def rejections(name):
        samples = map(SCENARIOS[name], range(30))
        return sum(
            invariance_test(d.X[list(d.parents)], d.y, d.env).pvalue <= 0.05 for d in samples
        )

    assert (
        rejections("default")
        < 5
        < min(map(rejections, ["hidden confounder", "shifted target", "nonlinear"]))
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([lambda *data: [], lambda *data: []],), "same name"),
        (("icp",), "methods must be a callable"),
        ((first, []), "scenarios must be"),
        ((first, Scenario), "must draw a Sample"),
        ((first, Scenario(noise="pink")), "noise must be"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        benchmark(*arguments)


def test_the_plot_shows_names_as_text_and_failures():
    methods = {"$a^$": first, "broken": lambda *data: ["nobody"]}
    figure = plot_benchmark(benchmark(methods, {"$b^$": Scenario(4)}, runs=3, progress=False))
    figure.canvas.draw()
    assert [text.get_text() for text in figure.legends[0].get_texts()][:2] == [
        "$a^$",
        "broken (3 failed)",
    ]
    plt.close(figure)


def test_an_interrupted_run_resumes(tmp_path, monkeypatch, capsys):
    measured, results = [], tmp_path / "results.jsonl"

    def measure(row):
        measured.append(row)
        if measured == [0, 1]:
            raise KeyboardInterrupt
        return {"square": np.float64(row**2), "peer": peers.SKIPPED}

    def squares(settings):
        """Squares."""
        return (({"row": row}, lambda row=row: measure(row)) for row in range(3))

    monkeypatch.setitem(command.TABLES, "squares", squares)
    monkeypatch.setitem(command.CHOICES, "squares", [squares])
    monkeypatch.setattr(peers, "installed", lambda name: name != "icpy")
    arguments = ["squares", "--results", str(results), "--rscript", str(tmp_path / "none")]
    with pytest.raises(KeyboardInterrupt):
        command.main(arguments)
    assert json.loads(results.read_text())["figures"]["square"] == 0
    results.write_text(results.read_text() + '{"table": "squ')
    command.main(arguments)
    command.main(arguments)
    assert measured == [0, 1, 1, 2]
    output = capsys.readouterr().out
    assert "not installed: icpy, R." in output
    assert output.count("| 2 | 4 | skipped |") == 2
    command.main([*arguments, "--seed", "1"])
    command.main([*arguments, "--fresh"])
    assert measured[4:] == [0, 1, 2] * 2


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files(tmp_path, suffix):
    raw = struct.pack(">4B3I", 0, 0, 8, 3, 2, 3, 1) + bytes(range(6))
    (tmp_path / f"train-images-idx3-ubyte{suffix}").write_bytes(
        gzip.compress(raw) if suffix else raw
    )
    assert read_idx(tmp_path, "train-images").tolist() == [[[0], [1], [2]], [[3], [4], [5]]]


def test_the_quick_shifts_suite_needs_no_peers_and_no_data(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "installed", lambda name: False)
    command.main(["shifts", "--quick", "--results", str(tmp_path / "rows")])
    entries = map(json.loads, (tmp_path / "rows").read_text().splitlines())
    figures = {entry["table"]: entry["figures"] for entry in entries}
    assert list(figures) == ["tunnel", "graphs", "observational", "shift-speed"]
    assert figures["shift-speed"]["seconds"] > 0
    assert np.isnan([figures["shift-speed"]["ratio"], figures["tunnel"]["result"]]).all()


@pytest.mark.parametrize("method", shifts.METHODS)
def test_each_method_returns_edges_from_cause_to_effect(method):
    if method in shifts.PACKAGES and not peers.installed(shifts.PACKAGES[method]):
        pytest.skip("the peer is not installed")
    truth, targets = nx.DiGraph([("a", "y"), ("b", "y")]), {"A": "a", "B": "b"}
    design = {"rest": {}} | {label: {name: Shift(3)} for label, name in targets.items()}
    data = LinearSEM(truth).sample(600, design, rng=0)
    study = shifts.Study(data.X.join(data.y), data.env, truth, "rest", targets).subsample(500, 0)
    assert study.env.value_counts().tolist() == [500] * 3
    assert set(shifts.METHODS[method](study).edges) == set(truth.edges)


@pytest.mark.parametrize("table", observational.TABLES, ids=lambda table: table.name)
def test_observational_tables_have_their_columns(table):
    X, y, env = table.read()
    assert not {y.name, env.name} & set(X)
    assert min(y.nunique(), env.nunique(), *X.nunique()) > 1
