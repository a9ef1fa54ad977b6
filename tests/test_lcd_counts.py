"""lcd on pooled screens: counts, depth, batches, and several guides in a cell."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from statsmodels.api import GLM, families

from invcausal import DataWarning, lcd
from invcausal._data.controls import Controls
from invcausal._jci.screen.stratified import Noise, Sums, contrast, fit_reference, lay_out
from tests.pools import Pool
from tests.test_calibration import assert_at_most

TARGETS = {k: k for k in range(12)}


def labels(has):
    return np.where(has.any(axis=1), has.argmax(axis=1), -1)


def assert_right(runs, recall=0.9):
    """Each run is the edges found and the true ones. The false ones get room for chance."""
    found, false, true = np.sum([(len(e & t), len(e - t), len(t)) for e, t in runs], axis=0)
    assert found >= recall * true
    assert false <= stats.binom.isf(0.01, found + false, 0.05)


def edges(counts, env, **options):
    return set(lcd(counts, env, targets=TARGETS, **options).edges)


@pytest.mark.parametrize(
    "pool",
    [
        Pool(depth=3),
        Pool(depth=0.3, shape=1000),
        Pool(depth=3, dropout=True),
        Pool(batches=4),
        Pool(share=0.3),
        Pool(depth=3, batches=2, share=0.15),
    ],
    ids=lambda pool: pool.name,
)
def test_depth_batches_and_other_guides_make_no_edges(pool):
    screens = map(pool, range(4))
    assert_right([(edges(X, has, controls=batch), true) for X, has, batch, true in screens], 0.85)


@pytest.mark.slow
@pytest.mark.parametrize("pool", [Pool(depth=3, batches=3), Pool(share=0.2), Pool(shape=0.3)])
def test_guides_that_do_nothing_else_give_no_edge(pool):
    screens = map(pool._replace(fold=1, cells=40), range(60))
    assert_at_most([bool(edges(X, has, controls=batch)) for X, has, batch, _ in screens], 0.05)


def test_the_total_as_a_control_changes_nothing():
    counts, has, _, _ = Pool(depth=3, shape=50)(0)
    assert edges(counts, labels(has), controls=counts.sum(axis=1)) == edges(counts, labels(has))


def test_many_batches_may_be_coded_as_numbers_and_come_in_order():
    counts, has, batch, true = Pool(batches=60)(0)
    order = np.argsort(batch)
    found = edges(counts[order], has[order], controls=batch[order])
    assert found == edges(counts, has, controls=pd.Categorical(batch))
    assert_right([(found, true)], 0.8)


def test_a_gene_that_raises_many_is_not_taken_for_depth():
    rng, runs = np.random.default_rng(0), []
    for counts, has, _, true in map(Pool(), range(3)):
        counts[has[:, 0], 36:] += rng.poisson(counts[:, 36:].mean(axis=0), (100, 24))
        runs.append((edges(counts, has), true | {(0, j) for j in range(36, 60)}))
    assert_right(runs)


def test_a_batch_without_controls_compares_its_guides():
    rng, runs = np.random.default_rng(1), []
    for counts, has, _, true in map(Pool(), range(3)):
        late = has[:, 8:].any(axis=1)
        counts[late] = rng.binomial(counts[late], rng.uniform(0.3, 1, 60))
        runs.append((edges(counts, labels(has), baseline=-1, controls=late), true))
    assert_right(runs)
    with pytest.warns(DataWarning, match="Nothing can be said of 10, 11"):
        found = edges(counts, has, controls=has[:, 10:].any(axis=1))
    assert not {10, 11} & {cause for cause, _ in found}


@pytest.mark.parametrize("scale", [np.asarray, np.log1p])
def test_a_number_among_the_controls_acts_through_a_curve(scale):
    rng, runs = np.random.default_rng(2), []
    for counts, has, _, true in map(Pool(), range(3)):
        stress = rng.normal(has[:, :4].any(axis=1))
        kept = 1 / (1 + np.exp(np.outer(stress, rng.normal(0, 0.7, 60)) - 1))
        runs.append((edges(scale(rng.binomial(counts, kept)), has, controls=stress), true))
    assert_right(runs, 0.8)


def test_with_few_genes_a_told_depth_keeps_the_level():
    rng, env, wrong = np.random.default_rng(3), np.repeat([-1, -1, -1, 0, 1, 2], 80), []
    for _ in range(60):
        depth = rng.lognormal(np.log(3) * (env >= 0), 0.4)
        counts = rng.poisson(np.outer(depth, [8, 8, 8, 1, 2, 4]))
        wrong.append(bool(lcd(counts, env, targets={0: 0, 1: 1, 2: 2}, controls=depth).edges))
    assert_at_most(wrong, 0.05)


def test_depth_with_one_row_an_experiment():
    rng, env, runs = np.random.default_rng(0), np.arange(40), []
    for _ in range(3):
        means = np.where(env < 3, 800.0, 200.0)[:, None] * rng.gamma(100, 0.01, (40, 150))
        means[env, 40 + env] *= 3
        graph = lcd(rng.poisson(means), env, targets={k: k for k in range(40)})
        runs.append((set(graph.edges), {(k, 40 + k) for k in range(40)}))
    assert_right(runs)


@pytest.mark.parametrize("as_table", [False, True])
def test_depth_makes_no_triples(as_table):
    rng, env = np.random.default_rng(0), np.repeat([*range(8), -1, -1, -1], 150)
    has, logs = env[:, None] == np.arange(8), rng.normal(0, 0.4, (len(env), 40))
    logs[:, :8] += 0.8 * has
    logs[:, 8:16] += logs[:, :8]
    depth = rng.lognormal(np.log(3) * has[:, :3].any(axis=1), 0.4)
    counts = rng.poisson(np.exp(logs + rng.normal(4, 0.5, 40)) * depth[:, None])
    found = set((lcd(counts, has) if as_table else lcd(counts, env, baseline=-1)).edges)
    assert found <= {(k, 8 + k) for k in range(8)}
    assert len(found) >= 3


def test_a_wild_count_hides_no_effect():
    counts, has, _, true = Pool()(4)
    counts[np.arange(24) * 70, 12 + np.arange(24)] = 99_999
    assert_right([(edges(counts, has), true)])


def test_guides_that_go_together_are_told_apart_where_they_can_be():
    rng = np.random.default_rng(5)
    counts, has, _, true = Pool(share=0.2)(5)
    has = np.column_stack([has, has[:, 0] ^ (rng.random(len(has)) < 0.05), has[:, 1]])
    found = set(lcd(counts, has, targets=TARGETS | {12: 58, 13: 59}).edges)
    assert {(0, 12), (0, 13)} <= found
    assert not found & {(58, 12), (58, 13), (58, 0), (59, 14), (59, 15), (59, 1)}
    assert_right([(found, true)], 0.85)


def test_every_form_of_a_table_of_guides():
    counts, has, _, _ = Pool(share=0.2, cells=40)(6)
    expected, names = edges(counts, has), [f"guide{k}" for k in range(12)]
    assert edges(sparse.csr_array(counts), sparse.csr_matrix(has)) == expected
    table = pd.DataFrame(counts).join(pd.DataFrame(has, columns=names)).assign(lost=0)[::-1]
    graph = lcd(
        table, [*names, "lost"], targets={"lost": 20} | dict(zip(names, range(12), strict=True))
    )
    assert set(graph.edges) == expected
    assert graph.edges[3, 18]["context"] == "guide3"
    with pytest.raises(ValueError, match="only 0 and 1, but column 5 has 7"):
        edges(counts, has * np.where(np.arange(12) == 5, 7, 1))
    with pytest.raises(ValueError, match="has labels in column 'guide0'"):
        lcd(counts, pd.DataFrame(has, columns=names).astype(str), targets={"guide0": 0})


def test_wells_of_cells_with_several_guides():
    rng, wells, told, untold = np.random.default_rng(7), np.arange(1200) // 10, [], []
    for _ in range(60):
        has = (rng.random((120, 12)) < 0.2)[wells]
        X = rng.normal(rng.normal(size=(120, 14))[wells])
        told.append(bool(edges(X, has, cluster=wells)))
        untold.append(bool(edges(X, has, cluster=False)))
    assert_at_most(told, 0.05)
    assert np.mean(untold) > 0.8


def test_the_contrast_is_the_score_test_of_a_poisson_regression():
    rng = np.random.default_rng(8)
    guide, batch, depth = rng.random(90) < 0.3, rng.integers(3, size=90), rng.uniform(1, 3, 90)
    counts = rng.poisson(depth * np.exp(batch / 2 + guide / 4)).astype(float)
    controls = Controls(("z", "batch"), rng.normal(guide)[None], batch[None], ((0, 1, 2),))
    design = lay_out(
        sparse.csr_array(1.0 * np.c_[~guide, guide]), np.array([True, False]), controls
    )
    sums, one = Sums(counts[:, None], depth[:, None], counts=True), np.ones(1)
    noise = Noise(sums.exposures, 0 * sums.exposures, one, 0 * one, 1e9 * one)
    columns = np.c_[np.eye(3)[batch], design.covariates]
    plain = GLM(counts, columns, families.Poisson(), exposure=depth).fit()
    means = fit_reference(design, sums, np.ones((90, 1), bool)).means[:, 0]
    assert means * depth == pytest.approx(plain.fittedvalues, rel=0.01)
    ours = contrast(design, sums, noise, np.zeros((2, 1), bool)).ratios
    assert ours[1] ** 2 == pytest.approx(
        plain.score_test(exog_extra=1.0 * guide[:, None])[0], rel=0.01
    )
