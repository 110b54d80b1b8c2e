"""Runs `hpcql check` as a process, and reads what it printed."""

import re
import subprocess
from dataclasses import dataclass, field

from tests.serving import HPCQL, ROOT, as_toml, child_environment


@dataclass
class Step:
    name: str
    verdict: str
    text: str


@dataclass
class Checked:
    exit_code: int
    stdout: str
    stderr: str
    sections: dict = field(default_factory=dict)

    def __post_init__(self):
        for block in self.stdout.split("\n\n"):
            title, _, body = block.partition("\n")
            found = re.findall(r"^  (\w+) +(\S.{11})(.*(?:\n {19}.*)*)", body, re.MULTILINE)
            self.sections[title.removeprefix("Cluster ")] = [Step(b.strip(), a, c) for a, b, c in found]

    def step(self, section, name):
        return [step for step in self.sections[section] if step.name == name][-1]

    def names(self, section, verdict):
        return [step.name for step in self.sections[section] if step.verdict == verdict]


def start(folder, settings, *arguments):
    """`settings` is a dict shaped like the file, or None."""
    if settings is not None:
        (folder / "hpcql.toml").write_text(as_toml(settings))
        arguments = ("--config", folder / "hpcql.toml", *arguments)
    return subprocess.Popen(
        [*HPCQL, "check", *map(str, arguments)],
        cwd=ROOT,
        env=child_environment({"XDG_STATE_HOME": str(folder / "state"), "FORCE_COLOR": ""}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=150)
    finally:
        process.kill()
    print(stdout, stderr)
    return Checked(process.returncode, stdout, stderr)


def check(folder, settings, *arguments):
    return finish(start(folder, settings, *arguments))
