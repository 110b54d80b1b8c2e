"""The table `[clusters.NAME.pbs]` of the settings file."""

from typing import Annotated

from pydantic import StringConstraints

from adapters.model.settings import Table


class PbsOptions(Table):
    gpu_type_resource: Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")] | None = None
    """The site's chunk resource for a GPU's model, such as `gpu_model`. Without it, `gpuType` is UNSUPPORTED."""
    direct_output: bool = True
    """Submit with `-k oed`, so that output can be read while the job runs."""
