import os
import socket
from pathlib import Path

import pytest


def test_there_is_only_loopback_and_it_works():
    assert Path("/proc/net/route").read_text().splitlines()[1:] == []
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
    assert os.getpid() == 1


def test_that_skips():
    pytest.skip("It lacks something.")


def test_that_fails():
    assert 1 + 1 == 3
