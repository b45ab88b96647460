"""Builds the wheel with maturin, and puts the `potluck` command in it beside the module.

Maturin packs either a module or a command. It also packs what is in a wheel's data folder, so the command goes there.
"""

import contextlib
import itertools
import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

_DATA = Path("potluck._native.data")

_Settings = Mapping[str, Any] | None


def build_wheel(wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None) -> str:
    with _command_in_data(config_settings):
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None
) -> str:
    with _command_in_data(config_settings):
        return str(maturin.build_editable(wheel_directory, config_settings, metadata_directory))


@contextlib.contextmanager
def _command_in_data(settings: _Settings) -> Iterator[None]:
    (_DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(_build_command(maturin.get_maturin_pep517_args(settings)), _DATA / "scripts")
        yield
    finally:
        shutil.rmtree(_DATA)


def _build_command(maturin_args: list[str]) -> str:
    if shutil.which("cargo") is None:
        raise SystemExit("Building Potluck needs Rust, from https://rustup.rs. A wheel installs without it.")
    given = dict(itertools.pairwise(maturin_args))
    command = ["cargo", "build", "--locked", "--bin", "potluck", "--message-format", "json-render-diagnostics"]
    command += ["--profile", given.get("--profile", "release")]
    command += ["--target", given["--target"]] if "--target" in given else []
    messages = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return str(next(filter(None, (json.loads(message).get("executable") for message in reversed(messages)))))
