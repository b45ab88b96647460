"""Turns a Snakemake job into the command of a task: its own shell line, or Snakemake itself on the host."""

import contextlib
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Iterable
from typing import Any

from snakemake import wrapper
from snakemake.deployment.conda import Conda
from snakemake.io import is_flagged
from snakemake.rules import Rule
from snakemake.settings.types import DeploymentMethod
from snakemake.shell import shell
from snakemake.sourcecache import SourceFile

from potluck import _native
from potluck._commands import Command

PYTHON = shlex.quote(sys.executable)

# Those that Snakemake sets for a command that it runs itself.
_THREAD_VARIABLES = [
    *(f"{library}_NUM_THREADS" for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")),
    "VECLIB_MAXIMUM_THREADS",
]
_NOT_YET_KNOWN = "<TBD>"
_OWN_TMPDIR = "${TMPDIR}"


def needs_snakemake(rule: Rule) -> bool:
    return bool(
        not rule.is_shell
        or rule.benchmark
        or rule.shadow_depth
        or any(is_flagged(output, flag) for output in rule.output for flag in ("pipe", "service"))
        or _has_conda(rule)
    )


def _has_conda(rule: Rule) -> bool:
    return bool(rule.conda_env) and DeploymentMethod.CONDA in rule.workflow.deployment_settings.deployment_method


def go_to(folder: str) -> str:
    return f"cd {shlex.quote(folder)}"


def in_shell(job: Any) -> Command:
    program = job.resources.get("shell_exec") or shell.get_executable()
    script = f"{shell._get_process_prefix(program)}{job.shellcmd} {shell._process_suffix}"
    # Snakemake leaves `tmpdir` for the job's own machine to work out.
    job._resources = job.rule.expand_resources(job.wildcards_dict, job.input, job.attempt, skip_evaluation=set())
    chosen = job.resources.get("tmpdir", tempfile.gettempdir())
    tmpdir = _OWN_TMPDIR if chosen == tempfile.gettempdir() else chosen
    # This removes stale outputs, and makes the folders that the task then finds too.
    job.dag.workflow.async_run(job.prepare())

    lines = [] if tmpdir == _OWN_TMPDIR else [f'mkdir -p {shlex.quote(tmpdir)}; TMPDIR=$(cd "$_" && pwd)']
    lines.append("export TMP=$TMPDIR TEMP=$TMPDIR TEMPDIR=$TMPDIR")
    env = [(name, str(max(job.threads, 1))) for name in _THREAD_VARIABLES]
    is_bash, needs_path = os.path.basename(program) == "bash", tmpdir == _OWN_TMPDIR and _NOT_YET_KNOWN in script
    script = script.replace(_NOT_YET_KNOWN, tmpdir)
    if is_bash and not needs_path:
        lines.append(script)
    else:
        # The path must also reach single quotes. The line that never runs shows Potluck which files are named.
        env.append(("SNAKEMAKE_SCRIPT", script))
        text = f'"${{SNAKEMAKE_SCRIPT//{shlex.quote(_OWN_TMPDIR)}/$TMPDIR}}"'
        lines.append(f"exec {'bash' if is_bash else shlex.quote(program)} -c {text}")
        lines.append(f"sh -c {shlex.quote(script)}")
    return _with_files(job, "\n".join(lines), env)


def through_snakemake(job: Any, line: str) -> tuple[Command, list[str]]:
    """Also returns the folders that Snakemake needs on the host, beside the project."""
    workflow = job.dag.workflow
    software = [sys.prefix, workflow.sourcecache.runtime_cache_path]
    for member in job if job.is_group() else [job]:
        if _has_conda(member.rule):
            known = Conda(prefix_path=workflow.conda_base_path).info["envs"]
            named = [path for path in known if member.conda_env.address in (path, os.path.basename(path))]
            software += [workflow.conda_base_path, workflow.persistence.conda_env_path, *named]
        if member.is_wrapper:
            software += _fetch_wrapper(member.rule)
    return _with_files(job, line, []), [os.path.abspath(folder) for folder in software]


def _fetch_wrapper(rule: Rule) -> list[str]:
    """Hosts may have no network, so they get it from this machine's cache."""
    cache = rule.workflow.sourcecache
    script = wrapper.get_script(rule.wrapper, cache, prefix=rule.workflow.workflow_settings.wrapper_prefix)
    return [os.path.dirname(cache.get_path(script))] if isinstance(script, SourceFile) else []


def _with_files(job: Any, line: str, env: list[tuple[str, str]]) -> Command:
    members = list(job) if job.is_group() else [job]
    # Snakemake makes a touch() output itself, and a group uses up some of its files.
    sure = [path for path in job.output if not is_flagged(path, "touch")]
    others = [*job.log, *(it.benchmark for it in members if it.benchmark)]
    others += [path for member in members for path in member.output if path not in sure]
    # With a wildcard, a missing file does not fail the task.
    outputs = [*map(_literal, _inside(sure)), *(f"{_literal(path)}*" for path in _inside(others))]
    declared = job.dag.workflow.spawned_job_args_factory.envvars()
    return Command(line, [*map(_literal, _inside(job.input))], outputs, [*env, *declared.items()])


def fetch_logs(job: Any, task: _native.Ended, stream: _native.Stream) -> None:
    """Potluck delivers no file of a failed task, and its logs are what explains the failure."""
    for log in _inside(job.log):
        with contextlib.suppress(OSError, RuntimeError):
            if (content := stream.file(task.task, log)) is not None:
                os.makedirs(os.path.dirname(log) or ".", exist_ok=True)
                with open(log, "wb") as file:
                    file.write(content)


def _inside(paths: Iterable[str]) -> list[str]:
    """Other paths cannot travel. Outside a shared project, Potluck keeps a command that names one on this machine."""
    tidy = (os.path.normpath(path) for path in paths)
    return [path for path in tidy if not os.path.isabs(path) and path.split("/")[0] != ".."]


def _literal(path: str) -> str:
    """A pattern for `--in` or `--out` that matches only this path."""
    return re.sub(r"([^\w/.-])", r"\\\1", path)
