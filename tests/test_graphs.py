import math
import subprocess
import sys
from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from invcausal._plotting.network import order_layers, rank_nodes, space_layers
from invcausal._plotting.style import typeset, wrap
from invcausal._report.graphs import is_parent_graph, parent_graph, target_of
from invcausal._report.report import format_interval

HOSTILE = ['say "hi"', "a<b & c's", "$5 to $6", "two\nlines", "größe"]


def test_only_certified_parents_have_edges():
    graph = parent_graph(
        "abcde",
        "y",
        parents="ab",
        likely="abc",
        undecided="cd",
        intervals={"a": (0.4, math.inf), "c": (0, 1)},
        pvalues=dict.fromkeys("abcde", 0.01),
        note="Search incomplete",
    )
    assert graph.graph == {"target": "y", "note": "Search incomplete", "caveat": ""}
    assert list(graph) == list("abcdey")
    roles = [role for _, role in graph.nodes(data="role")]
    assert roles == ["parent", "parent", "likely", "undecided", "other", "target"]
    assert list(graph.edges(data=True)) == [
        ("a", "y", {"tier": "certified", "pvalue": 0.01, "low": 0.4, "high": math.inf}),
        ("b", "y", {"tier": "certified", "pvalue": 0.01}),
    ]


def test_inconsistent_names_are_refused():
    with pytest.raises(ValueError, match="target 'y' is also among"):
        parent_graph("xy", "y", parents=(), intervals={}, pvalues={})
    with pytest.raises(ValueError, match="'z' has the role 'parent'"):
        parent_graph("x", "y", parents="z", intervals={}, pvalues={})


@pytest.mark.parametrize("kind", ["graphml", "gml", "gexf"])
@pytest.mark.parametrize("names", [np.array(HOSTILE), np.arange(5)], ids=["hostile", "positions"])
def test_files_round_trip(kind, names, tmp_path):
    graph = parent_graph(
        names[:-1],
        names[-1],
        parents=names[:3],
        likely=names[:4],
        intervals={names[0]: np.array([-np.inf, 1e-9]), names[1]: np.float32([1, 2])},
        pvalues=dict.fromkeys(names, np.float64(1e-300)),
        note='<"&">',
    )
    getattr(nx, f"write_{kind}")(graph, tmp_path / "graph")
    back = getattr(nx, f"read_{kind}")(tmp_path / "graph")
    assert dict(back.nodes(data="role")) == {str(v): r for v, r in graph.nodes(data="role")}
    assert back.number_of_edges() == 3
    for u, v, attributes in graph.edges(data=True):
        assert attributes.items() <= back.edges[str(u), str(v)].items()
    assert is_parent_graph(back)
    assert target_of(back) == str(names[-1])
    assert kind == "gexf" or back.graph["note"] == '<"&">'


def test_building_does_not_import_matplotlib():
    code = "import sys, invcausal._report.graphs; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.4312, 0.5891, "[0.43, 0.59]"),
        (-1.254, 0.0, "[-1.25, 0]"),
        (0.0004, 0.59, "[0.0004, 0.59]"),
        (4.312e-9, 5.891e-9, "[4.3e-9, 5.9e-9]"),
        (4.312e9, 5.891e9, "[4.3e9, 5.9e9]"),
        (0.999998, 1.000002, "[0.999998, 1.000002]"),
        (1234.4, 5678.6, "[1234, 5679]"),
        (-math.inf, 0.3, "[-∞, 0.30]"),
        (-math.inf, math.inf, "[-∞, ∞]"),
        (-0.0, 0.0, "[0, 0]"),
    ],
)
def test_interval_text(low, high, expected):
    assert typeset(format_interval(low, high)) == expected.replace("-", "\N{MINUS SIGN}")


def test_interval_text_keeps_ends_apart_at_every_scale():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        low = rng.normal() * 10 ** rng.uniform(-12, 12)
        high = low + abs(low) * 10 ** rng.uniform(-12, 3)
        text = format_interval(low, high)
        shown = np.array(text.strip("[]").split(","), dtype=float)
        assert np.abs(shown - (low, high)).max() <= 0.17 * (high - low)
        assert np.array_equal(np.sign(shown), np.sign([low, high]))


def test_wrap_prefers_word_ends_and_keeps_both_ends_of_a_name():
    assert wrap("mean blood\npressure", 12) == "mean blood\npressure"
    assert wrap("x" * 25, 10).split() == ["x" * 10, "x" * 10, "x" * 5]
    assert wrap("start_" + "middle_" * 50 + "end", 10, 2) == "start_\n…iddle_end"


def test_only_the_edge_that_closes_a_cycle_points_up():
    graph = nx.DiGraph(combinations(range(6), 2))
    assert rank_nodes(graph) == {node: node for node in graph}
    graph.add_edge(5, 0)
    rank = rank_nodes(graph)
    assert [(u, v) for u, v in graph.edges if rank[u] >= rank[v]] == [(5, 0)]


def test_a_shuffled_tree_is_laid_out_without_crossings_or_overlaps():
    name = np.random.default_rng(0).permutation(31).tolist()
    links = [(name[(child - 1) // 2], name[child]) for child in range(1, 31)]
    ranks = [int(math.log2(name.index(vertex) + 1)) for vertex in range(31)]
    layers = order_layers(ranks, links)
    x = space_layers(layers, links, np.full(31, 10.0), [1] * 30)
    assert all(np.all(np.diff(x[layer]) > 10 - 1e-9) for layer in layers)
    for (a, b), (c, d) in combinations(links, 2):
        assert ranks[a] != ranks[c] or (x[a] - x[c]) * (x[b] - x[d]) >= 0
