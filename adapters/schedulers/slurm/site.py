"""What a cluster's Slurm says of itself."""

import math
import re
from dataclasses import dataclass

from adapters.model.problem import unreadable
from adapters.schedulers.slurm.client import Release
from adapters.schedulers.slurm.resources import GPU_PARTS
from adapters.schedulers.slurm.values import count

_VERSION = re.compile(r"^slurm(?:-\w+)? (\d{1,4})\.(\d{1,2})(?:\.(\d{1,3}))?", re.MULTILINE | re.ASCII)
_SETTING = re.compile(r"^(\w+) += (.*)$", re.MULTILINE)
_NUMERIC_PARAMETER = re.compile(r"(\w+)=([1-9]\d{0,8})", re.ASCII)
_HOST = re.compile(r"^([^|\s]+)\|(?![\d.]+$)([\w-]+)(?:\.\S*)?$", re.MULTILINE)
_SUBMIT_FILTERS = ("JobSubmitPlugins", "CliFilterPlugins")


@dataclass(frozen=True, slots=True)
class Configuration:
    version: str | None = None
    cluster_name: str | None = None
    has_accounting: bool = False
    has_gpus: bool = True
    counts_gpus: bool = False
    """The site lists `gres/gpu` in AccountingStorageTRES."""
    counts_gpu_parts: bool = False
    """Accounting also has every kind of shared GPU that the site hands out, if there is any."""
    has_private_jobs: bool = False
    slurm_user: str | None = None
    min_job_age: float = 0
    calls_a_second: float | None = None
    """How fast one user may call the controller, where the site limits that."""
    weighted_factors: frozenset[str] | None = None
    """The priority factors that have a weight, such as `age`. None without the multifactor plugin."""
    measures_usage: bool = False
    stores_scripts: bool = False
    enforced: frozenset[str] = frozenset()
    """Which of `associations`, `limits` and `qos` accounting enforces."""
    has_private_associations: bool = False
    has_fair_share: bool = False
    gives_whole_nodes: bool = False
    has_submit_filter: bool = False
    max_memory: tuple[str, int | None] = ("MaxMemPerNode", None)
    """For partitions that set none: the setting's name, and its megabytes."""


def read_release(text: str) -> Release | None:
    """From `slurm 24.05.1`, or Debian's `slurm-wlm 22.05.8`."""
    match = _VERSION.search(text)
    return tuple(map(int, match.groups("0"))) if match else None


def read_settings(text: str) -> dict[str, str]:
    """From `scontrol show config` or `sacctmgr show config`."""
    return {key: value.strip() for key, value in _SETTING.findall(text)}


def read_configuration(text: str) -> Configuration:
    settings = read_settings(text)
    if "ClusterName" not in settings:
        raise unreadable("`scontrol show config` printed no ClusterName. Check that scontrol is Slurm's own.")
    counted = settings.get("AccountingStorageTRES", "").split(",")
    gres_types = settings.get("GresTypes", "").split(",")
    private = settings.get("PrivateData", "").lower().split(",")
    memory_key = "MaxMemPerCPU" if "MaxMemPerCPU" in settings else "MaxMemPerNode"
    return Configuration(
        version=settings.get("SLURM_VERSION"),
        cluster_name=settings["ClusterName"],
        has_accounting="slurmdbd" in settings.get("AccountingStorageType", ""),
        has_gpus="gpu" in gres_types,
        counts_gpus="gres/gpu" in counted,
        counts_gpu_parts=all(f"gres/{name}" in counted for name in GPU_PARTS if name in gres_types),
        has_private_jobs="jobs" in private,
        slurm_user=settings.get("SlurmUser", "").partition("(")[0],
        min_job_age=_min_job_age(settings.get("MinJobAge", "")),
        weighted_factors=_weighted_factors(settings),
        measures_usage=settings.get("JobAcctGatherType", "").endswith(("/linux", "/cgroup")),
        stores_scripts="job_script" in settings.get("AccountingStoreFlags", ""),
        calls_a_second=_calls_a_second(settings.get("SlurmctldParameters", "").lower()),
        enforced=frozenset(settings.get("AccountingStorageEnforce", "").lower().split(",")),
        has_private_associations="usage" in private or "users" in private,
        has_fair_share="multifactor" in settings.get("PriorityType", ""),
        gives_whole_nodes=settings.get("SelectType") == "select/linear",
        has_submit_filter=any(settings.get(key, "") not in ("", "(null)") for key in _SUBMIT_FILTERS),
        max_memory=(memory_key, count(settings.get(memory_key, ""))),
    )


def read_host_names(text: str) -> dict[str, str]:
    """The short host name of each node that Slurm names otherwise, from `NODE|HOST` lines. An address is no name."""
    return {node: host for node, host in _HOST.findall(text) if node != host}


def _weighted_factors(settings: dict[str, str]) -> frozenset[str] | None:
    if "multifactor" not in settings.get("PriorityType", ""):
        return None
    weights = (key for key, value in settings.items() if key.startswith("PriorityWeight") and value != "0")
    return frozenset(key.removeprefix("PriorityWeight").lower() for key in weights)


def _min_job_age(text: str) -> float:
    """From `300 sec`. With 0, Slurm never purges a job."""
    seconds = text.partition(" ")[0]
    return (int(seconds) or math.inf) if seconds.isdecimal() else 0


def _calls_a_second(parameters: str) -> float | None:
    if "rl_enable" not in parameters:
        return None
    numbers = {"rl_refill_rate": "2", "rl_refill_period": "1"} | dict(_NUMERIC_PARAMETER.findall(parameters))
    return int(numbers["rl_refill_rate"]) / int(numbers["rl_refill_period"])
