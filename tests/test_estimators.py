"""What all the estimators share: scikit-learn's conventions, and icp's input."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

from invcausal import DataWarning, estimators
from invcausal.simulate import random_data

CLASSES = [getattr(estimators, name) for name in estimators.__all__ if name != "augment"]
OPTION = {
    "Anchor": "gamma",
    "DRIG": "gamma",
    "Group": "tol",
    "IRM": "ridge",
    "CoRe": "penalty",
    "Invariant": "alpha",
    "JCI": "alpha",
}

# The checks give no env, and some give constant columns.
without_env = pytest.mark.filterwarnings("ignore::invcausal.DataWarning")


@pytest.mark.slow
@without_env
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")  # the array API's
@pytest.mark.parametrize("kind", CLASSES)
def test_scikit_learns_checks(kind):
    outcomes = check_estimator(kind())
    assert {own["check_name"] for own in outcomes if own["status"] != "passed"} <= {
        "check_array_api_input"
    }
    assert len(outcomes) > 45


@without_env
@pytest.mark.parametrize("kind", CLASSES)
def test_feature_names(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind())


def case(kind):
    """An estimator, its data, and the name of its third argument."""
    data = random_data(4, environments=4, rows=150, rng=3)
    model, groups = kind(), data.env
    if kind is estimators.JCIAdaptationRegressor:
        model, groups = (
            kind(3, baseline=0),
            data.env.mask((data.env == 0) & (data.X.index % 2 == 0), 9).replace({3: 4, 9: 3}),
        )
    if "CoRe" in kind.__name__:
        model, groups = kind(1.0), pd.Series(np.arange(600) // 4)
    y = (
        (data.y > data.y.median()).map({True: "up", False: "down"})
        if is_classifier(model)
        else data.y
    )
    return model, data.X, y, groups, "ids" if "CoRe" in kind.__name__ else "env"


def output(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


@pytest.mark.parametrize("kind", CLASSES)
def test_every_form_of_input_gives_the_same_predictions(kind):
    model, X, y, env, _ = case(kind)
    X = X.assign(kind=list("pqr") * 200, flag=np.arange(600) % 5 == 0)
    before, expected = X.copy(), output(model.fit(X, y, env), X)
    assert model.feature_names_in_.tolist() == list(X)
    assert model.columns_ == list(X)
    effects = model.level_effects_
    assert {name: list(own) for name, own in effects.items()} == {
        "kind": ["p", "q", "r"],
        "flag": [False, True],
    }
    assert model.coef_[4:].tolist() == [np.ptp([*effects["kind"].values()]), effects["flag"][True]]
    by_hand = X.iloc[:, :4] @ model.coef_[:4] + sum(X[name].map(effects[name]) for name in effects)
    assert by_hand.to_numpy() + model.intercept_ == pytest.approx(expected)
    assert X.equals(before)
    assert output(pickle.loads(pickle.dumps(model)), X[X.kind == "r"]) == pytest.approx(
        expected[2::3]
    )
    rows = np.random.default_rng(0).permutation(600)
    moved = X.assign(x1=X.x1 * 1e-9, x2=X.x2 + 1e6, kind=X.kind.replace({"p": "z"})).iloc[:, ::-1]
    forms = [
        ((pl.from_pandas(X), pl.from_pandas(y), pl.from_pandas(env)), pl.from_pandas(X)),
        ((X.to_dict("list"), y.tolist(), env.tolist()), X.to_dict("list")),
        ((X.to_numpy(), y.to_numpy(), env.to_numpy()), X.to_numpy().tolist()),
        ((moved.iloc[rows], y.iloc[rows], env.iloc[rows]), moved),
    ]
    for train, new in forms:
        assert output(model.fit(*train), new) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", CLASSES)
def test_a_redundant_column_changes_no_prediction(kind, recwarn):
    model, X, y, env, _ = case(kind)
    wider = X.assign(one=1.0)
    if kind is not estimators.JCIAdaptationRegressor:  # no test of independence tells twins apart
        wider["copy"] = X.x1
    assert output(model.fit(wider, y, env), wider) == pytest.approx(
        output(model.fit(X, y, env), X), abs=1e-4
    )
    assert all(warning.category is DataWarning for warning in recwarn)


@pytest.mark.parametrize("kind", CLASSES)
def test_bad_input_is_named(kind):
    model, X, y, env, _ = case(kind)
    with pytest.raises(ValueError, match="1 infinite value in column 'x2'"):
        model.fit(X.assign(x2=X.x2.mask(X.index == 5, np.inf)), y, env)
    with pytest.raises(ValueError, match="indexes"):
        model.fit(X, y, env.iloc[::-1])
    with pytest.raises(ValueError, match="indexes"):
        model.fit(X, y.iloc[::-1], env)
    # Every estimator uses this column, which tells y's upper half from its lower.
    upper = pd.factorize(y)[0] == 0 if is_classifier(model) else y > y.median()
    flips = np.random.default_rng(0).random(600) < 0.1
    model.fit(X := X.assign(kind=np.where(upper ^ flips, "p", "q")), y, env)
    with pytest.raises(ValueError, match="'kind' that the fit never saw: 'z'"):
        model.predict(X.assign(kind="z"))
    used = getattr(model, "subset_", X.columns)[0]
    with pytest.raises(ValueError, match=f"600 infinite values in column '{used}'"):
        model.predict(X.assign(**{used: np.inf}))
    with pytest.raises(ValueError, match=f"labels in column '{used}', where the fit had numbers"):
        model.predict(X.assign(**{used: "1,5"}))


@pytest.mark.parametrize("kind", CLASSES)
def test_the_third_argument_is_routed(kind):
    model, X, y, env, name = case(kind)
    option = next(own for prefix, own in OPTION.items() if kind.__name__.startswith(prefix))
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), model)
    grid = {f"{pipeline.steps[-1][0]}__{option}": [2, 3] if option == "gamma" else [0.01, 0.02]}
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(
            pipeline, grid, cv=KFold(2, shuffle=True, random_state=0), error_score="raise"
        )
        best = search.fit(X, y, **{name: env}).best_estimator_
    direct = sklearn.clone(best[-1]).fit(best[0].transform(X), y, env)
    assert best[-1].coef_ == pytest.approx(direct.coef_)
    assert best[-1].feature_names_in_.tolist() == list(X)


@pytest.mark.parametrize("kind", CLASSES)
def test_a_forgotten_third_argument_is_a_warning(kind):
    _, X, y, *_ = case(kind)
    with pytest.warns(DataWarning, match="ordinary fit"):
        model = kind().fit(X, y)
    if not is_classifier(model):
        assert model.coef_ == pytest.approx(np.linalg.lstsq(X - X.mean(), y)[0])


@pytest.mark.parametrize(
    "kind", [k for k in CLASSES if k.__name__[:7] not in ("AnchorR", "DRIGReg")]
)
def test_failure_to_converge_is_a_warning(kind, monkeypatch, recwarn):
    monkeypatch.setattr("invcausal._irm.path.MOST_STEPS", 1)
    monkeypatch.setattr("invcausal.estimators.dro.MOST_STEPS", 1)
    model, *data, _ = case(kind)
    model.fit(*data)
    assert ConvergenceWarning in {warning.category for warning in recwarn}


@pytest.mark.parametrize("kind", CLASSES)
def test_weights_never_meet_the_wrong_columns(kind):
    model, X, y, env, _ = case(kind)
    numbered = X.set_axis(range(4), axis=1)
    with pytest.raises(ValueError, match="same order"):
        model.fit(numbered, y, env).predict(numbered.iloc[:, ::-1])
    with pytest.raises(ValueError, match="differ in length"):
        model.fit(X, y, env).fit(X.iloc[:, ::-1], y[:5], env[:5])
    with pytest.raises(NotFittedError):
        model.predict(X.iloc[:, ::-1])


@pytest.mark.parametrize("kind", CLASSES)
def test_a_mapping_keeps_its_columns_types_and_index(kind):
    model, *data, name = case(kind)
    X, y, env = (part.set_axis(range(600, 0, -1)) for part in data)
    columns = dict(X.assign(code=pd.Categorical(np.arange(600) % 3)).items())
    assert list(model.fit(columns, y, env).level_effects_["code"]) == [0, 1, 2]
    more = {"cluster", "time"} if "Subset" in kind.__name__ else {"anchors"}
    assert model.get_metadata_routing().fit.requests.keys() - more == {name, "sample_weight"}
