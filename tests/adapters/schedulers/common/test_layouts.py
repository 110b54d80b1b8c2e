import json
import re
from pathlib import Path
from random import Random

import pytest

from adapters.schedulers.common import layouts, xml
from adapters.schedulers.common.layouts import MISSES_BEFORE_LEARNING, picking, taking
from adapters.schedulers.gridengine import parse_details
from adapters.schedulers.pbs import parse_queue as pbs

RECORDED = Path(__file__).parents[3] / "recorded"
ODD_TEXTS = (
    *(b"&", b"&amp;", b"&amp;lt;", b"&#10;", b"&#1;", b"&#xe9;", b"&nbsp;", b"<", b">", b'"', b"]]>", b"<a>1</a>"),
    *(b"<!--x-->", b"\n", b"\r", b"\t", b"\0", b"\x01", b"\xff", b" = ", b"\n    k = v", b"\n\t", b""),
    *(each.encode() for each in ("é", "\ufffe", "\ue0000")),
)


def stdout(name):
    return json.loads((RECORDED / name).read_text())["stdout"].encode()


def grid_engine(name, pattern):
    return re.findall(pattern, (RECORDED / "gridengine" / name).read_bytes(), re.DOTALL)[:6]


FORMATS = {
    "torque": (xml._ELEMENTS, re.findall(rb"<Job>.*</Job>", stdout("torque/013-running.json"))),
    "qstat": (xml._ELEMENTS, grid_engine("qstat.xml", rb"<job_list .*?</job_list>")),
    "qstat -j": (parse_details._LAYOUTS, grid_engine("qstat-j.xml", rb"<JB_job_number>.*?\n    </element>")),
    "pbs": (pbs._LAYOUTS, [stdout("pbs/033-running-wide.json").removeprefix(pbs.HEADING).rstrip()]),
}


def entries(flat):
    return flat and list(zip(*flat, strict=True))


def having_seen(record, times=MISSES_BEFORE_LEARNING):
    known = xml.XmlLayouts(xml._with_own_attributes)
    for _ in range(times):
        known.parse(record)
    return known


@pytest.mark.parametrize("name", FORMATS)
def test_a_learnt_layout_reads_what_the_parser_reads_whatever_the_values(name, monkeypatch):
    known, records = FORMATS[name]
    monkeypatch.setattr(known, "_known", {})
    with monkeypatch.context() as patch:
        patch.setattr(layouts, "MISSES_BEFORE_LEARNING", 1)
        for record in records:
            assert entries(known.parse(record)) == entries(known.match(record))
    pick, matched = Random(name), 0
    for _ in range(600):
        record = pick.choice(records)
        at = pick.choice([each.end() for each in re.finditer(rb'>| = |="|\w\b', record)])
        record = record[:at] + pick.choice(ODD_TEXTS) + record[at + pick.randrange(2) :]
        if flat := known.match(record):
            matched += 1
            assert entries(flat) == entries(known.parse(record)), record
    assert matched > 20


def test_a_layout_is_learnt_only_once_it_has_proved_common():
    record = b'<Job s="x"><a>1</a><b u="s">2</b><c/></Job>'
    assert having_seen(record, MISSES_BEFORE_LEARNING - 1).match(record) is None
    other = having_seen(record).match(b'<Job s="y"><a></a><b u="m">3 &lt; 4</b><c/></Job>')
    assert entries(other) == [("a", ""), ("b", "3 < 4"), ("b.u", "m"), ("c", ""), ("Job.s", "y")]


@pytest.mark.parametrize(
    "odd", [b"<c><![CDATA[<d>1</d>]]></c>", b"<!-- <c>1</c> -->", b"<c>1<!---->2</c>", b"<c u='1'/>", b'<c xmlns="n"/>']
)
def test_a_record_whose_values_cannot_all_be_told_from_its_layout_is_left_to_the_parser(odd):
    record = b"<Job><a>1</a><b>2</b>%b</Job>" % odd
    known = having_seen(record)
    assert known.match(record) is None
    assert entries(known.parse(record))[:2] == [("a", "1"), ("b", "2")]


@pytest.mark.parametrize("reference", [b"&#00000000065;", b"&#x000000041;"])
def test_a_reference_with_many_zeros_is_one_character_to_a_layout_as_to_the_parser(reference):
    known, record = having_seen(b"<Job><a>1</a><b>2</b></Job>"), b"<Job><a>%b</a><b>2</b></Job>" % reference
    assert entries(known.match(record)) == entries(known.parse(record)) == [("a", "A"), ("b", "2")]


def test_a_record_that_differs_from_a_layout_only_in_its_names_does_not_fit_it():
    assert having_seen(b"<Job><a>1</a><b>2</b></Job>").match(b"<Job><b>1</b><a>2</a></Job>") is None


def test_text_that_is_no_value_is_searched_only_once():
    text = "<c>" + ">" * 100 + "<d/>"
    assert [each.span() for each in re.finditer(xml._ATTRIBUTE_OR_LEAF, text)] == [(2, 103), (105, 107)]


def test_ever_new_layouts_do_not_fill_the_memory(monkeypatch):
    monkeypatch.setattr(layouts, "MISSES_BEFORE_LEARNING", 1)
    monkeypatch.setattr(layouts, "_MOST_BYTES_LEARNT", 1000)
    known = xml.XmlLayouts(xml._with_own_attributes)
    records = [b"<Job>%b</Job>" % (b"<a>1</a>" * count) for count in range(2, 40)]
    for record in records:
        known.parse(record)
    assert known.match(records[-1])
    assert sum(len(record) for record in records if known.match(record)) <= 1000 + len(records[-1])


def test_picking_gives_the_last_or_the_first_of_a_repeated_key_and_none_for_a_missing_one():
    keys, values = ("a", "b", "a"), ("1", "2", "3", None)
    assert picking(keys, ("a", "c"))(values) == ("3", None)
    assert picking(keys, ("a", "b"), first=True)(values) == ("1", "2")
    assert (taking([1])(values), taking([])(values)) == (("2",), ())
