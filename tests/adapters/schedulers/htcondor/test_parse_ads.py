"""Odd values and damaged output give rows, unreadable records or our own error, and masked output gives no secret."""

import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.model import usage
from adapters.schedulers.api import ProblemCode, ProblemError
from adapters.schedulers.htcondor import inventory, jobs, runs
from adapters.schedulers.htcondor import values as ad_values
from adapters.schedulers.htcondor.native import KEYS
from adapters.schedulers.htcondor.parse_ads import Ads, AdStream, read_ads
from gateway.check.recorder import mask_for
from tests.adapters.schedulers.htcondor.replay import RECORDED, Replay, probed, read, recording
from tests.adapters.schedulers.htcondor.test_reading import setting, typed

JOBS = sorted(name for file in RECORDED.iterdir() if "number" in recording(name := file.stem) and name != "marked")
SEEDED = settings(derandomize=True, max_examples=150, deadline=None)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.integers(0, 12) | st.text(max_size=8)
    | st.sampled_from([2**31 - 1, 2**34]) | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab", max_size=2), inner, max_size=2),
    max_leaves=3,
)  # fmt: skip
OWNERS_KEYS = sorted({*KEYS, "HpcqlIndices", "JobMaterializePaused"} - {"ClusterId", "ProcId"})
TASKS = recording("tasks")["exchanges"][-1]["stdout"]


@SEEDED
@given(st.sampled_from(JOBS), st.dictionaries(st.sampled_from(OWNERS_KEYS), VALUES, max_size=25))
def test_no_value_of_any_attribute_makes_a_job_unreadable(name, values):
    listing = asyncio.run(read(name, edit=setting(**values)))
    assert (listing.unreadable, bool(listing.jobs)) == ([], name != "not_found")
    for job in listing.jobs:
        assert typed(job)["clusterId"] == int(job.number)
        assert all(0 <= (each or 0) < 2**31 for each in (job.cpus, job.gpus, job.elapsed_seconds, job.node_count))
        assert all(0 <= (each or 0) < 2**53 for each in (job.memory_bytes, job.cpu_seconds))
        usage.usage_of(job)


@SEEDED
@given(st.dictionaries(st.sampled_from(inventory.KEYS[1:]), VALUES, max_size=10))
def test_no_value_of_any_attribute_loses_a_machine(values):
    async def machines():
        return await (await probed()).compute_nodes(Replay("machines", edit=setting(**values)))

    (node,) = asyncio.run(machines())
    assert 0 <= node.cpus_in_use <= node.cpus


@SEEDED
@given(st.integers(0, len(TASKS)), st.integers(0, 40), st.binary(max_size=9) | st.sampled_from([b"\n}\n", b"\n{\n"]))
def test_damage_in_one_place_costs_at_most_the_ads_beside_it_and_is_never_silent(at, length, junk):
    with suppress(ProblemError):
        found = read_ads("condor_history", TASKS[:at].encode() + junk + TASKS[at + length :].encode())
        assert found.ads
        assert len(found.ads) >= 3 or found.unreadable


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("text", [TASKS, TASKS.replace('"ExitCode": 1', '"ExitCode": ?'), "\n[\n]\n", " \n"])
def test_a_reply_reads_the_same_in_pieces_of_any_size(text, size):
    ads, data = [], text.encode()
    stream = AdStream("condor_q", ads.extend)
    for at in range(0, len(data), size):
        stream.feed(data[at : at + size])
    assert Ads(ads, stream.finish()) == read_ads("condor_q", data)


# Python takes the first three for one key, and each of the last four could upset a record's form.
LOOK_ALIKES = st.sampled_from([1, 1.0, True, "1", "", None, [1], "%s", "100%", "\0Cpus + 1)/", "a\0b"])


@SEEDED
@given(st.lists(st.dictionaries(st.sampled_from(["Owner", "Out", "QDate", "RequestCpus", "Cmd"]), LOOK_ALIKES)))
def test_a_job_gets_nothing_from_the_jobs_that_are_like_it(changes):
    first = read_ads("condor_history", TASKS.encode()).ads[0]
    ads = [first | each for each in [{}, *changes]]
    for ad, job in zip(ads, jobs.listing_of(Ads(ads), 0).jobs, strict=True):
        assert [job] == jobs.listing_of(Ads([ad]), 0).jobs
        assert (job.owner, job.cpus) == (ad_values.text(ad, "Owner"), runs.cpus(ad, has_slot=True))
        assert job.record.packed_values.split("\0") == [ad_values.written(ad[key]) for key in job.record.keys]


def test_a_damaged_ad_is_reported_under_its_number():
    found = read_ads("condor_history", TASKS.replace('"ExitCode": 1', '"ExitCode": ?').encode())
    assert (len(found.ads), found.unreadable) == (2, [recording("tasks")["number"]])


def test_a_list_that_is_cut_short_is_refused():
    for end in range(1, len(TASKS.rstrip()), 7):
        with pytest.raises(ProblemError) as raised:
            read_ads("condor_history", TASKS[:end].encode())
        assert raised.value.problem.code is ProblemCode.UNREADABLE_OUTPUT


@pytest.mark.parametrize("name", JOBS)
async def test_a_masked_recording_reads_as_the_same_jobs(name):
    def numbers(listing):
        fields = ("native_id", "state", "array_index", "submitted_at", "started_at", "exit_code", "cpus")
        return [[getattr(job, field) for field in fields] for job in listing.jobs], listing.unreadable

    masked = await read(name, edit=lambda stdout: mask_for("htcondor").jobs((), stdout))
    assert numbers(masked) == numbers(await read(name))


@pytest.mark.parametrize("key", [*KEYS, "HpcqlIndices", "Token"])
def test_no_text_survives_masking_under_any_key(key):
    for value in ("86753094711", "/Expr(86753094711)/", ["86753094711"], {"ExitCode": 86753094711}):
        assert "8675" not in mask_for("htcondor").jobs((), json.dumps({key: value}, indent=2))


def test_a_number_under_an_unknown_key_is_masked():
    assert mask_for("htcondor").jobs((), '  "Pin": 8675,\n  "ExitCode": 3') == '  "xxx": 1111,\n  "ExitCode": 3'
