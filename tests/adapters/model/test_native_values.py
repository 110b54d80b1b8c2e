import pytest

from adapters.model.native import NativeField, NativeSpec, Record, ValueType
from adapters.model.native_values import CACHED_RECORD_SIZE, values_reader

FIELDS = (
    NativeField("size", ("size", "old_size"), ValueType.INT, "", int),
    NativeField("ports", "port", ValueType.INT, "", int, repeated=True),
    NativeField("reason", "reason", ValueType.STRING, ""),
    NativeField("command", "command", ValueType.STRING, ""),
)
SPEC = NativeSpec("Job", "", FIELDS, lambda key: key != "command", reason_key="reason", is_fixed_reason=str.isupper)


def record(*entries, restricted=False):
    whole = Record.of("test", entries)
    return Record("test", whole.keys, whole.packed_values, restricted)


@pytest.fixture(params=[False, True])
def read(request):
    return values_reader(SPEC, FIELDS, is_cached=request.param)


@pytest.mark.parametrize(("size", "expected"), [("1", 1), ("", 2), ("large", None), (str(2**31), None)])
def test_a_field_has_the_value_of_its_first_key_that_is_set(read, size, expected):
    assert read(record(("old_size", "2"), ("size", size)))[0] == expected


def test_a_repeated_field_has_each_value_that_can_be_read(read):
    for _ in range(2):
        assert read(record(("port", "2"), ("port", ""), ("port", "x"), ("port", "1")))[1] == [2, 1]
        assert read(record(("port", "x")))[1] is None


def test_what_the_owner_has_read_is_not_given_to_others(read):
    entries = ("reason", "rm failed"), ("command", "rm")
    assert read(record(*entries))[2:] == ["rm failed", "rm"]
    assert read(record(*entries, restricted=True))[2:] == [None, None]
    assert read(record(("reason", "HELD"), restricted=True))[2] == "HELD"


def test_the_same_text_under_other_keys_is_another_record(read):
    assert read(record(("size", "1"))) == [1, None, None, None]
    assert read(record(("command", "1"))) == [None, None, None, "1"]


def test_only_short_records_are_cached():
    read = values_reader(SPEC, FIELDS, is_cached=True)
    short, long = record(("command", "x")), record(("command", "x" * CACHED_RECORD_SIZE))
    assert read(short) is read(short)
    assert read(long) is not read(long)
