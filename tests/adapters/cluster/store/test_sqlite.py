import sqlite3
from contextlib import closing

import pytest

from adapters.cluster.store import open_store
from adapters.model.problem import ProblemError
from tests.stage import staged


def run(file, script):
    with closing(sqlite3.connect(file)) as db:
        db.executescript(script)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("PRAGMA user_version = 99", "newer hpcql"),
        ("CREATE TABLE recipes (name)", "another program's"),
        (None, "is damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_left_as_it_is(tmp_path, script, cause):
    file = tmp_path / "state.db"
    run(file, script) if script else file.write_bytes(b"not a database" * 100)
    before = file.read_bytes()
    with pytest.raises(ProblemError, match=f"{file}.*{cause}"):
        open_store(f"sqlite:///{file}")
    assert file.read_bytes() == before


async def test_a_full_disk_refuses_submissions_and_loses_nothing(tmp_path):
    async with staged(tmp_path) as stage:
        await stage.submit(idempotencyKey="k")
        db = stage.fleet._store._db
        db.execute("PRAGMA max_page_count = 1")
        refused = await stage.submit(tags=[f"{at:0255}" for at in range(50)])
        assert (refused["status"], refused["problem"]["code"]) == ("NOT_SUBMITTED", "STATE_UNAVAILABLE")
        assert "disk is full" in refused["problem"]["message"]
        assert (await stage.submit(idempotencyKey="k"))["replayed"]
        assert stage.submit_count == 1
