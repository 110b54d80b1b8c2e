"""The server's settings, from `qstat -B -f`."""

from adapters.model.problem import unreadable
from adapters.schedulers.common.layouts import Entries
from adapters.schedulers.pbsfamily import errors, values
from adapters.schedulers.pbsfamily.jobs import Attributes
from adapters.schedulers.pbsfamily.parse_blocks import read_blocks
from adapters.schedulers.protocol import Capability, Run, Site

_ALWAYS = frozenset(
    {
        Capability.SUBMIT,
        Capability.SIGNAL,
        Capability.UPDATE,
        Capability.OUTPUT,
        Capability.LIMITS,
        Capability.LIVE_USAGE,
        # The server does this for every job, with no option.
        Capability.CANCEL_IF_NEVER_MET,
    }
)


async def fetch_server(run: Run) -> Attributes:
    return dict(await fetch_server_entries(run))


async def fetch_server_entries(run: Run) -> Entries:
    """A key comes again for each user who has a limit of their own."""
    reply = await run("qstat", "-B", "-f")
    errors.check(reply, "qstat")
    servers = read_blocks(reply.text, "Server: ", "qstat -B -f")
    if not servers:
        raise unreadable("qstat -B -f printed nothing. Run it by hand to see whether the batch server answers.")
    return servers[0][1]


def read_site(server: Attributes, user: str, *, keeps_ended_seconds: float, has_history: bool) -> Site:
    # Only managers and operators may run a job again, or see past query_other_jobs.
    staff = ",".join((server.get("managers", ""), server.get("operators", ""))).split(",")
    is_staff = any(user == each.strip().rsplit("@", 1)[0] for each in staff)
    optional = {Capability.HISTORY: has_history, Capability.REQUEUE: is_staff}
    return Site(
        version=server.get("pbs_version"),
        capabilities=_ALWAYS | {capability for capability, present in optional.items() if present},
        hides_other_jobs=not (is_staff or values.flag(server.get("query_other_jobs"))),
        keeps_ended_seconds=keeps_ended_seconds,
        shows_jobs_to_all=bool(values.flag(server.get("query_other_jobs"))),
    )
