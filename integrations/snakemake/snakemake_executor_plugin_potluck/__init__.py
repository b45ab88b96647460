"""Runs a Snakemake workflow on a Potluck grid. Its jobs are the tasks of a few Potluck jobs that grow.

Potluck carries each job's files, so to Snakemake every file is local, and no shared folder is needed.
"""

import sys
from typing import Any

from snakemake.io import is_flagged
from snakemake.rules import Rule
from snakemake.settings.types import DeploymentMethod
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecMode

from potluck import _native, _node

from . import commands
from .needs import needs_of
from .streams import Streams

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
    pass_envvar_declarations_to_cmd=False,
    pass_group_args=True,
)

# Snakemake and conda keep their own state in the first, and outside the working folder.
OF_TOOLS = (".snakemake", "potluck-above/", "potluck-home/")


class Executor(RealExecutor):
    def __post_init__(self) -> None:
        try:
            self.node = _node.connect()
            self.is_shared = self.node.would_share(None)
        except RuntimeError as error:
            raise WorkflowError(f"cannot use Potluck: {error}") from None
        if not self.is_shared and (grouped := {job.rule.name for job in self.dag.needrun_jobs() if job.rule.group}):
            raise WorkflowError(
                "Potluck runs a group only in a shared project; run `potluck share` here, or remove `group:` from "
                + ", ".join(sorted(grouped))
            )
        self.told: set[str] = set()
        self.is_cancelled = False
        self.streams = Streams(self.node, self)
        self.workflow.localrules(*(rule.name for rule in self.workflow.rules if self.must_stay(rule)))
        kept_here = {job.rule.name for job in self.dag.needrun_jobs() if self.must_stay(job.rule) and not job.is_norun}
        if kept_here and not self.is_shared:
            self.notice(
                f"these rules need Snakemake, and run on this machine: {', '.join(sorted(kept_here))}; "
                "after `potluck share`, most kinds run on the grid"
            )

    def must_stay(self, rule: Rule) -> bool:
        deployed = self.workflow.deployment_settings.deployment_method
        return bool(
            (rule.container_img and DeploymentMethod.APPTAINER in deployed)
            or (rule.env_modules and DeploymentMethod.ENV_MODULES in deployed)
            or (rule.cache and rule.cache.output and self.workflow.workflow_settings.cache is not None)
            or any(is_flagged(file, "storage_object") for file in [*rule.input, *rule.output])
            or (not self.is_shared and commands.needs_snakemake(rule))
        )

    def run_job(self, job: Any) -> None:
        if job.is_group() or commands.needs_snakemake(job.rule):
            command, software = commands.through_snakemake(job, self.format_job_exec(job))
        else:
            command, software = commands.in_shell(job), []
        self.report_job_submission(SubmittedJobInfo(job))
        self.streams.submit(needs_of(job, software), job, command)

    def ended(self, job: Any, task: _native.Ended, stream: _native.Stream) -> None:
        sys.stdout.write(task.stdout.decode(errors="replace"))
        sys.stderr.write(task.stderr.decode(errors="replace"))
        if task.failure is None:
            kept = [path for path, _ in task.kept if not path.startswith(OF_TOOLS)]
            if kept:
                self.notice(
                    f"{job.name} wrote files that are not among its outputs, such as {kept[0]}; "
                    f"`potluck fetch {stream.job()}` gets them",
                    about=f"files of {job.name}",
                )
            self.report_job_success(SubmittedJobInfo(job))
        else:
            commands.fetch_logs(job, task, stream)
            place = f" on {task.host}" if task.host else ""
            self.lost(job, f"task {task.task} of Potluck's job {stream.job()}{place} {task.failure}")

    def lost(self, job: Any, cause: str) -> None:
        if not self.is_cancelled:
            self.report_job_error(SubmittedJobInfo(job), msg=cause)

    def notice(self, text: str, about: str | None = None) -> None:
        if (about or text) not in self.told and ".snakemake_timestamp" not in text:
            self.told.add(about or text)
            self.logger.warning(f"potluck: {text}")

    def cancel(self) -> None:
        self.is_cancelled = True
        self.streams.cancel()
        self.shutdown()

    def shutdown(self) -> None:
        self.streams.join()
        self.node.close()

    @property
    def cores(self) -> int | str:
        limit = self.workflow.resource_settings.cores
        return "all" if limit in (None, sys.maxsize) else int(limit)

    def get_job_args(self, job: Any, **_: Any) -> Any:
        """With more cores, `threads: workflow.cores` would take more of a host than the task holds."""
        return super().get_job_args(job, cores=needs_of(job, []).cpus)

    def additional_general_args(self) -> str:
        return "--quiet progress rules host"

    def get_python_executable(self) -> str:
        return commands.PYTHON

    def get_job_exec_prefix(self, job: Any) -> str:
        return commands.go_to(self.workflow.workdir_init)

    def get_exec_mode(self) -> ExecMode:
        return ExecMode.SUBPROCESS
