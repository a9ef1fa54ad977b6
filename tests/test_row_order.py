"""Tables as they ship: sorted, stacked or expanded from counts, beside true panels and series."""

import numpy as np
import pandas as pd
import pytest

from invcausal import hidden_icp, icp, invariance_test, jci
from invcausal._data.design_effect import independent_moments
from invcausal._data.reading import read_problem, read_system
from tests.test_calibration import assert_at_most
from tests.test_dependent_rows import chain, series


def pvalues(table, columns=()):
    """By default, and for independent rows."""
    arguments = table[list(columns)], table.y, table.env
    return [invariance_test(*arguments, cluster=cluster).pvalue for cluster in (None, False)]


def trial(seed, arms=2, rows=300):
    """The first arm raises y, and so do the age and the site."""
    rng, env = np.random.default_rng(seed), np.repeat(range(arms), rows)
    age, site = rng.normal(size=len(env)), np.arange(len(env)) % 5
    y = rng.normal(0.6 * (env == 0) + age + np.array([0, 1, -1, 0.5, -0.5])[site])
    return pd.DataFrame({"env": env, "age": age, "site": site, "y": y})


@pytest.mark.parametrize("keys", [["env", "age"], ["env", "site"], ["age"]], ids=str)
def test_a_sort_by_a_missing_column_keeps_the_effect(keys):
    found = [pvalues(trial(seed).sort_values(keys)) for seed in range(20)]
    assert np.mean([default == plain for default, plain in found]) >= 0.8


@pytest.mark.parametrize("key", ["y", "age"])
def test_one_sorted_environment_changes_nothing(key):
    table = trial(0, arms=4)
    table = pd.concat([own.sort_values(key) if e == 1 else own for e, own in table.groupby("env")])
    default, plain = pvalues(table)
    assert default == plain < 0.01


def test_one_environment_sorted_by_a_missing_column_and_then_the_target():
    table = trial(0, arms=4).assign(old=lambda own: own.age > 0)
    parts = [own.sort_values(["old", "y"]) if e == 0 else own for e, own in table.groupby("env")]
    default, plain = pvalues(pd.concat(parts))
    assert default == plain < 0.01


def test_a_score_in_a_few_long_runs_keeps_its_effect_beside_measurements():
    table = trial(0).assign(y=lambda own: np.digitize(own.y, [0, 2]), x=np.sin(np.arange(600)))
    default, plain = pvalues(table.sort_values(["env", "site", "y"]), ["x"])
    assert default == plain < 0.01


def test_one_dependent_environment_leaves_the_others_their_rows():
    def table(seed, shift):
        rng, env = np.random.default_rng(seed), np.repeat(range(4), 300)
        y = np.append(series(rng, 300, 0.9), rng.normal(size=900)) + shift * (env == 2)
        return pd.DataFrame({"env": env, "y": y})

    assert_at_most([pvalues(table(seed, 0))[0] <= 0.05 for seed in range(100)])
    assert np.mean([pvalues(table(seed, 0.5))[0] <= 0.05 for seed in range(30)]) > 0.8
    data = read_problem(table(0, 0), "y", "env")
    assert "allow for that in 0," in data.notes[0]
    rows = independent_moments(data).rows
    assert rows[0] < 60
    assert rows[1:].tolist() == [300] * 3


@pytest.mark.parametrize("columns", [["a", "b"], ["a"], []], ids=str)
@pytest.mark.parametrize("rows", [100, 3000])
def test_counts_give_the_answer_of_their_rows(rows, columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers([3, 2, 2], size=(rows, 3)), columns=["env", "a", "b"])
    table["y"] = rng.random(rows) < 0.3 + 0.2 * table.a + 0.1 * (table.env == 1)
    cells = table.value_counts()
    expanded = cells.index.repeat(cells).to_frame(index=False)
    assert pvalues(expanded, columns)[0] == pytest.approx(pvalues(table, columns)[1])


@pytest.mark.parametrize("balanced", [True, False])
@pytest.mark.parametrize("kind", ["varying", "constant", "constant classes", "rare"])
def test_a_coin_flip_for_each_person_shows_nothing(kind, balanced):
    def rejected(seed):
        rng, people = np.random.default_rng(seed), 1000 if kind == "rare" else 150
        person = np.repeat(range(people), 6 if balanced else rng.integers(1, 12, people))
        values = rng.normal(size=(people, 2))[person]
        if kind == "varying":
            values += rng.normal(size=values.shape)
        elif kind != "constant":
            values = 1.0 * (values > [-9, 1.8] if kind == "rare" else values > 0)
        table = pd.DataFrame(values, columns=["x", "y"])
        table["env"] = rng.integers(2, size=people)[person]
        return np.less(pvalues(table, [] if kind == "rare" else ["x"]), 0.05)

    default, plain = np.transpose([rejected(seed) for seed in range(60)])
    assert_at_most(default)
    assert plain.mean() > 0.25


def test_the_first_line_says_if_the_order_decides():
    rng, env = np.random.default_rng(0), np.repeat([0, 1], 300)
    drift = series(rng, 600, 0.9)
    x = rng.normal(size=600)
    slight = icp({"x": x}, drift - np.repeat(drift.reshape(2, -1).mean(1), 300) + 0.4 * env, env)
    assert slight.summary().startswith("Row order is ambiguous. Nothing identifiable")
    assert "cluster=False" in slight.summary()
    assert "looks the same" not in slight.summary()

    table = trial(0).sort_values(["env", "age"])
    result = icp({"x": x}, table.y.to_numpy(), table.env.to_numpy())
    assert result.summary().startswith("Row order is ambiguous. Model rejected")
    hidden = hidden_icp(x, table.y.to_numpy(), table.env.to_numpy())
    assert hidden.summary().startswith("Row order is ambiguous.")
    test = invariance_test(table[[]], table.y, table.env)
    assert test.notes[0].startswith("Row order is ambiguous.")


def test_the_first_line_is_silent_if_the_order_is_plain_or_does_not_matter():
    table = trial(0).sort_values(["env", "age"])
    assert "ambiguous" not in icp(table[["age"]], table.y, table.env).summary()
    table, env, _, _ = chain(0, cluster=2)
    result = icp(table, "y", env)
    assert "Neighbouring rows are dependent" in result.summary()
    assert result.summary().startswith("Parents of y: a.")


def test_declared_clusters_do_not_make_environments_look_the_same():
    table = trial(0)
    result = icp(table[["site"]], table.y, table.env, cluster=table.env)
    assert "y differs between environments, but by no more" in " ".join(result.summary().split())


def field_trials(seed, effect):
    """Each study has a row for each treatment, and its own soil."""
    rng, (study, treatment) = np.random.default_rng(seed), np.divmod(np.arange(240), 6)
    soil = rng.normal(size=(40, 2))[study]
    mould = rng.normal(0.6 * soil[:, 0] - effect * (treatment > 0), 0.8)
    return pd.DataFrame({"mould": mould, "crop": rng.normal(soil[:, 1] - mould)}), treatment


def test_neighbours_in_other_environments_cost_jci_no_targets():
    def found(effect, **options):
        results = (jci(*field_trials(seed, effect), baseline=0, **options) for seed in range(10))
        return sum("mould" in own for result in results for own in result.targets.values())

    assert read_system(*field_trials(0, 1)).detected
    assert found(1) >= 0.9 * found(1, cluster=False) > 15
    assert found(0) <= 2
