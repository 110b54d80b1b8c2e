"""Checks the names that go on qsub's and qalter's command lines."""

import re

from adapters.model.problem import bad_input

_LONGEST_NAME = 200
_KEYWORDS = ("NONE", "ALL", "TEMPLATE")
# A space or a letter that is not ASCII makes qmaster 8.1.9 drop the request with no word of why.
_NOT_IN_A_NAME = re.compile(r"[^!-~]|[/:@\\*?]")
_NOT_IN_A_WORD = re.compile(r"[^!-~]|[,=]")


def job_name(text: str, field: str) -> str:
    """At most 200 characters, so that the output file's name fits in 255."""
    if text[:1].isdigit():
        raise bad_input(field, "A Grid Engine job's name cannot start with a digit. Put a letter first.")
    if len(text) > _LONGEST_NAME:
        raise bad_input(field, f"A Grid Engine job's name has at most {_LONGEST_NAME} characters. Shorten it.")
    return account_name(text, field)


def account_name(text: str, field: str) -> str:
    if _NOT_IN_A_NAME.search(text) or not text:
        raise bad_input(
            field, "Grid Engine takes only ASCII here, with no space and none of / : @ \\ * ?. Use _ for them."
        )
    if text.upper() in _KEYWORDS:
        raise bad_input(field, "NONE, ALL and TEMPLATE are keywords in Grid Engine. Choose another word.")
    return text


def one_word(text: str, field: str) -> str:
    """For a value in a list, where a comma would start another."""
    if _NOT_IN_A_WORD.search(text) or text.startswith("-") or not text:
        raise bad_input(field, "Grid Engine takes one ASCII word here, with no space, comma, = or leading -.")
    return text


def queue_list(text: str, field: str) -> str:
    return ",".join(one_word(name, field) for name in text.split(","))
