import pytest

from tests.gateway.scripted import scripted_gateway


@pytest.fixture(scope="module")
def scripted():
    """A gateway with the default settings and no cluster."""
    with scripted_gateway() as gateway:
        yield gateway
