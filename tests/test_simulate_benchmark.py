"""simulate.benchmark and its plot."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from invcausal import icp, invariance_test, jci
from invcausal.simulate import (
    SCENARIOS,
    Scenario,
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


@pytest.mark.slow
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
