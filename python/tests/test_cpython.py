"""CPython's own tests of `ProcessPoolExecutor`, from this interpreter's library, run on `potluck.Executor`.

Every one of them runs, unless `LEFT_OUT` names it.
"""

import concurrent.futures.process
import functools
import importlib
import pkgutil
import sys
import unittest

import pytest

import potluck

pytestmark = pytest.mark.cpython

SUITE = "test.test_concurrent_futures"

LEFT_OUT = {
    "It reads the private processes, queues or threads of ProcessPoolExecutor.": [
        "ProcessPoolExecutor.test_idle_process_reuse_multiple",
        "ProcessPoolExecutor.test_idle_process_reuse_one",
        "ProcessPoolShutdown.test_context_manager_shutdown",
        "ProcessPoolShutdown.test_del_shutdown",
        "ProcessPoolShutdown.test_shutdown_no_wait",
    ],
    "It expects a killed process to break the whole pool. Here only its call fails.": [
        "ProcessPoolExecutor.test_killed_child",
    ],
    "It expects a failure to unpickle to break the whole pool. Here only that call fails, with the cause.": [
        "ExecutorDeadlock.test_error_at_task_unpickle",
        "ExecutorDeadlock.test_error_during_result_unpickle_in_result_handler",
        "ExecutorDeadlock.test_exit_at_task_unpickle",
        "ExecutorDeadlock.test_exit_during_result_unpickle_in_result_handler",
    ],
    "It passes a queue or a semaphore of multiprocessing, which only a child process can inherit.": [
        "FailingInitializer.test_initializer",
        "FailingInitializerResources.test_forkserver",
        "FailingInitializerResources.test_spawn",
        "ProcessPoolExecutor.test_saturation",
        "ProcessPoolShutdown.test_processes_terminate",
    ],
    "It needs max_tasks_per_child, which is not an option here.": [
        "ProcessPoolExecutor.test_max_tasks_early_shutdown",
        "ProcessPoolExecutor.test_max_tasks_per_child",
        "ProcessPoolExecutor.test_max_tasks_per_child_defaults_to_spawn_context",
    ],
    "It stops the second thread of ProcessPoolExecutor from starting. This executor starts only one.": [
        "ProcessPoolExecutor.test_python_finalization_error",
    ],
    "It checks a limit of Windows.": [
        "ProcessPoolExecutor.test_max_workers_too_large",
    ],
}

# The tests that start a program of their own take the executor from `concurrent.futures`, by its class's name.
PRELUDE = """\
import concurrent.futures, multiprocessing, potluck
concurrent.futures.Pool = lambda max_workers, mp_context=None: potluck.Executor(max_workers, share=False)
"""


class Pool(potluck.Executor):
    """The executor, as CPython's tests construct it."""

    def __init__(self, max_workers=None, mp_context=None, **options):
        super().__init__(max_workers, share=False, allow=RESULT_TYPES, **options)

    @property
    def _executor_manager_thread(self):
        return self._job._collector


class WarmPool(Pool):
    """A call can be cancelled until an interpreter is ready for it. CPython's pool commits to some calls sooner."""

    def __init__(self, **options):
        super().__init__(**options)
        self.submit(int).result()


SPECIAL_POOLS = {
    "ProcessPoolShutdown.test_cancel_futures": WarmPool,
}


def import_suite():
    """It is one module in older releases, and a package in newer ones."""
    suite = importlib.import_module(SUITE)
    parts = pkgutil.iter_modules(getattr(suite, "__path__", []), f"{SUITE}.")
    return [suite, *(importlib.import_module(part.name) for part in parts)]


def is_about_process_pool(case):
    """CPython repeats each class for threads and for each start method. Ours is most like "spawn"."""
    if hasattr(case, "executor_type"):
        return getattr(case, "ctx", None) == "spawn"
    return case.__name__ not in ("BaseTestCase", "FutureTests")


def find_tests(modules):
    """Maps a name such as `Wait.test_timeout` to its class and method."""
    classes = [thing for module in modules for thing in vars(module).values() if isinstance(thing, type)]
    tests = {}
    for case in classes:
        if issubclass(case, unittest.TestCase) and is_about_process_pool(case):
            group = case.__name__.removeprefix("ProcessPoolSpawn").removesuffix("Test")
            for method in unittest.TestLoader().getTestCaseNames(case):
                tests[f"{group}.{method}"] = case, method
    return tests


try:
    MODULES, IMPORT_ERROR = import_suite(), None
except (ImportError, unittest.SkipTest) as error:
    MODULES, IMPORT_ERROR = [], error

TESTS = find_tests(MODULES)
APPLICABLE = sorted(set(TESTS).difference(*LEFT_OUT.values()))
# A class in Python's library is not the user's own, so a result may hold it only if it is allowed.
RESULT_TYPES = [module.MyObject for module in MODULES if hasattr(module, "MyObject")]


@pytest.fixture(autouse=True)
def suite_is_installed():
    if IMPORT_ERROR is not None:
        pytest.fail(
            f"{sys.executable} cannot import CPython's {SUITE} ({IMPORT_ERROR}); on Debian, install "
            "libpython3.N-testsuite, or else use a Python that was installed with its whole `test` package",
            pytrace=False,
        )


@pytest.fixture
def our_executor(folder, monkeypatch):
    """Leaves a test no way to reach the real `ProcessPoolExecutor`, and so to pass without running ours."""
    # One test skips itself if its `executor_type` equals this.
    monkeypatch.setattr(concurrent.futures, "ProcessPoolExecutor", functools.partial(Pool))
    monkeypatch.setattr(concurrent.futures.process, "_RemoteTraceback", potluck.RemoteTraceback)
    for module in MODULES:
        if run_python := getattr(module, "assert_python_ok", None):
            monkeypatch.setattr(module, "assert_python_ok", functools.partial(run_with_prelude, run_python))


def run_with_prelude(run_python, flag, program):
    return run_python(flag, PRELUDE + program)


def test_each_group_of_tests_is_found():
    groups = {name.partition(".")[0] for name in APPLICABLE}
    assert groups >= {
        "AsCompleted",
        "ExecutorDeadlock",
        "Initializer",
        "ProcessPoolExecutor",
        "ProcessPoolShutdown",
        "Wait",
    }


# With no names at all, pytest would skip it.
@pytest.mark.parametrize("name", APPLICABLE or [SUITE])
def test_cpython(name, our_executor, monkeypatch):
    case, method = TESTS[name]
    monkeypatch.setattr(case, "executor_type", SPECIAL_POOLS.get(name, Pool))
    result = unittest.TestResult()
    case(method).run(result)
    problems = [text for _, text in result.errors + result.failures]
    problems += [f"CPython skipped it, and LEFT_OUT does not name it: {reason}" for _, reason in result.skipped]
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)
