import pytest

from tests.support.controlplane import ControlPlane
from tests.support.proxy import Proxy


@pytest.fixture(scope="session")
def plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as proxy:
        yield proxy
