"""Secrets are planted with each scheduler's own submit command, as a user would, and must reach no recording."""

import asyncio
import itertools
import json
import random
import re
import shlex
import shutil
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from adapters.cluster.archive.archive import Archive
from adapters.cluster.cluster import Cluster
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.store.sqlite import SqliteStore
from adapters.model.command import Reply
from adapters.model.job import JobState
from adapters.model.spec import Action, JobAction, Target
from adapters.schedulers.lsf.parse_long import read_long
from adapters.schedulers.mask import blank
from adapters.schedulers.registry import SCHEDULERS
from gateway.check.recorder import mask_for
from gateway.demo import demo_clusters
from gateway.settings import parse_settings
from tests.gateway.check.checking import check
from tests.serving import ROOT
from tests.testbed import ON_TESTBED

WORD, NUMBER = "zqHunterKx", "86753094711"
SECRET = f"{WORD}-{NUMBER}"
TRIAL = ["submit", "look-up", "release", "finish", "output", "tidy"]
EXPECTED_STATES = [JobState.HELD, JobState.FINISHED]
VARIABLES = f"TOKEN={SECRET},PIN={NUMBER}"
# Each has a place for the option that holds the job. Not all of the demo's commands take arguments.
SUBMIT_LINES = {
    ("real", "slurm"): f"sbatch {{}} --export=ALL,{VARIABLES} {SECRET}.sh --key {SECRET} {NUMBER}",
    ("real", "gridengine"): f"qsub {{}} -cwd -v {VARIABLES} -ac key={SECRET} {SECRET}.sh --key {SECRET} {NUMBER}",
    ("demo", "slurm"): f"sbatch {{}} --export=ALL,{VARIABLES} --comment={SECRET} < {SECRET}.sh",
    ("demo", "gridengine"): f"qsub {{}} -cwd -v {VARIABLES} -ac key={SECRET} {SECRET}.sh {NUMBER}",
    ("demo", "pbs"): f"qsub {{}} -v {VARIABLES} {SECRET}.sh",
    ("demo", "torque"): f"qsub {{}} -v {VARIABLES} {SECRET}.sh",
    ("demo", "lsf"): f"bsub {{}} -o out < {SECRET}.sh",
}


@dataclass
class Scene:
    """One cluster with a held job and a finished one, and the raw replies about them."""

    cluster: Cluster
    replies: list = field(default_factory=list)

    async def run(self, *argv, stdin=b"", env=None, stream=None):
        reply = await self.cluster.runners.of()(*argv, stdin=stdin, env=env)
        self.replies.append((argv, reply.stdout.decode(errors="surrogateescape")))
        return answered(reply, reply.stdout, stream)

    async def masked_run(self, *argv, stdin=b"", env=None, stream=None):
        reply = await self.cluster.runners.of()(*argv, stdin=stdin, env=env)
        text = mask_for(self.cluster.kind).jobs(argv, reply.stdout.decode(errors="surrogateescape"))
        return answered(reply, text.encode(errors="surrogateescape"), stream)

    async def read(self, run, scheduler=None):
        """The two jobs. By default a new adapter reads them, which has kept nothing from earlier replies."""
        if scheduler is None:
            scheduler = type(self.scheduler)(self.scheduler.options)
            await scheduler.probe(self.cluster.runners.of(), self.cluster.access.login_user)
        held, finished = await scheduler.list_jobs(run), await scheduler.history(run, self.began, time.time(), None)
        assert held.unreadable == finished.unreadable == []
        pairs = zip(self.numbers, (held, finished), strict=True)
        return [job for number, listing in pairs for job in listing.jobs if job.number == number]

    async def plant(self, folder, line):
        fetcher = (await self.cluster.sessions.of_user()).fetcher
        self.scheduler, self.began, self.numbers = fetcher.scheduler, time.time() - 5, []
        for option in ("-h" if line.startswith("qsub") else "-H", ""):
            script = f"cd {shlex.quote(str(folder))} && TOKEN={SECRET} {line.format(option)}"
            reply = await fetcher.run("/bin/sh", "-c", script)
            assert reply.exit_code == 0, reply
            self.numbers.append(re.search(r"\d+", reply.text)[0])
        await fetcher.ready()
        async with asyncio.timeout(60):
            # slurmdbd may record a job's end some seconds before the rest, such as its name.
            jobs = []
            while [job.state for job in jobs if job.name] != EXPECTED_STATES:
                await asyncio.sleep(0.3)
                jobs = await self.read(fetcher.run, self.scheduler)
        self.jobs, self.masked_jobs = await self.read(self.run), await self.read(self.masked_run)

    async def clear(self):
        await self.scheduler.act(
            self.cluster.runners.of(), Action(JobAction.CANCEL), [Target(self.jobs[0], whole=True)]
        )
        await self.cluster.close()


def answered(reply, stdout, stream):
    if stream:
        stream(stdout)
    return Reply(reply.exit_code, b"" if stream else stdout, reply.stderr)


async def record(place, clusters, folder):
    settings = parse_settings({"clusters": clusters})
    scenes = {
        name: Scene(Cluster(name, each, SqliteStore(":memory:"), Clock(), Archive()))
        for name, each in settings.clusters.items()
    }
    (folder / f"{SECRET}.sh").write_text(f"#!/bin/sh\nTOKEN={SECRET} true {NUMBER}\n")
    await asyncio.gather(*(scene.plant(folder, SUBMIT_LINES[place, name]) for name, scene in scenes.items()))
    try:
        options = ("--submit", "--record", folder / "replies")
        checked = await asyncio.to_thread(check, folder, {"clusters": clusters}, *options)
        for name, scene in scenes.items():
            scene.checked, scene.folder = checked, folder / "replies" / name
    finally:
        await asyncio.gather(*(scene.clear() for scene in scenes.values()))
    return scenes


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with demo_clusters(50) as document:
        clusters = {name: {**each, "min_refresh_seconds": 0} for name, each in document["clusters"].items()}
        return asyncio.run(record("demo", clusters, tmp_path_factory.mktemp("demo")))


@pytest.fixture(scope="module")
def real(testbed):
    with tempfile.TemporaryDirectory(dir=testbed.folder) as name:
        shutil.chown(name, "alice")
        common = {"ssh": testbed.ssh(), "receipts_dir": f"{name}/receipts", "min_refresh_seconds": 0}
        yield asyncio.run(
            record("real", {each: {"scheduler": each, **common} for each in ("slurm", "gridengine")}, Path(name))
        )


@pytest.fixture(
    params=[pytest.param(each, marks=ON_TESTBED if each[0] == "real" else ()) for each in SUBMIT_LINES], ids="_".join
)
def scene(request):
    place, name = request.param
    return request.getfixturevalue(place)[name]


def leaks(text):
    """Any six characters of a secret, even across a wrapped line."""
    # A time is kept, and may by chance have six of the number's digits, as 1798675300 does.
    joined = "".join(re.sub(r"(?<!\d)1[789]\d{8}(?!\d)", "time", text).split())
    return [part for each in (WORD, NUMBER) for at in range(len(each) - 5) if (part := each[at : at + 6]) in joined]


def test_leaving_times_out_hides_no_piece_of_a_secret():
    assert leaks("start=1798675300") == []
    for secret in (WORD, NUMBER):
        for start, end in itertools.combinations(range(len(secret) + 1), 2):
            piece = secret[start:end]
            wrapped = (f"{piece[:at]}\n {piece[at:]}" for at in range(len(piece)))
            for text in (piece, *wrapped) if len(piece) >= 6 else ():
                for before, after in itertools.product(("", "1798000000", "1798000000 "), ("", "1798000000")):
                    assert leaks(before + text + after), (before, text, after)


def test_a_job_goes_through_its_life_and_leaves_no_file(scene):
    name = scene.cluster.id
    assert (scene.checked.exit_code, scene.checked.names(name, "ok")[-7:]) == (0, [*TRIAL, "record"])
    index = json.loads((scene.folder / "index.json").read_text())
    assert [(each["argv"][0], each["exit_code"]) for each in index["commands"]][-1] == ("rm", 0)


def test_no_secret_reaches_the_folder_though_the_replies_held_them(scene):
    assert leaks("".join(text for _, text in scene.replies))
    saved = "".join(file.read_text("latin-1") for file in scene.folder.iterdir())
    assert all(number in saved for number in scene.numbers)
    assert leaks(saved) == []
    assert "alice" not in saved


def facts(jobs):
    return [(job.number, job.state, job.outcome, job.submitted_at, job.finished_at, job.cpus) for job in jobs]


def test_masked_replies_still_read_as_the_same_jobs(scene):
    assert facts(scene.masked_jobs) == facts(scene.jobs)


def test_no_secret_survives_in_a_reply_that_is_cut_or_has_lost_a_piece(scene):
    mask, chance = mask_for(scene.cluster.kind), random.Random(1)
    for argv, text in (each for each in scene.replies if leaks(each[1])):
        at = text.find(WORD[:4])
        text = text[max(at - 3000, 0) : at + 3000]
        for _ in range(15):
            start, length = chance.randrange(len(text)), chance.choice([1, 1, 2, 3, len(text)])
            for damaged in (text[:start] + text[start + length :], text[start:], f"{text[:start]}\n{text[start:]}"):
                assert leaks(mask.jobs(argv, damaged)) == []


@pytest.mark.parametrize("kind", [*SCHEDULERS, None])
@pytest.mark.parametrize("argv", [("qstat", "-xml"), ("qstat", "-x"), ("bjobs", "-json"), ("bhist", "-l"), ("bjobs",)])
def test_unknown_keys_and_layouts_are_masked(kind, argv):
    text = (
        f"    new_key = {NUMBER}\n    {WORD} = 1\nnew_key {NUMBER}\n<new>{NUMBER}</new><{WORD} a='{NUMBER}'/>\n"
        f'<state>{NUMBER}<b>\n  "NEW":"{NUMBER}",\n"JOBID":"1","COMMAND":"{NUMBER}"\n{NUMBER}\n1 u RUN {SECRET}\n'
        f"Job <1>, Command <a > b; {NUMBER}>\nMon Dec  7 10:00:00: Submitted, CWD <a>, {NUMBER}>\n"
    )
    assert leaks(mask_for(kind).jobs(argv, text)) == []


def test_a_real_lsf_history_keeps_its_events_and_loses_its_commands():
    text = json.loads((ROOT / "tests/recorded/openlava/commands/71-bhist-long.json").read_text())["stdout"]
    masked = mask_for("lsf").jobs(("bhist", "-l"), text)
    before, after = (list(read_long(each.encode())) for each in (text, masked))
    for key in ("JOBID", "STAT", "SUBMIT_TIME", "START_TIME", "NREQ_SLOT", "REQUEUES"):
        assert [job[key] for job in after] == [job[key] for job in before]
    assert [before[0]["COMMAND"], after[0]["COMMAND"]] == ["#!/bin/sh;sleep 900", "xxxxxxxxxxxxxxx xxx"]


def test_a_blanked_value_keeps_only_what_can_upset_a_parser():
    assert blank("p@ss-1|a\n<ü>&amp;\udc80\x1b\\n\\u20ac") == "xxxxxx|x\n<é>&amp;\udcff\x01\\n\\u00e9"
