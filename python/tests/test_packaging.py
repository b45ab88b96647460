"""Each way to install gives the module and the command. `POTLUCK_TEST_PROFILE` names the build's cargo profile."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(3600)]

CHECKOUT = Path(__file__).parents[2]
BUILD = {
    **os.environ,
    "MATURIN_PEP517_ARGS": f"--profile {os.environ.get('POTLUCK_TEST_PROFILE', 'dev')}",
    "CARGO_TARGET_DIR": os.environ.get("CARGO_TARGET_DIR", str(CHECKOUT / "target")),
}
PROGRAM = "import potluck; print(potluck.Executor(share=False).submit(lambda: 6 * 7).result())"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_without_rust(programs, folder):
    bare = {"PATH": "/usr/bin:/bin", "HOME": str(folder)}
    assert run(programs / "python", "-c", PROGRAM, env=bare, cwd=folder) == "42\n"
    run(programs / "potluck", "demo", env=bare, cwd=folder)


def test_one_wheel_installs_anywhere_with_no_rust(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT, env=BUILD)
    [wheel] = folder.glob("*.whl")
    assert wheel.name.startswith("potluck_grid-") and "-cp310-abi3-" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        assert {"potluck/py.typed", "potluck/_native.pyi"} <= set(archive.namelist())
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", wheel, env={**BUILD, "PATH": "/usr/bin:/bin"})
    check_without_rust(folder / "venv/bin", folder)


def test_uv_installs_the_checkout_as_a_tool(folder):
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    run("uv", "tool", "install", "--python", sys.executable, "--reinstall", CHECKOUT, env=BUILD | places)
    assert run(folder / "bin/potluck", "--version").startswith("potluck ")
    check_without_rust(folder / "tools/potluck-grid/bin", folder)


def test_pip_installs_the_last_commit_from_a_git_url(folder):
    run(sys.executable, "-m", "venv", folder / "venv")
    # Cargo would take the clone's crates for the checkout's, unless a wrapper's path tells them apart.
    (wrapper := folder / "rustc-wrapper").write_text('#!/bin/sh\nexec "$@"\n')
    wrapper.chmod(0o755)
    build = BUILD | {"RUSTC_WORKSPACE_WRAPPER": str(wrapper)}
    run(folder / "venv/bin/pip", "install", f"git+file://{CHECKOUT}", env=build)
    check_without_rust(folder / "venv/bin", folder)
