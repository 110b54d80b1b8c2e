"""A real redis-server on a free loopback port."""

import subprocess
from contextlib import contextmanager

import redis

from tests.programs import installed
from tests.servers import Restartable, reserved_port
from tests.serving import wait_for


class RedisServer(Restartable):
    def __init__(self, folder, port):
        self.port = port
        self.folder = folder
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, retry=None)

    def start(self):
        options = {"bind": "127.0.0.1", "port": self.port, "dir": self.folder, "appendonly": "yes", "save": ""}
        arguments = [word for name, value in options.items() for word in (f"--{name}", str(value))]
        self.process = subprocess.Popen(["redis-server", *arguments], stdout=subprocess.DEVNULL)
        wait_for(self._answers)

    def _answers(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False

    def stop(self):
        self.process.terminate()
        self.process.wait(30)


@contextmanager
def redis_server(folder):
    installed("redis-server")
    with reserved_port() as port:
        server = RedisServer(folder, port)
        server.start()
        try:
            yield server
        finally:
            server.stop()
