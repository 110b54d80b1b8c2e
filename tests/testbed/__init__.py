"""The running testbed, as tests see it."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Testbed:
    __test__ = False

    folder: Path = Path(os.environ.get("TESTBED_DIR", "/var/tmp/testbed"))
    port: int = int(os.environ.get("TESTBED_SSH_PORT", "2222"))

    @property
    def is_up(self):
        return os.access(self.folder / "client_key", os.R_OK) and (self.folder / "sshd.pid").exists()

    @property
    def env(self):
        lines = (self.folder / "env").read_text().splitlines()
        return dict(line.removeprefix("export ").split("=", 1) for line in lines)

    def ssh(self, user="alice"):
        """The table `[clusters.NAME.ssh]`."""
        return {
            "host": "127.0.0.1",
            "port": self.port,
            "user": user,
            "key_file": str(self.folder / "client_key"),
            "known_hosts": str(self.folder / "known_hosts"),
        }

    def run(self, *argv, user="alice", stdin=b"", check=True):
        """Runs a command beside the product, for setting a scene or reading the scheduler's own report."""
        done = subprocess.run(
            ["runuser", "-u", user, "--", *argv],
            input=stdin,
            env={**os.environ, **self.env},
            cwd=Path(f"~{user}").expanduser(),
            capture_output=True,
            timeout=120,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.decode(errors="replace").strip()
