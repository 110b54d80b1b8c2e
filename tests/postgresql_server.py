"""A real PostgreSQL server on a free loopback port."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psycopg

from tests.programs import installed
from tests.servers import Restartable, reserved_port
from tests.serving import wait_for

PASSWORD = "tern-and-gannet"
# Its default order of text is not Python's, as at most sites.
_LOCALE = ("--encoding=UTF8", "--locale=C.UTF-8", "--locale-provider=icu", "--icu-locale=en-US")


def find_programs():
    """The folder with `initdb` and `postgres`, which Debian keeps off the PATH. None if there is none."""
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


class PostgresqlServer(Restartable):
    def __init__(self, folder, port, settings):
        self.port = port
        self.folder = folder
        self.process = None
        self._settings = settings
        self._programs = find_programs()
        self._numbers = count(1)
        self._how = {"cwd": folder, "stdout": subprocess.DEVNULL}
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            (folder / "password").chmod(0o644)
            self._how |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        options = ("--username=hpcql", "--pwfile=password", "--auth=password", "--no-sync", *_LOCALE)
        subprocess.run([self._programs / "initdb", "--pgdata=data", *options], check=True, **self._how)

    def url_of(self, database):
        return f"postgresql://hpcql:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of a new schema. That serves an archive as a database does, and is far quicker to make and delete."""
        name = f"archive_{next(self._numbers)}"
        with psycopg.connect(self.url_of("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url_of('postgres')}?options=-csearch_path%3D{name}"

    def start(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "off",
            **self._settings,
        }
        arguments = [f"--{name}={value}" for name, value in settings.items()]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [self._programs / "postgres", "-D", "data", *arguments], stderr=log, **self._how
            )
        wait_for(self._answers)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            psycopg.connect(self.url_of("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def stop(self):
        """A fast shutdown, which ends the open connections."""
        if self.process:
            self.process.send_signal(signal.SIGINT)
            self.process.wait(60)

    @contextmanager
    def frozen(self):
        """It keeps its connections open, and answers nothing."""
        main, pgrep = self.process.pid, installed("pgrep")
        os.kill(main, signal.SIGSTOP)
        listed = subprocess.run([pgrep, "-P", str(main)], capture_output=True, text=True, check=False).stdout
        children = list(map(int, listed.split()))
        try:
            _signal_each(children, signal.SIGSTOP)
            yield
        finally:
            _signal_each([*children, main], signal.SIGCONT)


def _signal_each(process_ids, number):
    for each in process_ids:
        with suppress(ProcessLookupError):
            os.kill(each, number)


@contextmanager
def postgresql_server(**settings):
    # Not under pytest's folder, which only root may enter.
    with tempfile.TemporaryDirectory(prefix="hpcql-postgresql-") as folder, reserved_port() as port:
        server = PostgresqlServer(Path(folder), port, settings)
        try:
            server.start()
            yield server
        finally:
            server.stop()
