"""What one `<Job>` element means."""

from adapters.model.job import WAITING, Job, JobState
from adapters.schedulers.common.units import shared
from adapters.schedulers.pbsfamily import jobs, values
from adapters.schedulers.pbsfamily.jobs import Attributes
from adapters.schedulers.torque import resources
from adapters.schedulers.torque.states import STATES, add_outcome, waiting


def _describe(job: Job, attributes: Attributes) -> None:
    get = attributes.get
    job.submit_host = shared(get("submit_host"))
    if (starts := values.integer(get("start_count"))) is not None:
        job.restart_count = max(starts - (job.state not in WAITING), 0)
    if job.is_parent:
        add_array_request(job, get("job_array_request", ""))
    _add_request(job, attributes)
    if job.state in WAITING:
        jobs.add_dependencies(job, attributes)
        job.state, job.reason = waiting(job, attributes)
    else:
        _add_run(job, attributes)
    if job.memory_bytes is None and job.cpus and (each := values.size(get("Resource_List.pmem"))):
        job.memory_bytes = values.size(str(each * job.cpus))


read_job = jobs.RowReader("torque", STATES, _describe).read


def add_array_request(parent: Job, request: str) -> None:
    """`1-20%2`."""
    parent.array_indices = values.indices(request)
    parent.array_max_running = values.integer(request.partition("%")[2])


def _add_request(job: Job, attributes: Attributes) -> None:
    nodes, procs = attributes.get("Resource_List.nodes"), values.integer(attributes.get("Resource_List.procs"))
    if nodes:
        # A queue's default for ncpus stays beside the job's own ppn.
        request = resources.requested(nodes)
        job.cpus, job.gpus = values.integer(str(request.cpus + (procs or 0))), values.integer(str(request.gpus))
    else:
        job.cpus = procs or values.integer(attributes.get("Resource_List.ncpus"))


def _add_run(job: Job, attributes: Attributes) -> None:
    get = attributes.get
    job.started_at = values.moment(get("start_time"))
    if exec_host := get("exec_host"):
        job.node_names, cores = resources.placement(exec_host)
        job.node_count = len(job.node_names)
        # A job that asks for ncpus alone is shown on one core.
        job.cpus = values.integer(str(max(cores, job.cpus or 0))) or None
    if exec_gpus := get("exec_gpus"):
        job.gpus = resources.placement(exec_gpus)[1] or job.gpus
    jobs.add_usage(job, attributes)
    remaining = values.integer(get("Walltime.Remaining"))
    if job.state is JobState.RUNNING and job.time_limit_seconds is not None and remaining is not None:
        # The node reports usage only every 45 seconds, but the server works this out when it is asked.
        job.elapsed_seconds = values.short_duration(str(job.time_limit_seconds - remaining))
    # A job that was run again keeps its earlier exit_status until it ends.
    if job.state is JobState.FINISHED:
        job.finished_at = values.moment(get("comp_time") or get("mtime"))
        add_outcome(job, values.integer(get("exit_status")))
