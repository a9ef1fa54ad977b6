"""scikit-learn estimators that hold up in new environments. Each is fitted by `fit(X, y, env)`."""

from invcausal.estimators.adaptation import JCIAdaptationRegressor
from invcausal.estimators.anchor import AnchorClassifier, AnchorRegressor, DRIGRegressor
from invcausal.estimators.augment import augment
from invcausal.estimators.conditional_variance import CoReClassifier, CoReRegressor
from invcausal.estimators.dro import GroupDRORegressor
from invcausal.estimators.irm import IRMClassifier, IRMRegressor
from invcausal.estimators.subset import InvariantSubsetClassifier, InvariantSubsetRegressor

__all__ = [
    "AnchorClassifier",
    "AnchorRegressor",
    "CoReClassifier",
    "CoReRegressor",
    "DRIGRegressor",
    "GroupDRORegressor",
    "IRMClassifier",
    "IRMRegressor",
    "InvariantSubsetClassifier",
    "InvariantSubsetRegressor",
    "JCIAdaptationRegressor",
    "augment",
]
