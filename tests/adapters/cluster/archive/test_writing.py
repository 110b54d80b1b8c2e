import pytest
from msgspec import structs

from adapters.cluster.archive.columns import Kind
from adapters.cluster.archive.coverage import Stretch
from adapters.cluster.jobs.arrays import parent_of, without_tasks
from adapters.model.indices import Indices
from adapters.model.native import Record
from adapters.model.problem import ProblemError
from tests.adapters.cluster.archive.samples import NOW, all_jobs, ask, entries, finished, revision_of


async def test_a_job_comes_back_whole_with_its_columns(archive):
    job = finished(12, name="Straße", tags=("a", "b"))
    await archive.write("owens", "", put=entries(job))
    assert await archive.jobs("owens", "", ["12", "13"]) == entries(job)
    columns = "number, kind, size, array_index, folded_name, outcome, tags, cpu_hours, wait_seconds, ended_at"
    assert await ask(archive, f"SELECT {columns} FROM jobs") == [
        (12, Kind.JOB, 1, -1, "strasse", "SUCCEEDED", ["a", "b"], 1.0, 200, NOW)
    ]


async def test_a_repeated_write_doubles_nothing_and_a_reused_number_is_a_second_row(archive):
    first, second = finished(12), finished(12, submitted_at=NOW + 50, finished_at=NOW + 99)
    for job in (first, second, first, second):
        await archive.write("owens", "", put=entries(job))
    assert await all_jobs(archive) == [first, second]
    await archive.write("owens", "", drop=[("12", first.submitted_at, "12")])
    assert await all_jobs(archive) == [second]


async def test_each_cluster_and_reader_has_rows_and_coverage_of_its_own(archive):
    for cluster, reader in (("owens", ""), ("owens", "bob"), ("pitzer", "")):
        await archive.write(cluster, reader, put=entries(finished(12, name=cluster + reader)), unsettled={"7": True})
    await archive.write(
        "owens", "bob", drop=[("12", NOW - 2000, "12")], covered=[Stretch(None, 1, 2)], unsettled={"7": False}
    )
    assert [job.name for job in await all_jobs(archive)] == ["owens", "pitzer"]
    assert await archive.jobs("owens", "bob", ["12"]) == []
    assert (await archive.coverage("owens", ""), await archive.coverage("owens", "bob")) == ([], [Stretch(None, 1, 2)])
    assert (await archive.unsettled("owens", ""), await archive.unsettled("owens", "bob")) == ({"7"}, set())


async def test_an_array_is_a_parent_with_a_summary_and_its_tasks_and_ranges(archive):
    task = finished(12, native_id="12_1", array_id="12", array_index=1)
    ranges = [
        finished(12, native_id="12_{}", array_id="12", array_indices=Indices.of(indices), started_at=None)
        for indices in (range(2, 100), range(100, 200))
    ]
    parent = parent_of(None, [task, *ranges], None, NOW, all_known=True)
    await archive.write("owens", "", put=entries(parent, task, ranges[0]))
    await archive.write("owens", "", put=entries(ranges[1]))
    assert await all_jobs(archive) == [without_tasks(parent), task, *ranges]
    assert await ask(archive, "SELECT kind, size, array_index, last_index, cpu_hours FROM jobs ORDER BY row_id") == [
        (Kind.PARENT, 1, -1, -1, 1.0),
        (Kind.TASK, 1, 1, 1, 1.0),
        (Kind.RANGE, 98, 2, 99, None),
        (Kind.RANGE, 100, 100, 199, None),
    ]


async def test_odd_values_spoil_no_write_and_come_back_as_they_were(archive):
    texts = ["", "null", "'; DROP TABLE jobs; --", '"\\\n\t$1 %s {}', "\x1f\x1bs\x1be\x1b", "😀\ufffd", "a\0b"]
    jobs = [
        finished(at, name=text, tags=(text,), record=Record.of("slurm", [("Name", text), (text, "x")]))
        for at, text in enumerate(texts)
    ]
    jobs.append(finished(99, memory_bytes=2**63, record=None))
    await archive.write("owens", "", put=entries(*jobs))
    assert await all_jobs(archive) == jobs
    assert await ask(archive, "SELECT name, tags FROM jobs WHERE number < 6 ORDER BY name") == [
        (text, [text]) for text in sorted(texts[:6])
    ]


@pytest.mark.parametrize("odd", ["name", "record"])
async def test_half_a_surrogate_pair_spoils_no_write(archive, odd):
    def job(text):
        return finished(1, **{odd: text if odd == "name" else Record.of("lsf", [("JOB_NAME", text), ("STAT", "é")])})

    await archive.write("owens", "", put=entries(job("a\ud800"), finished(2)))
    assert await all_jobs(archive) == [job("a\ufffd"), finished(2)]


async def test_a_write_that_fails_leaves_neither_rows_nor_coverage(archive):
    with pytest.raises(ValueError, match="seven"):
        await archive.write(
            "owens", "", put=entries(finished(12)), covered=[Stretch(None, 1, 2)], unsettled={"seven": True}
        )
    assert (await all_jobs(archive), await archive.coverage("owens", "")) == ([], [])


async def test_the_revision_changes_only_with_the_rows_of_its_cluster(archive):
    await archive.write("owens", "", put=entries(finished(12)))
    before = await revision_of(archive, "owens")
    await archive.write("owens", "", drop=[("13", 0, "13")], covered=[Stretch(None, 1, 2)])
    await archive.write("pitzer", "", put=entries(finished(12)))
    assert await revision_of(archive, "owens") == before
    await archive.write("owens", "", put=entries(finished(12, exit_code=3)))
    assert await revision_of(archive, "owens") != before


async def test_stretches_that_touch_and_are_alike_are_joined(archive):
    others = [Stretch("bob", 5, 25), Stretch(None, 7, 26, watched=True), Stretch(None, 30, 40, unreadable=2)]
    for each in (Stretch(None, 0, 10), Stretch(None, 20, 30), *others, *others, Stretch(None, 10, 20)):
        await archive.write("owens", "", covered=[each])
    assert await archive.coverage("owens", "") == [Stretch(None, 0, 30), *others]
    await archive.uncover("owens", "", 8, 30)
    assert await archive.coverage("owens", "") == [Stretch(None, 0, 8), Stretch("bob", 5, 8), *others[1:]]


async def test_private_attributes_can_be_left_out(open_archive, archive_url):
    archive = open_archive(archive_url, private_attributes=False)
    await archive.write("owens", "", put=entries(finished(12), finished(13, name_is_private=True)))
    named, unnamed = await all_jobs(archive)
    assert named == structs.replace(finished(12), record=named.record)
    assert (named.record.packed_values, unnamed.record.packed_values) == ("fold\0long\0", "\0long\0")
    assert await ask(archive, "SELECT name, folded_name FROM jobs WHERE number = 13") == [(None, None)]
    assert unnamed.name is None


async def test_a_lease_has_one_holder_and_one_that_has_passed_on_refuses_writes(open_archive, postgresql):
    url = postgresql.new_database()
    one, other = open_archive(url), open_archive(url)
    assert [await each.take_lease("owens", 600) for each in (one, other, one)] == [True, False, True]
    assert await other.take_lease("pitzer", 600)
    await one.write("owens", "", put=entries(finished(12)), leased=True)
    # As if its holder had been killed some time ago.
    await one.take_lease("owens", -1)
    assert await other.take_lease("owens", 600)
    with pytest.raises(ProblemError, match="Another gateway has taken over"):
        await one.write("owens", "", put=entries(finished(13)), leased=True)
    assert await all_jobs(other) == [finished(12)]
    await one.release_lease("owens")
    assert not await one.take_lease("owens", 600)
    await other.release_lease("owens")
    assert await one.take_lease("owens", 600)
