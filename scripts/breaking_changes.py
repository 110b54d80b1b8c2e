"""Fails if schema/schema.graphql would break a client of any release with the same major version.

A release is a commit that sets a final version (no `.dev0`) in pyproject.toml. Its schema is read from git's history,
so no file in the working tree can move the baseline, and a clone needs no tags.
"""

import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from graphql import build_schema, find_breaking_changes
from packaging.version import Version

SDL = "schema/schema.graphql"


def git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def version_in(pyproject: str) -> Version:
    return Version(tomllib.loads(pyproject)["project"]["version"])


def releases() -> Iterator[tuple[Version, str]]:
    """Each release's version and schema, newest first."""
    for commit in git("log", "--format=%H", "-G^version *=", "--", "pyproject.toml").split():
        version = version_in(git("show", f"{commit}:pyproject.toml"))
        if not version.is_prerelease and git("ls-tree", commit, SDL):
            yield version, git("show", f"{commit}:{SDL}")


def main() -> int:
    if git("rev-parse", "--is-shallow-repository").strip() == "true":
        print("This clone is shallow, so its releases cannot be found. Run: git fetch --unshallow")
        return 1
    major = version_in(Path("pyproject.toml").read_text("utf-8")).major
    schema = build_schema(Path(SDL).read_text("utf-8"))
    changes = {
        version: find_breaking_changes(build_schema(released), schema)
        for version, released in releases()
        if version.major >= major
    }
    if not changes:
        print(f"No {major}.x version has been released, so there is no schema to compare with.")
    for version, found in changes.items():
        print(f"Breaking changes against {version}: {len(found)}", *(each.description for each in found), sep="\n  ")
    if any(changes.values()):
        print("Keep the old names and deprecate them, or raise the major version in pyproject.toml.")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
