"""What each key of Open OnDemand's batch adapters becomes, going by what ood_core 0.31 does with it."""

import shlex
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from gateway.ood.acls import access_table
from gateway.ood.document import FALSE_WORDS, Document

Keys = dict[str, Any]

_REASONS = {
    "metadata.hidden": "hpcql lists every cluster that a viewer may use",
    "batch_connect": "hpcql has no interactive apps",
    "v1": "Open OnDemand, too, reads only v2 when a file has both",
    "job.libdrmaa_path": "hpcql does not use DRMAA",
    "job.qstat_factor": "hpcql reads the whole queue once for all users",
    "job.version": "hpcql asks the scheduler for its version",
}
_UNUSED = "ood_core's Grid Engine adapter does not use it either"
_PER_JOB = "hpcql adds no submit commands of the site's. Clients pass them in nativeArguments"
_ADAPTER_REASONS = {
    "sge": {"job.cluster": _UNUSED, "job.conf": _UNUSED},
    "lsf": {"job.cluster": "hpcql serves the SSH host's own LSF cluster. If this is a host group, set lsf.host_group"},
    "htcondor": {
        "job.cluster": "hpcql serves the SSH host's own schedd",
        "job.user_group_map": "hpcql does not list a user's accounting groups",
        **dict.fromkeys(("job.default_universe", "job.default_docker_image", "job.additional_attributes"), _PER_JOB),
    },
}


class Conversion(NamedTuple):
    table: Keys | None
    """`[clusters.NAME]`, or None where the file describes nothing that hpcql serves."""
    notes: list[str]


def _slurm(file: Document) -> Keys:
    return {
        "scheduler": "slurm",
        "bin_dir": file.text("job.bin"),
        "env": {"SLURM_CONF": file.text("job.conf")},
        "slurm": {"cluster": file.text("job.cluster")},
    }


def _grid_engine(file: Document) -> Keys:
    return {"scheduler": "gridengine", "bin_dir": file.text("job.bin"), "env": {"SGE_ROOT": file.text("job.sge_root")}}


def _pbs(file: Document) -> Keys:
    home = file.text("job.exec")
    return {
        "scheduler": "pbs",
        "bin_dir": home and str(PurePosixPath(home, "bin")),
        "env": {"PBS_DEFAULT": file.text("job.host"), "PBS_EXEC": home},
    }


def _torque(file: Document) -> Keys:
    lib = file.text("job.lib")
    return {
        "scheduler": "torque",
        "bin_dir": file.text("job.bin"),
        # ood_core's factory names this adapter's overrides custom_bin, while its batch class takes bin_overrides.
        "commands": file.paths("job.custom_bin"),
        "setup": lib and f'export LD_LIBRARY_PATH={shlex.quote(lib)}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"',
        "env": {"PBS_DEFAULT": file.text("job.host")},
    }


def _lsf(file: Document) -> Keys:
    env = {f"LSF_{key.upper()}": file.text(f"job.{key}") for key in ("bindir", "libdir", "envdir", "serverdir")}
    return {"scheduler": "lsf", "bin_dir": env["LSF_BINDIR"], "env": env}


def _htcondor(file: Document) -> Keys:
    return {"scheduler": "htcondor", "bin_dir": file.text("job.bin")}


ADAPTERS: dict[str, Callable[[Document], Keys]] = {
    "slurm": _slurm,
    "sge": _grid_engine,
    "pbspro": _pbs,
    "torque": _torque,
    "lsf": _lsf,
    "htcondor": _htcondor,
}


def convert(file: Document) -> Conversion:
    adapter = (file.adapter or "").lower()
    if adapter not in ADAPTERS:
        keys = ", ".join(file.unread()) or "nothing"
        cause = f"its job.adapter is {adapter!a}" if adapter else f"it has no job.adapter (it has {keys})"
        return Conversion(None, [f"left out: {cause}, and hpcql converts {', '.join(ADAPTERS)}"])
    table = {"title": file.text("metadata.title"), **ADAPTERS[adapter](file)}
    table["commands"] = table.get("commands", {}) | file.paths("job.bin_overrides")
    access, notes = access_table(file)

    # job.host is the scheduler's server, where users cannot log in.
    submit_host, login_host = file.text("job.submit_host"), file.text("login.host")
    table["ssh"] = {"host": submit_host or login_host}
    if submit_host and login_host not in (None, submit_host):
        notes.append("login.host is not carried over: job.submit_host is the SSH host")
    elif login_host and not submit_host:
        notes.append(
            "the SSH host is login.host. Open OnDemand ran the commands on its own machine: check that the paths "
            "hold on that host too, or remove the ssh table and run hpcql where Open OnDemand runs"
        )
    elif not submit_host:
        notes.append("it has neither job.submit_host nor login.host, so the commands run on the gateway's own machine")
    if (file.text("job.strict_host_checking") or "").lower() in FALSE_WORDS:
        notes.append(
            "job.strict_host_checking is not carried over: hpcql always verifies host keys, so add this host's to "
            "known_hosts"
        )

    reasons = _REASONS | _ADAPTER_REASONS.get(adapter, {})
    notes += [f"{key} is not carried over: {reasons.get(key, 'hpcql has no such setting')}" for key in file.unread()]
    # An empty `groups` admits nobody, so it is not a blank.
    return Conversion(_without_blanks(table) | ({"access": access} if access else {}), notes)


def _without_blanks(table: Keys) -> Keys:
    inner = {key: _without_blanks(value) if isinstance(value, dict) else value for key, value in table.items()}
    return {key: value for key, value in inner.items() if value}
