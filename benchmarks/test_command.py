"""The command that runs the suites."""

import gzip
import json
import struct

import networkx as nx
import numpy as np
import pytest

from benchmarks import __main__ as command
from benchmarks import observational, peers, shifts
from benchmarks.irm import read_idx
from invcausal.simulate import (
    LinearSEM,
    Shift,
)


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
