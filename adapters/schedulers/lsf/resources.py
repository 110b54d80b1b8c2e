"""The options of `bsub` that ask for slots, memory and GPUs."""

import re
from collections.abc import Sequence

from adapters.model.problem import bad_input, unsupported
from adapters.model.spec import JobSpec
from adapters.schedulers.lsf.directives import Option
from adapters.schedulers.lsf.product import Product
from adapters.schedulers.units import KIB, MIB, round_up

_SPAN = re.compile(r"span\[[^\[\]]*\]")
_USAGE = re.compile(r"rusage\[([^\[\]]*)\]")
_NAMES_ITS_METHOD = (10, 1, 0, 9)


def resource_options(spec: JobSpec, product: Product, own_requirements: Sequence[str]) -> list[Option]:
    """`-R` on the command line replaces the script's, so the sections that are not overridden are carried over."""
    options: list[Option] = []
    sections = list(own_requirements)
    if span := _slots(spec, options):
        sections = [*(_SPAN.sub("", each) for each in sections), span]
    if memory := _memory(spec, product, options):
        others = [part for each in sections for usage in _USAGE.findall(each) for part in re.split("[:,]", usage)]
        kept = [part.strip() for part in others if part.strip() and not part.strip().startswith("mem=")]
        sections = [*(_USAGE.sub("", each) for each in sections), f"rusage[{':'.join((memory, *kept))}]"]
    if span or memory:
        sections = [each.strip() for each in sections if each.strip()]
        # OpenLava keeps only the last -R.
        options += [("-R", " ".join(sections))] if product.is_openlava else [("-R", each) for each in sections]
    return options + _gpus(spec, product)


def _slots(spec: JobSpec, options: list[Option]) -> str | None:
    if spec.cpus_per_node and spec.tasks_per_node and spec.cpus_per_node != spec.tasks_per_node:
        raise unsupported(
            "LSF gives each task one slot. Leave tasksPerNode out, and tell mpirun how many tasks to start.",
            "input.tasksPerNode",
        )
    per_node = spec.cpus_per_node or spec.tasks_per_node
    if not (per_node or spec.node_count):
        return None
    nodes, per_node = spec.node_count or 1, per_node or 1
    options.append(("-n", str(nodes * per_node)))
    return "span[hosts=1]" if nodes == 1 else f"span[ptile={per_node}]"


def _memory(spec: JobSpec, product: Product, options: list[Option]) -> str | None:
    if spec.memory_per_node_bytes is None:
        return None
    megabytes = round_up(spec.memory_per_node_bytes, MIB)
    if product.is_openlava:
        # It takes no units, and has no setting that changes its own.
        kilobytes = megabytes * MIB // KIB
        if kilobytes >= 2**31:
            raise bad_input("input.memoryPerNodeBytes", "OpenLava takes less than 2 TiB. Ask for less.")
        options.append(("-M", str(kilobytes)))
        return f"mem={megabytes}"
    if not product.is_lsf_10:
        raise unsupported(
            "Before LSF 10.1 the unit of memory is the site's choice. Pass -M and -R in nativeArguments.",
            "input.memoryPerNodeBytes",
        )
    options.append(("-M", f"{megabytes}MB"))
    return f"mem={megabytes}MB" + ("/host" if product.version >= _NAMES_ITS_METHOD else "")


def _gpus(spec: JobSpec, product: Product) -> list[Option]:
    if spec.gpus_per_node is None and spec.gpu_type is None:
        return []
    if not product.is_lsf_10:
        field = "input.gpuType" if spec.gpus_per_node is None else "input.gpusPerNode"
        raise unsupported("This LSF has no -gpu. Ask for the site's GPU resource with -R in nativeArguments.", field)
    if spec.gpu_type is not None and not re.fullmatch(r"[\w.-]+", spec.gpu_type, re.ASCII):
        raise bad_input("input.gpuType", "A GPU model has only letters, digits and . _ -, as `bhosts -gpu` lists it.")
    request = f"num={spec.gpus_per_node or 1}" + ("/host" if product.version >= _NAMES_ITS_METHOD else "")
    return [("-gpu", request + (f":gmodel={spec.gpu_type}" if spec.gpu_type else ""))]
