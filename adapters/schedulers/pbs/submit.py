"""The qsub command for a job."""

import re

from adapters.model.problem import bad_input, unsupported
from adapters.model.spec import ArraySpec, DependencyCondition, JobSpec
from adapters.schedulers.common.submit import CONDITIONS
from adapters.schedulers.pbs.options import PbsOptions
from adapters.schedulers.pbsfamily import ids, submit
from adapters.schedulers.pbsfamily.directives import Directives, read_directives
from adapters.schedulers.protocol import SubmitPlan

FLAGS = "fhIVXz"

_NAME = re.compile(r"[A-Za-z0-9_+.-]{1,230}")
_WORD = re.compile(r"[A-Za-z0-9_.-]+")
_PATH = re.compile(r"[ -~]+")


def check_name(name: str, field: str) -> None:
    if not _NAME.fullmatch(name):
        raise bad_input(field, "PBS takes a name of up to 230 letters, digits and +-_. with no blanks or accents.")


def plan_submit(spec: JobSpec, marker: str, options: PbsOptions) -> SubmitPlan:
    if spec.name is not None:
        check_name(spec.name, "input.name")
    if spec.qos is not None:
        raise unsupported("PBS has no QOS. Choose a queue, or a site's resource in nativeArguments.", "input.qos")
    for field, path in (("input.stdoutPath", spec.stdout_path), ("input.stderrPath", spec.stderr_path)):
        if path is not None and not _PATH.fullmatch(path):
            raise bad_input(field, "PBS takes only ASCII characters in an output path. Choose another.")
    directives = read_directives(spec.script, FLAGS, spec.native_arguments)
    # Without -f, qsub leaves a process behind and hands the next jobs to that.
    words = ["-f", *submit.common_options(spec, directives), *_reservation(spec), *_chunks(spec, directives, options)]
    if options.direct_output and directives.get("k") is None:
        words += ["-k", "oed"]
    if spec.array is not None:
        if spec.rerunnable is False:
            raise unsupported("PBS arrays are always rerunnable. Leave rerunnable out.", "input.rerunnable")
        words += ["-J", _array(spec.array)]
    return submit.plan(spec, marker, directives, words + submit.depend_option(spec, _dependency), FLAGS)


def _reservation(spec: JobSpec) -> list[str]:
    if spec.reservation is None:
        return []
    if spec.queue is not None:
        raise bad_input("input.reservation", "In PBS a reservation is a queue of its own. Leave queue out.")
    return ["-q", submit.check_queue(spec.reservation.partition(".")[0], "input.reservation")]


def _chunks(spec: JobSpec, directives: Directives, options: PbsOptions) -> list[str]:
    """One chunk a node. A select on the command line replaces the script's whole, so the two are merged here."""
    wanted = _chunk_resources(spec, options)
    if not wanted and spec.node_count is None:
        return []
    written = directives.first_setting("l", "select") or "1"
    if "+" in written:
        raise unsupported("The script selects several kinds of chunk. Leave the resource options out.", "input.script")
    parts = written.split(":")
    count = parts.pop(0) if parts[0].isdigit() else "1"
    resources = {key: value for key, _, value in (part.partition("=") for part in parts)} | wanted
    if spec.gpu_type is not None and "ngpus" not in resources:
        raise bad_input(
            "input.gpuType", "`input.gpuType` needs `gpusPerNode` as well, or ngpus in the script's select."
        )
    count = str(spec.node_count or count)
    words = ["-l", ":".join((f"select={count}", *(f"{key}={value}" for key, value in resources.items())))]
    if count != "1" and spec.node_count is not None:
        # Left to itself, PBS may put several chunks on one host.
        arrangements = ("free", "pack", "scatter", "vscatter")
        kept = [each for each in (directives.first_setting("l", "place") or "").split(":") if each not in arrangements]
        words += ["-l", ":".join(filter(None, ("place=scatter", *kept)))]
    return words


def _chunk_resources(spec: JobSpec, options: PbsOptions) -> dict[str, str]:
    cpus, tasks = spec.cpus_per_node, spec.tasks_per_node
    amounts = {
        "ncpus": cpus or tasks,
        "mpiprocs": tasks,
        "ompthreads": cpus and tasks and cpus // tasks,
        "mem": spec.memory_per_node_bytes and submit.memory(spec.memory_per_node_bytes),
        "ngpus": spec.gpus_per_node,
    }
    if spec.gpu_type is not None:
        if options.gpu_type_resource is None:
            message = "Each PBS site has its own resource for a GPU's type. Name it in pbs.gpu_type_resource."
            raise unsupported(message, "input.gpuType")
        if not _WORD.fullmatch(spec.gpu_type):
            raise bad_input("input.gpuType", "A GPU's type is made of letters, digits and -_.")
        amounts[options.gpu_type_resource] = spec.gpu_type
    return {key: str(value) for key, value in amounts.items() if value}


def _array(array: ArraySpec) -> str:
    first, last = array.indices[0], array.indices[-1]
    # PBS refuses 5-5, but takes a range whose step passes its end.
    span = f"{first}-{first + 1}:2" if first == last else f"{first}-{last}" + f":{array.step}" * (array.step > 1)
    return span if array.max_running is None else f"{span}%{array.max_running}"


def _dependency(when: DependencyCondition, job: str) -> list[str]:
    job_id = ids.split(job)
    if job_id is not None and job_id.task is not None:
        raise unsupported("PBS cannot wait for one subjob. Depend on the whole array.", "input.dependencies")
    return [f"{CONDITIONS[when]}:{job}"]
