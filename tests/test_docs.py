"""Every query in the manual runs on the demo, and every settings block loads."""

import re
import tomllib
from datetime import UTC, datetime, timedelta

import pytest
from graphql import OperationType, get_operation_ast, parse

from gateway.settings.loading import parse_settings
from tests.serving import ROOT, running

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    return [
        pytest.param(match[1], id=f"{page.relative_to(ROOT)}:{text.count(chr(10), 0, match.start()) + 1}")
        for page in PAGES
        for text in [page.read_text()]
        for match in re.finditer(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    ]


@pytest.fixture(scope="module")
def demo():
    with running("demo") as gateway:
        yield gateway


@pytest.mark.parametrize("query", blocks("graphql"))
def test_a_query_runs_on_the_demo(demo, query):
    if get_operation_ast(parse(query)).operation is OperationType.SUBSCRIPTION:
        with demo.subscribe(query) as results:
            assert "errors" not in next(results)
    else:
        assert "BAD_INPUT" not in str(demo.ask(query))


def report(demo, name):
    """One of the manual's named queries, over the last 60 days."""
    (query,) = (each.values[0] for each in blocks("graphql") if each.values[0].startswith(f"query {name}("))
    return demo.ask(query, {"since": (datetime.now(UTC) - timedelta(days=60)).isoformat()})["jobHistory"]


def test_the_manuals_reports_have_something_to_say_about_the_demo(demo):
    assert any(job["usage"] and job["usage"]["cpuEfficiency"] for job in report(demo, "MyUsage")["nodes"])

    gpus = report(demo, "GpuHours")["totals"]
    assert len({row["keys"][1] for row in gpus if row["keys"][0] == "biology" and row["gpuHours"]}) >= 8

    waste = report(demo, "Waste")
    idle = [job["usage"]["idleCpuHours"] for job in waste["nodes"]]
    assert len(idle) == 10
    assert idle == sorted(idle, reverse=True)
    assert waste["owners"][0]["keys"][0] in ("bio03", "clim02")

    waits = {tuple(row["keys"]): row for row in report(demo, "Waits")["totals"]}
    assert waits["slurm", "debug"]["median"] < waits["slurm", "long"]["median"] < waits["slurm", "long"]["p99"]

    by_grant = report(demo, "ByGrant")
    assert all(job["custom"]["grant"] for job in by_grant["nodes"])
    assert {"gpu", "long", "batch"} <= {row["keys"][1] for row in by_grant["totals"] if row["keys"][0]}


@pytest.mark.parametrize("text", blocks("toml"))
def test_a_settings_block_loads(text, tmp_path):
    parse_settings(tomllib.loads(text), folder=tmp_path)


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "examples" / "README.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    targets = [(page.parent / (file or page.name), anchor) for file, anchor in links]
    assert [file for file, _ in targets if not file.exists()] == []
    assert [(file, anchor) for file, anchor in targets if anchor and anchor not in anchors(file)] == []


def test_the_files_that_the_architecture_names_exist():
    """A table's heading may name the folder that its files are in."""
    missing = []
    for block in (ROOT / "docs" / "architecture.md").read_text().split("\n\n"):
        folder = re.search(r"\| In `(\S+/)` \|", block)
        paths = re.findall(r"`([\w/]+\.py)`", block)
        missing += [path for path in paths if not (ROOT / (folder[1] if folder else "") / path).exists()]
    assert missing == []
