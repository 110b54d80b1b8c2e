import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import installed

SCRIPT = Path(__file__).parents[2] / "scripts" / "breaking_changes.py"


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "schema").mkdir()
    git(tmp_path, "init")
    return tmp_path


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    subprocess.run([installed("git"), *identity, *arguments], cwd=folder, check=True, capture_output=True)


def commit(folder, version, *fields):
    (folder / "pyproject.toml").write_text(f'[project]\nversion = "{version}"\n')
    (folder / "schema" / "schema.graphql").write_text(f"type Query {{ {' '.join(f'{each}: Int' for each in fields)} }}")
    git(folder, "add", ".")
    git(folder, "commit", "-m", version)


def check(folder):
    return subprocess.run([sys.executable, SCRIPT], cwd=folder, capture_output=True, text=True)


def test_a_field_may_go_only_before_its_release_or_with_a_new_major_version(repository):
    commit(repository, "0.1.0.dev0", "kept", "draft")
    commit(repository, "0.1.0", "kept", "released")
    commit(repository, "0.2.0.dev0", "kept", "released", "added")
    assert check(repository).returncode == 0

    # Neither committing the new schema nor calling it a release moves the baseline.
    for version in ("0.2.0.dev0", "0.2.0"):
        commit(repository, version, "kept", f"only_in_{version.replace('.', '_')}")
        done = check(repository)
        assert done.returncode == 1
        assert "Query.released was removed" in done.stdout

    commit(repository, "1.0.0.dev0", "kept")
    assert check(repository).returncode == 0


def test_a_listed_commit_counts_as_released_whatever_its_version(repository):
    def check_with(listed):
        text = f'[project]\nversion = "0.2.0"\n[tool.hpcql]\nreleased-commits = ["{listed}"]\n'
        (repository / "pyproject.toml").write_text(text)
        return check(repository)

    commit(repository, "0.1.2.dev0", "kept", "given_out")
    given_out = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=repository, text=True).strip()
    commit(repository, "0.2.0", "kept")
    assert check(repository).returncode == 0
    listed, mistyped = check_with(given_out), check_with(given_out[:7])
    assert (listed.returncode, mistyped.returncode) == (1, 1)
    assert "Query.given_out was removed" in listed.stdout
    assert "not in this history" in mistyped.stderr


def test_a_shallow_clone_does_not_pass_for_lack_of_history(repository):
    commit(repository, "0.1.0", "kept", "released")
    commit(repository, "0.2.0.dev0", "kept")
    git(repository, "clone", "--depth=1", repository.as_uri(), "shallow")
    done = check(repository / "shallow")
    assert done.returncode == 1
    assert "--unshallow" in done.stdout
