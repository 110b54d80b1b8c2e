"""What goes into a script, and what comes out. A scheduler or a site may print its own text around the script's."""

import re

from tests.lifecycle.cluster import unique_name

ODD_VALUES = [
    "",
    "two words",
    " a,b=c ",
    "line\nbreak\n\n",
    "tab\tand\rreturn",
    "back\\slash\\",
    "'single' \"double\"",
    "$HOME `id` $(id) ; * ~ %j !",
    "-n",
    "\n#SBATCH -H\n#$ -h\n#PBS -h\n#BSUB -H\n",
    "größe 日本語 🙂",
    "long " * 1000,
]
IN_HEX = "show() { printf '<%s>\\n' \"$(printf %s \"$1\" | od -An -v -tx1 | tr -d ' \\n')\"; }\n"


def shown_values(cluster, job):
    cluster.ends(job, "SUCCEEDED")
    text = cluster.output(job, "all shown\n")
    return [bytes.fromhex(each).decode() for each in re.findall(r"^<([0-9a-f]*)>$", text, re.MULTILINE)]


def test_arguments_arrive_byte_for_byte(cluster):
    job = cluster.submit(IN_HEX + 'for each; do show "$each"; done\necho all" "shown', arguments=ODD_VALUES)
    assert shown_values(cluster, job) == ODD_VALUES


def test_variables_arrive_byte_for_byte(cluster):
    variables = [{"name": f"ODD_{n}", "value": value} for n, value in enumerate(ODD_VALUES)]
    lines = "".join(f'show "${{{each["name"]}-unset}}"\n' for each in variables)
    job = cluster.submit(IN_HEX + lines + 'echo all" "shown', environment=variables)
    assert shown_values(cluster, job) == ODD_VALUES


def test_the_first_line_chooses_the_interpreter_even_with_crlf_and_a_bom(cluster):
    job = cluster.submit('\ufeff#!/usr/bin/awk -f\r\nBEGIN { print "awk says", 6 * 7 }\r\n')
    cluster.ends(job, "SUCCEEDED")
    cluster.output(job, "awk says 42\n")


def test_each_stream_goes_to_its_own_file_and_can_be_read_in_parts(cluster):
    name = unique_name()
    script = "printf '%s-%s\\n' to stdout; printf '%s-%s\\n' to stderr >&2"
    job = cluster.submit(script, stdoutPath=f"{name}.out", stderrPath=f"{name}.err")
    cluster.ends(job, "SUCCEEDED")
    text = cluster.output(job, "to-stdout\n")
    assert "to-stderr" not in text
    assert "to-stdout" not in cluster.output(job, "to-stderr\n", "STDERR")
    offset = text.encode().index(b"to-stdout") + 3
    found = cluster.ask(
        "query($id: ID!, $offset: BigInt) {"
        " job(id: $id) { stdoutPath output(offset: $offset, limit: 6) { text nextOffset } } }",
        id=job["id"],
        offset=offset,
    )
    assert found["output"] == {"text": "stdout", "nextOffset": offset + 6}
    assert re.fullmatch(rf"/.*/{name}\.out", found["stdoutPath"])


def test_subscriptions_follow_a_job_and_its_output_to_the_end(cluster):
    cluster.needs("OUTPUT")
    job = cluster.reaches(cluster.submit("echo one; sleep 2; echo two", hold=True), "HELD")
    subscribe, ids = cluster.gateway.subscribe, {"id": job["id"]}
    with (
        subscribe("subscription($id: ID!) { jobEvents(ids: [$id]) { kind job { state } } }", ids) as events,
        subscribe("subscription($id: ID!) { jobOutput(id: $id) { text } }", ids) as chunks,
    ):
        assert next(events) == {"data": {"jobEvents": {"kind": "CURRENT", "job": {"state": "HELD"}}}}
        cluster.act("release", job)
        cluster.ends(job, "SUCCEEDED")
        assert list(events)[-1] == {"data": {"jobEvents": {"kind": "CHANGED", "job": {"state": "FINISHED"}}}}
        assert "one\ntwo\n" in "".join(each["data"]["jobOutput"]["text"] for each in chunks)
