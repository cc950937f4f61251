import asyncio

import pytest

from numafit.kube.client import connect
from numafit.kube.leases import AGENT_SELECTOR, Election, renew_heartbeat


@pytest.fixture
async def client(plane):
    async with connect(plane.kubeconfig) as client:
        yield client


async def test_a_released_lease_passes_on_with_no_need_to_fence(plane, client):
    first, second = (Election(client, "default", ["released"], name) for name in "ab")
    assert await first.acquire() is False
    await first.release()
    assert await second.acquire() is False
    assert (first.held, second.held) == (False, True)
    spec = plane.api.get(plane.api.path("coordination.k8s.io/v1", "Lease", "released"))["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == ("b", 1)


async def test_a_leader_that_is_cut_off_stands_down_before_the_next_one_starts(client, proxy):
    async with connect(proxy.kubeconfig()) as cut_off:
        first, second = Election(cut_off, "default", ["cut"], "a", 3), Election(client, "default", ["cut"], "b", 3)
        await first.acquire()
        holding = asyncio.create_task(first.hold())
        proxy.inject("hold", times=1000)
        assert await second.acquire() is True
        assert holding.done()
        assert (first.held, second.held) == (False, True)


async def test_a_heartbeat_names_its_node_however_long_the_name(plane, client):
    node = "n" * 250
    await renew_heartbeat(client, "default", node, "its-uid")
    leases = plane.api.list("coordination.k8s.io/v1", "Lease", labelSelector=AGENT_SELECTOR)
    assert [lease["spec"]["holderIdentity"] for lease in leases] == [node]
