"""Runs each job of a Snakemake workflow as one `potluck run`.

Potluck carries the job's inputs to a node and its outputs back, so to Snakemake every file is local, and
other nodes need neither Snakemake nor a shared folder.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from typing import Any

from snakemake.io import is_flagged
from snakemake.jobs import Job
from snakemake.rules import Rule
from snakemake.settings.types import DeploymentMethod
from snakemake.shell import shell
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import AbstractExecutor, SubmittedJobInfo
from snakemake_interface_executor_plugins.settings import CommonSettings

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
)

# A rule's resource, the option that it becomes, and its unit.
RESOURCES = [
    ("mem_mb", "--memory", "MB"),
    ("runtime", "--time", "m"),
    ("gpu", "--gpus", ""),
    ("potluck_require", "--require", ""),
]


def inside(paths: Iterable[str]) -> list[str]:
    """Other paths cannot travel. Potluck keeps a command that names one on this machine."""
    tidy = (os.path.normpath(path) for path in paths)
    return [path for path in tidy if not os.path.isabs(path) and path.split("/")[0] != ".."]


def literal(path: str) -> str:
    """A pattern for `--in` or `--out` that matches only this path."""
    return re.sub(r"([^\w/.-])", r"\\\1", path)


def arguments(job: Job, workflow: Any) -> list[str]:
    name = " ".join([job.rule.name, *map(str, job.wildcards)])
    words = ["potluck", "run", "--json", "--null", f"--name={name}", f"--cpus={max(job.threads, 1)}"]
    # Snakemake guesses 1 GB for a rule that states no memory. As a limit, that would end rules that work locally.
    guess = workflow.resource_settings._parsed_default_resources.get("mem_mb")._value
    for resource, option, unit in RESOURCES:
        if (value := job.resources.get(resource)) and job.rule.resources.get(resource)._value is not guess:
            words.append(f"{option}={value}{unit}")
    words += [f"--env={variable}" for variable in workflow.envvars]
    words += [f"--in={literal(path)}" for path in inside(job.input)]
    # Snakemake makes a touch() output itself. With a wildcard, a missing file does not fail the task.
    words += [
        f"--out={literal(path)}" for path in inside(o for o in job.output if not is_flagged(o, "touch"))
    ]
    words += [f"--out={literal(path)}*" for path in inside(job.log)]
    return words


def fetch_logs(job: Job, potluck_job: str) -> None:
    """Potluck delivers no file of a failed task, and its logs are what explains the failure."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["potluck", "fetch", potluck_job, folder], capture_output=True, check=False)
        for log in inside(job.log):
            if os.path.isfile(kept := os.path.join(folder, "1", log)):
                shutil.copyfile(kept, log)


class Executor(AbstractExecutor):
    def __init__(self, workflow: Any, logger: Any) -> None:
        super().__init__(workflow, logger)
        if not shutil.which("potluck"):
            raise WorkflowError("`potluck` is not on the PATH; install it, or leave out --executor potluck")
        # Without a node, each job would start one of its own, and take the whole machine.
        if subprocess.run(["potluck", "status"], capture_output=True, check=False).returncode != 0:
            raise WorkflowError("no Potluck node is running; start one with `potluck node`")
        if grouped := sorted({job.rule.name for job in self.dag.needrun_jobs() if job.rule.group}):
            raise WorkflowError(f"Potluck runs each job alone; remove `group:` from {', '.join(grouped)}")
        workflow.localrules(*(rule.name for rule in workflow.rules if self.needs_snakemake(rule)))
        self.running: dict[threading.Thread, subprocess.Popen[bytes]] = {}

    def needs_snakemake(self, rule: Rule) -> bool:
        deployed = self.workflow.deployment_settings.deployment_method
        return bool(
            not rule.is_shell
            or rule.benchmark
            or rule.shadow_depth
            or any(is_flagged(output, flag) for output in rule.output for flag in ("pipe", "service"))
            or (rule.conda_env and DeploymentMethod.CONDA in deployed)
            or (rule.container_img and DeploymentMethod.APPTAINER in deployed)
            or (rule.env_modules and DeploymentMethod.ENV_MODULES in deployed)
        )

    def run_job(self, job: Job) -> None:
        # This removes stale outputs, and makes the folders that the task then finds too.
        self.workflow.async_run(job.prepare())
        job.register()
        script = f"{shell._get_process_prefix()}{job.shellcmd} {shell._process_suffix}"
        words, pipe = arguments(job, self.workflow), subprocess.PIPE
        process = subprocess.Popen(words, stdin=pipe, stdout=pipe)
        self.report_job_submission(SubmittedJobInfo(job))
        thread = threading.Thread(target=self.see_through, args=(job, process, script))
        self.running = {thread: process} | {it: run for it, run in self.running.items() if it.is_alive()}
        thread.start()

    def see_through(self, job: Job, process: subprocess.Popen[bytes], script: str) -> None:
        try:
            report = json.loads(process.communicate(os.fsencode(script))[0] or "{}")
            for result in report.get("results", []):
                sys.stdout.write(result["stdout"])
                sys.stderr.write(result["stderr"])
            if process.returncode == 0:
                for folder in (output for output in job.output if is_flagged(output, "directory")):
                    os.makedirs(folder, exist_ok=True)
                self.report_job_success(SubmittedJobInfo(job))
                return
            if "id" in report:
                fetch_logs(job, str(report["id"]))
            cause = f"`potluck run` exited with status {process.returncode}"
        except (OSError, ValueError) as error:
            cause = str(error)
        self.report_job_error(SubmittedJobInfo(job), msg=cause)

    def cancel(self) -> None:
        for process in self.running.values():
            process.terminate()
        self.shutdown()

    def shutdown(self) -> None:
        for thread in self.running:
            thread.join()

    def handle_job_success(self, job: Job) -> None:
        """The outputs are already in place."""

    def handle_job_error(self, job: Job) -> None:
        """Snakemake itself removes what a failed job left."""
