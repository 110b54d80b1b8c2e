"""The table `[clusters.NAME.gridengine]`."""

from typing import Annotated

from pydantic import Field, StringConstraints

from adapters.model.settings import Table

SiteName = Annotated[str, StringConstraints(pattern=r"^[^\s,=-][^\s,=]*$")]


class GridEngineOptions(Table):
    single_node_pe: SiteName | None = None
    """The parallel environment for several CPUs on one node, such as `smp`."""
    multi_node_pe: SiteName | None = None
    """The parallel environment for several nodes, such as `mpi`. In it, `{cpus}` stands for the CPUs on each node."""
    memory_resource: SiteName | None = None
    """The resource that requests memory, such as `h_vmem` or `mem_free`."""
    gpu_resource: SiteName | None = None
    """The resource that requests GPUs, such as `gpu`."""
    gpu_type_resource: SiteName | None = None
    """The resource that names a kind of GPU, such as `gpu_type`."""
    account_is_project: bool = False
    """A job's `account` is its project (`qsub -P`), not its account string (`qsub -A`)."""
    longest_job_days: Annotated[int, Field(ge=1, le=3650)] = 30
    """Where qacct selects only by start time (it has no `-E`), how far before its window a history looks."""
