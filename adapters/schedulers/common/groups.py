"""A user's Unix groups on the cluster."""

from typing import NamedTuple

from adapters.model.problem import ProblemCode, ProblemError
from adapters.schedulers.protocol import Run


class Groups(NamedTuple):
    primary: str
    listed: str
    """All of them, joined by blanks, as `id` prints them. A directory's group may have a blank in its name."""

    def has(self, name: str) -> bool:
        return f" {name} " in f" {self.listed} "


async def groups_of(run: Run, user: str) -> Groups:
    """Raises NOT_FOUND if the cluster has no such user."""
    reply = await run("id", "-Gn", "--", user)
    # It exits 1 also for a group that has no name, but then prints the others.
    if not (listed := reply.text.strip()):
        message = "`id` knows no such user on the cluster. Check the name."
        raise ProblemError(reply.problem(ProblemCode.NOT_FOUND, message, "user"))
    return Groups(listed.partition(" ")[0], listed)
