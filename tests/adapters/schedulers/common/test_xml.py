import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.model.problem import ProblemCode, ProblemError
from adapters.schedulers.common.xml import ElementStream, flatten, parse


def stream(data, piece=7):
    taken, rejected = [], []
    elements = ElementStream("Job", lambda flat: taken.append(list(zip(*flat, strict=True))), rejected.append)
    for at in range(0, len(data), piece):
        elements.feed(data[at : at + piece])
    elements.close()
    return taken, rejected, elements


def test_nested_and_repeated_tags_and_attributes_get_dotted_keys():
    (root,) = parse(b'<Job><a>1</a><b><c unit="s">2</c><c>3</c></b><d/></Job>')
    assert flatten(root) == [("a", "1"), ("b.c", "2"), ("b.c.unit", "s"), ("b.c", "3"), ("d", "")]


@pytest.mark.parametrize(
    ("data", "tags"),
    [
        (b"", []),
        (b"\n", []),
        (b'<?xml version="1.0"?>\n<A/>\n<?xml version="1.0"?>\n<B/>\n', ["A", "B"]),
        (b"\xef\xbb\xbf<?xml version='1.0'?>\r\n<A>\r\n</A>\r\n", ["A"]),
        (b"<unknown_jobs><><ST_name>1</ST_name></></unknown_jobs>", ["unknown_jobs"]),
    ],
)
def test_a_reply_may_hold_any_number_of_documents(data, tags):
    assert [root.tag for root in parse(data)] == tags


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (b"caf\xe9", "caf\ufffd"),
        (b"caf\xc3\xa9\x01\x1b", "café\ufffd\ufffd"),
        (b"a & b &lt; &nbsp;", "a & b < &nbsp;"),
        (b"&#1;&#xD800;&#9999999;&#233;", "\ufffd\ufffd\ufffdé"),
        (b"]]>", "]]>"),
    ],
)
def test_what_xml_forbids_is_mended_and_the_rest_kept(written, read):
    assert stream(b"<Job><a>%b</a></Job><Job><a>&amp;</a></Job>" % written, 999)[0] == [[("a", read)], [("a", "&")]]


def test_an_entity_is_never_resolved(tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("hunter2")
    data = f'<!DOCTYPE Data [<!ENTITY e SYSTEM "file://{secret}">]><Data><Job><a>&e;</a></Job></Data>'.encode()
    assert stream(data)[0] == [[("a", "&e;")]]
    with pytest.raises(ProblemError):
        parse(data)


@pytest.mark.parametrize("piece", [1, 7, 10_000])
def test_a_broken_element_is_rejected_alone(piece):
    data = b"<Data><Job><a>1</a></Job><Job><a>2</Job><Job><a>3</a><Job><Job_Id>4</Job_Id></Job><Job><a>"
    taken, rejected, elements = stream(data, piece)
    assert taken == [[("a", "1")], [("Job_Id", "4")]]
    assert rejected == [b"<Job><a>2</Job>", b"<Job><a>3</a>", b"<Job><a>"]
    assert not elements.ends_with("Data")


def test_elements_are_handed_over_before_the_reply_ends():
    taken = []
    elements = ElementStream("Job", taken.append, taken.append)
    elements.feed(b"<Data><Job><a>1</a></Job><Job>")
    assert len(taken) == 1
    elements.feed(b"</Job></Data>\n")
    assert elements.ends_with("Data")
    assert elements.head.startswith(b"<Data>")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([b"<Job>", b"</Job>", b"<a>", b"</a>", b"&", b"<!--", b"<?", b"<x:y/>"]) | st.binary()))
def test_any_bytes_give_elements_or_our_own_error(pieces):
    data = b"".join(pieces)
    taken, rejected, _ = stream(data)
    assert len(taken) + len(rejected) >= data.count(b"<Job>")
    try:
        parse(data)
    except ProblemError as error:
        assert error.problem.code is ProblemCode.UNREADABLE_OUTPUT
