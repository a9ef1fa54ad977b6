import copy
import io
import json
import math
from itertools import combinations
from types import SimpleNamespace

import matplotlib as mpl
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.patches import Circle, FancyBboxPatch, PathPatch, Polygon

from invcausal import icp
from invcausal._plotting.draw import draw
from invcausal._plotting.parents import Effect, plot_with_intervals
from invcausal._report.graphs import parent_graph
from invcausal._report.report import UNUSED

mpl.use("Agg")

LIKELY = "likely parent (no guarantee)"
REJECTED = "Model rejected: no set of variables is invariant"
REJECTED_TITLE = "No parent of y is identified (model rejected)"
SHORT = [f"X{i}" for i in range(50)]
LONG = [f"mean systolic blood pressure at the follow-up visit number {i} (mmHg)" for i in range(50)]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def example(names, parents, likely=0, note=""):
    return parent_graph(
        names,
        "y",
        parents=names[:parents],
        likely=names[: parents + likely],
        intervals=dict.fromkeys(names, (0.4312, 0.5891)),
        pvalues=dict.fromkeys(names, 0.01),
        note=note,
        caveat=note.split(":")[0].lower(),
    )


def random_graph(size, edges, *, cyclic=False):
    pairs = nx.gnm_random_graph(size, edges, seed=1, directed=cyclic).edges
    return nx.DiGraph((f"X{u}", f"X{v}", {"weight": -0.75}) for u, v in pairs)


def words(ax):
    return [text.get_text().replace("-\n", "-").replace("\n", " ") for text in ax.texts]


def patches(ax, kind):
    return [patch for patch in ax.patches if isinstance(patch, kind)]


def trace(line):
    """Return closely spaced points of a line, in pixels."""
    path = line.get_transform().transform_path(line.get_path())
    return np.concatenate([piece(np.linspace(0, 1, 25)) for piece, _ in path.iter_bezier()])


def assert_tidy(ax, others=()):
    """No text meets other text or leaves its place, and no edge runs through a node."""
    ax.figure.draw_without_rendering()
    own = [text.get_window_extent() for text in ax.texts]
    every = own + [text.get_window_extent() for text in others]
    for frame, boxes in ((ax.bbox, own), (ax.figure.bbox, every)):
        assert all(frame.contains(*box.min) and frame.contains(*box.max) for box in boxes)
    assert not any(a.overlaps(b) for a, b in combinations(every, 2))
    nodes = [box for box in patches(ax, FancyBboxPatch) if to_hex(box.get_edgecolor()) != "#ffffff"]
    solid = [box.get_window_extent() for box in nodes]
    for box in solid:
        (label,) = (text for text in own if box.overlaps(text))
        assert box.contains(*label.min)
        assert box.contains(*label.max)
    solid += [box for box, text in zip(own, words(ax), strict=True) if text.startswith("[")]
    points = np.concatenate([np.empty((0, 2)), *map(trace, patches(ax, PathPatch))])
    assert not any(box.padded(-0.5).count_contains(points) for box in solid)


def drawn_edges(ax):
    """Read a picture as a person does: {(tail, head): the legend's text for that look}."""
    ax.figure.draw_without_rendering()
    texts = {word: t.get_window_extent() for word, t in zip(words(ax), ax.texts, strict=True)}
    boxes = [box.get_window_extent() for box in patches(ax, FancyBboxPatch)]
    nodes = {word: box for word, text in texts.items() for box in boxes if box.overlaps(text)}
    looks, key = {}, {}
    for line in patches(ax, PathPatch):
        start, end = trace(line)[[0, -1]]
        look = (to_hex(line.get_edgecolor()), line.get_linestyle())
        tail = [word for word, box in nodes.items() if box.padded(1).contains(*start)]
        if tail:
            (head,) = (word for word, box in nodes.items() if box.padded(8).contains(*end))
            looks[tail[0], head] = look
        else:
            (key[look],) = (w for w, box in texts.items() if box.contains(end[0] + 20, end[1]))
    assert len({dashes for _, dashes in key}) == len(key)
    return {edge: key.get(look) for edge, look in looks.items()}


@pytest.mark.parametrize("names", [SHORT, LONG], ids=["short", "long"])
def test_fifty_variables_are_all_shown_and_tidy(names):
    ax = draw(example(names, 15, 2))
    assert_tidy(ax)
    assert {*names, "y", LIKELY} <= set(words(ax))
    assert words(ax).count("[0.43, 0.59]") == 15
    assert min(text.get_fontsize() for text in ax.texts) > 7.9


def test_thousands_of_variables_are_counted():
    ax = draw(example(range(5000), 70))
    assert_tidy(ax)
    assert {"and 20 more edges", "Other variables (4,930)", "and 4,870 more"} <= set(words(ax))
    assert max(ax.figure.get_size_inches()) < 15


def test_a_rejected_model_says_so():
    ax = draw(SimpleNamespace(graph=example(SHORT[:3], 0, note=REJECTED)))
    assert_tidy(ax)
    assert {REJECTED_TITLE, "y", "X2"} <= set(words(ax))
    assert drawn_edges(ax) == {}


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["none", "constrained"])
def test_subplots_stay_tidy_when_resized(layout):
    figure, axes = plt.subplots(2, 2, figsize=(9, 7), dpi=200, layout=layout)
    graphs = [example(SHORT[:6], 2, 1), example(SHORT, 15), example(LONG, 5), random_graph(8, 10)]
    for graph, ax in zip(graphs, axes.flat, strict=True):
        assert draw(graph, ax=ax) is ax
    assert set(SHORT[:15]) <= set(words(axes[0, 1]))
    figure.set_size_inches(7, 6)
    for ax in axes.flat:
        assert_tidy(ax)


@pytest.mark.parametrize("dpi", [50, 68, 72, 77, 300])
def test_any_resolution_is_tidy(dpi):
    ax = draw(example(LONG[:6], 2, 1))
    ax.figure.set_dpi(dpi)
    assert_tidy(ax)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]
)
def test_dollars_stay_text_in_every_format(kind, magic):
    names = [r"$\oops$", "$5 & <$6>"]
    graph = example(names, 1, note=r"$\note$")
    figure = plot_with_intervals(graph, dict.fromkeys(names, (0, 1)), alpha=0.05)
    file = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format=kind, dpi=20, bbox_inches="tight")
    assert file.getvalue().startswith(magic)
    assert kind != "svg" or file.getvalue().count(rb">$\oops$</text>") == 2


def test_drawing_changes_neither_graphs_nor_settings():
    graphs = [example(SHORT[:4], 1, 1), nx.DiGraph([("X0", "X1")]), nx.DiGraph([("X3", "y")])]
    graphs[1].add_nodes_from(["X3", "y"])
    before, settings = copy.deepcopy(graphs), dict(mpl.rcParams)
    draw(graphs[0], truth=graphs[2])
    draw(graphs[1], truth=graphs[2])
    plot_with_intervals(graphs[0], {"X0": (0, 1)}, alpha=0.05)
    assert all(map(nx.utils.graphs_equal, graphs, before))
    assert dict(mpl.rcParams) == settings


def test_likely_parents_are_keyed():
    edges = drawn_edges(draw(example(SHORT[:3], 1, 1)))
    assert edges == {("X0", "y"): "certified parent", ("X1", "y"): LIKELY}


def true_graph(target):
    graph = nx.DiGraph([(name, target) for name in ("X0", "X2", "X4", "H")], target=target)
    graph.add_edges_from([("X0", "X1"), (target, "X5")])
    graph.nodes["H"]["hidden"] = True
    return graph


@pytest.mark.parametrize(
    "truth",
    [["X0", "X2", "X4"], true_graph("y"), SimpleNamespace(graph=true_graph("Y"))],
    ids=["names", "graph", "model"],
)
def test_truth_marks_edges_into_the_target(truth):
    assert drawn_edges(draw(example(SHORT[:6], 2, 2), truth=truth)) == {
        ("X0", "y"): "found",
        ("X1", "y"): "false",
        ("X2", "y"): f"{LIKELY}: true",
        ("X3", "y"): f"{LIKELY}: false",
        ("X4", "y"): "missed",
    }


def test_a_graph_read_from_graphml_is_drawn_alike(tmp_path):
    graph = parent_graph([1, 2, 3], 0, parents=[1], likely=[2], intervals={1: (1, 2)}, pvalues={})
    nx.write_graphml(graph, tmp_path / "graph")
    back = nx.read_graphml(tmp_path / "graph")
    assert words(draw(back, truth=[1, 3])) == words(draw(graph, truth=[1, 3]))


@pytest.mark.parametrize(
    ("graph", "truth", "error", "message"),
    [
        (example(SHORT[:2], 1), ["X0", "dose"], ValueError, "lacks: 'dose'. The graph has 'X0'"),
        (example(SHORT[:2], 1), true_graph("y"), ValueError, "lacks: 'X2', 'X4'"),
        (example(SHORT[:2], 1), nx.DiGraph(["ab"]), ValueError, "no node 'y'"),
        (example(SHORT[:2], 1), ["y"], ValueError, "its own parent"),
        (nx.DiGraph(["ab"]), nx.DiGraph(["ac"]), ValueError, "lacks: 'c'"),
        (nx.DiGraph(["ab"]), ["a"], ValueError, "no target"),
        (nx.complete_graph(40, nx.DiGraph), None, ValueError, "1,560 edges are too many"),
        (nx.Graph(["ab"]), None, TypeError, "not a Graph"),
        ([("a", "b")], None, TypeError, "not a list"),
    ],
)
def test_bad_input_is_named_and_opens_no_figure(graph, truth, error, message):
    with pytest.raises(error, match=message):
        draw(graph, truth=truth)
    assert not plt.get_fignums()


@pytest.mark.slow
@pytest.mark.parametrize(("size", "edges", "cyclic"), [(12, 20, 0), (12, 24, 1), (50, 75, 0)])
def test_general_graphs_are_tidy_and_faithful(size, edges, cyclic):
    graph = random_graph(size, edges, cyclic=cyclic)
    ax = draw(graph)
    assert_tidy(ax)
    assert set(drawn_edges(ax)) == set(graph.edges)
    assert words(ax).count("\N{MINUS SIGN}0.75") == (edges if size == 12 else 0)


def test_hidden_and_isolated_variables():
    graph = nx.DiGraph(["hx", "hy", "xy"], target="y")
    graph.add_node("alone")
    graph.nodes["h"]["hidden"] = True
    ax = draw(graph)
    hidden = "edge of a hidden variable"
    assert drawn_edges(ax) == {("h", "x"): hidden, ("h", "y"): hidden, ("x", "y"): None}
    assert {"Without edges (1)", "alone"} <= set(words(ax))
    assert words(draw(nx.DiGraph())) == []


def test_truth_marks_every_edge_of_a_general_graph():
    truth = nx.DiGraph(["ab", "bc", "cd", "ha"])
    truth.nodes["h"]["hidden"] = True
    assert drawn_edges(draw(nx.DiGraph(["ab", "cb", "cd", "da", "dd"]), truth=truth)) == {
        ("a", "b"): "found",
        ("c", "d"): "found",
        ("c", "b"): "false",
        ("d", "a"): "false",
        ("d", "d"): "false",
        ("b", "c"): "missed",
    }


def test_circle_marks_allow_either_direction():
    graph = nx.DiGraph([("a", "b", {"arrowtail": "odot", "arrowhead": "odot"})])
    ax = draw(graph)
    assert (len(patches(ax, Circle)), len(patches(ax, Polygon))) == (2, 0)
    assert words(draw(graph, truth=nx.DiGraph(["ba"]))) == ["a", "b", "found"]


def test_forest_plot():
    intervals = {"age": (-1, 0), Effect("site", "site = B"): (-math.inf, 2), "dose": (0.4, 0.6)}
    graph = parent_graph(
        ["age", "site", "dose"], "y", parents=["site", "dose"], intervals=intervals, pvalues={}
    )
    _, ax = plot_with_intervals(graph, intervals, alpha=0.001, conservative=True).axes
    ticks = ax.get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["site = B", "dose", "age"]
    assert [tick.get_fontweight() for tick in ticks] == ["bold", "bold", "normal"]
    assert ax.yaxis_inverted()
    assert ax.get_xlabel() == "Coefficient, 99.9% confidence interval\n(conservative bounds)"
    site, dose, _ = ax.get_yticks()
    segments = [line.get_xydata().tolist() for line in ax.lines]
    assert [[0.4, dose], [0.6, dose]] in segments
    assert [[0, 0], [0, 1]] in segments
    assert [line.get_ydata()[0] for line in ax.lines if line.get_marker() in "<>"] == [site]
    with pytest.raises(ValueError, match="intervals has 'weight'"):
        plot_with_intervals(graph, {"weight": (0, 1)}, alpha=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("names", "scale"), [(LONG, 1e-9), (range(500), 1e9)], ids=["50", "500"])
def test_long_forest_plots_are_tidy(names, scale):
    intervals = dict.fromkeys(names, (-scale, 2 * scale))
    left, right = plot_with_intervals(example(names, 3), intervals, alpha=0.05).axes
    low, high = right.get_xlim()
    ticks = [tick for tick in right.get_xticklabels() if low <= tick.get_position()[0] <= high]
    assert_tidy(left, [*right.texts, *right.get_yticklabels(), *ticks, right.xaxis.label])
    assert len(right.get_yticks()) == min(len(names), 60)
    assert right.get_xlabel().endswith("interval" if len(names) == 50 else "440 more not shown")


def test_without_intervals_only_the_graph_is_plotted():
    (ax,) = plot_with_intervals(example(SHORT[:3], 0, note=REJECTED), {}, alpha=0.05).axes
    assert REJECTED_TITLE in words(ax)


def discovered(edges, shifted=(), associated=()):
    """A graph in the form that `discover` returns."""
    graph, pairs = nx.DiGraph(), nx.Graph(associated)
    graph.add_edges_from(edges, probability=0.97, coefficient=-1.5)
    graph.add_nodes_from([*pairs, *shifted])
    for node, own in graph.nodes(data=True):
        own["shifted"] = json.dumps(dict(shifted).get(node, []))
        own["associated"] = json.dumps(list(pairs.adj.get(node, ())))
    return graph


def test_a_discovered_graph_shows_all_its_findings():
    shifted = {"a": ["$x^$", 2], "alone": [f"site {i}" for i in range(20)]}
    ax = draw(discovered(["ab", "ac"], shifted, ["bc"]))
    ax.figure.draw_without_rendering()
    assert words(ax).count("\N{MINUS SIGN}1.5 97%") == 2
    assert {"$x^$, 2", "dependent, but no edge claimed"} <= set(words(ax))
    (many,) = (word for word in words(ax) if word.startswith("site 0"))
    assert many.endswith(f"{20 - many.count('site')} more")
    # Two edges and the pair, and the pair again in the legend. Only the edges have arrows.
    assert (len(patches(ax, PathPatch)), len(patches(ax, Polygon))) == (4, 2)
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_associated_pairs_keep_causes_above_effects():
    ax = draw(discovered(["cd", "bc", "ab"], associated=["da", "ca", "db", "ec"]))
    assert_tidy(ax)
    heights = {t.get_text(): t.get_window_extent().y0 for t in ax.texts}
    assert heights["a"] > heights["b"] > heights["c"] > heights["d"]


def test_an_associated_pair_is_neither_found_nor_false():
    graph = discovered(["ab"], associated=["bc", "cd"])
    ax = draw(graph, truth=nx.DiGraph(["ab", "cb"]))
    assert {"found", "missed, but seen as dependent"} <= set(words(ax))
    assert not {"false", "missed"} & set(words(ax))
    assert "dependent, but no edge claimed" not in words(draw(graph.subgraph("ab")))


def test_a_large_discovered_graph_shows_less():
    star = [("X0", name) for name in SHORT[1:]]
    graph = discovered(star, {"X1": LONG[:3], "X2": [1, 4]}, list(combinations(SHORT[1:10], 2)))
    shown = set(words(draw(graph))) - set(SHORT)
    assert shown == {
        "3 environments",
        "1, 4",
        "Lowest probability of an edge: 97%",
        "Under a name: the environments that changed its mechanism",
        "Not shown: 36 dependent pairs",
    }


def test_contested_and_likely_variables_are_drawn_with_their_probabilities():
    chances = {"a": 0.2, "b": 0.999, "c": 0.5}
    graph = parent_graph("abc", "y", parents="", contested="a", likely="b", probabilities=chances)
    assert dict(graph.nodes(data="probability")) == chances | {"c": None, "y": None}
    ax, contested = draw(graph), "contested by the shift model"
    assert_tidy(ax)
    assert drawn_edges(ax) == {("a", "y"): contested, ("b", "y"): LIKELY}
    assert {"probability 20%", "probability >99%", "Likely parent of y: b"} <= set(words(ax))
    assert drawn_edges(draw(graph, truth=["a"]))["a", "y"] == f"{contested}, but true"
    assert drawn_edges(draw(graph, truth=["b"]))["a", "y"] == contested


def chain(shift_of_y):
    """Columns 0 -> y -> 1. The environments shift each of the three in turn."""
    env, noise = np.repeat(range(4), 500), np.random.default_rng(0).normal(size=(3, 2000))
    cause = noise[0] + 3 * (env == 1)
    y = cause + noise[1] + shift_of_y * (env == 2)
    return np.column_stack([cause, y + noise[2] + 3 * (env == 3)]), y, env


def test_a_variable_in_no_accepted_set_has_words_and_no_interval():
    result = icp(*chain(0))
    assert result.graph.edges[0, "y"]["probability"] == result.probabilities[0]
    forest = result.plot().axes[1]
    assert words(forest)[1:] == [UNUSED, "In the data's units"]
    assert [line.get_marker() for line in forest.lines].count("|") == 2


def test_a_rejected_model_shows_its_likely_parents():
    result = icp(*chain(3))
    assert result.model_rejected
    (ax,) = result.plot().axes
    assert drawn_edges(ax) == {("0", "y"): LIKELY}


def test_a_title_is_one_line_and_follows_the_edges_that_are_drawn():
    graph = nx.DiGraph([("a", "b"), ("b", "c")], note="Advice. " * 80, caveat="")
    assert words(draw(graph))[0] == "2 causal links among 3 variables"
    assert words(draw(graph.subgraph("ab")))[0] == "a causes b"
    graph.graph["title"] = "Mine, and long. " * 20
    title = draw(graph).texts[0].get_text()
    assert title.startswith("Mine, and long. Mine")
    assert "\n" not in title
    assert len(title) <= 80


def test_a_graph_that_an_earlier_release_saved_keeps_its_headline():
    graph = example(SHORT[:3], 0, note=REJECTED)
    del graph.graph["caveat"]
    assert {REJECTED, "No parents found"} <= set(words(draw(graph)))


@pytest.mark.parametrize("mark", [None, "odot", "normal"])
def test_the_ends_of_a_line_without_a_direction_stand_side_by_side(mark):
    graph = nx.DiGraph([("a", "b")])
    for u, v in ["bc", "cd", "bd", "ae"]:
        if mark:
            graph.add_edge(u, v, dir="both", arrowtail=mark, arrowhead=mark)
        else:
            graph.add_nodes_from([u, v])
            graph.nodes[v]["associated"] = json.dumps(
                [u, *json.loads(graph.nodes[v].get("associated", "[]"))]
            )
    ax = draw(graph)
    assert_tidy(ax)
    y = {t.get_text(): t.get_transform().transform(t.get_position())[1] for t in ax.texts}
    assert y["a"] == pytest.approx(y["e"])
    assert y["a"] > y["b"] == pytest.approx(y["c"]) == y["d"]
