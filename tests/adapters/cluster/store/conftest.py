import pytest

from tests.redis_server import redis_server


@pytest.fixture
def redis(tmp_path):
    with redis_server(tmp_path) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def url(request, tmp_path):
    return request.getfixturevalue("redis").url if request.param == "redis" else f"sqlite:///{tmp_path}/state.db"
