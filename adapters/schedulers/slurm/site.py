"""What a cluster's Slurm says of itself."""

import re
from dataclasses import dataclass

from adapters.model.problem import unreadable
from adapters.schedulers.slurm.client import Release

_VERSION = re.compile(r"^slurm(?:-\w+)? ((\d{1,4})\.(\d{1,2})\S*)", re.MULTILINE | re.ASCII)
_SETTING = re.compile(r"^(\w+) += (.*)$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Configuration:
    version: str | None = None
    cluster_name: str | None = None
    has_accounting: bool = False
    counts_gpus: bool = False
    has_private_jobs: bool = False
    slurm_user: str | None = None


def read_release(text: str) -> Release | None:
    """From `slurm 24.05.1`, or Debian's `slurm-wlm 22.05.8`."""
    match = _VERSION.search(text)
    return (int(match[2]), int(match[3])) if match else None


def read_configuration(text: str) -> Configuration:
    settings = {key: value.strip() for key, value in _SETTING.findall(text)}
    if "ClusterName" not in settings:
        raise unreadable("`scontrol show config` printed no ClusterName. Check that scontrol is Slurm's own.")
    return Configuration(
        version=settings.get("SLURM_VERSION"),
        cluster_name=settings["ClusterName"],
        has_accounting="slurmdbd" in settings.get("AccountingStorageType", ""),
        counts_gpus="gres/gpu" in settings.get("AccountingStorageTRES", "").split(","),
        has_private_jobs="jobs" in settings.get("PrivateData", "").lower().split(","),
        slurm_user=settings.get("SlurmUser", "").partition("(")[0],
    )
