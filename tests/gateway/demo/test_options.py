import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.demo.options import OptionError, directive_words, parse_options

KNOWN = {"--output -o": 1, "-f": 0, "-x": 0, "-pe": 2}


@pytest.mark.parametrize("line", ["-f -x -o a", "-fxoa", "-fx --output=a", "-fxo a", "-f -x --output a"])
def test_getopt_takes_each_spelling_of_the_same_options(line):
    assert parse_options(line.split(), KNOWN, getopt=True).given == [("-f", ""), ("-x", ""), ("--output", "a")]


def test_a_word_option_takes_as_many_values_as_it_is_declared_with():
    options = parse_options(["-pe", "smp", "4", "script", "-f"], KNOWN)
    assert (options.given, options.operands) == ([("-pe", "smp 4")], ["script", "-f"])


def test_mixed_options_may_follow_operands():
    options = parse_options(["12", "-f", "13"], KNOWN, mixed=True)
    assert ("-f" in options, options.operands) == (True, ["12", "13"])


@pytest.mark.parametrize(("line", "option", "lacks_value"), [("-fx", "-fx", False), ("-pe smp", "-pe", True)])
def test_a_bad_option_is_named(line, option, lacks_value):
    with pytest.raises(OptionError) as raised:
        parse_options(line.split(), KNOWN)
    assert (raised.value.option, raised.value.lacks_value) == (option, lacks_value)


def test_the_command_line_wins_over_directives():
    directives = parse_options(directive_words(b"#!/bin/sh\n#X -o 'a b' -f # why\n", "#X"), KNOWN)
    options = parse_options(["-o", "c"], KNOWN).over(directives)
    assert (options.get("--output"), options.all("--output"), "-f" in options) == ("c", ["a b", "c"], True)


def test_directives_end_at_the_first_command_unless_they_count_anywhere():
    script = b"#X -f\n\n# note\ntrue\n#X -x\n"
    assert directive_words(script, "#X") == ["-f"]
    assert directive_words(script, "#X", anywhere=True) == ["-f", "-x"]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\n")))
def test_any_quoted_value_comes_through_a_directive(value):
    words = directive_words(f"#X -o {shlex.quote(value)}\n".encode(), "#X")
    assert parse_options(words, KNOWN, getopt=True).get("--output") == value
