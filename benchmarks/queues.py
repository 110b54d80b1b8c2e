"""What each scheduler prints for a long queue: recorded jobs, repeated with the values that differ between real ones.

Of ten jobs, eight are queued, one is held and one runs. Each has a number, a name and a submit time of its own.
"""

import json
import re
import time
from pathlib import Path
from random import Random

from adapters.schedulers.common.units import clock
from adapters.schedulers.lsf.parse_queue import FIELDS
from benchmarks.jobs import PROJECTS
from benchmarks.report import check

RECORDED = Path(__file__).parent.parent / "tests" / "recorded"

_KINDS = ("queued",) * 8 + ("held", "running")
_LAST_SUBMIT = 1_798_000_000


def made_up_jobs(count):
    pick = Random(0)
    for number in range(1, count + 1):
        project, submitted = pick.choice(PROJECTS), _LAST_SUBMIT - 3 * (count - number)
        minutes, used = 10 * pick.randint(1, 144), pick.randrange(600)
        yield {
            "kind": pick.choice(_KINDS),
            "number": number,
            "name": f"{project}-{number}",
            "owner": f"user{pick.randrange(200)}",
            "project": project,
            "epoch": submitted,
            "ctime": time.asctime(time.gmtime(submitted)),
            "iso": time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(submitted)),
            "words": time.strftime("%b %d %H:%M:%S %Y", time.gmtime(submitted)),
            "cpus": 2 ** pick.randint(1, 6),
            "megabytes": 256 * pick.randint(1, 64),
            "minutes": minutes,
            "seconds": 60 * minutes,
            "clock": clock(60 * minutes),
            "used": used,
            "used_clock": clock(used),
            "kilobytes": pick.randrange(10**6),
            "share": f"{pick.random():.5f}",
        }


def _filled(jobs, records, changes):
    """Each job's text. `records` has one for each kind, and `changes` says what stands for each pattern in them."""
    templates = {kind: text.replace("{", "{{").replace("}", "}}") for kind, text in records.items()}
    for pattern, replacement in changes.items():
        check(any(re.search(pattern, text) for text in templates.values()), f"a recorded job has {pattern}")
        templates = {kind: re.sub(pattern, replacement, text) for kind, text in templates.items()}
    return [templates[job["kind"]].format_map(job).encode() for job in jobs]


def _recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


def grid_engine(jobs):
    changes = {
        r"(<JB_job_number>|job_scripts/)\d+": r"\1{number}",
        r"(_name>)(?:queued|held|running)<": r"\1{name}<",
        "alice": "{owner}",
        "/tmp/runs": "/home/{owner}/{project}",
        r"(_time>)\d{4}-[^<]+": r"\1{iso}",
        r"(_time>)\d{10}": r"\1{epoch}",
        r"(<slots>|_pe name=\"smp\">|<RN_m..>)(?:99|2)<": r"\1{cpus}<",
        ">400<": ">{seconds}<",
        ">1G<": ">{megabytes}M<",
        r"(<JAT_prio>|<JB_nurg>|<cpu_usage>|<UA_value>)[^<]+": r"\1{share}",
    }

    def document(name, element, numbers):
        """The text before the jobs, each job's, and the text after them."""
        text = (RECORDED / "gridengine" / name).read_text(errors="replace")
        found = re.findall(rf"^    <{element}\b.*?^    </{element}>\n", text, re.DOTALL | re.MULTILINE)
        found = [each for each in found if "<JB_job_number>" in each]
        records = {
            kind: "".join(each for each in found if f"<JB_job_number>{numbers.get(kind)}<" in each) for kind in _KINDS
        }
        present = {each: changes[each] for each in changes if any(re.search(each, text) for text in records.values())}
        head, tail = text.partition(found[0])[0], text.rpartition(found[-1])[2]
        return head.encode(), _filled(jobs, records, present), tail.encode()

    numbers = {"queued": 11, "held": 12, "running": 9}
    listed, slots = document("qstat.xml", "job_list", numbers), document("qstat-g-t.xml", "job_list", {"running": 9})
    details = document("qstat-j.xml", "element", numbers)
    messages = (RECORDED / "gridengine" / "qstat-messages.xml").read_bytes()

    def answer(argv, count=None):
        """With `count`, the queue has only so many of the jobs."""
        if argv[-1] == "-j":
            return messages
        head, texts, tail = details if "-j" in argv else slots if "-g" in argv else listed
        if "-j" in argv and argv[-1] != "*":
            texts = [texts[int(number) - 1] for number in argv[-1].split(",")]
        return b"".join([head, *texts[:count], tail])

    return answer


def pbs(jobs):
    blocks = re.findall(r"Job Id: .*?\n\n", _recorded("pbs/055-all-mixed-wide")["stdout"], re.DOTALL)
    records = {
        "queued": _recorded("pbs/042-queued-insufficient-ncpus-wide")["stdout"],
        "held": next(each for each in blocks if "job_state = H" in each),
        "running": _recorded("pbs/033-running-wide")["stdout"],
    }
    changes = {
        r"(Job Id: |_Path = .*\.[eo])\d+": r"\1{number}",
        r"(Job_Name = |-N |_Path = .*/)\w+": r"\1{name}",
        r"((?:_Path = localhost:|WORKDIR=)/home/pbsalice)": r"\1/{project}",
        "pbsalice": "{owner}",
        r"(time = )\w{3} \w{3} .*": r"\1{ctime}",
        r"(ncpus = |ncpus=|R: )\d+": r"\1{cpus}",
        "512mb": "{megabytes}mb",
        "01:30:00": "{clock}",
        r"(used.(?:cput|walltime) = ).*": r"\1{used_clock}",
        r"(used.v?mem = )\d+": r"\1{kilobytes}",
    }
    output = b"".join(_filled(jobs, records, changes))
    return lambda _argv: output


def torque(jobs):
    files = {"queued": "014-queued", "held": "015-held", "running": "013-running"}
    parts = {kind: re.split(r"(<Job>.*</Job>)", _recorded(f"torque/{name}")["stdout"]) for kind, name in files.items()}
    changes = {
        r"(<Job_Id>|/\w+\.[eo])\d+": r"\1{number}",
        r"(<Job_Name>|-N |/)(?:queued|held|full)\b": r"\1{name}",
        r"((?:test:|WORKDIR=|dir>)/home/tqalice)": r"\1/{project}",
        "tqalice": "{owner}",
        r"(time>)\d{10}": r"\1{epoch}",
        "ppn=2": "ppn={cpus}",
        "256mb": "{megabytes}mb",
        "00:20:00": "{clock}",
        r"(<Remaining>)\d+": r"\1{used}",
    }
    head, _, tail = parts["queued"]
    texts = _filled(jobs, {kind: each[1] for kind, each in parts.items()}, changes)
    output = b"".join([head.encode(), *texts, tail.encode()])
    return lambda _argv: output


def lsf(jobs):
    """No output of IBM's LSF is ours to ship, so these are written in the layout of `bjobs -json`."""
    queued = dict.fromkeys(map(str.upper, FIELDS), "") | {
        **{"JOBID": "$number", "JOBINDEX": "0", "STAT": "PEND", "USER": "$owner", "QUEUE": "normal"},
        **{"JOB_NAME": "$name", "PROJ_NAME": "default", "COMMAND": "./run $name", "FROM_HOST": "login1"},
        **{"SUBMIT_TIME": "$words", "PEND_REASON": "New job is waiting for scheduling;", "RUNTIMELIMIT": "$minutes.0"},
        **{"NREQ_SLOT": "$cpus", "MEMLIMIT": "$megabytes M", "SUB_CWD": "$HOME/$project", "OUTPUT_FILE": "lsf-%J.out"},
        "COMBINED_RESREQ": "select[type == local] order[r15s:pg] ",
    }
    running = queued | {
        **{"STAT": "RUN", "PEND_REASON": "", "START_TIME": "$words", "EXEC_HOST": "$cpus*node$used"},
        **{"NALLOC_SLOT": "$cpus", "RUN_TIME": "$used second(s)", "CPU_USED": "$used.0 second(s)"},
        **{"MAX_MEM": "$kilobytes Kbytes", "EXEC_HOME": "/home/$owner", "EXEC_CWD": "/home/$owner/$project"},
    }
    records = {"queued": queued, "held": queued | {"STAT": "PSUSP"}, "running": running}
    texts = {kind: json.dumps(record, indent=6, separators=(",", ":")) for kind, record in records.items()}
    body = b",\n".join(_filled(jobs, texts, {r"\$([a-z]+)": r"{\1}"}))
    output = b'{\n  "COMMAND":"bjobs",\n  "JOBS":%d,\n  "RECORDS":[\n%b\n  ]\n}\n' % (len(jobs), body)
    return lambda _argv: output


def htcondor(jobs):
    records = {kind: _recorded(f"htcondor/{kind}")["exchanges"][1]["stdout"].strip("[]\n") + "\n" for kind in _KINDS}
    changes = {
        r'("ClusterId": |vm#)\d+': r"\1{number}",
        r'("JobBatchName": "|"Args": ")\w+': r"\1{name}",
        "/home/alice": "/home/alice/{project}",
        "alice": "{owner}",
        r"\b\d{10}\b": "{epoch}",
        r'("RequestCpus": |"CpusProvisioned": )\d+': r"\1{cpus}",
        r'("MemoryProvisioned": )\d+': r"\1{megabytes}",
        r'("(?:ResidentSetSize\w*|ImageSize|DiskUsage)": )\d+': r"\1{kilobytes}",
    }
    output = b"[\n%b]\n" % b",\n".join(_filled(jobs, records, changes))
    return lambda argv: b"" if "-factory" in argv else output
