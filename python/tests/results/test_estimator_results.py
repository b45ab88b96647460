"""Fitted estimators, and whatever scikit-learn's and dask's own tasks return, load by default."""

import concurrent.futures
import importlib

import pytest

from potluck._results import Loader, dump

np = pytest.importorskip("numpy")
pd = pytest.importorskip("pandas")
joblib = pytest.importorskip("joblib")
pytest.importorskip("sklearn")
pytestmark = pytest.mark.filterwarnings("ignore")

X = np.random.RandomState(0).rand(60, 4)
Y = np.arange(60) % 3


def round_trip(value):
    return Loader().load(dump(value))


def make(name, *args, **options):
    module, _, member = f"sklearn.{name}".rpartition(".")
    return getattr(importlib.import_module(module), member)(*args, **options)


def tree():
    return make("tree.DecisionTreeClassifier", random_state=0)


def forest():
    return make("ensemble.RandomForestClassifier", 4, random_state=0, n_jobs=2)


def columns():
    return make(
        "compose.make_column_transformer",
        (make("preprocessing.StandardScaler"), make("compose.make_column_selector", "a")),
        (make("preprocessing.FunctionTransformer", np.log1p), ["b"]),
        (make("preprocessing.SplineTransformer"), ["c"]),
        remainder="passthrough",
    )


def random_search():
    from scipy import stats

    cv = make("model_selection.RepeatedKFold", n_splits=2, n_repeats=1)
    space = {"C": stats.loguniform(0.1, 1), "degree": stats.randint(1, 3)}
    return make("model_selection.RandomizedSearchCV", make("svm.SVC"), space, n_iter=2, cv=cv)


ESTIMATORS = {
    "forest": forest,
    "boosting": lambda: make("ensemble.GradientBoostingClassifier", n_estimators=2),
    "huber boosting": lambda: make("ensemble.GradientBoostingRegressor", n_estimators=2, loss="huber"),
    "histogram boosting": lambda: make("ensemble.HistGradientBoostingClassifier", max_iter=2),
    "categorical boosting": lambda: make(
        "pipeline.make_pipeline",
        make("preprocessing.Binarizer", threshold=0.5),
        make("ensemble.HistGradientBoostingRegressor", max_iter=2, categorical_features=[0]),
    ),
    "stacking": lambda: make("ensemble.StackingClassifier", [("tree", tree())], cv=2),
    "svc": lambda: make("svm.SVC"),
    "sgd": lambda: make("linear_model.SGDClassifier", loss="log_loss"),
    "mlp": lambda: make("neural_network.MLPClassifier", 3, max_iter=2),
    "kd tree": lambda: make("neighbors.KNeighborsClassifier"),
    "ball tree": lambda: make("neighbors.KNeighborsClassifier", algorithm="ball_tree", p=3),
    "gaussian process": lambda: make("gaussian_process.GaussianProcessRegressor"),
    "calibrated": lambda: make("calibration.CalibratedClassifierCV", tree(), method="isotonic", cv=2),
    "pipeline": lambda: make("pipeline.make_pipeline", columns(), make("feature_selection.SelectKBest", k=2), tree()),
    "grid search": lambda: make(
        "model_selection.GridSearchCV",
        tree(),
        {"max_depth": [1, None]},
        scoring=["accuracy", "f1_macro"],
        refit="accuracy",
    ),
    "random search": random_search,
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_fitted_estimator_predicts_the_same(name):
    frame = pd.DataFrame(X, columns=list("abcd"))
    fitted = ESTIMATORS[name]().fit(frame, Y)
    np.testing.assert_array_equal(round_trip(fitted).predict(frame), fitted.predict(frame))


class LoadingBackend(joblib.parallel.ThreadingBackend):
    """Passes each batch's results through the allow-list."""

    supports_sharedmem = False
    uses_threads = False
    batches = 0

    def submit(self, batch, callback=None):
        self.batches += 1
        submit = getattr(joblib.parallel.ThreadingBackend, "submit", joblib.parallel.ThreadingBackend.apply_async)
        return submit(self, lambda: round_trip(batch()), callback)

    apply_async = submit


@pytest.mark.parametrize(
    "compute",
    [
        lambda: make("model_selection.cross_val_score", tree(), X, Y, n_jobs=2),
        lambda: make("model_selection.cross_val_predict", tree(), X, Y, n_jobs=2),
        lambda: make("model_selection.GridSearchCV", tree(), {"max_depth": [1, 2]}, n_jobs=2).fit(X, Y).best_score_,
        lambda: forest().fit(X, Y).predict(X),
        lambda: make("ensemble.BaggingClassifier", random_state=0, n_jobs=2).fit(X, Y).predict(X),
        lambda: make("inspection.permutation_importance", tree().fit(X, Y), X, Y, random_state=0, n_jobs=2).importances,
    ],
)
def test_parallel_tasks_give_the_local_results(compute):
    with joblib.parallel_backend("threading"):
        local = compute()
    backend = LoadingBackend(nesting_level=0)
    with joblib.parallel_backend(backend):
        np.testing.assert_array_equal(compute(), local)
    assert backend.batches


class LoadingExecutor(concurrent.futures.ThreadPoolExecutor):
    def submit(self, function, /, *args):
        return super().submit(lambda: round_trip(function(*args)))


def test_dask_gives_the_local_results():
    dask = pytest.importorskip("dask")
    array = pytest.importorskip("dask.array").random.default_rng(0).random((40, 40), chunks=20)
    bag = pytest.importorskip("dask.bag").from_sequence(range(20), npartitions=3)
    work = [
        *((array @ array.T).std(axis=0), array.mean(), array[array > 0.5], array.argmax(), array.rechunk(10).cumsum(0)),
        *(bag.map(lambda n: n * n).filter(lambda n: n % 2).sum(), bag.frequencies(), bag.distinct(), bag.topk(2)),
        *(bag.foldby(lambda n: n % 2, max), bag.groupby(lambda n: n % 2, shuffle="tasks"), bag.map(str), bag.std()),
        *(
            bag.filter(lambda n: n > 15).max(),
            bag.map(range).flatten().count(),
            bag.repartition(2),
            bag.accumulate(max),
        ),
        dask.delayed(sum)([dask.delayed(abs)(-1), 2]),
    ]
    with LoadingExecutor(1) as executor:
        np.testing.assert_equal(dask.compute(*work, scheduler=executor), dask.compute(*work, scheduler="sync"))
