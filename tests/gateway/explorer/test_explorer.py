import asyncio
import json

import pytest
from playwright.async_api import expect

from gateway.explorer import assets
from gateway.explorer.pages import Explorer
from tests.gateway.hosting import portal
from tests.serving import BROWSER_PATIENCE_MS, running, wait_for

SUBMIT_HELD = r"""mutation {
  submitJob(input: {cluster: "slurm", script: "#!/bin/sh\n", hold: true, tags: ["explorer"]}) { job { id } }
}"""


@pytest.fixture(scope="module")
def demo(cannot_run):
    if not assets.are_built():
        cannot_run("tests of the explorer (its files are not built: install npm, then run scripts/setup)")
    with running("demo") as gateway:
        yield gateway


@pytest.fixture
async def page(browser, demo):
    """Fails the test on any script error, or on anything that the content security policy had to stop."""
    page = await browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(BROWSER_PATIENCE_MS)
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    assert faults == []


def cancel(gateway, job):
    gateway.ask("mutation($id: ID!) { cancelJobs(ids: [$id]) { results { ok } } }", {"id": job})


async def run_tab(page, name):
    await page.get_by_role("tab", name=name).click()
    # GraphiQL 4.1 reads a tab's operation a moment after showing it, and until then would send the last tab's name.
    await page.wait_for_function(
        'name => document.querySelector(".graphiql-query-editor .CodeMirror").CodeMirror.operationName === name',
        arg=name,
    )
    await page.get_by_role("button", name="Execute query").click()


async def result(page, *words):
    """What the result pane holds, once it has these words. The editor draws only the lines in view."""
    shown = await page.wait_for_function(
        """words => {
            const text = document.querySelector(".result-window .CodeMirror").CodeMirror.getValue();
            return [["errors"], words].some(all => all.every(word => text.includes(`"${word}"`))) && text;
        }""",
        arg=words,
    )
    response = json.loads(await shown.json_value())
    assert "errors" not in response
    return response["data"]


async def test_the_printed_link_opens_an_explorer_whose_every_example_runs(page, demo):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    await page.goto(f"{demo.base_url}/#token={demo.token()}")
    await expect(page.get_by_role("tab")).to_contain_text(
        [
            "MyJobs",
            "WhyIsItWaiting",
            "UniformAndNative",
            "Submit",
            "Pipeline",
            "Follow",
            "HoursByProject",
            "UsageReport",
        ]
    )
    assert page.url == demo.url

    await run_tab(page, "MyJobs")
    assert (await result(page, "totalCount"))["jobs"]["nodes"]
    await run_tab(page, "WhyIsItWaiting")
    assert any(job["reason"] for job in (await result(page, "explanation"))["jobs"]["nodes"])
    await run_tab(page, "UniformAndNative")
    assert all(len(job["native"]) == 6 for job in (await result(page, "native"))["jobs"]["nodes"])
    await run_tab(page, "HoursByProject")
    assert len({row["keys"][1] for row in (await result(page, "totals"))["jobHistory"]["totals"]}) >= 4
    await run_tab(page, "UsageReport")
    assert (await result(page, "mostWasteful"))["jobHistory"]["mostWasteful"][0]["usage"]["idleCpuHours"] > 0

    await run_tab(page, "Pipeline")
    pipeline = (await result(page, "submitJobs"))["submitJobs"]
    assert [each["status"] for each in pipeline] == ["ACCEPTED"] * 2
    for each in reversed(pipeline):
        cancel(demo, each["job"]["id"])
    await run_tab(page, "Submit")
    submitted = (await result(page, "submitJob"))["submitJob"]
    assert submitted["status"] == "ACCEPTED"
    cancel(demo, submitted["job"]["id"])
    # The late end of one of those would take the pane from the held job below.
    unfinished = '{ jobs(filter: {tags: ["explorer"]}, maxAgeSeconds: 0) { totalCount } }'
    await asyncio.to_thread(wait_for, lambda: not demo.ask(unfinished)["jobs"]["totalCount"])
    await run_tab(page, "Follow")
    await result(page, "jobEvents")
    # A held job, because the pane shows only the newest event.
    held = demo.ask(SUBMIT_HELD)["submitJob"]["job"]["id"]
    await result(page, held, "HELD")
    cancel(demo, held)
    assert (await result(page, held, "FINISHED"))["jobEvents"]["job"]["outcome"] == "CANCELLED"

    await page.get_by_role("button", name="Show GraphiQL Explorer").click()
    await expect(page.locator(".graphiql-explorer-root")).to_contain_text("jobEvents")
    await page.get_by_role("button", name="Show Documentation Explorer").click()
    await page.get_by_role("link", name="Query", exact=True).first.click()
    await expect(page.locator(".graphiql-doc-explorer")).to_contain_text("lookupJobs")

    assert all(url.startswith(demo.base_url) and demo.token() not in url for url in requested)
    assert demo.token() not in await page.evaluate("JSON.stringify(localStorage)")


async def test_follow_stops_when_its_comment_says_and_tells_of_a_lost_connection_in_words(page, demo):
    async def follow():
        await run_tab(page, "Follow")
        await asyncio.to_thread(wait_for, lambda: gateway.metric("hpcql_subscriptions") == 1)
        await result(page, "SYNCED")

    pane = page.locator(".result-window")
    with running("demo", "--jobs", "10") as gateway:
        await page.goto(f"{gateway.url}#token={gateway.token()}")
        await follow()
        await page.get_by_role("tab", name="MyJobs").click()
        await asyncio.to_thread(wait_for, lambda: gateway.metric("hpcql_subscriptions") == 0)
        await follow()
    await expect(pane).to_contain_text("The subscription has stopped. The gateway is stopping. Run it again")
    await page.get_by_role("button", name="Execute query").click()
    await expect(pane).to_contain_text("The connection to the gateway was lost, or could not be made.")


async def test_without_a_link_a_token_is_asked_for_and_kept_until_signing_out(page, demo):
    async def sign_in(token):
        await page.get_by_label("Token").fill(token)
        await page.get_by_role("button", name="Sign in").click()

    await page.goto(demo.url)
    await sign_in("wrong")
    await expect(page.get_by_role("alert")).to_contain_text("token")
    await sign_in(f" Bearer {demo.token()} ")
    await expect(page.get_by_role("tab", name="MyJobs")).to_be_visible()
    await page.reload()
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()


async def test_under_a_hosts_prefix_its_cookie_signs_in_queries_and_subscriptions(page):
    with portal() as site:
        await page.goto(site.base_url)
        await expect(page.get_by_role("alert")).to_contain_text("You are not signed in.")
        await page.context.add_cookies(site.browser_cookies)
        await page.reload()
        await run_tab(page, "UniformAndNative")
        assert (await result(page, "native"))["jobs"]["nodes"]
        await expect(page.get_by_role("button", name="Sign out")).to_have_count(0)
        await run_tab(page, "Follow")
        await result(page, "jobEvents")
        await result(page, site.ask(SUBMIT_HELD)["submitJob"]["job"]["id"], "HELD")
        assert page.url == site.url


async def test_without_its_files_the_page_takes_the_same_bytes_from_the_cdn_and_no_others(
    page, demo, monkeypatch, tmp_path, caplog
):
    files = {f"{assets.CDN}/{path}": (assets.FOLDER / path).read_bytes() for path in assets.ASSETS}
    monkeypatch.setattr(assets, "FOLDER", tmp_path)
    fallback = Explorer(has_host_sign_in=False).page()
    assert "from a CDN" in caplog.text

    async def gateway(route):
        if route.request.method == "GET":
            await route.fulfill(body=fallback.body, headers=dict(fallback.headers))
        else:
            await route.fallback()

    async def cdn(route):
        kind = "text/css" if route.request.url.endswith(".css") else "text/javascript"
        await route.fulfill(body=files[route.request.url], content_type=kind)

    await page.route(demo.url, gateway)
    await page.route(f"{assets.CDN}/**", cdn)
    await page.goto(f"{demo.url}#token={demo.token()}")
    await expect(page.get_by_role("tab", name="MyJobs")).to_be_visible()

    files[next(url for url in files if "graphql-ws" in url)] += b";"
    await page.reload()
    await expect(page.get_by_role("alert")).to_contain_text("scripts did not load")


def test_the_page_runs_only_the_gateways_scripts_and_cannot_be_framed(demo):
    policy = demo.http.get("/graphql", headers={"accept": "text/html"}).headers["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'", "connect-src 'self'", "frame-ancestors 'none'"} <= set(
        policy.split("; ")
    )
