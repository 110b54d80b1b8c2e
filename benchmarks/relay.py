"""A slow link on loopback: a relay that delays and paces the bytes of TCP connections. It is a process of its own."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from queue import SimpleQueue

ROUND_TRIP_SECONDS = 0.05
BITS_A_SECOND = 20e6
PIECE_BYTES = 8192
"""A piece is handed on when its last byte is due, which at this size is 3 ms after its first."""


class _Wire:
    """One direction of the link, which all connections share."""

    def __init__(self):
        self._free_at = 0
        self._lock = threading.Lock()

    def due_at(self, size):
        with self._lock:
            self._free_at = max(self._free_at, time.monotonic()) + size * 8 / BITS_A_SECOND
            return self._free_at + ROUND_TRIP_SECONDS / 2


def _in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _carry(source, target, wire):
    under_way = SimpleQueue()

    def take():
        with suppress(OSError):
            while piece := source.recv(PIECE_BYTES):
                under_way.put((wire.due_at(len(piece)), piece))
        under_way.put(None)

    _in_thread(take)
    with suppress(OSError):
        for due_at, piece in iter(under_way.get, None):
            time.sleep(max(0, due_at - time.monotonic()))
            target.sendall(piece)
        target.shutdown(socket.SHUT_WR)


def _connect(near, port, up, down):
    with near, socket.create_connection(("127.0.0.1", port)) as far:
        for each in (near, far):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upward = _in_thread(_carry, near, far, up)
        _carry(far, near, down)
        upward.join()


def _serve(listener, port):
    up, down = _Wire(), _Wire()
    while True:
        _in_thread(_connect, listener.accept()[0], port, up, down)


@contextmanager
def leading_to(port):
    """Gives the relay's own port."""
    argv = [sys.executable, "-I", __file__, str(port)]
    # Ctrl-C must not reach it: a gateway that is stopping still needs the link, to finish its submissions.
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as relay:
        yield int(relay.stdout.readline())


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listening:
        _in_thread(_serve, listening, int(sys.argv[1]))
        print(listening.getsockname()[1], flush=True)
        sys.stdin.read()  # It ends with the benchmark, however that ends.
