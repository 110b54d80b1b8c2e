import pytest

from adapters.model.command import Reply
from adapters.model.inventory import NodeState
from adapters.model.problem import ProblemCode, ProblemError
from adapters.schedulers.protocol import Capability
from tests.adapters.schedulers.gridengine.replay import Replay, adapter, recorded


async def test_queues_have_their_longest_limit_and_name_no_user():
    every, closed = await adapter().queues(Replay())
    assert (every.name, every.starts_jobs, every.max_time_seconds, every.time_unlimited) == ("all.q", True, None, True)
    assert (closed.starts_jobs, closed.max_time_seconds, closed.time_unlimited) == (False, 7200, False)
    assert ("pe_list", "smp") in closed.attributes
    assert "bob" not in str(closed.attributes)


async def test_a_host_in_two_queues_counts_once():
    (node,) = await adapter(gpu_resource="gpu").compute_nodes(Replay())
    assert (node.name, node.state, node.cpus, node.cpus_in_use) == ("vm", NodeState.PARTLY_USED, 8, 5)
    assert (node.gpus, node.gpus_in_use, node.features) == (2, 1, ("lx-amd64",))


@pytest.mark.parametrize(("letters", "state"), [(b"d", NodeState.DRAINING), (b"a", NodeState.PARTLY_USED)])
async def test_a_busy_host_drains_when_all_its_queues_are_closed(letters, state):
    hosts = recorded("qhost.xml").replace(b"state_string'><", b"state_string'>%b<" % letters)
    assert [node.state for node in await adapter().compute_nodes(Replay({"qhost": hosts}))] == [state]


async def test_a_host_that_does_not_answer_is_down():
    hosts = recorded("qhost.xml").replace(b"state_string'>", b"state_string'>au")
    assert [node.state for node in await adapter().compute_nodes(Replay({"qhost": hosts}))] == [NodeState.DOWN]


@pytest.mark.parametrize(("user", "names"), [("alice", ["open", "physics"]), ("bob", ["chemistry", "open"])])
async def test_accounts_are_the_projects_that_let_the_user_in(user, names):
    accounts = await adapter(account_is_project=True).accounts(Replay({"id -gn": b"users\n"}), user)
    assert [account.name for account in accounts] == names


@pytest.mark.parametrize(("switch", "has_history"), [(b"true", True), (b"false", False)])
async def test_accounting_that_is_switched_off_is_a_missing_capability(switch, has_history):
    settings = b"#global:\nreporting_params             reporting=false \\\n      accounting=%b\n" % switch
    site = await adapter().probe(Replay({"-help": b"SGE 8.1.9\nusage:", "-sconf": settings}), "alice")
    assert (site.version, Capability.HISTORY in site.capabilities) == ("SGE 8.1.9", has_history)
    assert Capability.SIGNAL not in site.capabilities


@pytest.mark.parametrize(
    ("reply", "is_grid_engine"),
    [
        (Reply(0, b"SGE 8.1.9\nusage: qstat [options]\n"), True),
        (Reply(1, b"", b'error: SGE_ROOT directory "/no" doesn\'t exist\n'), True),
        (Reply(2, b"", b"qstat: invalid option -- 'h'\nusage: \nqstat [-f] [-J] [-p] [-t] [-x]"), False),
    ],
)
async def test_another_schedulers_qstat_is_not_taken_for_ours(reply, is_grid_engine):
    assert await adapter().detect(Replay({"-help": reply})) is is_grid_engine


async def test_detection_tells_a_missing_command_from_a_missing_cluster():
    def failing(reply, code):
        async def run(*argv):
            raise ProblemError(reply.problem(code, "no"))

        return run

    assert not await adapter().detect(failing(Reply(127), ProblemCode.COMMAND_FAILED))
    with pytest.raises(ProblemError):
        await adapter().detect(failing(Reply(255), ProblemCode.CLUSTER_UNREACHABLE))
