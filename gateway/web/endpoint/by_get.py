"""What is particular to GET: the operation is in the address, and any page can make a browser send it."""

from http import HTTPStatus
from urllib.parse import parse_qsl

from starlette.requests import HTTPConnection

from gateway.common.refusals import forbidden, malformed, past_limit
from gateway.settings.models import Limits
from gateway.web.endpoint.payload import JSON_PARAMETERS, Parameters, read_json, read_parameters

PARAMETERS = ("query", "operationName", *JSON_PARAMETERS)
MAX_PARAMETERS = 100


def asks_for_operation(connection: HTTPConnection) -> bool:
    """False for a request that wants the explorer. A browser that follows a link accepts HTML, and so runs nothing."""
    if "text/html" in connection.headers.get("accept", ""):
        return False
    return any(name in connection.query_params for name in PARAMETERS)


def check_sender(connection: HTTPConnection, *, has_host_sign_in: bool) -> None:
    """Refuses what another site's `<img>` or `<script>` may have sent: that has cookies, and no `Origin`."""
    headers = connection.headers
    if "origin" in headers:
        return  # It is judged as for a POST.
    if site := headers.get("sec-fetch-site"):
        if site not in ("same-origin", "none"):
            raise forbidden("Another site's page may send a query only with CORS. Add its origin to cors_origins.")
    elif has_host_sign_in and not _is_deliberate(connection):
        raise forbidden(
            "This GET could have come from another site's page. Add `Content-Type: application/json`, or use POST."
        )


def _is_deliberate(connection: HTTPConnection) -> bool:
    """For clients that are no browser, and for plain HTTP, over which a browser sends no `Sec-Fetch-Site`."""
    headers = connection.headers
    own_pages = tuple(f"{scheme}://{headers.get('host', '').lower()}/" for scheme in ("http", "https"))
    # A page can set either header for another site only with CORS, and can hide its `Referer` but not forge it.
    return (
        headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json"
        or headers.get("authorization", "").lower().startswith("bearer ")
        or headers.get("referer", "").lower().startswith(own_pages)
    )


def read_address(query_string: bytes, limits: Limits) -> Parameters:
    if len(query_string) > limits.max_body_bytes:
        what = f"The address is over {limits.max_body_bytes} bytes"
        raise past_limit(HTTPStatus.REQUEST_URI_TOO_LONG, what, "max_body_bytes", "Send less at once")
    try:
        pairs = parse_qsl(query_string.decode(), errors="strict", max_num_fields=MAX_PARAMETERS)
    except UnicodeDecodeError:
        raise malformed("The address is not in UTF-8. Percent-encode each parameter's UTF-8 bytes.") from None
    except ValueError:
        raise malformed(f"The address has over {MAX_PARAMETERS} parameters. Put values in `variables`.") from None
    given: dict[str, object] = {}
    for name, text in pairs:
        if name in given:
            raise malformed(f"The address has `{name}` twice. Give it once.")
        if name in PARAMETERS:
            given[name] = read_json(text.encode(), limits, name) if name in JSON_PARAMETERS else text
    if "query" not in given:
        raise malformed("The address has no `query`. Send its text: the gateway keeps no persisted queries.")
    return read_parameters(given)._replace(may_mutate=False)
