import asyncio
import base64
import os
import random
from contextlib import aclosing
from dataclasses import replace

import pytest
from cryptography.fernet import Fernet
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import structs

from adapters.cluster.files import commands, paths
from adapters.cluster.files.download import SMALLEST_PIECE_BYTES
from adapters.cluster.files.links import Issuer
from adapters.cluster.store import open_store
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.viewer import Scope, Viewer
from tests.stage import ADMIN, COLLEAGUE, ME, OWNER, job, staged

FACTS = "path isDirectory size modifiedAt"
FILES = """query($path: String! = ".", $first: Int! = 1000, $after: String) {
    job(id: "a:1") { files(path: $path, first: $first, after: $after) { %s } } }"""
FILE = 'query($path: String!) { job(id: "a:1") { file(path: $path) { %s } } }'
ODD_NAMES = [b"-rf", b"a\nb", b"ends\n", b"*", b".*", b"[a]", b"..a", b" ", b"!", b"\\n", b"$(x)'", b"81a4 1 2 ."]
ODD_NAMES += [b"\xff", b"\xfe", b"\x81\x82\x88", "é".encode(), "\uefff".encode()]


@pytest.fixture
def work(stage):
    folder = stage.home / "work *"
    folder.mkdir()
    stage.scene.queue = [job(1, "RUNNING", work_dir=str(folder))]
    return folder


async def files(stage, fields=FACTS, **variables):
    return (await stage.ask(FILES % fields, **variables))["files"]


async def file(stage, path, fields=FACTS):
    return (await stage.ask(FILE % fields, path=path))["file"]


async def refusal(stage, query, viewer=OWNER, **variables):
    response = await stage.post(query % "path", viewer, **variables)
    assert list(response["data"]["job"].values()) == [None]
    return response["errors"][0]["extensions"]["code"]


async def test_a_folder_is_listed_in_order_of_name_with_its_hidden_files(stage, work):
    (work / "out").mkdir()
    for name in ("b", ".a", "B", "out/c"):
        (work / name).write_text("four")
    for name in ("b", ".a", "B", "out/c", "out"):
        os.utime(work / name, (0, 86400))
    regular = {"isDirectory": False, "size": 4, "modifiedAt": "1970-01-02T00:00:00Z"}
    folder = {**regular, "path": "out", "isDirectory": True, "size": None}
    assert await files(stage) == [*({"path": name, **regular} for name in (".a", "B", "b")), folder]
    assert await files(stage, path="./out/") == [{"path": "out/c", **regular}] == [await file(stage, "out//c")]
    assert await file(stage, "out") == folder


async def test_what_is_missing_is_null_and_an_empty_folder_is_an_empty_list(stage, work):
    assert await files(stage) == []
    (work / "a").touch()
    assert [await file(stage, "b"), await file(stage, "a/b"), await files(stage, path="b/c")] == [None] * 3
    assert await refusal(stage, FILES, path="a") == "BAD_INPUT"
    stage.scene.queue = [job(1, "RUNNING", work_dir=str(work / "gone"))]
    assert await files(stage) is None


async def test_a_job_whose_folder_is_not_known_is_an_error_and_not_a_missing_file(stage):
    stage.scene.queue = [job(1, "RUNNING")]
    assert await refusal(stage, FILE, path="a") == "UNSUPPORTED"


async def test_a_job_that_no_listing_showed_has_the_folder_that_it_was_submitted_to(stage):
    (stage.home / "result").touch()
    assert (await stage.submit())["job"]["id"] == "a:101"
    times = dict.fromkeys(("submitted_at", "started_at", "finished_at"), stage.clock.wall())
    stage.scene.accounting = [job(101, "SUCCEEDED", marker=stage.scene.last_marker, **times)]
    found = await stage.job(101, 'state workDir file(path: "result") { size }')
    assert found == {"state": "FINISHED", "workDir": str(stage.home), "file": {"size": 0}}


async def test_odd_names_are_paged_through_and_read_by_the_path_that_is_shown(stage, work):
    for name in ODD_NAMES:
        (work / os.fsdecode(name)).write_text(name.hex())
    found = []
    while page := await files(stage, "path read { text }", first=3, after=found[-1]["path"] if found else None):
        found += page
    assert [bytes.fromhex(each["read"]["text"]) for each in found] == sorted(ODD_NAMES)
    for each in found:
        assert await file(stage, each["path"], "path read { text }") == each


def test_any_name_comes_back_from_the_way_it_is_shown():
    chance = random.Random(1)
    parts = [b"a", b"\xee", b"\xbe", b"\xbf", b"\x80", b"\xff", b"\xed\xb2", "\uef80".encode(), "😀".encode()]
    for _ in range(2000):
        name = b"".join(chance.choices(parts, k=chance.randint(1, 6)))
        shown = paths.shown(paths.from_bytes(name)).encode().decode()
        assert paths.to_bytes(paths.checked(shown, "path")) == name


async def test_a_large_folder_comes_a_page_at_a_time(stage, work):
    names = [f"d/{at:04}" for at in range(1500)]
    (work / "d").mkdir()
    for name in names:
        (work / name).touch()
    first = await files(stage, "path size", path="d")
    rest = await files(stage, "path size", path="d", after=first[-1]["path"])
    assert (len(first), first + rest) == (1000, [{"path": name, "size": 0} for name in names])
    assert await files(stage, path="d", first=0) == []
    assert await refusal(stage, FILES, first=10_001) == "LIMIT_EXCEEDED"
    assert await refusal(stage, FILES, first=-1) == "BAD_INPUT"
    assert await refusal(stage, FILES, after="d/0001") == "BAD_INPUT"


async def test_a_file_is_read_from_its_start_and_no_character_is_cut(stage, work):
    size = 10 * 2**30
    with (work / "a").open("wb") as sparse:
        sparse.write("aé€".encode())
        sparse.seek(size - 3)
        sparse.write(b"end")
    chunks = "a: read(limit: 4) {...c} b: read(offset: 3, limit: 3) {...c} c: read(offset: %d) {...c} d: read(offset: %d) {...c}"  # noqa: E501
    query = FILE % (chunks % (size - 3, 2**53)) + " fragment c on OutputChunk { text offset nextOffset fileSize }"
    found = [tuple(each.values()) for each in (await stage.ask(query, path="a"))["file"].values()]
    assert found == [("aé", 0, 3, size), ("€", 3, 6, size), ("end", size - 3, size, size), ("", 2**53, 2**53, size)]


async def test_no_path_or_link_leads_out_of_the_folder(stage, work):
    outside = stage.home / "work *-outside"
    outside.mkdir()
    (outside / "secret").write_text("secret")
    links = {"absolute": outside / "secret", "folder": f"../{outside.name}", "up": "..", "second": "absolute"}
    for name, target in links.items():
        (work / name).symlink_to(target)
    for path in (*links, "folder/secret", "folder/missing", "up/state.db"):
        assert await refusal(stage, FILE, path=path) == await refusal(stage, FILES, path=path) == "FORBIDDEN", path
    for path in ("..", "a/../../b", str(outside), "a\0"):
        assert await refusal(stage, FILE, path=path) == await refusal(stage, FILES, path=path) == "BAD_INPUT", path
    nothing = {"isDirectory": False, "size": None, "modifiedAt": None, "read": None, "downloadUrl": None}
    assert await files(stage, FACTS + " read { text } downloadUrl") == [{"path": n, **nothing} for n in sorted(links)]


async def test_a_link_that_stays_inside_stands_for_its_target(stage, work):
    (work / "real").mkdir()
    (work / "real/a\n").write_text("text")
    for name, target in {"absolute": work / "real/a\n", "folder": "real", "gone": "none", "loop": "loop"}.items():
        (work / name).symlink_to(target)
    (work / "real/back").symlink_to("../absolute")
    (stage.home / "scratch").symlink_to(work)
    stage.scene.queue = [job(1, "RUNNING", work_dir=str(stage.home / "scratch"))]
    listed = [tuple(each.values()) for each in await files(stage, "path isDirectory size")]
    assert listed[:4] == [("absolute", False, 4), ("folder", True, None), ("gone", False, None), ("loop", False, None)]
    read = await files(stage, "path read { text }", path="folder")
    assert read == [{"path": path, "read": {"text": "text"}} for path in ("folder/a\n", "folder/back")]
    assert await file(stage, "gone") is None
    assert await refusal(stage, FILE, path="loop") == "BAD_INPUT"


async def test_a_link_to_the_folder_itself_stays_inside(stage, work):
    (work / "latest").symlink_to(work)
    assert await files(stage, "path isDirectory", path="latest") == [{"path": "latest/latest", "isDirectory": True}]


async def test_a_fifo_and_a_device_are_listed_and_never_opened(stage, work):
    os.mkfifo(work / "fifo")
    fields, unread = "size read { text } downloadUrl", {"size": None, "read": None, "downloadUrl": None}
    assert await files(stage, fields) == [unread]
    stage.scene.queue = [job(1, "RUNNING", work_dir="/dev")]
    assert await file(stage, "zero", fields) == unread


@pytest.mark.parametrize(
    "viewer",
    [COLLEAGUE, ADMIN, replace(OWNER, scopes=frozenset({Scope.READ_ALL})), replace(ADMIN, user="carol")],
    ids=["another user", "admin", "the owner without write", "an admin who is another user"],
)
async def test_only_the_owner_with_write_may_look(stage, work, viewer):
    assert await refusal(stage, FILES, viewer) == await refusal(stage, FILE, viewer, path=".") == "FORBIDDEN"


@pytest.mark.parametrize("scope", [Scope.WRITE, Scope.ADMIN])
async def test_an_owner_is_never_read_for_by_the_login_account(stage, work, scope):
    stage.scene.queue = [job(1, "RUNNING", work_dir=str(work), owner="carol")]
    assert await refusal(stage, FILES, Viewer("carol", "carol", frozenset({Scope.READ, scope}))) == "FORBIDDEN"


async def test_an_admin_reads_the_files_of_a_job_of_their_own(stage, work):
    assert (await stage.ask(FILES % "path", replace(ADMIN, user=ME)))["files"] == []


def many_jobs(stage, count):
    for number in range(1, count + 1):
        (stage.home / f"run{number}").mkdir()
        (stage.home / f"run{number}/result").write_text(str(number))
        stage.scene.queue.append(job(number, "RUNNING", work_dir=str(stage.home / f"run{number}")))


async def test_many_jobs_files_share_a_few_commands(tmp_path):
    async with staged(tmp_path, limits={"max_commands": 35}) as stage:
        many_jobs(stage, 40)
        nodes = (await stage.ask("{ jobs(first: 40) { nodes { nativeId files { read { text } } } } }"))["nodes"]
    assert {each["nativeId"]: each["files"] for each in nodes} == {
        str(number): [{"read": {"text": str(number)}}] for number in range(1, 41)
    }


@pytest.mark.parametrize(("key", "most"), [("max_rows", 5), ("max_output_bytes", 3 * 65536)])
async def test_entries_and_reads_count_towards_the_budget(tmp_path, key, most):
    async with staged(tmp_path, limits={key: most}) as stage:
        many_jobs(stage, 4)
        assert len((await stage.ask("{ jobs(first: 4) { nodes { id } } }"))["nodes"]) == 4
        response = await stage.post("{ jobs(first: 4) { nodes { files { read { text } } } } }")
    assert response["data"] is None
    assert key in response["errors"][0]["message"]


async def test_a_link_lasts_five_minutes_and_no_longer_than_the_sign_in(stage, work):
    (work / "a").touch()

    async def ticket(viewer):
        return (await stage.ask(FILE % "downloadUrl", viewer, path="a"))["file"]["downloadUrl"].partition("=")[2]

    async def works(ticket):
        return await stage.fleet.files.redeem(ticket) is not None

    plain, short = await ticket(OWNER), await ticket(replace(OWNER, expires_at=stage.clock.wall() + 100))
    assert [await works(plain), await works(short), await works(plain[:-4]), await works("é")] == [1, 1, 0, 0]
    stage.clock.advance(150)
    assert [await works(plain), await works(short)] == [True, False]
    stage.clock.advance(151)
    assert not await works(plain)


async def ticket_for(stage, path):
    return (await file(stage, path, "downloadUrl"))["downloadUrl"].partition("=")[2]


async def opened(stage, path):
    return await stage.fleet.files.download(OWNER, await stage.fleet.files.redeem(await ticket_for(stage, path)))


async def test_all_that_the_store_holds_is_not_enough_to_make_a_link(stage, work):
    (work / "a").touch()
    real = await stage.fleet.files.redeem(await ticket_for(stage, "a"))
    wanted = structs.replace(real, path=b"other")
    store = open_store(f"sqlite:///{stage.home}/state.db")
    try:
        stored = await store.all_secrets()
        cipher = Fernet(base64.urlsafe_b64encode(stored["links"]))
        (gateways_key,) = (value for name, value in stored.items() if name != "links")
        for private in (os.urandom(32), *stored.values()):
            forger = Issuer(cipher, Ed25519PrivateKey.from_private_bytes(private))
            assert await stage.fleet.files.redeem(forger.issue(wanted)) is None
            forger.public_key = gateways_key
            assert await stage.fleet.files.redeem(forger.issue(wanted)) is None
        assert await store.all_secrets() == stored
    finally:
        await store.close()


def append(path):
    with path.open("ab") as log:
        log.write(b"more")


def rewrite_the_start(path):
    with path.open("r+b") as file:
        file.write(b"head")
    append(path)


def rewrite_all_but_the_start(path):
    old = path.read_bytes()
    path.write_bytes(old[:10_000] + bytes(len(old)))


def replace_with_a_longer_copy(path):
    path.with_name("new").write_bytes(path.read_bytes() + b"more")
    path.with_name("new").replace(path)


@pytest.mark.parametrize("change", [append, rewrite_the_start, rewrite_all_but_the_start, replace_with_a_longer_copy])
async def test_a_download_goes_on_with_a_longer_file_only_if_it_was_appended_to(stage, work, monkeypatch, change):
    data = random.Random(1).randbytes(4 * SMALLEST_PIECE_BYTES)
    (work / "a").write_bytes(data)
    download, ask, changes = await opened(stage, "a"), commands.ask, [change]

    async def changing_after_the_first_piece(run, questions):
        answers = await ask(run, questions)
        while changes:
            changes.pop()(work / "a")
        return answers

    async def received():
        return b"".join([piece async for piece in download.pieces(0, download.size)])

    monkeypatch.setattr(commands, "ask", changing_after_the_first_piece)
    if change is append:
        assert await received() == data
    else:
        with pytest.raises(ProblemError) as raised:
            await received()
        assert raised.value.problem.code is ProblemCode.CONFLICT


async def test_a_piece_that_is_lost_with_its_connection_is_asked_for_once_more(stage, work, monkeypatch):
    (work / "a").write_text("text")
    download, ask = await opened(stage, "a"), commands.ask
    lost = ProblemError(Problem(ProblemCode.CLUSTER_UNREACHABLE, "The connection was lost."))
    losses = [lost]

    async def losing(run, questions):
        if losses:
            raise losses.pop()
        return await ask(run, questions)

    monkeypatch.setattr(commands, "ask", losing)
    assert [bytes(piece) async for piece in download.pieces(0, 4)] == [b"text"]
    losses += [lost, lost]
    with pytest.raises(ProblemError, match="was lost"):
        await anext(download.pieces(0, 4))


async def test_a_download_fetches_only_one_piece_ahead_of_its_reader(stage, work, monkeypatch):
    (work / "a").touch()
    os.truncate(work / "a", 10 * 2**30)
    download = await opened(stage, "a")
    ask, asked, is_answered = commands.ask, [], asyncio.Event()

    async def noting(run, questions):
        assert run.is_repeatable
        asked.extend((run.is_bulk, each.offset) for each in questions)
        answers = await ask(run, questions)
        if len(asked) > 1:
            is_answered.set()
        return answers

    monkeypatch.setattr(commands, "ask", noting)
    async with aclosing(download.pieces(5, download.size)) as pieces:
        first = await anext(pieces)
        await is_answered.wait()
        await stage.job(1)
        assert asked == [(True, 5), (True, 5 + len(first))]
