"""Queries and subscriptions by GET."""

import json
import logging
from urllib.parse import urlsplit

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from gateway import create_app
from tests.gateway.hosting import by_cookie, host_of, on_stock_uvicorn
from tests.gateway.scripted import EVENTS, HANGS, MUTATION, VIEWER, error_of, scripted_gateway
from tests.serving import Results, wait_for

TYPENAME = "{ __typename }"
STREAM = "text/event-stream"
BROWSER = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"
PORTAL = "https://portal.example.org"
HOSTED = {
    "server": {"state": "sqlite:///:memory:", "cors_origins": [PORTAL]},
    "clusters": {"here": {"scheduler": "slurm", "bin_dir": "/nonexistent"}},
}


def get(gateway, address, **headers):
    """`address` is the parameters, or the text that follows `?`."""
    named = {**gateway.headers(), **{name.replace("_", "-"): value for name, value in headers.items()}}
    if isinstance(address, str):
        return gateway.http.get(f"/graphql?{address}", headers=named)
    return gateway.http.get("/graphql", params=address, headers=named)


def test_a_query_takes_all_four_parameters_and_no_cache_may_keep_its_answer(scripted):
    address = {
        "query": "mutation Other { __typename } query Named($n: String!) { __type(name: $n) { name } } # é & +",
        "operationName": "Named",
        "variables": '{"n": "Job"}',
        "extensions": '{"any": 1}',
        "unknown": "is ignored",
    }
    response = get(scripted, address)
    assert response.json() == {"data": {"__type": {"name": "Job"}}}
    assert response.headers["cache-control"] == "no-store"
    assert response.headers["x-content-type-options"] == "nosniff"


def test_an_empty_parameter_is_one_left_out(scripted):
    response = get(scripted, {"query": TYPENAME, "variables": "", "operationName": "", "extensions": "null"})
    assert response.json() == {"data": {"__typename": "Query"}}


def test_a_token_counts_only_in_its_header(scripted):
    response = get(scripted, {"query": VIEWER, "access_token": scripted.token()}, authorization="")
    assert (response.status_code, response.headers["cache-control"]) == (401, "no-store")


@pytest.mark.parametrize("accept", ["*/*", "application/graphql-response+json", STREAM])
@pytest.mark.parametrize(
    "address",
    [{"query": MUTATION}, {"query": "query A { __typename } mutation B { __typename }", "operationName": "B"}],
)
def test_a_mutation_is_refused_before_it_begins(scripted, address, accept):
    response = get(scripted, address, accept=accept)
    assert (response.status_code, response.headers["allow"]) == (405, "POST")
    assert "by POST" in error_of(response.json())[1]
    assert scripted.script.mutations_begun == 0


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("query=", "no `query`"),
        ({"extensions": '{"persistedQuery": {"version": 1}}'}, "no persisted queries"),
        ("query={__typename}&query={a}", "`query` twice"),
        ("query=%ff", "UTF-8"),
        ("query={__typename}" + "&a=1" * 100, "over 100 parameters"),
        ({"query": TYPENAME, "variables": "{id: 1}"}, "`variables` is not JSON"),
        ({"query": TYPENAME, "variables": "[]"}, "variables must be"),
        ({"query": TYPENAME, "extensions": "1"}, "extensions must be"),
    ],
)
def test_a_malformed_address_is_told_the_cause(scripted, address, cause):
    response = get(scripted, address)
    code, message = error_of(response.json())
    assert (response.status_code, code) == (400, "BAD_INPUT")
    assert cause in message


def test_the_limits_of_a_post_hold():
    limits = {"max_body_bytes": 1024, "max_json_depth": 4, "max_json_values": 20, "max_depth": 2}
    addresses = {
        "max_body_bytes": {"query": TYPENAME + " " * 1024},
        "max_json_depth": {"query": TYPENAME, "variables": '{"a": [[[[[]]]]]}'},
        "max_json_values": {"query": TYPENAME, "extensions": json.dumps({"a": [0] * 30})},
        "max_depth": {"query": "{ jobs { nodes { cluster { id } } } }"},
        "requests_per_second": {"query": TYPENAME},
    }
    with scripted_gateway(limits={**limits, "requests_per_second": 0.001, "request_burst": 4}) as gateway:
        for key, address in addresses.items():
            code, message = error_of(get(gateway, address).json())
            assert code == "LIMIT_EXCEEDED"
            assert key in message


def test_no_log_line_has_the_token_or_the_variables(caplog):
    caplog.set_level(logging.DEBUG)
    query = "query Named($n: Int) { jobs(first: $n) { totalCount } }"
    with scripted_gateway() as gateway:
        for variables in ('{"n": "hush"}', "{hush", '{"other": "hush"}'):
            get(gateway, {"query": query, "variables": variables})
    lines = [vars(record) for record in caplog.records if not record.name.startswith(("httpx", "httpcore"))]
    assert sum(line["name"] == "gateway.requests" for line in lines) == 3
    assert "hush" not in str(lines)
    assert gateway.token() not in str(lines)


def test_a_browser_gets_the_explorer_whatever_the_address_holds(scripted):
    for address in ("", {"query": TYPENAME}, {"query": MUTATION}):
        assert get(scripted, address, accept=BROWSER).headers["content-type"].startswith("text/html")


def test_head_runs_no_query(scripted):
    response = scripted.http.head("/graphql", params={"query": HANGS}, headers=scripted.headers())
    assert (response.status_code, response.headers["allow"]) == (405, "GET, POST")
    assert scripted.http.head("/graphql").status_code == 200


def test_a_subscription_is_a_stream_and_so_is_its_fault(scripted):
    address = {"query": EVENTS, "variables": json.dumps({"size": 2, "then": "ends"})}
    response = get(scripted, address, accept=STREAM)
    assert response.headers["cache-control"] == "no-store"
    assert list(Results(response)) == [{"data": {"n": 0}}, {"data": {"n": 1}}]
    assert get(scripted, address).status_code == 406
    (fault,) = Results(get(scripted, {"query": "subscription { nothing }"}, accept=STREAM))
    assert "nothing" in error_of(fault)[1]


def test_a_query_stops_when_its_client_hangs_up(scripted):
    target = f"{urlsplit(scripted.url).path}?query={HANGS.replace(' ', '+')}"
    with scripted.raw() as connection:
        connection.sendall(
            f"GET {target} HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {scripted.token()}\r\n\r\n".encode()
        )
        wait_for(lambda: scripted.script.hanging)
    wait_for(lambda: not scripted.script.hanging)


@pytest.fixture(scope="module")
def hosted():
    """A client that has the cookie of a host's own sign-in."""
    with TestClient(create_app(HOSTED, by_cookie), cookies={"user": "alice"}) as client:
        yield client


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"sec-fetch-site": "same-origin"}, 200),
        ({"referer": "http://testserver/jobs"}, 200),
        ({"content-type": "application/json"}, 200),
        ({"authorization": "Bearer of-the-host"}, 200),
        ({"sec-fetch-site": "cross-site", "origin": PORTAL}, 200),
        ({"sec-fetch-site": "cross-site", "origin": "https://other.example.org"}, 403),
        ({"sec-fetch-site": "cross-site", "authorization": "Bearer added-by-a-proxy"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"referer": "http://testserver.example.org/"}, 403),
        ({"content-type": "text/plain; application/json"}, 403),
        ({"authorization": "Basic kept-by-the-browser"}, 403),
        ({}, 403),
    ],
)
def test_a_hosts_cookie_counts_only_where_no_other_sites_page_can_have_sent_it(hosted, headers, status):
    response = hosted.get("/graphql", params={"query": VIEWER}, headers=headers)
    assert (response.status_code, "alice" in response.text) == (status, status == 200)
    assert response.headers.get("access-control-allow-origin") == (PORTAL if PORTAL in headers.values() else None)


async def test_in_a_browser_the_sites_own_page_is_answered_and_another_pages_image_is_not(browser):
    asked = []

    def authenticate(connection):
        asked.append(connection.query_params["by"])
        return by_cookie(connection)

    with on_stock_uvicorn(host_of(create_app(HOSTED, authenticate))) as site, on_stock_uvicorn(Starlette()) as other:
        page, address = await browser.new_page(), f"{site}/site/hpc/graphql?query={VIEWER}&by="
        await page.context.add_cookies([{"name": "user", "value": "alice", "url": site}])
        await page.goto(other)
        image = (
            "address => new Promise(onerror => Object.assign(new Image(), { onerror, src: address })).then(() => {})"
        )
        await page.evaluate(image, f"{address}image")
        await page.goto(site)
        assert "alice" in await page.evaluate(
            "address => fetch(address).then(reply => reply.text())", f"{address}fetch"
        )
        stream = """address => new Promise(resolve => {
            const source = new EventSource(address);
            source.addEventListener("next", event => { source.close(); resolve(event.data); });
        })"""
        assert "alice" in await page.evaluate(stream, f"{address}stream")
        await page.close()
    assert asked == ["fetch", "stream"]
