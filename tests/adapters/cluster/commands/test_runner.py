import pytest

from adapters.cluster.commands.runner import Runners
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.settings import CommonClusterSettings
from adapters.model.command import Reply
from adapters.schedulers.registry import SCHEDULERS
from tests.adapters.schedulers.tiny.hpcql_tiny import Tiny


class NotingTransport:
    login_user = "alice"

    def __init__(self):
        self.commands = []

    async def run(self, command, **_options):
        self.commands.append(command)
        return Reply(0)


@pytest.mark.parametrize("scheduler", [*SCHEDULERS.values(), Tiny])
async def test_only_reads_may_run_twice_and_a_plug_ins_do_not_unless_it_says_so(scheduler):
    transport = NotingTransport()
    runners = Runners("a", CommonClusterSettings(), transport, None, BackgroundTasks(), Clock(), scheduler)
    await runners.for_reading()("read")
    await runners.of()("write")
    assert [each.is_repeatable for each in transport.commands] == [scheduler is not Tiny, False]
