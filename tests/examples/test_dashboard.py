"""examples/dashboard, built and served by its own command, and driven in Chromium."""

import asyncio
import csv
import json
import os
import re
import signal
import subprocess
from pathlib import Path
from urllib.parse import urljoin

import httpx
import pytest
from playwright.async_api import expect
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from gateway.demo import demo_clusters
from tests.controller import closed_port
from tests.examples.conftest import DASHBOARD, started
from tests.gateway.hosting import portal
from tests.servers import reserved_port
from tests.serving import BROWSER_PATIENCE_MS, LOGIN, PATIENCE_SECONDS, ROOT, Client, serving, wait_for

# Two processes would install and build in the one folder at once.
pytestmark = pytest.mark.xdist_group("dashboard")

ACTIVE_ROWS = '[aria-label="Active jobs"] [data-job]'
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
async def page(browser):
    page = await browser.new_page(locale="en-US")
    page.set_default_timeout(BROWSER_PATIENCE_MS)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    yield page
    assert faults == []


@pytest.fixture(scope="module")
def api(launched):
    address, token = launched.link.split("#token=")
    client = Client(f"{address}graphql", {LOGIN: token})
    yield client
    client.http.close()


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def alert(scope, text):
    """On a busy machine, the banner about a gateway that is slow to answer may come and go beside it."""
    return scope.get_by_role("alert").filter(has_text=text)


def row(page, job_id):
    return page.locator(f'{ACTIVE_ROWS}[data-job="{job_id}"]')


async def expect_rows(page, ids):
    await page.wait_for_function(
        "ids => [...document.querySelectorAll(ids.rows)].map(row => row.dataset.job).join() === ids.text",
        arg={"rows": ACTIVE_ROWS, "text": ",".join(ids)},
    )


async def filled_form(page, name, script="#!/bin/sh\ntrue", queue=None):
    await button(page, "Submit a job").click()
    form = page.get_by_role("dialog")
    await form.get_by_role("combobox", name="Queue").select_option(queue or "")
    await form.get_by_label("Name", exact=True).fill(name)
    await form.get_by_label("Time limit").fill("5")
    await form.get_by_label("Script").fill(script)
    return form


async def opened_id(page, notice=r"Submitted (\S+)\."):
    """The job that the notice names, once its page has taken the form's place."""
    await expect(page.get_by_role("dialog")).to_have_count(0)
    await expect(page.get_by_role("status")).to_have_text(re.compile(notice))
    job_id = re.match(notice, await page.get_by_role("status").inner_text())[1]
    await expect(page.get_by_role("heading", level=1)).to_contain_text(job_id)
    return job_id


def submitted(api, names, **more):
    inputs = [{"cluster": "slurm", "script": "#!/bin/sh\ntrue", "name": name, **more} for name in names]
    query = "mutation ($inputs: [SubmitJobInput!]!) { submitJobs(inputs: $inputs) { job { id } } }"
    return [answer["job"]["id"] for answer in api.ask(query, {"inputs": inputs})["submitJobs"]]


def named(api, *names):
    query = """query ($names: [String!]) {
        jobs(filter: {names: $names}, maxAgeSeconds: 0) { nodes { id name timeLimitSeconds memoryBytes state } } }"""
    return api.ask(query, {"names": names})["jobs"]["nodes"]


async def downloaded(page, control):
    async with page.expect_download() as download:
        await control.click()
    return await asyncio.to_thread(Path(await (await download.value).path()).read_text, "utf-8-sig")


async def intercept_submits(page, handle):
    async def route_it(route):
        await (handle(route) if route.request.post_data_json["operationName"] == "Submit" else route.fallback())

    await page.unroute_all(behavior="ignoreErrors")
    await page.route("**/graphql", route_it)


async def lose_reply(route):
    await route.fetch(timeout=BROWSER_PATIENCE_MS)
    await route.abort()


async def test_the_gateway_filters_sorts_and_pages_and_changes_arrive_live(launched, api, page):
    names = [f"paged-{number * 7 % 23:02}" for number in range(23)]
    ids = [job_id for _, job_id in sorted(zip(names, submitted(api, names, queue="paused"), strict=True))]
    sent = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: sent.append(json.loads(frame))))

    await page.goto(launched.link)
    await expect(page.locator(ACTIVE_ROWS)).to_have_count(20)
    await expect(page.get_by_role("meter", name="CPUs in use")).to_have_count(5)
    assert "token" not in page.url

    await page.get_by_label("Search").fill("PAGED-")
    await button(page, "Name").click()
    await expect_rows(page, ids[:20])
    await expect(page.get_by_label("Jobs by state")).to_have_text("Queued 23")
    await expect(row(page, ids[0])).to_contain_text("Its partition is down")
    await button(page, "Next").click()
    await expect_rows(page, ids[20:])
    await expect(page.get_by_label("Pages")).to_contain_text("21\N{EN DASH}23 of 23")
    await expect(button(page, "Next")).to_be_disabled()
    await expect(button(page, "Next")).to_be_focused()
    await page.reload()
    await expect_rows(page, ids[20:])
    await expect(page.get_by_label("Search")).to_have_value("PAGED-")
    await button(page, "Name").click()
    await expect_rows(page, ids[::-1][:20])
    await expect(page.get_by_role("columnheader", name="Name").first).to_have_attribute("aria-sort", "descending")

    # With every query left unanswered, only the subscription can bring the change.
    list_waits, changed = asyncio.Event(), asyncio.Event()

    async def stall(route):
        if route.request.post_data_json["operationName"] == "Jobs":
            list_waits.set()
        await changed.wait()
        await route.fallback()

    await page.route("**/graphql", stall)
    await asyncio.wait_for(list_waits.wait(), PATIENCE_SECONDS)
    api.ask(f'mutation {{ holdJobs(ids: ["{ids[-1]}"]) {{ results {{ ok }} }} }}')
    await expect(row(page, ids[-1]).locator(".state")).to_have_text("Held")
    followed = [frame["payload"]["variables"]["ids"] for frame in sent if frame["type"] == "subscribe"]
    assert max(map(len, followed)) == 20
    changed.set()

    await page.get_by_label("State", exact=True).select_option("HELD")
    await expect_rows(page, ids[-1:])
    await page.get_by_role("combobox", name="Cluster").select_option("lsf")
    await expect(page.get_by_label("Pages")).to_contain_text("No jobs")


async def test_actions_keep_the_focus_and_cancelling_a_pages_only_row_turns_back(launched, api, page):
    *others, last = submitted(api, [f"turned-{number:02}" for number in range(21)], queue="paused")
    questions = []

    async def agree(dialog):
        questions.append(dialog.message)
        await dialog.accept()

    page.on("dialog", agree)
    await page.goto(launched.link.replace("#", "?search=turned-&sort=NAME&direction=ASC&offset=20#"))
    await expect_rows(page, [last])
    job = row(page, last)
    for action, state, offered in [("Hold", "Held", ["Release", "Cancel"]), ("Release", "Queued", ["Hold", "Cancel"])]:
        await button(job, f"{action} {last}").press("Enter")
        await expect(job.locator(".state")).to_have_text(state)
        await expect(job.locator(".action")).to_have_text(offered)
        await expect(job).to_be_focused()
    await button(job, f"Cancel {last}").press("Enter")
    await expect_rows(page, others)
    await expect(page.get_by_label("Pages")).to_contain_text("1\N{EN DASH}20 of 20")
    await expect(page.get_by_label("Jobs by state")).to_have_text("Queued 20")
    await expect(page.get_by_role("table", name="Active jobs")).to_be_focused()
    assert questions == [f"Cancel {last}? That cannot be undone."]


async def test_an_ended_job_is_found_read_whole_and_run_again_by_plain_http_from_elsewhere(launched, page, tmp_path):
    await page.goto(launched.link.replace("127.0.0.1", "portal.test"))
    assert await page.evaluate("typeof crypto.randomUUID") == "undefined"
    go = tmp_path / "go"
    script = f"#!/bin/sh\nseq 200000\necho '{MARKUP}'\nuntil [ -e {go} ]; do sleep 0.1; done\necho the end\nexit 3"
    await button(await filled_form(page, MARKUP, script), "Submit").click()
    job_id = await opened_id(page)
    text = page.get_by_role("region", name="Output").locator("pre")
    await expect(text).to_contain_text(f"200000\n{MARKUP}")
    assert len(await text.inner_text()) < 9000

    await page.get_by_role("link", name="Active jobs").click()
    await page.get_by_label("Search").fill(MARKUP)
    await expect_rows(page, [job_id])
    await expect(row(page, job_id).locator(".name")).to_have_text(MARKUP)
    go.touch()
    await expect(page.get_by_label("Pages")).to_contain_text("No jobs")
    await page.get_by_role("table", name="Ended jobs").get_by_role("link", name=job_id).click()
    await page.reload()

    await expect(page.get_by_role("heading", level=1)).to_have_text(f"{MARKUP} {job_id} Failed")
    await expect(page.get_by_role("region", name="Job", exact=True)).to_contain_text("exited with code 3")
    await expect(text).to_contain_text("the end")
    await button(page, "Start").click()
    await expect(text).to_have_text(re.compile(r"^1\n2\n3\n"))
    whole = "".join(f"{number}\n" for number in range(1, 200_001)) + f"{MARKUP}\nthe end\n"
    assert await downloaded(page, button(page, "Save it all")) == whole
    await expect(page.get_by_role("region", name="Steps")).to_contain_text("exit code 3")
    await expect(page.get_by_role("region", name="Script")).to_contain_text("seq 200000")
    await expect(page.get_by_role("region", name="What the scheduler says")).to_contain_text(MARKUP)
    await expect(page.locator("img")).to_have_count(0)

    await button(page, "Run again").click()
    await expect(page.get_by_role("status")).to_contain_text("Submitted")
    assert await opened_id(page) != job_id
    await expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)


async def test_a_jobs_files_are_browsed_and_downloaded_and_an_unknown_job_is_said_to_be(launched, api, page):
    files = [{"path": "results/table.txt", "text": "1 2 3\n"}]
    (job_id,) = submitted(api, ["browsed"], queue="paused", workDir="browsed", createWorkDir=True, files=files)
    await page.goto(launched.link.replace("#", f"?job={job_id}#"))
    await button(page, "results/").click()
    assert await downloaded(page, button(page, "table.txt")) == "1 2 3\n"
    await button(page, "Up from results").click()
    await expect(button(page, "results/")).to_be_visible()
    await page.goto(urljoin(launched.link, "?job=slurm:1"))
    await expect(alert(page, "There is no job slurm:1.")).to_be_visible()


async def test_a_mangled_address_is_mended_and_back_and_forward_keep_the_filters(launched, api, page):
    (job_id,) = submitted(api, ["mangled"], queue="paused")
    mangled = "search=mangled&sort=odd&offset=99999999999&outcome=FAILED&state=odd"
    await page.goto(launched.link.replace("#", f"?{mangled}#"))
    await expect(alert(page, "'odd' does not exist in 'JobState'")).to_be_visible()
    state = page.get_by_label("State", exact=True)
    await expect(state).to_have_value("odd")
    await state.select_option("")
    await page.get_by_role("link", name=job_id).click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text(job_id)
    await page.go_back()
    await expect_rows(page, [job_id])
    await expect(page.get_by_label("Search")).to_have_value("mangled")
    await page.go_forward()
    await expect(page.get_by_role("heading", level=1)).to_contain_text(job_id)


async def test_it_recovers_from_a_close_after_which_its_library_gives_up(launched, page):
    sockets = []

    async def fail_once(socket):
        sockets.append(socket)
        if len(sockets) == 1:
            await socket.close(code=1011)
        else:
            socket.connect_to_server()

    await page.route_web_socket("**/graphql", fail_once)
    await page.goto(launched.link)
    await asyncio.to_thread(wait_for, lambda: len(sockets) > 1)
    await expect(page.locator(ACTIVE_ROWS).first).to_be_visible()
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_the_form_keeps_what_was_typed_shows_a_limit_before_it_sends_and_tells_each_refusal(launched, api, page):
    sent = []
    await intercept_submits(page, lambda route: sent.append(route) or route.fallback())
    await page.goto(launched.link)
    form = await filled_form(page, "kept", queue="debug")
    await expect(form.get_by_role("combobox", name="Queue")).not_to_contain_text("retired")
    minutes = form.get_by_label("Time limit")
    await minutes.fill("120")
    await form.get_by_label("Memory").fill("0.5")
    await form.get_by_label("Folder").fill("no/such/folder")
    await form.get_by_label("Hold").check()
    await form.get_by_label("Cluster").select_option("pbs")
    await page.keyboard.press("Escape")
    await expect(button(page, "Submit a job")).to_be_focused()
    await page.keyboard.press("Enter")
    await form.get_by_label("Cluster").select_option("slurm")

    await expect(minutes).to_have_accessible_description("At most 30 here.")
    await expect(minutes).to_have_attribute("aria-invalid", "true")
    await button(form, "Submit").click()
    await expect(minutes).to_be_focused()
    await minutes.fill("30")
    await button(form, "Submit").click()
    await expect(alert(form, "Not submitted.")).to_be_visible()
    await expect(form.get_by_label("Folder")).to_have_attribute("aria-invalid", "true")
    assert len(sent) == 1
    await form.get_by_label("Folder").clear()
    unknown = {"authorization": "Bearer unknown"}
    await intercept_submits(page, lambda route: route.continue_(headers=route.request.headers | unknown))
    await button(form, "Submit").click()
    await expect(alert(form, re.compile(r"^Not submitted\. .*token"))).to_be_visible()
    await intercept_submits(page, lambda route: route.fallback())
    await button(form, "Submit").click()
    job = {"id": await opened_id(page), "name": "kept", "timeLimitSeconds": 1800, "memoryBytes": 2**29, "state": "HELD"}
    wait_for(lambda: named(api, "kept") == [job])


@pytest.mark.parametrize("arrived", [True, False], ids=["its reply is lost", "it never arrives"])
async def test_a_submit_with_no_reply_makes_one_job_though_the_page_is_reloaded_and_the_form_edited(
    launched, api, page, arrived
):
    name = f"lost-{arrived}"
    await intercept_submits(page, lose_reply if arrived else lambda route: route.abort())
    await page.goto(launched.link)
    form = await filled_form(page, name, queue="paused")
    await button(form, "Submit").click()
    await expect(alert(form, "There may be a job.")).to_be_visible()
    await intercept_submits(page, lambda route: route.fallback())
    await page.reload()
    await button(page, "Submit a job").click()
    await expect(alert(form, "There may be a job.")).to_be_visible()
    await form.get_by_label("Name", exact=True).fill(f"{name}-edited")
    if arrived:
        # The gateway refuses this before it looks at the key.
        await form.get_by_label("Time limit").fill("0")
    await button(form, "Submit").click()
    job_id = await opened_id(page, r"Your earlier try had made (\S+)\." if arrived else r"Submitted (\S+)\.")
    made = [(job["id"], job["name"]) for job in named(api, name, f"{name}-edited")]
    assert made == [(job_id, name if arrived else f"{name}-edited")]


async def test_the_default_queues_limit_holds_for_any_account_and_is_never_rounded_up(launched, page):
    def target(queue, account, gibibytes):
        limits = {"maxMemoryPerNodeBytes": int(gibibytes * 2**30)}
        is_default = (queue, account) == ("small", "ours")
        return {"queue": {"name": queue}, "account": account, "qos": None, "isDefault": is_default, "limits": limits}

    async def with_targets(route):
        if route.request.post_data_json["operationName"] != "SubmitChoices":
            return await route.fallback()
        targets = [target("small", "ours", 1), target("small", "theirs", 1.999), target("large", "theirs", 64)]
        return await route.fulfill(json={"data": {"cluster": {"id": "slurm", "submitTargets": targets}}})

    await page.route("**/graphql", with_targets)
    await page.goto(launched.link)
    form = await filled_form(page, "unsent")
    for place, choice, most in [("Queue", "", 1), ("Account", "theirs", 1.99), ("Queue", "large", 64)]:
        await form.get_by_role("combobox", name=place).select_option(choice)
        await expect(form.get_by_label("Memory")).to_have_accessible_description(f"At most {most} here.")


async def test_history_is_charted_and_exported_with_text_as_text_and_every_page_fits(launched, api, page):
    names = ["=1+1 spreadsheet", '@spreadsheet, "quoted"', "spreadsheet \N{SNOWMAN}", f"{'long' * 40}spreadsheet"]
    ids = submitted(api, names, queue="paused")

    async def expect_to_fit(*parts):
        for width in (390, 800, 1280):
            await page.set_viewport_size({"width": width, "height": 800})
            for part in parts:
                await expect(part).to_be_visible()
            await page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")

    # The demo goes on making up jobs, some of them ours, which would soon push these off the first page.
    await page.goto(launched.link.replace("#", "?mine=1&search=spreadsheet#"))
    await expect_to_fit(row(page, ids[-1]).locator(".state"), button(page, f"Cancel {ids[-1]}"))
    await page.get_by_role("link", name=ids[-1]).click()
    await expect_to_fit(button(page, f"Cancel {ids[-1]}"), page.get_by_role("region", name="Script").locator("pre"))
    api.ask("mutation ($ids: [ID!]!) { cancelJobs(ids: $ids) { results { ok } } }", {"ids": ids})

    await page.goto(urljoin(launched.link, "?page=history&cluster=slurm"))
    await expect(page.locator(".panels")).to_have_attribute("aria-busy", "false")
    await expect(page.get_by_label("Totals")).not_to_contain_text("lack")
    await expect(page.locator("canvas")).to_contain_text([re.compile(r"physics: (\w+ \d+ \S+(; )?){5}"), "physics"])
    wasteful = page.get_by_role("table", name="The most wasteful jobs").locator("td:last-child")
    await expect(wasteful).to_have_count(10)
    hours = [float(text.replace(",", "")) for text in await wasteful.all_inner_texts()]
    assert hours == sorted(hours, reverse=True)
    await expect_to_fit(button(page, "Export as CSV"))

    await page.get_by_label("Search").fill("spreadsheet")
    await expect(page.get_by_label("Pages")).to_contain_text("1\N{EN DASH}4 of 4")
    rows = csv.DictReader((await downloaded(page, button(page, "Export as CSV"))).splitlines())
    assert {each["id"]: each["name"] for each in rows} == dict(
        zip(ids, [f"'{names[0]}", f"'{names[1]}", *names[2:]], strict=True)
    )


@pytest.mark.usefixtures("launched")
async def test_a_gateway_that_is_down_or_frozen_is_said_to_be_and_the_page_recovers(page, tmp_path):
    token, rows = "a-token-that-outlasts-a-restart", page.locator(ACTIVE_ROWS)
    outage, alerts = alert(page, "The gateway cannot be reached."), page.get_by_role("alert")
    with demo_clusters(20) as settings, reserved_port() as port:
        address = {"HPCQL_URL": f"http://127.0.0.1:{port}/graphql"}
        with started(["node_modules/.bin/vite", "preview"], tmp_path, address) as site:
            await page.goto(f"{site.link}#token={token}")
            await expect(outage).to_be_visible()
            await expect(page.get_by_label("Token")).to_have_count(0)
            slurm = {"clusters": {"slurm": settings["clusters"]["slurm"]}}
            with serving(slurm, None, port=port, env={"HPCQL_TOKEN": token}) as gateway:
                await expect(rows.first).to_be_visible()
                await expect(alerts).to_have_count(0)
                gateway.process.send_signal(signal.SIGSTOP)
                try:
                    await expect(outage).to_contain_text("What you see may be out of date.")
                finally:
                    gateway.process.send_signal(signal.SIGCONT)
                await expect(alerts).to_have_count(0)


@pytest.mark.usefixtures("launched")
async def test_with_ssh_it_serves_that_host_and_not_the_demo(page, tmp_path):
    with closed_port() as port:
        command = ["node", "serve.js", "--ssh", f"mine=127.0.0.1:{port}"]
        with started(command, tmp_path, {"BROWSER": "none"}) as site:
            await page.goto(site.link)
            await expect(alert(page, "Jobs of mine are missing.")).to_be_visible()


@pytest.mark.usefixtures("launched")
async def test_a_cluster_that_is_down_or_keeps_no_history_is_a_banner_over_the_others_jobs(page, tmp_path):
    down = tmp_path / "down"
    down.touch()
    with demo_clusters(20) as settings:
        slurm, lsf = settings["clusters"]["slurm"], settings["clusters"]["lsf"]
        squeue = tmp_path / "squeue"
        squeue.write_text(
            f'#!/bin/sh\n[ -e {down} ] && echo out of order >&2 && exit 1\nexec {slurm["bin_dir"]}/squeue "$@"\n'
        )
        squeue.chmod(0o755)
        scontrol = tmp_path / "scontrol"
        scontrol.write_text(f'#!/bin/sh\n{slurm["bin_dir"]}/scontrol "$@" | sed s,storage/slurmdbd,storage/none,\n')
        scontrol.chmod(0o755)
        clusters = {"slurm": {**slurm, "commands": {"squeue": squeue, "scontrol": scontrol}}, "lsf": lsf}
        preview = ["node_modules/.bin/vite", "preview"]
        with (
            serving({"clusters": clusters}, None) as gateway,
            started(preview, tmp_path, {"HPCQL_URL": gateway.url}) as site,
        ):
            await page.goto(site.link)
            await expect(page.get_by_role("alert")).to_contain_text("Sign in.")
            await page.get_by_label("Token").fill(gateway.token())
            await button(page, "Sign in").click()

            await expect(alert(page, f"Jobs of {slurm['title']} are missing.")).to_contain_text("out of order")
            await expect(page.locator(f'{ACTIVE_ROWS}[data-job^="lsf:"]').first).to_be_visible()
            await expect(page.locator(f'{ACTIVE_ROWS}[data-job^="slurm:"]')).to_have_count(0)

            down.unlink()
            await expect(page.locator(f'{ACTIVE_ROWS}[data-job^="slurm:"]').first).to_be_visible()
            await expect(page.get_by_role("alert")).to_have_count(0)

            await page.get_by_role("combobox", name="Cluster").select_option("slurm")
            await expect(page.get_by_role("main")).to_contain_text("This cluster keeps no history")
            await page.get_by_role("link", name="See the whole history").click()
            await expect(alert(page, "This cluster keeps no history")).to_be_visible()
            await expect(page.get_by_label("Totals").locator("strong")).to_have_text(["\N{EN DASH}"] * 4)


@pytest.mark.usefixtures("launched")
async def test_a_host_serves_it_beside_a_mounted_gateway_with_its_own_sign_in(page, tmp_path):
    with portal(Mount("/jobs", StaticFiles(directory=tmp_path, html=True))) as site:
        build = ["node_modules/.bin/vite", "build", "--outDir", tmp_path]
        await asyncio.to_thread(subprocess.check_call, build, cwd=DASHBOARD, env={**os.environ, "HPCQL_URL": site.url})
        await page.context.add_cookies(site.browser_cookies)
        async with page.expect_websocket() as opened:
            await page.goto(urljoin(site.url, "/jobs/"))
        socket = await opened.value
        assert socket.url == site.websocket_url
        await expect(page.locator('[data-job^="slurm:"]').first).to_be_visible()


@pytest.mark.usefixtures("launched")
def test_the_cache_settings_do_what_apollos_defaults_do_not():
    script = Path(__file__).with_name("cache.js").read_text()
    found = json.loads(
        subprocess.check_output(["node", "--input-type=module", "-e", script], cwd=DASHBOARD, timeout=90)
    )
    assert found == {
        "ours": {"native": True, "reason": True, "array": True, "fragments": True},
        "default": {"native": False, "reason": False, "array": False, "fragments": False},
    }


def test_the_cookbook_shows_the_dashboards_own_cache_settings():
    assert f"```ts\n{(DASHBOARD / 'src' / 'cache.ts').read_text()}```" in (ROOT / "docs" / "cookbook.md").read_text()


def test_the_page_has_no_code_for_any_one_scheduler():
    sources = [path for path in (DASHBOARD / "src").iterdir() if path.is_file()]
    assert len(sources) > 5
    assert [
        path.name for path in sources if re.search(r"slurm|grid.?engine|pbs|torque|lsf", path.read_text(), re.I)
    ] == []


def test_the_lock_file_names_no_registry():
    packages = json.loads((DASHBOARD / "package-lock.json").read_text())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []


def test_the_browser_is_opened_with_a_link_that_signs_in_once(launched):
    opened = launched.folder / "opened"
    link = wait_for(lambda: opened.exists() and opened.read_text().strip())
    token = launched.link.partition("#token=")[2]
    assert token not in link
    first, second = (httpx.get(link, trust_env=False).headers.get("location") for _ in range(2))
    assert (first, second) == (f"/#token={token}", None)


def test_ctrl_c_stops_the_page_and_the_demo(launched):
    """The last test of this file, since the others share what it stops."""
    assert list(launched.folder.glob("hpcql-demo-*"))
    os.killpg(launched.process.pid, signal.SIGINT)
    assert launched.process.wait(60) == 0
    assert not list(launched.folder.glob("hpcql-demo-*"))
    with pytest.raises(httpx.ConnectError):
        httpx.get(launched.link, trust_env=False)
