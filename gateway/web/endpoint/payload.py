"""Reads a client's JSON, within limits."""

import codecs
from array import array
from http import HTTPStatus
from itertools import accumulate
from typing import Any, NamedTuple

import orjson

from gateway.common.refusals import malformed, past_limit
from gateway.settings.models import Limits

JSON_PARAMETERS = ("variables", "extensions")

# An opening bracket becomes the signed byte 1 and a closing one -1, so that their running sum is the depth.
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class Parameters(NamedTuple):
    query: str
    operation_name: str | None
    variables: dict[str, Any] | None
    may_mutate: bool = True


def read_json(text: bytes, limits: Limits, parameter: str | None = None) -> Any:
    """Reads a whole request, or else one `parameter` of an address."""
    if len(text) > limits.max_json_values or text.count(b"{") + text.count(b"[") > limits.max_json_depth:
        _check_shape(text, limits)
    try:
        # Windows tools start a UTF-8 file with a byte order mark, which RFC 8259 lets a reader skip.
        return orjson.loads(text.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        if parameter:
            raise malformed(f"`{parameter}` is not JSON: {error}. Send an object, percent-encoded.") from None
        raise malformed(f'The request is not JSON in UTF-8: {error}. Send {{"query": "..."}}.') from None


def _check_shape(text: bytes, limits: Limits) -> None:
    """Checks the depth and size before parsing: a few megabytes of `[],` become a hundred as Python objects."""
    most = limits.max_json_values
    # A value has at most two strings, with its key: past that many, the rest need not be looked at.
    pieces = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * most + 1)
    outside_strings = b"".join(pieces[::2])
    steps = outside_strings.translate(_STEPS, _ALL_BUT_BRACKETS)
    if max(accumulate(array("b", steps[: 2 * most])), default=0) > limits.max_json_depth:
        what = f"The request's JSON nests over {limits.max_json_depth} deep"
        raise past_limit(HTTPStatus.BAD_REQUEST, what, "max_json_depth", "Flatten it")
    if len(pieces) > 4 * most + 1 or outside_strings.count(b",") + steps.count(1) > most:
        what = f"The request's JSON has over {most} values"
        raise past_limit(HTTPStatus.BAD_REQUEST, what, "max_json_values", "Split it into several requests")


def read_parameters(payload: object) -> Parameters:
    if isinstance(payload, list):
        raise malformed("A list of operations is not supported. Send one at a time, or join them with aliases.")
    if not isinstance(payload, dict) or not isinstance(query := payload.get("query"), str):
        raise malformed('The request has no query. Send an object with it as text, as in {"query": "{ __typename }"}.')
    name, variables = payload.get("operationName"), payload.get("variables")
    if name is not None and not isinstance(name, str):
        raise malformed("operationName must be text or null.")
    for key in JSON_PARAMETERS:
        if (value := payload.get(key)) is not None and not isinstance(value, dict):
            raise malformed(f"{key} must be a JSON object or null, and not text that holds one.")
    return Parameters(query, name or None, variables)
