"""Reads the settings file."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gateway.common.errors import StartupError
from gateway.settings.messages import describe
from gateway.settings.models import Settings

MAX_FILE_CHARACTERS = 4 << 20
MISTAKES_SHOWN = 20


def load_settings(file: Path) -> Settings:
    text = _read(file)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise StartupError(f"{file}: this is not valid TOML: {error}. {_syntax_remedy(error, text)}") from None
    except (RecursionError, ValueError):
        raise StartupError(f"{file}: a value is too long or too deeply nested for a setting. Remove it.") from None
    return parse_settings(document, folder=file.absolute().parent, source=str(file))


def parse_settings(document: Mapping[str, Any], *, folder: Path | None = None, source: str = "settings") -> Settings:
    """Checks a mapping of settings. Relative paths start at `folder`, and each line of an error with `source`."""
    try:
        return Settings.model_validate(document, context={"folder": folder or Path.cwd()})
    except ValidationError as error:
        mistakes = describe(error, document)
    if len(mistakes) > MISTAKES_SHOWN:
        mistakes[MISTAKES_SHOWN:] = [f"and {len(mistakes) - MISTAKES_SHOWN} more."]
    raise StartupError("\n".join(f"{source}: {mistake}" for mistake in mistakes))


def _read(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise StartupError(f"{file}: {error.strerror}. Name a settings file that you can read.") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise StartupError(f"{file}: this is not UTF-8 text, as TOML must be. Save it with the encoding UTF-8.")
    if len(text) > MAX_FILE_CHARACTERS:
        raise StartupError(f"{file}: this is over {MAX_FILE_CHARACTERS >> 20} MiB. Name a settings file.")
    return text


def _syntax_remedy(error: tomllib.TOMLDecodeError, text: str) -> str:
    place = re.search(r"line (\d+), column (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    column = int(place[2]) - 1 if place else 0
    character = line[column : column + 1]
    if character and not (character.isascii() and character.isprintable()):
        name = unicodedata.name(character, "control character").lower()
        return f"There is a {name} (U+{ord(character):04X}) there: remove it, or type a plain one."
    if line.lstrip().startswith("```"):
        return "Remove the ``` lines that came with the copied text."
    if "\\" in line:
        return "Put a value that has backslashes in 'single quotes'."
    if re.search("twice|overwrite", str(error)):
        return "Each table and each key may appear only once."
    return 'Write each line as key = "text", key = 5, key = true or [table].'
