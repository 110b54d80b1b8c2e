"""The commands that answer each question about accounts, limits, shares and budgets."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from adapters.model.inventory import Account, Allocation, ComputeNode, Queue
from adapters.model.limits import Limits, SubmitTarget
from adapters.schedulers.common.groups import groups_of
from adapters.schedulers.slurm.client import USER_NAME, Client
from adapters.schedulers.slurm.errors import check
from adapters.schedulers.slurm.inventory import read_accounts
from adapters.schedulers.slurm.policy import standing, targets
from adapters.schedulers.slurm.policy.rules import Rules, fetch_rules, show_database
from adapters.schedulers.slurm.site import Configuration


@dataclass(frozen=True, slots=True)
class Policy:
    slurm: Client
    site: Configuration
    only_user: str | None
    """The user who runs the commands, if the site shows them nobody else's associations."""

    async def queue_limits(self, queues: Sequence[Queue], nodes: Sequence[ComputeNode]) -> dict[str, Limits]:
        has_qos = "limits" in self.site.enforced and any("QoS" in dict(each.attributes) for each in queues)
        rules = await fetch_rules(self.slurm, self.site, None) if has_qos else Rules()
        return await asyncio.to_thread(
            lambda: {each.queue.name: each.limits() for each in targets.partitions_of(queues, nodes, self.site, rules)}
        )

    async def submit_targets(
        self, user: str, queues: Sequence[Queue], nodes: Sequence[ComputeNode]
    ) -> list[SubmitTarget]:
        groups, host = await groups_of(self.slurm.run, user), None
        if any(dict(each.attributes).get("AllocNodes", "ALL") != "ALL" for each in queues):
            host = (await self.slurm.run("uname", "-n")).text.strip().partition(".")[0]
        who = targets.Submitter(groups, user in ("root", self.site.slurm_user), user == "root", host)
        rules = await self._rules(user)

        def combine() -> list[SubmitTarget]:
            partitions = targets.partitions_of(queues, nodes, self.site, rules)
            return targets.submit_targets(partitions, rules, who, self.site, self.slurm.release or ())

        return await asyncio.to_thread(combine)

    async def accounts(self, user: str) -> list[Account]:
        if not USER_NAME.fullmatch(user):
            return []
        where = (f"user={user}", f"cluster={self.site.cluster_name}")
        return read_accounts(await show_database(self.slurm.run, "associations", *where, "format=Account,QOS"))

    async def default_account(self, user: str) -> str | None:
        if not USER_NAME.fullmatch(user):
            return None
        where = (f"name={user}", f"cluster={self.site.cluster_name}")
        return (await show_database(self.slurm.run, "users", *where, "format=DefaultAccount")).strip() or None

    async def allocations(self, user: str) -> dict[str, list[Allocation]]:
        rules = await self._rules(user)
        if "limits" not in self.site.enforced:
            return {each.association.account: [] for each in rules.grants}
        return standing.allocations(rules)

    async def fair_shares(self, user: str) -> dict[str, float]:
        if not USER_NAME.fullmatch(user):
            return {}
        # Without --partition, that column is empty.
        options = ("--noheader", "--parsable2", "--Users", "--partition", f"--format={standing.SHARE_COLUMNS}")
        reply = await self.slurm("sshare", *options, f"--users={user}")
        check("sshare", reply, answered=bool(reply.stdout))
        return standing.read_fair_shares(reply.text, user)

    async def _rules(self, user: str) -> Rules:
        return await fetch_rules(self.slurm, self.site, user, is_hidden=self.only_user not in (None, user))
