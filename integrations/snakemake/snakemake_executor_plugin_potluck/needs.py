"""What a Snakemake job needs of a host. Jobs with the same needs share a Potluck job."""

import math
from typing import Any, NamedTuple

from potluck import _native


class Needs(NamedTuple):
    name: str
    cpus: int
    megabytes: int | None
    minutes: int | None
    gpus: int
    require: str | None
    network: bool
    software: tuple[str, ...]

    def options(self) -> _native.Options:
        terms = _native.Terms(
            at_once=None,
            cpus=self.cpus,
            memory=f"{self.megabytes}MB" if self.megabytes else None,
            disk=None,
            gpus=self.gpus,
            time=f"{self.minutes}m" if self.minutes else None,
            require=self.require,
            network=self.network,
            tries=1,
        )
        return _native.Options(terms, name=self.name, share=None, hosts=None, software=list(self.software))


def needs_of(job: Any, software: list[str]) -> Needs:
    return Needs(
        name=job.groupid if job.is_group() else job.rule.name,
        cpus=max(job.resources.get("_cores") or 1, 1),
        megabytes=_limit(job, "mem_mb"),
        minutes=_limit(job, "runtime"),
        gpus=int(job.resources.get("gpu") or 0),
        require=job.resources.get("potluck_require"),
        network=bool(job.resources.get("potluck_network")),
        software=tuple(software),
    )


def _limit(job: Any, resource: str) -> int | None:
    """One that is computed for each job is rounded up to two digits, so that such jobs need few Potluck jobs."""
    value, members = job.resources.get(resource), list(job) if job.is_group() else [job]
    stated = [member.rule.resources.get(resource)._value for member in members]
    # Snakemake guesses 1 GB for a rule that states no memory. As a limit, that would end rules that work locally.
    guess = job.dag.workflow.resource_settings._parsed_default_resources.get("mem_mb")._value
    if not value or any(given is guess or given is None for given in stated):
        return None
    step: int = 10 ** max(len(str(int(value))) - 2, 0) if any(map(callable, stated)) else 1
    return math.ceil(value / step) * step  # type: ignore[no-any-return]
