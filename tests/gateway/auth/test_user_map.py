import csv
import io
import random

import pytest

from gateway.auth import user_map
from gateway.auth.user_map import read_user_map
from gateway.common.errors import StartupError
from tests.gateway.auth.signing_in import map_file

URL, DN = "http://cilogon.org/serverA/users/1#a", "/DC=org/O=Example, Inc./CN=Ada Lovelace"


def read(folder, text, fold_case=False):
    return read_user_map(map_file(folder, text), fold_case=fold_case)


@pytest.mark.parametrize(
    "text",
    [
        f'{URL} bob\n"{DN}" ada\n',
        f'\ufeff# Who is who\r\n\r\n  {URL}   bob  # since May, "for now\r\n"{DN}"\tada',
        f'{URL} bob\r"{DN}" ada\r',
        f'Identity,Unix user,\n{URL},bob,\n"{DN}",ada,\n,,\n',
        f'"sub";"user"\n"{URL}";"bob"\n"{DN}";"ada"\n',
        f"identity\tuser\n{URL}\tbob\n{DN}\tada\t\n",
        f"identity;user\n{URL};bob\n{DN};ada\n",
        f'user,subject\nbob,{URL}\nada,"{DN}"\n',
        f'{URL},\tbob\n"{DN}", ada\n{URL} bob\n',
    ],
)
def test_a_map_is_read_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == {URL: "bob", DN: "ada"}


def test_quotes_and_backslashes_are_kept(tmp_path):
    text = '"CN=A \\"B\\" C" a\n"CN=D ""E""" d\nAD\\ada AD\\ada\no\'neil@example.org oneil\nx@example.org user'
    assert list(read(tmp_path, text).items()) == [
        ('CN=A "B" C', "a"),
        ('CN=D "E"', "d"),
        ("AD\\ada", "AD\\ada"),
        ("o'neil@example.org", "oneil"),
        ("x@example.org", "user"),
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("/CN=Ada Lovelace ada", "3 fields"),
        ('"/CN=Ada Lovelace" ada,lovelace', "Give one user"),
        ("ada@example.org = ada", "3 fields"),
        ('"/CN=Ada Lovelace"', "stands alone"),
        ("ada@example.org,", "stands alone"),
        ('"/CN=Ada Lovelace ada', "quote is not closed"),
        ("\u201cada@example.org\u201d ada", "not a plain one"),
        ("'ada@example.org' ada", "not a plain one"),
        ("ada@example.org\u200b ada", "zero width space"),
        ('"/CN=Ada Lovelace" .pool', "not the name of a Unix user"),
        ("bob@example.org robert", "line 1 gives 'bob@example.org' another user, bob"),
        ("zoe\u0308@example.org zoe", "NFC"),
        ("identity,user", "Start a title with #"),
        ('" ' * 5000, "over 2,000 characters"),
    ],
)
def test_an_unclear_line_is_named_with_its_fault(tmp_path, line, words):
    with pytest.raises(StartupError, match=r"users\.map, line 3: ") as error:
        read(tmp_path, f"bob@example.org bob\n\n{line}\n")
    assert words in str(error.value)


def test_identities_that_differ_by_case_clash_only_when_case_is_folded(tmp_path):
    text = "Ada@example.org ada\nada@example.org Ada2\n"
    assert len(read(tmp_path, text)) == 2
    with pytest.raises(StartupError, match="line 2: line 1 gives"):
        read(tmp_path, text, fold_case=True)


def test_an_empty_map_lets_nobody_in_and_is_warned_of(tmp_path, caplog):
    assert read(tmp_path, "identity,user\n") == {}
    assert "names nobody" in caplog.text


def test_a_file_that_is_no_map_is_refused_in_a_few_lines(tmp_path, monkeypatch):
    with pytest.raises(StartupError, match="encoding UTF-8"):
        read(tmp_path, "ada@example.org ada".encode("utf-16"))
    with pytest.raises(StartupError, match="No such file"):
        read_user_map(tmp_path / "missing", fold_case=False)
    with pytest.raises(StartupError) as error:
        read(tmp_path, "alone\n" * 1000)
    assert len(str(error.value).splitlines()) == user_map.MISTAKES_SHOWN
    monkeypatch.setattr(user_map, "MAX_FILE_CHARACTERS", 1 << 20)
    with pytest.raises(StartupError, match="over 1 MiB"):
        read(tmp_path, "\n" * (1 + (1 << 20)))


def test_whatever_a_spreadsheet_quotes_is_read_back(tmp_path):
    pick, letters = random.Random(1), 'aZ ,;#=@:é"'
    users = {f"/{''.join(pick.choices(letters, k=12))}{n}": f"user{n}" for n in range(300)}
    for delimiter in ",;\t ":
        csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(users.items())
        assert read(tmp_path, text.getvalue()) == users
