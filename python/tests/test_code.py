"""Which code a call runs: functions by value, the globals of `__main__`, and modules that change."""

import importlib
import sys
from pathlib import Path

import pytest
from lab import run_script

import potluck


def test_closures_and_local_classes_travel(pool):
    class Point:
        def __init__(self, x):
            self.x = x

    offset = 10
    point = pool.submit(lambda point: Point(point.x + offset), Point(1)).result()
    assert type(point) is Point and point.x == 11


def test_functions_of_main_see_its_present_globals_and_need_no_guard(options):
    source = f"""
        import dataclasses, functools, sys, potluck
        scale = 2
        @dataclasses.dataclass
        class Result:
            value: int
        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        def work(n):
            return Result(scale * fib(n)), sys.argv[1:]
        with potluck.Executor(1, **{options}) as pool:
            print(pool.submit(work, 80).result() == work(80))
            scale = 3
            def fib(n):
                return 1
            print(*pool.submit(work, 80).result())
    """
    assert run_script(source, "--flag") == ("True\nResult(value=3) ['--flag']\n", "")


def test_an_initializer_and_a_lazy_load_can_set_globals_of_main(options):
    source = f"""
        import potluck
        model, settings, loads, lazy, level = None, {{}}, 0, None, 1
        def load(name):
            global model, connection
            model, connection, settings["level"] = name, "open", level
        def work():
            global lazy, loads
            if lazy is None:
                lazy, loads = "loaded", loads + 1
            return model, connection, settings, lazy, loads, level
        with potluck.Executor(1, initializer=load, initargs=["large"], **{options}) as pool:
            pool.submit(work).result()
            level = 2
            print(*pool.submit(work).result())
    """
    assert run_script(source) == ("large open {'level': 1} loaded 1 2\n", "")


@pytest.fixture
def module(folder, monkeypatch):
    (folder / "model.py").write_text("def answer():\n    return 1\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield importlib.import_module("model")
    del sys.modules["model"]


@pytest.mark.filterwarnings("error")
def test_a_reloaded_module_is_not_stale(module, pool, folder):
    assert list(pool.map(lambda _: module.answer(), range(20))) == [1] * 20
    for answer in (2, 3):
        (folder / "model.py").write_text(f"def answer():\n    return {answer}\n")
        importlib.reload(module)
        assert [call.result() for call in [pool.submit(module.answer) for _ in range(20)]] == [answer] * 20


def test_an_edit_without_a_reload_is_told(module, pool, folder):
    assert pool.submit(module.answer).result() == 1
    (folder / "model.py").write_text("def answer():\n    return 22\n")
    with pytest.warns(potluck.PotluckWarning, match="the file of model has changed"):
        while pool.submit(module.answer).result() == 1:
            pass


def test_a_new_module_and_a_new_import_path_are_found(pool, folder, monkeypatch):
    assert pool.submit(abs, -1).result() == 1
    (folder / "lib").mkdir()
    (folder / "lib" / "late.py").write_text("VALUE = 7\n")
    monkeypatch.syspath_prepend(folder / "lib")
    assert pool.submit(lambda: __import__("late").VALUE).result() == 7


def test_all_interpreters_hash_alike(pool):
    first = pool.submit(hash, "text").result()
    pool.submit(lambda: __import__("os")._exit(1)).exception()
    assert set(pool.map(hash, ["text"] * 50)) == {first}


def test_a_change_of_folder_is_told(pool, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    with pytest.warns(potluck.PotluckWarning, match="calls still run in"):
        assert pool.submit(lambda: __import__("os").getcwd()).result() == str(folder)


def test_settings_that_calls_will_not_see_are_named(options):
    Path("cfg.py").write_text("RATE = 0\nSIZES = {'a': 1}\nKEPT = [1]\nBUILT = []\nBUILT.append(1)\n")
    script = f"""
import os, cfg, potluck
cfg.RATE, cfg.SIZES["a"] = 5, 2
with potluck.Executor(**{options!r}) as pool:
    os.environ["LATE"] = "1"
    pool.submit(int).result()
"""
    _, stderr = run_script(script)
    assert "made of cfg.RATE, cfg.SIZES; set it in the executor's initializer" in stderr
    assert "do not see the change of LATE since" in stderr


def test_numpys_decompositions_come_back(pool):
    import numpy

    for decompose in (numpy.linalg.svd, numpy.linalg.eigh, numpy.linalg.qr, numpy.linalg.slogdet, numpy.linalg.eig):
        assert repr(pool.submit(decompose, numpy.eye(2)).result()) == repr(decompose(numpy.eye(2)))
