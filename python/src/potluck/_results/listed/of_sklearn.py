"""scikit-learn's estimators, from its own register, and the parts that fitted ones hold."""

import dataclasses
from typing import Any

import numpy as np
from scipy.interpolate import BSpline
from sklearn import metrics
from sklearn.utils import all_estimators

from ..errors import never_allowed
from ..rules import Rule, called, checked, compiled_maker, held, instance, maker_of, named, named_tuple
from .tables import Listing, Row, exceptions_in, resolve

# Estimators and scorers look up the method that these attributes name, and call it.
_METHOD_ATTRIBUTES = ("_response_method", "response_method", "stack_method", "stack_method_")
_METHODS = (None, "auto", "decision_function", "predict", "predict_log_proba", "predict_proba")
_METRIC_ENDINGS = ("_corrcoef", "_deviance", "_error", "_loss", "_score")
_LEAF = -1


def _check_methods(estimator: Any) -> None:
    for attribute in _METHOD_ATTRIBUTES:
        value = vars(estimator).get(attribute)
        for method in value if isinstance(value, list | tuple) else [value]:
            if not isinstance(method, str | None) or method not in _METHODS:
                raise never_allowed(f"tells a {type(estimator).__name__} to call the method {method!r}")


def _check_tree(tree: Any) -> None:
    """Compiled code follows a tree's links without checking them."""
    if not 0 < tree.node_count <= tree.capacity:
        raise ValueError("a tree has the wrong number of nodes")
    splits = np.flatnonzero(tree.children_left != _LEAF)
    features = tree.feature[splits]
    sound = (features >= 0) & (features < tree.n_features)
    for children in (tree.children_left[splits], tree.children_right[splits]):
        sound &= (children > splits) & (children < tree.node_count)
    if not sound.all():
        raise ValueError("a tree's nodes point outside it")


def _check_keys(bunch: Any) -> None:
    """A Bunch's keys are also its attributes."""
    if any(isinstance(key, str) and key.startswith("__") and key.endswith("__") for key in bunch):
        raise never_allowed("gives a Bunch a special attribute")


def _splitter(target: Any) -> Rule:
    """Repeated splitters hold the class of the one that they repeat."""
    return dataclasses.replace(instance(target), held=True)


def _classes(module: str, names: str) -> tuple[type, ...]:
    return tuple(rule.target for _, _, rule in resolve([(named, module, names)]))


_estimator = checked(_check_methods)
_METRICS = (
    "BrayCurtis Canberra Chebyshev Dice Euclidean Hamming Haversine Jaccard Kulsinski Mahalanobis Manhattan Matching "
    "Minkowski RogersTanimoto RussellRao SEuclidean SokalMichener SokalSneath"
)
_DISTANCES = " ".join(f"{name}Distance{bits}" for name in _METRICS.split() for bits in ("", "32", "64"))
_LOSSES = (
    "AbsoluteError ExponentialLoss HalfBinomialLoss HalfGammaLoss HalfMultinomialLoss HalfPoissonLoss HalfSquaredError "
    "HalfTweedieLoss HalfTweedieLossIdentity HuberLoss PinballLoss"
)
_COMPILED_LOSSES = " ".join(f"Cy{name}" for name in _LOSSES.split())
_ROWS: list[Row] = [
    (_estimator, "sklearn.calibration", "_CalibratedClassifier _SigmoidCalibration"),
    (instance, "sklearn.cluster._birch", "_CFNode _CFSubcluster"),
    (instance, "sklearn.cluster._bisect_k_means", "_BisectingTree"),
    (held, "sklearn.cluster._kmeans", "_kmeans_single_elkan _kmeans_single_lloyd"),
    (instance, "sklearn.compose._column_transformer", "_RemainderColsList make_column_selector"),
    (_estimator, "sklearn.ensemble._hist_gradient_boosting.binning", "_BinMapper"),
    (instance, "sklearn.ensemble._hist_gradient_boosting.predictor", "TreePredictor"),
    (held, "sklearn.feature_selection", "chi2 f_classif f_regression mutual_info_classif mutual_info_regression"),
    (held, "sklearn.feature_selection", "r_regression"),
    (_estimator, "sklearn.gaussian_process._gpc", "_BinaryGaussianProcessClassifierLaplace"),
    (
        instance,
        "sklearn.gaussian_process.kernels",
        "CompoundKernel ConstantKernel DotProduct ExpSineSquared Exponentiation Matern PairwiseKernel Product RBF "
        "RationalQuadratic Sum WhiteKernel",
    ),
    (_estimator, "sklearn.impute._iterative", "IterativeImputer"),
    (named_tuple, "sklearn.impute._iterative", "_ImputerTriplet"),
    (
        called(float),
        "sklearn.linear_model._sgd_fast",
        "EpsilonInsensitive Hinge Huber Log ModifiedHuber SquaredEpsilonInsensitive SquaredHinge SquaredLoss",
    ),
    (held, "sklearn.metrics", " ".join(name for name in metrics.__all__ if name.endswith(_METRIC_ENDINGS))),
    (named, "sklearn.metrics._dist_metrics", _DISTANCES),
    (maker_of(_classes("sklearn.metrics._dist_metrics", _DISTANCES)), "sklearn.metrics._dist_metrics", "newObj"),
    (_estimator, "sklearn.metrics._scorer", "_CurveScorer _MultimetricScorer _PassthroughScorer _Scorer"),
    (held, "sklearn.metrics._scorer", "negative_likelihood_ratio positive_likelihood_ratio"),
    (instance, "sklearn.model_selection", "ParameterGrid ParameterSampler"),
    (
        _splitter,
        "sklearn.model_selection._split",
        "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut LeavePOut PredefinedSplit "
        "RepeatedKFold RepeatedStratifiedKFold ShuffleSplit StratifiedGroupKFold StratifiedKFold "
        "StratifiedShuffleSplit TimeSeriesSplit _CVIterableWrapper",
    ),
    (_estimator, "sklearn.model_selection._search_successive_halving", "HalvingGridSearchCV HalvingRandomSearchCV"),
    (_estimator, "sklearn.multiclass", "_ConstantPredictor"),
    (named, "sklearn.neighbors", "BallTree KDTree"),
    (maker_of(_classes("sklearn.neighbors", "BallTree")), "sklearn.neighbors._ball_tree", "newObj"),
    (maker_of(_classes("sklearn.neighbors", "KDTree")), "sklearn.neighbors._kd_tree", "newObj"),
    (instance, "sklearn.neural_network._stochastic_optimizers", "AdamOptimizer SGDOptimizer"),
    (checked(_check_tree, called(int, np.ndarray, fresh=True)), "sklearn.tree._tree", "Tree"),
    (checked(_check_keys), "sklearn.utils", "Bunch"),
    (
        instance,
        "sklearn.utils._metadata_requests",
        "MetadataRequest MetadataRouter MethodMapping MethodMetadataRequest",
    ),
    (named_tuple, "sklearn.utils._metadata_requests", "MethodPair RouterMappingPair"),
    (named, "sklearn.utils._param_validation", "InvalidParameterError"),
    (called(float), "sklearn._loss._loss", _COMPILED_LOSSES),
    (
        compiled_maker(_classes("sklearn._loss._loss", _COMPILED_LOSSES)),
        "sklearn._loss._loss",
        " ".join(f"__pyx_unpickle_{name}" for name in _COMPILED_LOSSES.split()),
    ),
    (instance, "sklearn._loss.link", "HalfLogitLink IdentityLink Interval LogLink LogitLink MultinomialLogit"),
    (instance, "sklearn._loss.loss", _LOSSES),
    (instance, "scipy.interpolate", "BSpline"),
]
# Bases and mixins that the caller's own estimators derive from.
_BASES: list[Row] = [
    (
        _estimator,
        "sklearn.base",
        "BaseEstimator BiclusterMixin ClassNamePrefixFeaturesOutMixin ClassifierMixin ClusterMixin DensityMixin "
        "MetaEstimatorMixin MultiOutputMixin OneToOneFeatureMixin OutlierMixin RegressorMixin TransformerMixin",
    ),
    (_estimator, "sklearn.feature_selection", "SelectorMixin"),
    (_splitter, "sklearn.model_selection", "BaseCrossValidator"),
]


def rules() -> Listing:
    for name, estimator in all_estimators():
        yield estimator.__module__, name, _estimator(estimator)
    yield from resolve(_ROWS + _BASES)
    yield from exceptions_in("sklearn.exceptions", named)
    # Recent splines keep the function that makes their arrays.
    if to_array := getattr(BSpline([0, 1], [0], 0), "_asarray", None):
        yield to_array.__module__, to_array.__name__, held(to_array)
