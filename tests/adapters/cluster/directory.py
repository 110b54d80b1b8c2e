"""Stand-ins for `id` and `getent`, so that a test can have any users and groups, and a directory service that fails."""

import os
from contextlib import contextmanager

_ID = """#!/bin/sh
cd "$(dirname "$0")"
while [ -e hung ]; do sleep 0.1; done
[ -e down ] && exit 4
[ -e "user.$3" ] || exit 1
read -r uid name gids <"user.$3"
case $1 in -u) echo "$3" >>asked; echo "$uid" ;; -un) echo "$name" ;; -G) echo "$gids" ;; esac
"""
_GETENT = """#!/bin/sh
cd "$(dirname "$0")"
cat "group.$2" 2>/dev/null || exit 2
"""
GIDS = {"physics": 2001, "guests": 2002, "domain users": 2003, "users": 2004}


class Directory:
    def __init__(self, home):
        self._folder = home / "directory"
        self._folder.mkdir()
        self.env = {"PATH": f"{self._folder}:{os.environ['PATH']}"}
        for name, text in (("id", _ID), ("getent", _GETENT)):
            self._write(name, text).chmod(0o755)
        for group, gid in GIDS.items():
            self._write(f"group.{group}", f"{group}:x:{gid}:someone,else\n")

    def _write(self, name, text):
        """By a rename, since a look-up may be reading it."""
        (self._folder / "new").write_text(text)
        return (self._folder / "new").rename(self._folder / name)

    def put(self, user, *groups, uid=1500, name=None):
        self._write(f"user.{user}", f"{uid} {name or user} {uid} {' '.join(str(GIDS[each]) for each in groups)}\n")

    def fail(self):
        (self._folder / "down").touch()

    @contextmanager
    def hung(self):
        (self._folder / "hung").touch()
        try:
            yield
        finally:
            (self._folder / "hung").unlink()

    def recover(self):
        (self._folder / "down").unlink()

    @property
    def asked(self):
        return (self._folder / "asked").read_text().split() if (self._folder / "asked").exists() else []
