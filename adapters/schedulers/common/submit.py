"""What the submit commands of several schedulers have in common."""

from adapters.model.spec import ArraySpec, DependencyCondition

BASIC_OPTIONS = frozenset(
    {"name", "queue", "account", "timeLimitSeconds", "workDir", "stdoutPath", "stderrPath", "arguments", "environment"}
    | {"hold", "rerunnable", "startAfter", "array", "dependencies", "email", "nativeArguments"}
)
NODE_OPTIONS = frozenset({"nodeCount", "cpusPerNode", "tasksPerNode"})
CLOCK_SKEW_SECONDS = 600
"""A search for a submission's job starts this much earlier, since the scheduler's clock may be behind."""

# PBS's names, which Slurm has too.
CONDITIONS = {
    DependencyCondition.STARTED: "after",
    DependencyCondition.SUCCEEDED: "afterok",
    DependencyCondition.FAILED: "afternotok",
    DependencyCondition.FINISHED: "afterany",
}


def index_list(array: ArraySpec) -> str:
    """The indices with each run of neighbours as a range, such as `1-3,7,9-10`."""
    runs: list[list[int]] = []
    for index in array.indices:
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def stripped_lines(text: str) -> list[str]:
    """Those that are not blank."""
    return [stripped for line in text.splitlines() if (stripped := line.strip())]
