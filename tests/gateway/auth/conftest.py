import pytest

from tests.gateway.provider import running_provider


@pytest.fixture
def provider():
    with running_provider() as provider:
        yield provider


@pytest.fixture
def other_provider():
    with running_provider() as provider:
        yield provider
