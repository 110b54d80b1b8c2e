"""Random finished jobs, viewers and questions, drawn from few values so that they often tie and match."""

from zoneinfo import ZoneInfo

from msgspec import structs

from adapters.cluster.archive.queries.scope import Subject, View
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.jobs.arrays import parent_of
from adapters.cluster.jobs.visibility import Visibility
from adapters.cluster.lists.conditions import Condition
from adapters.cluster.lists.custom_fields import CustomField
from adapters.cluster.lists.fields import NATIVE, UNIFORM
from adapters.cluster.lists.filters import Filter
from adapters.cluster.lists.ordering import Order, OrderField
from adapters.cluster.lists.periods import Period, Periods
from adapters.cluster.lists.totals import SUMMED, GroupField, Measure, TotalsKey, TotalsRequest
from adapters.cluster.settings import CustomFieldSettings
from adapters.model.indices import Indices
from adapters.model.job import Job, JobOutcome, JobRun, JobState, Reason, ReasonCode
from adapters.model.native import Record, ValueType

CLOCKS_CHANGE = 1_792_890_000.0
"""In Europe, on 25 October 2026."""
TIMES = [CLOCKS_CHANGE + hours * 3600 for hours in (-2400, -170, -25.5, -1, -0.25, 0, 0.5, 1, 22.75, 23, 1650.0001)]
CLUSTERS = {"c2": "slurm", "c10": "slurm", "Grid": "gridengine"}
READERS = ["", "bob"]
USERS = ["alice", "Alice", "bob"]
TEXTS = ["fold", "Fold", "FOLD 1", "Straße", "STRASSE", "İx", "ς", "Σ", "é", "z", "_", "a%", "o'; --", "$1", "\\", "😀"]
QUEUES = ["debug", "Debug", "Groß", "long"]
ODD_TEXTS = ["", "fold\0", "\0", "z\ud800", "\udfff", "\ufffd"]
NEEDLES = [
    "OLD",
    "ss",
    "ß",
    "i",
    "\N{GREEK SMALL LETTER SIGMA}",
    "%",
    "_",
    "g,",
    "ßo",
    "C1",
    "d:",
    "0:1",
    "{",
    "1",
    "3",
    "_1",
    "2_1",
    ".2",
    "+",
]

CUSTOM = {
    name: CustomField(name, CustomFieldSettings.model_validate(given), Clock())
    for name, given in {
        "line": {"from": {"slurm": "SubmitLine", "gridengine": "JB_project"}, "pattern": r"(\w+)"},
        "nice": {"from": {"slurm": "Nice"}, "from_cluster": {"c10": "PriorityLong"}, "type": "Float"},
    }.items()
}
_NATIVE = ["qos", "jobName", "reason", "submitLine", "nice", "priorityLong", "requeue", "jatPrio", "startTime"]
OWN_FIELDS = [*(NATIVE[name] for name in _NATIVE), *(each.field for each in CUSTOM.values())]
_MEASURED = [field for field in UNIFORM.values() if field.type is not ValueType.STRING and field not in SUMMED[-2:]]
"""Clients can name neither of the last two, which a parent lacks in the archive."""


def _maybe(random, values):
    return random.choice([None, *values])


def _some(random, values, most=3):
    return random.sample(list(values), min(random.randint(0, most), len(values)))


def _record(random, kind, name):
    time = str(int(random.choice(TIMES)))
    if kind == "gridengine":
        values = {"JB_name": name, "JB_project": _maybe(random, TEXTS), "JAT_prio": _maybe(random, ["0", "0.5", "-1"])}
    else:
        values = {"Name": name, "QOS": _maybe(random, TEXTS), "SubmitLine": _maybe(random, TEXTS), "StartTime": time}
        values |= {"Reason": _maybe(random, ["Priority", "secret words"]), "Requeue": _maybe(random, ["0", "1"])}
        values |= {key: _maybe(random, ["0", "3", "-7", "odd"]) for key in ("Nice", "PriorityLong")}
    return Record.of(kind, [(key, value or "") for key, value in values.items()])


def _job(random, cluster, number, submitted_at):
    name, started_at = _maybe(random, TEXTS), _maybe(random, TIMES)
    sizes = ("cpus", "gpus", "node_count", "exit_code", "time_limit_seconds", "memory_bytes", "peak_memory_bytes")
    earlier_run = JobRun(submitted_at=TIMES[0], started_at=TIMES[1], elapsed_seconds=60, cpus=3, cpu_seconds=7)
    return Job(
        **{"cluster": cluster, "number": str(number), "native_id": str(number), "state": JobState.FINISHED},
        **{"name": name, "name_is_private": random.random() < 0.4, "owner": _maybe(random, USERS)},
        **{"account": _maybe(random, TEXTS[:5]), "queue": _maybe(random, QUEUES)},
        **{"submitted_at": submitted_at, "started_at": started_at, "finished_at": _maybe(random, [0.0, *TIMES])},
        **{size: _maybe(random, [0, 1, 3]) for size in sizes},
        **{seconds: _maybe(random, [0, 100, 7200]) for seconds in ("elapsed_seconds", "cpu_seconds")},
        outcome=random.choice(list(JobOutcome)[:3]),
        reason=_maybe(random, [Reason(ReasonCode.ERROR, "It failed.", "secret words")]),
        queue_choices=tuple(random.sample(QUEUES, 2)) if random.random() < 0.2 else None,
        tags=tuple(_some(random, TEXTS[:4])),
        node_names=_maybe(random, [(), ("fold",), ("z", "é")]),
        earlier_runs=(earlier_run,) if started_at and random.random() < 0.2 else (),
        record=_record(random, CLUSTERS[cluster], name) if random.random() < 0.9 else None,
        observed_at=TIMES[-1],
    )


def _array(random, job):
    """Its tasks and ranges interleave. It has a parent only if all its tasks have ended."""
    template = job.number + (".{}" if job.cluster == "Grid" else "_{}")
    alike = {"array_id": job.number, "owner": job.owner, "name": job.name, "name_is_private": job.name_is_private}
    indices, tasks = random.sample(range(24), random.randint(1, 12)), []
    while indices:
        row = structs.replace(_maybe(random, [job]) or _job(random, job.cluster, job.number, job.submitted_at), **alike)
        if random.random() < 0.3:
            waited = {"started_at": None, "earlier_runs": (), "array_indices": Indices.of(indices[:5])}
            tasks.append(structs.replace(row, native_id=template, **waited))
            del indices[:5]
        else:
            tasks.append(structs.replace(row, native_id=template.format(indices[0]), array_index=indices.pop(0)))
    return [*tasks, *([parent_of(None, tasks, None, 0, all_known=True)] if random.random() < 0.8 else [])]


def entries(random, cluster, count):
    """Rows for `Archive.write`. Numbers are used again, and some jobs have parts."""
    found = []
    pairs = [(number, at) for number in (1, 2, 9, 10, 12, 13, 100, 121) for at in (None, 1.0, *TIMES[:4])]
    for number, submitted_at in random.sample(pairs, count):
        job, kind = _job(random, cluster, number, submitted_at), random.random()
        if kind < 0.3:
            rows = _array(random, job)
        elif kind < 0.4:
            rows = [structs.replace(job, native_id=f"{number}+{part}") for part in (0, 2, 10)]
        else:
            rows = [job]
        found += [(submitted_at or 0.0, row) for row in rows]
    return found


def subject(random):
    user, kind = (
        _maybe(random, USERS),
        random.choice(["admin", "colleague", "colleague", "login", "stranger", "pi", "pi"]),
    )
    views = {
        cluster: View(
            random.choice(READERS),
            Visibility(
                random.choice(USERS) if kind == "login" else user,
                sees_others=kind not in ("stranger", "pi"),
                is_admin=kind == "admin",
                writes=False,
                accounts=frozenset(
                    random.sample(TEXTS[:5], 3) + random.sample(TEXTS[5:] + ODD_TEXTS, random.choice([0, 9]))
                )
                if kind == "pi"
                else frozenset(),
            ),
        )
        for cluster in random.sample(list(CLUSTERS), random.choice([1, 2, 3, 3]))
    }
    window = random.choice([(0.0, 4e9), (0.0, 4e9), (TIMES[1], TIMES[-2])])
    return Subject(views, window, mine=random.random() < 0.1)


def _values(field):
    if field.name == "native.reason":
        return ["Priority", "secret words"]
    return {
        ValueType.STRING: TEXTS + ODD_TEXTS,
        ValueType.BOOLEAN: [False, True],
        ValueType.DATE_TIME: TIMES,
        ValueType.FLOAT: [-7.0, 0.0, 0.5, 1 / 3, 1.0, 2.0, 3.0, 6.0, 100 / 3600],
    }.get(field.type, [-7, *range(8), 100, 7200, 2**53])


def _condition(random):
    field = random.choice(random.choice([_MEASURED, OWN_FIELDS, OWN_FIELDS]))
    values = _values(field)
    parts = {
        "among": frozenset(_some(random, values, 14)),
        "at_least": random.choice(values),
        "at_most": random.choice(values),
        "is_null": random.random() < 0.5,
        **({"contains": random.choice(NEEDLES[:7] + ODD_TEXTS)} if field.type is ValueType.STRING else {}),
    }
    return Condition(field, **dict(random.sample(list(parts.items()), random.choice([0, 1, 1, 1, 1, 2]))))


def filter_(random, depth=0):
    def texts(values):
        return lambda: frozenset(_some(random, values + ODD_TEXTS, 16))

    def children():
        return tuple(filter_(random, depth + 1) for _ in range(random.choice([0, 1, 2, 2, 3])))

    parts = [
        *{"owners": texts(USERS), "accounts": texts(TEXTS), "queues": texts(QUEUES), "names": texts(TEXTS)}.items(),
        *{"tags": texts(TEXTS), "node_names": texts(TEXTS)}.items(),
        ("states", lambda: tuple(_some(random, JobState, 9))),
        ("outcomes", lambda: tuple(_some(random, JobOutcome, 8))),
        ("reasons", lambda: tuple(_some(random, ReasonCode, 12))),
        *((name, lambda: random.choice(TIMES[:4])) for name in ("submitted_after", "submitted_before")),
        *[("search", lambda: random.choice(NEEDLES * 3 + ODD_TEXTS))] * 5,
        *[("conditions", lambda: (_condition(random),))] * 8,
    ]
    if depth:
        parts += [("mine", lambda: True), ("clusters", lambda: frozenset(_some(random, CLUSTERS)))]
    if depth < 2:
        parts += [("all_of", children), *[("any_of", children), ("negated", lambda: filter_(random, depth + 1))] * 4]
    return Filter(**{name: make() for name, make in random.sample(parts, random.choice([0, 1, 1, 1, 1, 2]))})


def order(random):
    field = random.choice([*OrderField, *OWN_FIELDS, OrderField.CLUSTER, OrderField.NAME, OrderField.ID])
    then = order(random) if field is not OrderField.ID and random.random() < 0.35 else None
    return Order(field, random.random() < 0.5, then)


def totals_request(random):
    zone = ZoneInfo(random.choice(["UTC", "Europe/Paris", "Asia/Kathmandu", "Australia/Lord_Howe"]))
    keys = [TotalsKey(field) for field in (*OWN_FIELDS, *(each.field for each in GroupField))]
    for name in ("finishedAt", "submittedAt"):
        keys += [TotalsKey(UNIFORM[name], Periods(period, zone)) for period in Period]
    largest = random.choice([None, None, None, *Measure])
    return TotalsRequest(tuple(_some(random, keys)), largest, random.choice([1, 4]) if largest else 1000)
