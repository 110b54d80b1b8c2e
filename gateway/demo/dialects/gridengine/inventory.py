"""`qstat -g c`, `qhost`, `qselect`, `qrstat` and `qconf`."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from gateway.demo.batch.site import Node, Site
from gateway.demo.dialect import Answer, Call, RefusalError, clock
from gateway.demo.dialects.gridengine import words
from gateway.demo.dialects.gridengine.words import group, tag, tags
from gateway.demo.options import parse_options

_RESOURCES = """\
#name               shortcut   type      relop requestable consumable default  urgency
gpu                 gpu        INT       <=    YES         JOB        0        0
gpu_type            gpu_type   RESTRING  ==    YES         NO         NONE     0
h_rt                h_rt       TIME      <=    YES         NO         0:0:0    0
h_vmem              h_vmem     MEMORY    <=    YES         YES        0        0
slots               s          INT       <=    YES         YES        1        1000
"""
_SETTINGS = {"shell_start_mode": "posix_compliant", "reporting_params": "accounting=true reporting=false"}


def queue_summary(site: Site) -> str:
    nodes = site.nodes.values()
    total, summaries = sum(node.cpus for node in nodes), []
    for queue in site.queues.values():
        serving = [node for node in nodes if node.in_service and queue.starts_jobs]
        text = tags(
            name=queue.name,
            used=sum(_slots_used(node, queue.name) for node in nodes),
            resv=0,
            available=sum(node.cpus - _slots_used(node, queue.name) for node in serving),
            total=total,
            temp_disabled=0,
            manual_intervention=total - sum(node.cpus for node in serving),
        )
        summaries.append(group("cluster_queue_summary", text))
    return words.document("job_info", "".join(summaries))


def _slots_used(node: Node, queue: str) -> int:
    return sum(task.request.cpus_per_node for task in node.tasks if task.request.queue == queue)


def qselect(call: Call) -> Answer:
    queues, _, hosts = (parse_options(call.arguments, {"-q": 1, "-U": 1}).get("-q") or "*").partition("@")
    names = [name for name in call.site.nodes if fnmatchcase(name, hosts or "*")]
    matching = [queue for queue in call.site.queues if fnmatchcase(queue, queues)]
    return Answer("".join(f"{queue}@{name}\n" for queue in matching for name in names))


def qrstat(_: Call) -> Answer:
    return Answer(words.document("qrstat", ""))


def qhost(call: Call) -> Answer:
    if "-xml" not in parse_options(call.arguments, {"-xml": 0, "-q": 0, "-F": 0}):
        raise RefusalError("qhost: the demo prints only XML; add -xml")
    hosts = [group("host", tag("hostvalue", "-", " name='num_proc'"), " name='global'")]
    hosts += [group("host", _host(call.site, node), f" name='{node.name}'") for node in call.site.nodes.values()]
    return Answer(words.document("qhost", "".join(hosts)))


def _host(site: Site, node: Node) -> str:
    values = {
        "arch_string": "lx-amd64",
        "num_proc": node.cpus,
        "load_avg": "-" if node.down else f"{node.cpus_in_use * 0.9:.2f}",
        "mem_total": words.size(node.memory, 1),
        "mem_used": "-" if node.down else words.size(node.memory_in_use, 1),
    }
    text = "".join(tag("hostvalue", value, f" name='{name}'") for name, value in values.items())
    left = {"slots": node.cpus - node.cpus_in_use} | ({"gpu": node.gpus - node.gpus_in_use} if node.gpus else {})
    text += "".join(
        tag("resourcevalue", f"{value:.6f}", f" name='{name}' dominance='hc'") for name, value in left.items()
    )
    for queue in site.queues.values():
        state = ("au" if node.down else "") + ("d" if node.draining or not queue.starts_jobs else "")
        counts = {"qtype_string": "BIP", "slots_used": _slots_used(node, queue.name), "slots": node.cpus}
        inside = "".join(
            tag("queuevalue", value, f" qname='{queue.name}' name='{name}'")
            for name, value in (counts | {"slots_resv": 0, "state_string": state}).items()
        )
        text += group("queue", inside, f" name='{queue.name}'")
    return text


def qconf(call: Call) -> Answer:
    options = parse_options(
        call.arguments,
        {"-sconf": 0, "-ssconf": 0, "-sc": 0, "-sprjl": 0, "-sq": 1, "-se": 1, "-sprj": 1, "-srqs": 0, "-suser": 1},
    )
    return Answer("".join(_shown(call.site, option, name) for option, name in options.given))


def _shown(site: Site, option: str, name: str) -> str:
    if option == "-sconf":
        return "#global:\n" + _table(_SETTINGS)
    if option == "-ssconf":
        weights = {"weight_ticket": "0.010000", "weight_urgency": "0.100000", "weight_priority": "1.000000"}
        return _table({"algorithm": "default", "maxujobs": 0, **weights})
    if option == "-sc":
        return _RESOURCES
    if option == "-srqs":
        return ""
    if option == "-suser":
        return _table({"name": name, "default_project": "NONE"})
    if option == "-sprjl":
        return "".join(f"{account}\n" for account in sorted(site.accounts))
    if option == "-sprj" and name in site.accounts:
        return _table({"name": name, "oticket": 0, "fshare": 0, "acl": "NONE", "xacl": "NONE"})
    if option == "-se" and (node := site.nodes.get(name)):
        gpus = f",gpu={node.gpus},gpu_type={node.gpu_type}" if node.gpus else ""
        return _table({"hostname": name, "complex_values": f"slots={node.cpus}{gpus}", "processors": node.cpus})
    if option == "-sq" and (queue := site.queues.get(name)):
        limit = clock(queue.max_time) if queue.max_time else "INFINITY"
        offers = {"qtype": "BATCH INTERACTIVE", "pe_list": " ".join(words.PARALLEL_ENVIRONMENTS), "rerun": "TRUE"}
        offers["shell"] = "/bin/sh"
        return _table({"qname": name, "hostlist": "@allhosts", **offers, "h_rt": limit})
    raise RefusalError(f'"{name}" does not exist')


def _table(values: Mapping[str, object]) -> str:
    return "".join(f"{key:<21} {value}\n" for key, value in values.items())
