"""Finds the clusters that a request names."""

from collections.abc import Callable, Collection, Iterable

from adapters.cluster.admission import Admission, gone, look_up
from adapters.cluster.cluster import Cluster
from adapters.cluster.concurrency.changes import Changes
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.viewer import Viewer


class Clusters(dict[str, Cluster]):
    """All clusters, or those that one viewer sees, by id. Each `field` is the argument to name in an error."""

    def restricted(self) -> dict[str, Admission]:
        return {name: each.admission for name, each in self.items() if each.admission.is_restricted}

    async def look_up(self, viewer: Viewer, named: Callable[[], Collection[str] | None] = lambda: None) -> None:
        """Comes before `seen_by`, which hides a cluster that has not been asked about the viewer's groups.

        `named` gives the ids that the request is about, or None for all. It is called only if there is a wait to spare.
        """
        if not (unsure := {name: each for name, each in self.restricted().items() if each.start_look_up(viewer)}):
            return
        if (names := named()) is not None:
            await look_up([each for name, each in unsure.items() if name in names], viewer)
            # The error for an unknown id lists the clusters, and must take as long as that for a hidden one.
            if self.seen_by(viewer).keys() >= set(names):
                return
        await look_up(unsure.values(), viewer)

    def seen_by(self, viewer: Viewer) -> "Clusters":
        """Whatever a viewer names, or is told of, is looked for in these. It runs no command."""
        if not (restricted := self.restricted()):
            return self
        hidden = {name for name, each in restricted.items() if not each.standing(viewer).sees_name}
        return Clusters((name, each) for name, each in self.items() if name not in hidden)

    def _unknown(self, subject: str, field: str) -> Problem:
        """The same for a hidden cluster as for one that does not exist."""
        remedy = f"The clusters are: {', '.join(self)}." if self else "This viewer may use none. Ask the administrator."
        return Problem(ProblemCode.BAD_INPUT, f"{subject} names no cluster. {remedy}", field)

    def named(self, cluster_id: str, field: str) -> Cluster:
        if cluster_id not in self:
            raise ProblemError(self._unknown(f"`{field}`", field))
        return self[cluster_id]

    def chosen(self, ids: Collection[str] | None) -> list[Cluster]:
        """The clusters of a filter, in the order of the settings."""
        for cluster_id in ids or ():
            self.named(cluster_id, "filter.clusters")
        return [cluster for name, cluster in self.items() if ids is None or name in ids]

    def of_job(self, job_id: str, field: str) -> Cluster | Problem:
        cluster_id, colon, _ = job_id.strip().partition(":")
        if not colon:
            example = next(iter(self), "owens")
            return Problem(ProblemCode.BAD_INPUT, f"A job's id is CLUSTER:NATIVE_ID, such as {example}:1234.", field)
        return self.get(cluster_id) or self._unknown("That id", field)

    def split(self, job_id: str, field: str) -> tuple[Cluster, str]:
        """The id's cluster and its native id. Raises the problem that `of_job` would return."""
        if isinstance(cluster := self.of_job(job_id, field), Problem):
            raise ProblemError(cluster)
        return cluster, job_id.partition(":")[2]


class AllClusters(Clusters):
    """The fleet's own, which a reload changes in place. `[]` also finds one that is leaving, for work under way."""

    def __init__(self, clusters: Iterable[tuple[str, Cluster]]) -> None:
        super().__init__(clusters)
        self.leaving: dict[str, Cluster] = {}
        """Removed, and not yet closed."""
        self.changes = Changes()

    def __missing__(self, cluster_id: str) -> Cluster:
        return self.leaving.get(cluster_id) or self.still(cluster_id)

    def still(self, cluster_id: str) -> Cluster:
        """For long work, which must end once its cluster is removed."""
        if (cluster := self.get(cluster_id)) is None:
            raise ProblemError(gone(cluster_id))
        return cluster
