"""What the picture of a result says of units, scales and groups."""

import networkx as nx
import numpy as np
import pytest

from invcausal import draw, icp, simulate
from tests.studies import study


def words(figure):
    return " ".join(text.get_text() for ax in figure.axes for text in ax.texts).replace("\n", " ")


def bars(result):
    lines = result.plot().axes[1].lines
    return [line.get_xdata() for line in lines if line.get_solid_capstyle() == "butt"]


def test_a_variables_unit_does_not_move_its_bar():
    X, y, env = study("binomial", 0, rows=1500, noise=1)
    result, in_grams = icp(X, y, env), icp(X.assign(dose=1000 * X["dose"]), y, env)
    expected = np.multiply(result.confidence_intervals["dose"], X["dose"].std(ddof=0))
    np.testing.assert_allclose(bars(result)[0], expected)
    np.testing.assert_allclose(bars(in_grams), bars(result), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "scale"),
    [("binomial", "odds ratio"), ("poisson", "ratio of means"), ("cox", "hazard ratio")],
)
def test_the_scale_of_a_link_is_named(family, scale):
    figure = icp(*study(family, 0, rows=1500), family=family).plot()
    assert figure.axes[1].get_xlabel().startswith(f"Log {scale}")
    assert f"On an edge: log {scale}" in words(figure)


def test_parent_groups_are_drawn_also_from_a_file(tmp_path):
    sem = simulate.LinearSEM(nx.DiGraph([("a", "b"), ("b", "y")]))
    data = sem.sample(500, [{}, {"a": simulate.Shift(3)}], rng=0)
    result = icp(data.X, data.y, data.env)
    nx.write_graphml(result.graph, tmp_path / "graph.xml")
    for figure in (result.plot(), draw(nx.read_graphml(tmp_path / "graph.xml")).figure):
        assert "Groups that each hold a parent (1) a or b" in words(figure)
