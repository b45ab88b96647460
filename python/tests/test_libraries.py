"""scikit-learn through joblib, and Dask, give the results that they give locally."""

import os

import dask
import dask.array as da
import dask.bag as db
import joblib
import numpy as np
import pytest
from lab import run_script
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import potluck


def test_scikit_learn_gives_the_local_results(options):
    def fit(n_jobs):
        features, labels = load_iris(return_X_y=True)
        model = make_pipeline(StandardScaler(), SVC())
        search = GridSearchCV(model, {"svc__C": [0.1, 1, 10]}, n_jobs=n_jobs).fit(features, labels)
        forest = RandomForestClassifier(20, random_state=0, n_jobs=n_jobs).fit(features, labels)
        scores = cross_val_score(model, features, labels, n_jobs=n_jobs)
        return search.cv_results_["mean_test_score"], forest.predict_proba(features), scores

    with joblib.parallel_config(backend="potluck", **options):
        assert os.getpid() not in joblib.Parallel()(joblib.delayed(os.getpid)() for _ in range(4))
        spread = fit(-1)
    for theirs, ours in zip(spread, fit(1), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-12)


def test_joblib_raises_a_calls_error_at_once_and_goes_on(options):
    def work(n):
        import time

        time.sleep(600 * n)
        raise KeyError(n)

    with joblib.parallel_config(backend="potluck", n_jobs=2, **options):
        with pytest.raises(KeyError):
            joblib.Parallel()(joblib.delayed(work)(n) for n in range(9))
        results = joblib.Parallel(return_as="generator")(joblib.delayed(abs)(-n) for n in range(500))
        assert list(results) == list(range(500))


@pytest.mark.parametrize("imports", ["potluck, joblib", "joblib, potluck"])
def test_the_backend_is_there_whichever_is_imported_first(folder, imports):
    source = f"""
        import {imports}
        with joblib.parallel_config(backend="potluck", share=False):
            print(joblib.Parallel(2)(joblib.delayed(lambda n: -n)(n) for n in range(3)))
    """
    assert run_script(source) == ("[0, -1, -2]\n", "")


def test_dask_gives_the_local_results(pool):
    matrix = da.random.default_rng(0).random((600, 600), chunks=200)
    words = db.from_sequence([f"word{n % 7}" for n in range(500)], npartitions=6)
    graph = (
        (matrix @ matrix.T).mean(axis=0),
        words.frequencies().map(tuple),
        words.groupby(lambda word: word, shuffle="tasks").map(lambda group: (group[0], len(group[1]))),
    )
    theirs, ours = dask.compute(*graph, scheduler=pool), dask.compute(*graph, scheduler="sync")
    np.testing.assert_allclose(theirs[0], ours[0], rtol=1e-12)
    assert [sorted(counts) for counts in theirs[1:]] == [sorted(counts) for counts in ours[1:]]


@pytest.mark.parametrize("partitions", [1, 5])
def test_dasks_shuffle_on_disk_stays_in_the_caller(pool, partitions):
    numbers = db.from_sequence(range(100), npartitions=partitions)
    groups = numbers.groupby(lambda n: n % 3).map(lambda group: len(group[1]))
    with pytest.warns(potluck.PotluckWarning, match='shuffle="tasks"'):
        assert sorted(groups.compute(scheduler=pool)) == [33, 33, 34]


def test_dask_may_not_load_results_past_the_allow_list(pool):
    with pytest.raises(ValueError, match="scheduler="):
        dask.delayed(abs)(-1).compute(scheduler="processes", pool=pool)
