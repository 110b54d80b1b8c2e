import gc
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from adapters.cluster.archive.archive import Archive
from adapters.cluster.archive.settings import ArchiveSettings
from tests import isolation, node
from tests.postgresql_server import find_programs, postgresql_server
from tests.serving import BROWSER_PATIENCE_MS
from tests.testbed import ON_TESTBED, Testbed

CHROMIUM_NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
TESTBED_FIXTURES = {"testbed", "current_slurm", "each_slurm", "pool", "anywhere"}


def pytest_addoption(parser):
    parser.addoption(
        "--require-services",
        action="store_true",
        help="fail, not skip, without the testbed, PostgreSQL, npm or Chromium",
    )


def pytest_itemcollected(item):
    if TESTBED_FIXTURES.intersection(item.fixturenames):
        item.add_marker(ON_TESTBED)


def pytest_runtest_setup(item):
    if item.path.name.startswith("isolated_") and not isolation.is_isolated():
        pytest.fail("This file runs only through the fixture `isolated`. Run the test that names it.", pytrace=False)


def pytest_collection_finish():
    # Walking all that is imported would stop every thread for a quarter of a second, at any point of any test.
    gc.collect()
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(each.longrepr[2].removeprefix("Skipped: ") for each in terminalreporter.stats.get("skipped", []))
    if reasons:
        terminalreporter.section("not run", yellow=True)
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count} skipped: {reason}")


@pytest.fixture(autouse=True)
def _testbed_is_declared(request):
    yield
    if TESTBED_FIXTURES.intersection(request.fixturenames) and not request.node.get_closest_marker(ON_TESTBED.name):
        pytest.fail("This test asks for the testbed while it runs. Mark it with tests.testbed.ON_TESTBED.")


@pytest.fixture(scope="session")
def cannot_run(pytestconfig):
    """Call it with what is missing. That skips a test, except in CI, which must have everything."""
    return pytest.fail if pytestconfig.getoption("--require-services") else pytest.skip


def _running(site, cannot_run):
    bed = Testbed(site)
    if problem := bed.problem():
        cannot_run(
            f"tests against real schedulers and sshd ({problem}). On a Debian 12 machine that you can throw "
            "away: sudo tests/testbed/testbed up; sudo scripts/test"
        )
    return bed


@pytest.fixture(scope="session")
def testbed(cannot_run):
    """Slurm 22.05 and Grid Engine."""
    return _running("stable", cannot_run)


@pytest.fixture(scope="session")
def current_slurm(cannot_run):
    """Slurm 24.11 or later, on four nodes."""
    return _running("current", cannot_run)


@pytest.fixture(scope="session")
def pool(cannot_run):
    """HTCondor 23.9 or later, on one machine."""
    return _running("pool", cannot_run)


@pytest.fixture(scope="session", params=["stable", "current"])
def each_slurm(request):
    return request.getfixturevalue("testbed" if request.param == "stable" else "current_slurm")


@pytest.fixture(scope="session")
def postgresql(cannot_run):
    """One server for all tests. Each takes its own `new_database()`, and leaves the server running."""
    if find_programs() is None:
        cannot_run("tests against PostgreSQL (install its server, such as Debian's package postgresql)")
    with postgresql_server() as server:
        yield server


@pytest.fixture(params=["duckdb", "postgresql"])
def archive_url(request, tmp_path):
    """An empty archive of each engine."""
    if request.param == "duckdb":
        return f"duckdb:///{tmp_path}/archive.duckdb"
    return request.getfixturevalue("postgresql").new_database()


@pytest.fixture
async def open_archive():
    """Call it with a URL and other settings. What it opens is closed after the test."""
    opened = []

    def open_(url, clock=None, *, or_temporary=True, **settings):
        opened.append(Archive(ArchiveSettings(url=url, **settings), clock, or_temporary=or_temporary))
        return opened[-1]

    yield open_
    for each in opened:
        await each.close()


@pytest.fixture
def archive(open_archive, archive_url):
    return open_archive(archive_url)


@pytest.fixture(scope="session")
def node_folder(tmp_path_factory, worker_id):
    """Where Node programs are installed: one folder for all of a run's processes."""
    if isolation.is_isolated():
        return Path(os.environ[isolation.NODE_FOLDER_VARIABLE])
    own = tmp_path_factory.getbasetemp()
    return (own if worker_id == "master" else own.parent) / "node"


@pytest.fixture(scope="session")
def npm(cannot_run, node_folder):
    """Call it with a folder that has a package.json and a lock file. It gives an installed copy, which tests share."""
    if not node.is_present():
        cannot_run(f"tests with JavaScript programs (install npm, and Node.js {node.OLDEST_VERSION} or later)")
    return lambda source: node.install(source, node_folder)


@pytest.fixture
def isolated(cannot_run, node_folder, tmp_path_factory):
    """Call it with a file of tests, and any options for pytest. See tests/isolation.py."""
    if not isolation.can_isolate():
        cannot_run("tests of other people's servers (they need Linux, and the right to run `unshare --net --pid`)")
    return lambda path, *options: isolation.run_isolated(path, options, tmp_path_factory.mktemp("in"), node_folder)


@pytest.fixture(scope="session")
def public_samples():
    """Other sites' output, which is not ours to ship."""
    folder = os.environ.get("HPCQL_PUBLIC_SAMPLES")
    if not folder:
        pytest.skip("tests of other sites' output (HPCQL_PUBLIC_SAMPLES names no folder of it)")
    return Path(folder)


@pytest.fixture
async def browser(cannot_run, tmp_path_factory):
    """Headless Chromium, through Playwright's async API: the sync one keeps an event loop that breaks async tests."""
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=BROWSER_PATIENCE_MS)
    program = next(filter(None, map(shutil.which, (os.environ.get("CHROMIUM", ""), *CHROMIUM_NAMES))), None)
    if program is None:
        cannot_run("tests in a browser (install Chromium, or set CHROMIUM to its path)")
    home = str(tmp_path_factory.mktemp("browser"))
    # By the name portal.test, a page is not on localhost, and so lacks what browsers keep for secure pages.
    hosts = "MAP portal.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    async with async_playwright() as playwright:
        chromium = await playwright.chromium.launch(
            executable_path=program,
            args=["--disable-gpu", "--disable-quic", f"--host-resolver-rules={hosts}"],
            env={**os.environ, "HOME": home, "XDG_CONFIG_HOME": home, "XDG_CACHE_HOME": home},
        )
        yield chromium
        await chromium.close()
