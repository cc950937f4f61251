"""Fixtures for the end-to-end tests. One guest runs at a time, and tests that want the same machine share it."""

import functools
import os

import pytest

from tests.support.guest import Guest, unmet_needs
from tests.support.image import Image, debian_programs
from tests.support.site import MACHINES, PIN_KUBELET, Site

DEFAULT, FALLBACK = "containerd-2", "v2-nri"
KEEP = bool(os.environ.get("NUMAFIT_E2E_KEEP"))


def pytest_collection_modifyitems(items):
    def machine(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        return list(MACHINES).index(params.get("site", DEFAULT))

    items.sort(key=lambda item: machine(item) if item.get_closest_marker("e2e") else 0)


@functools.cache
def containerd_2():
    """The folder of its programs, or None and the reason."""
    try:
        return os.environ.get("NUMAFIT_E2E_CONTAINERD") or debian_programs("forky", "containerd"), ""
    except RuntimeError as error:
        cause = next((line for line in str(error).splitlines() if line.startswith("E: ")), error)
        return None, f"Debian forky gave no containerd 2 ({cause}); name a folder with it in NUMAFIT_E2E_CONTAINERD"


@pytest.fixture(scope="session")
def boot():
    """`boot(name)` gives the running Guest of that machine, and shuts any other down."""
    if needs := unmet_needs():
        pytest.exit(f"the emulated guest cannot run here: {'; '.join(needs)}", returncode=2)
    image, running = Image(), {}

    def boot(name):
        if name not in running:
            options = MACHINES[name] | {"kubelet": PIN_KUBELET}
            guest = Guest(image, options.get("cgroup", "v2"))
            fits = (KEEP or running) and guest.is_up(**options)
            if fits and (name == DEFAULT or guest.containerd_version() < "2"):
                running.clear()
                running[name] = guest
            else:
                while running:
                    running.popitem()[1].down()
                running[name] = guest
                guest.up(**options)
            if name == DEFAULT and guest.containerd_version() < "2":
                guest.replace_containerd(containerd_2()[0])
            print(f"\n# {name}: containerd {guest.containerd_version()}, image {image.name}", flush=True)
        return running[name]

    yield boot
    while running and not KEEP:
        running.popitem()[1].down()


@pytest.fixture
def site(request, boot):
    """A cluster with no pod and no numafit yet. An indirect parameter names its machine."""
    programs, why_not = containerd_2()
    machine = getattr(request, "param", DEFAULT if programs else FALLBACK)
    if machine == DEFAULT and not programs:
        pytest.skip(why_not)
    guest = boot(machine)
    with guest.network():
        site = Site(guest, machine)
        site.clear()
        yield site
        guest.stop_children()
