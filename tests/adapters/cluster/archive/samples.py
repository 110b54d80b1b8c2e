"""Made-up jobs, and the plainest questions to the archive."""

from adapters.cluster.archive.rows import JOB_COLUMNS, Decoder
from adapters.cluster.concurrency.clock import Clock
from adapters.model.job import Job, JobOutcome, JobState
from adapters.model.native import Record

NOW = 1_800_000_000.0


class SetClock(Clock):
    now = NOW

    def wall(self):
        return self.now


def finished(number, **fields):
    record = Record.of("slurm", [("Name", "fold"), ("QOS", "long"), ("SubmitLine", "sbatch --secret")])
    usual = {
        **{"native_id": str(number), "cluster": "owens", "name": "fold", "owner": "alice", "record": record},
        **{"outcome": JobOutcome.SUCCEEDED, "cpus": 2, "elapsed_seconds": 1800, "node_names": ("n1", "n2")},
        **{"submitted_at": NOW - 2000, "started_at": NOW - 1800, "finished_at": NOW},
    }
    return Job(number=str(number), state=JobState.FINISHED, **usual | fields)


def entries(*jobs):
    return [(job.submitted_at, job) for job in jobs]


async def ask(archive, sql, *parameters, needs=None):
    return await archive.read(lambda transaction: transaction.rows(sql, parameters), "tester", needs=needs)


async def all_jobs(archive):
    def work(transaction):
        decoder = Decoder(transaction)
        return [decoder.job(*row) for row in transaction.rows(f"SELECT {JOB_COLUMNS} FROM jobs ORDER BY row_id")]

    return await archive.read(work, "tester")


async def revision_of(archive, cluster):
    ((revision,),) = await ask(archive, "SELECT revision FROM revisions WHERE cluster = $1", cluster)
    return revision
