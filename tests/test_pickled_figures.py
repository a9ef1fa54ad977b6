"""A figure can be sent to another process, or kept in a cache."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest

from invcausal import discover, draw, icp, irm, jci, simulate

DATA = simulate.random_data(3, environments=4, rows=200, rng=0)
X, Y, ENV = DATA.X, DATA.y, DATA.env

FIGURES = {
    "parents": lambda: draw(icp(X, Y, ENV)).figure,
    "intervals": lambda: icp(X, Y, ENV).plot(),
    "network": lambda: draw(discover(X, ENV)).figure,
    "ancestral graph": lambda: draw(jci(X, ENV)).figure,
    "path": lambda: irm(X, Y, ENV).plot(),
    "residuals": lambda: icp(X, Y + 9 * (ENV == 1), ENV).diagnose().plot(),
    "benchmark": lambda: simulate.plot_benchmark(
        simulate.benchmark(icp, simulate.Scenario(p=3), runs=2, n_jobs=1)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", FIGURES)
def test_a_pickled_figure_looks_the_same(kind):
    figure = FIGURES[kind]()
    copy = pickle.loads(pickle.dumps(figure))
    for own in (figure, copy):
        own.canvas.draw()
    np.testing.assert_array_equal(copy.canvas.buffer_rgba(), figure.canvas.buffer_rgba())
    plt.close("all")
