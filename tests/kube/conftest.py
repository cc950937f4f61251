import pytest

from tests.support.certificates import issue
from tests.support.controlplane import ControlPlane
from tests.support.proxy import Proxy


@pytest.fixture(scope="session")
def client_authority():
    return issue("CN=clients")


@pytest.fixture(scope="session")
def plane(client_authority, tmp_path_factory):
    file = tmp_path_factory.mktemp("authority") / "ca.crt"
    file.write_text(client_authority.pem)
    with ControlPlane(f"--client-ca-file={file}") as plane:
        yield plane


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as proxy:
        yield proxy
