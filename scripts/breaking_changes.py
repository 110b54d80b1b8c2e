"""Fails if schema/schema.graphql would break a client of any release with the same major version.

A release is a commit that sets a final version (no `.dev0`) in pyproject.toml, or that is listed there under
`released-commits`. Its schema is read from git's history, so regenerating today's cannot move the baseline, and a
clone needs no tags.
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


def releases(listed: list[str]) -> Iterator[tuple[Version, str]]:
    """Each release's version and schema: those with a final version, newest first, and then the listed ones."""
    new_versions = git("log", "--format=%H", "-G^version *=", "--", "pyproject.toml").split()
    history = git("rev-list", "HEAD").split()
    # A copy of the tree that was committed afresh has had only one version, and none of the listed commits.
    if len(new_versions) > 1 and (unknown := set(listed) - set(history)):
        sys.exit(f"released-commits has {min(unknown)}, which is not in this history. Give a commit's whole hash.")
    for commit in (*new_versions, *(each for each in listed if each in history)):
        version = version_in(git("show", f"{commit}:pyproject.toml"))
        if (commit in listed or not version.is_prerelease) and git("ls-tree", commit, SDL):
            yield version, git("show", f"{commit}:{SDL}")


def main() -> int:
    if git("rev-parse", "--is-shallow-repository").strip() == "true":
        print("This clone is shallow, so its releases cannot be found. Run: git fetch --unshallow")
        return 1
    pyproject = Path("pyproject.toml").read_text("utf-8")
    major = version_in(pyproject).major
    listed = tomllib.loads(pyproject).get("tool", {}).get("hpcql", {}).get("released-commits", [])
    schema = build_schema(Path(SDL).read_text("utf-8"))
    changes = {
        version: find_breaking_changes(build_schema(released), schema)
        for version, released in releases(listed)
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
