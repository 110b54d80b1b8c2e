"""One of Open OnDemand's cluster files, which remembers the keys that were read from it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

MAX_FILE_BYTES = 256 << 10
FALSE_WORDS = ("false", "no", "off")
"""How YAML 1.1 spells false. A Document leaves them as text."""

_SERVERS = "cluster.data.servers"
# Where the v1 format, which knew only Torque, keeps the values of these v2 keys (ood_core 0.31, clusters.rb).
_V1_KEYS = {
    "metadata.title": "title",
    "login.host": f"{_SERVERS}.login.data.host",
    **{f"job.{key}": f"{_SERVERS}.resource_mgr.data.{key}" for key in ("host", "lib", "bin")},
}


class UnreadableError(Exception):
    pass


class _TextLoader(yaml.SafeLoader):
    """Keeps scalars as text: a cluster named `010` or `no` is neither 8 nor false."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


class Document:
    def __init__(self, file: Path) -> None:
        self._root = _load(file)
        self._version = next((version for version in ("v2", "v1") if self._root.get(version)), "")
        if self._root and not self._version:
            raise UnreadableError('it has nothing under a top-level "v2:", where Open OnDemand looks for a cluster')
        self._read: set[tuple[str, ...]] = set()

    @property
    def is_v1(self) -> bool:
        return self._version == "v1"

    @property
    def adapter(self) -> str | None:
        if self.is_v1:
            return "torque" if self.text("job.host") else None
        return self.text("job.adapter")

    def text(self, key: str) -> str | None:
        """The value of a dotted key below `v2`. None if it is missing or blank."""
        value = self._take(key)
        if value is not None and not isinstance(value, str):
            raise UnreadableError(f"{key} must be one value, not a list or a mapping")
        return (value or "").strip() or None

    def paths(self, key: str) -> dict[str, str]:
        value = self._take(key) or {}
        if not isinstance(value, dict) or not all(isinstance(each, str | None) for each in value.values()):
            raise UnreadableError(f'{key} must be a mapping, with lines such as "sbatch: /usr/local/bin/sbatch"')
        return {str(name): path.strip() for name, path in value.items() if path and path.strip()}

    def mappings(self, key: str) -> list[dict[Any, Any]]:
        value = self._take(key) or []
        if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
            raise UnreadableError(f'{key} must be a list of mappings, each of which starts with "- "')
        return value

    def unread(self) -> list[str]:
        """The dotted keys that hold something and were not asked for. A wholly unread section is named once."""
        return [".".join(map(_quoted, path)).removeprefix("v2.") for path in self._unread(self._root, ())]

    def _take(self, key: str) -> Any:
        if self.is_v1:
            key = _V1_KEYS.get(key, key)
        path = (self._version, *key.split("."))
        self._read.add(path)
        value: Any = self._root
        for depth, step in enumerate(path):
            if not value:
                return None
            if not isinstance(value, dict):
                raise UnreadableError(f'{".".join(path[:depth])} must be a mapping, with "key: value" on each line')
            value = value.get(step)
        return value

    def _unread(self, mapping: dict[Any, Any], above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        for key, value in mapping.items():
            path = (*above, str(key))
            if not value or path in self._read:
                continue
            if any(read[: len(path)] == path for read in self._read):
                yield from self._unread(value, path)
            else:
                yield path


def _quoted(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key)


def _load(file: Path) -> dict[Any, Any]:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UnreadableError(f"it is over {MAX_FILE_BYTES >> 10} KiB, which is too large for a cluster file")
        root = yaml.load(content, _TextLoader)
    except OSError as error:
        raise UnreadableError(f"{error.strerror}. Run this as a user who can read it") from None
    except yaml.reader.ReaderError:
        raise UnreadableError("it is not UTF-8 text, or has control characters. Save it as plain UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = ". It has no-break spaces: replace them with plain ones" if "\xa0".encode() in content else ""
        raise UnreadableError(f"it is not valid YAML{line}: {error.problem}{hint}") from None
    except (RecursionError, ValueError, KeyError, AttributeError):
        # PyYAML raises the last three for a value that does not fit its explicit tag, such as `!!int x`.
        raise UnreadableError("it is nested too deeply, or has a value that does not fit its !!tag") from None
    if not isinstance(root, dict | None):
        raise UnreadableError('it is not a mapping that starts with "v2:", as a cluster file is')
    return root or {}
