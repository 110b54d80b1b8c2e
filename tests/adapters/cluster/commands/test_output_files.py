import os

import pytest

from tests.stage import ADMIN, BEGAN, COLLEAGUE, job

CHUNK = "text offset nextOffset fileSize"


@pytest.fixture
def file(stage):
    path = stage.home / "it's $(a) file\n1.out"
    stage.scene.queue = [job(1, "RUNNING", stdout_pattern=str(path).replace("\n1", "\n%j"))]
    return path


async def read(stage, arguments="stream: STDOUT"):
    return (await stage.job(1, f"output({arguments}) {{ {CHUNK} }}"))["output"]


async def refusal(stage, viewer):
    response = await stage.post('{ job(id: "a:1") { output { text } } }', viewer)
    assert response["data"] == {"job": {"output": None}}
    return response["errors"][0]["extensions"]["code"]


async def test_a_missing_file_is_null(stage, file):
    assert await read(stage) is None


async def test_the_end_of_ten_gigabytes_is_read_without_the_rest(stage, file):
    with file.open("wb") as sparse:
        sparse.seek(10 * 2**30)
        sparse.write(b"the end\n")
    size = 10 * 2**30 + 8
    assert await read(stage, "limit: 4") == {"text": "end\n", "offset": size - 4, "nextOffset": size, "fileSize": size}
    assert (await read(stage, f"offset: {size - 8}, limit: 3"))["text"] == "the"
    assert (await read(stage, f"offset: {size + 8}"))["text"] == ""


@pytest.mark.parametrize("limit", [1, 2, 3, 5])
async def test_reading_on_from_the_next_offset_cuts_no_character(stage, file, limit):
    data = "aé€😀z".encode() + b"\xff" + "ü".encode()
    file.write_bytes(data)
    text, offset = "", 0
    while offset < len(data):
        chunk = await read(stage, f"offset: {offset}, limit: {limit}")
        assert chunk["nextOffset"] > offset
        text, offset = text + chunk["text"], chunk["nextOffset"]
    assert text == "aé€😀z\ufffdü"


async def test_a_tail_begins_and_ends_on_whole_characters(stage, file):
    file.write_bytes("€€€".encode()[:-1])
    assert await read(stage, "limit: 7") == {"text": "€", "offset": 3, "nextOffset": 6, "fileSize": 8}


async def test_a_fifo_is_refused_and_not_waited_for(stage, file):
    os.mkfifo(file)
    assert await refusal(stage, ADMIN) == "UNSUPPORTED"


async def test_read_all_does_not_read_output(stage, file):
    file.write_text("private")
    assert await refusal(stage, COLLEAGUE) == "FORBIDDEN"


async def test_an_admin_is_not_led_to_a_file_that_the_jobs_owner_does_not_own(stage, file):
    file.write_text("the gateway account's own")
    assert await stage.job(1, "output { text }", ADMIN) == {"output": {"text": "the gateway account's own"}}
    stage.scene.queue[0].owner = "root" if file.owner() == "nobody" else "nobody"
    assert await refusal(stage, ADMIN) == "FORBIDDEN"


async def test_a_lists_files_are_read_in_one_command(stage, no_pauses):
    commands = []
    stage.fleet.clusters["a"].runners.observer = lambda cluster, name, result, seconds: commands.append(name)
    stage.scene.queue = [job(number, "RUNNING", stdout_pattern=f"{stage.home}/%j") for number in range(1, 31)]
    for number in range(1, 31):
        (stage.home / str(number)).write_text(str(number))
    page = await stage.ask("{ jobs { nodes { nativeId output { text } } } }")
    assert [row["output"]["text"] for row in page["nodes"]] == [str(number) for number in range(30, 0, -1)]
    assert commands == ["output"]


async def test_following_waits_for_the_file_and_ends_after_the_job(stage, file):
    stream = stage.subscribe('subscription { jobOutput(id: "a:1") { text } }')
    file.write_text("one\n")
    assert await anext(stream) == {"data": {"jobOutput": {"text": "one\n"}}}
    file.write_text("one\ntwo\n")
    stage.scene.queue = [job(1, "SUCCEEDED", stdout_pattern=str(file))]
    assert [each["data"]["jobOutput"]["text"] async for each in stream] == ["two\n"]


async def test_following_an_array_says_to_follow_a_task(stage):
    stage.scene.queue = [job("7_1", "RUNNING", stdout_pattern="/out/%a")]
    (last,) = [each async for each in stage.subscribe('subscription { jobOutput(id: "a:7") { text } }')]
    assert last["errors"][0]["extensions"]["field"] == "id"


@pytest.mark.parametrize(
    ("rewritten", "expected"), [("run 2, longer\n", "run 2, longer\n"), ("run 1\nmore\n", "more\n")]
)
async def test_following_a_requeued_job_misses_nothing_and_repeats_nothing(stage, file, rewritten, expected):
    stream = stage.subscribe('subscription { jobOutput(id: "a:1") { text } }')
    file.write_text("run 1\n")
    await anext(stream)
    file.write_text(rewritten)
    stage.scene.queue = [job(1, "SUCCEEDED", stdout_pattern=str(file), started_at=BEGAN + 50)]
    assert [each["data"]["jobOutput"]["text"] async for each in stream] == [expected]


async def test_following_a_job_that_never_ran_gives_no_other_runs_file(stage, file):
    file.write_text("yesterday")
    stage.scene.queue = [job(1, "CANCELLED", stdout_pattern=str(file), started_at=None)]
    assert [each async for each in stage.subscribe('subscription { jobOutput(id: "a:1") { text } }')] == []


async def test_following_a_finished_job_whose_path_is_lost_says_so(stage):
    stage.scene.accounting = [job(1, "SUCCEEDED")]
    (last,) = [each async for each in stage.subscribe('subscription { jobOutput(id: "a:1") { text } }')]
    assert last["errors"][0]["extensions"]["code"] == "UNSUPPORTED"


@pytest.mark.parametrize("stream", ["STDOUT", "STDERR"])
async def test_output_that_can_never_be_found_is_an_error_and_output_that_may_come_is_null(stage, stream):
    stage.scene.queue = [job(1), job(2, "RUNNING")]
    stage.scene.accounting = [
        job(3, "CANCELLED", started_at=None),
        job("4_1", "SUCCEEDED", stdout_pattern="/out/%a", stderr_pattern="/out/%a"),
        job(5, "SUCCEEDED"),
        job("6_1", "FAILED"),
    ]
    ids = [f"a:{each}" for each in (1, 2, 3, 4, 5, 6, "6_1")]
    query = f"query($ids: [ID!]!) {{ lookupJobs(ids: $ids) {{ job {{ output(stream: {stream}) {{ text }} }} }} }}"
    response = await stage.post(query, ids=ids)
    assert response["data"]["lookupJobs"] == [{"job": {"output": None}}] * len(ids)
    assert sorted(ids[error["path"][1]] for error in response["errors"]) == ["a:5", "a:6", "a:6_1"]
    (followed,) = [each async for each in stage.subscribe('subscription { jobOutput(id: "a:5") { text } }')]
    assert all(error["extensions"] == followed["errors"][0]["extensions"] for error in response["errors"])
