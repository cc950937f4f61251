"""Fixtures for the end-to-end tests. One guest runs at a time, and tests that want the same machine share it."""

import os

import pytest

from tests.support.guest import Guest, unmet_needs
from tests.support.site import MACHINES, PIN_KUBELET, Site

DEFAULT = "v2-nri"
KEEP = bool(os.environ.get("NUMAFIT_E2E_KEEP"))


def pytest_collection_modifyitems(items):
    def machine(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        return list(MACHINES).index(params.get("site", DEFAULT))

    items.sort(key=lambda item: machine(item) if item.get_closest_marker("e2e") else 0)


@pytest.fixture(scope="session")
def boot():
    """`boot(name)` gives the running Guest of that machine, and shuts any other down."""
    if needs := unmet_needs():
        pytest.exit(f"the emulated guest cannot run here: {'; '.join(needs)}", returncode=2)
    running = {}

    def boot(name):
        if name not in running:
            while running:
                running.popitem()[1].down()
            options = MACHINES[name] | {"kubelet": PIN_KUBELET}
            guest = running[name] = Guest(options.get("cgroup", "v2"))
            if KEEP and guest.is_up(**options):
                guest.refresh_source()
            else:
                guest.up(**options)
        return running[name]

    yield boot
    while running and not KEEP:
        running.popitem()[1].down()


@pytest.fixture
def site(request, boot):
    """A cluster with no pod and no numafit yet. An indirect parameter names its machine."""
    machine = getattr(request, "param", DEFAULT)
    guest = boot(machine)
    with guest.network():
        site = Site(guest, machine)
        site.clear()
        yield site
        guest.stop_children()
