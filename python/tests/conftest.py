import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from lab import Lab

import potluck


@pytest.fixture
def folder(monkeypatch):
    """A user's home with no node in it. The test runs in its empty folder `work`, which this yields."""
    # A Unix socket's path must be short.
    home = Path(tempfile.mkdtemp(prefix="potluck-")).resolve()
    (home / "work").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("POTLUCK_HOME", str(home / "ada"))
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin:{os.environ['PATH']}")
    monkeypatch.chdir(home / "work")
    yield home / "work"
    os.chdir("/")
    shutil.rmtree(home, ignore_errors=True)


@pytest.fixture
def lab(folder):
    """The shared project `folder`, the caller's node `ada` with no CPUs, and the host `bob` with two."""
    with Lab(folder) as lab:
        yield lab


@pytest.fixture(params=["here", pytest.param("grid", marks=pytest.mark.grid)])
def options(request, folder):
    """The keywords of an executor: once for this machine with no node, and once for another node of a grid."""
    if request.param == "here":
        return {"share": False}
    request.getfixturevalue("lab")
    return {}


@pytest.fixture
def pool(options):
    with potluck.Executor(2, **options) as pool:
        yield pool
