import pytest

from tests.support.rig import Rig


@pytest.fixture
def make_rig(tmp_path_factory, monkeypatch):
    return lambda **options: Rig(tmp_path_factory.mktemp("node"), monkeypatch, **options)


@pytest.fixture
def rig(make_rig):
    return make_rig()
