"""Resource claims against a real API server and kube-controller-manager."""

import pytest

from tests.support import dra
from tests.support.controlplane import kubernetes_from
from tests.support.dra import ask, claim, device, from_template, naming, resource_slice, template
from tests.support.live import manifest, placement_of, pod
from tests.support.live_claims import claim_of, devices_of

pytestmark = pytest.mark.skipif(not kubernetes_from("1.34"), reason="resource.k8s.io/v1 came with 1.34")

STATUS = "PATCH /apis/resource.k8s.io/v1/namespaces/default/resourceclaims/claim/status"


def add_gpus(live, *cells, name="m", **fields):
    live.add_machine(name)
    live.create(resource_slice(name, [device(f"gpu-{n}", {dra.CELL: cell}, **fields) for n, cell in enumerate(cells)]))


def user(name="p", claims=None, cpus=1, **spec):
    return pod(name, cpus, resourceClaims=claims or from_template(), **spec)


def status_of(live, name="claim"):
    return live.api.get(claim(name)).get("status", {})


def test_a_template_s_claim_is_allocated_reserved_and_given_again_when_its_pod_has_gone(claims):
    opaque = [{"driver": dra.GPU_DRIVER, "parameters": {"from": each}} for each in ("class", "claim", "unused")]
    add_gpus(claims, 1, taints=[{"key": "hot", "effect": "NoSchedule"}])
    tolerations = [{"key": "hot", "operator": "Exists"}]
    choices = {"two": ask(count=2), "one": ask("tuned", tolerations=tolerations)}
    config = [{"opaque": opaque[1]}, {"opaque": opaque[2], "requests": ["gpu/two"]}]
    claims.create(dra.device_class("tuned", dra.GPU_DRIVER, config=[{"opaque": opaque[0]}]))
    claims.create(template(gpu=choices, config=config), user("first"))
    replica = claims.start()
    first = claims.bound("first")
    stored = claim_of(claims, first)
    result = {"request": "gpu/one", "driver": dra.GPU_DRIVER, "pool": "m", "device": "gpu-0"}
    assert stored["metadata"]["finalizers"] == [dra.FINALIZER]
    assert stored["status"] == {
        "reservedFor": [{"resource": "pods", "name": "first", "uid": first["metadata"]["uid"]}],
        "allocation": {
            "nodeSelector": dra.allocated("m")["allocation"]["nodeSelector"],
            "devices": {
                "results": [result | {"tolerations": tolerations}],
                "config": [
                    {"source": "FromClass", "requests": ["gpu/one"], "opaque": opaque[0]},
                    {"source": "FromClaim", "opaque": opaque[1]},
                ],
            },
        },
    }
    assert placement_of(first)["cells"] == [1]
    claims.create(user("second"))
    claims.refused("second", "has 0 free of the 1 device(s) that request gpu/one of claim accel needs")
    assert (
        replica.metric("numafit_claim_writes_total", result="allocated"),
        replica.metric("numafit_claimed_devices"),
    ) == (1, 1)
    claims.api.delete(first)
    assert devices_of(claims, claims.bound("second")) == ["gpu-0"]


def test_many_pods_share_a_claim_and_others_share_a_network_attached_device(claims):
    add_gpus(claims, 0)
    add_gpus(claims, 0, name="n")
    zone = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}]}
    link = device("link", allowMultipleAllocations=True, capacity={"rate": {"value": "1"}})
    claims.create(resource_slice("", [link], dra.NIC_DRIVER, nodeSelector=zone))
    claims.create(claim(gpu=ask()), template(nic=ask("nic", capacity={"requests": {"rate": "400m"}})))
    claims.create(*(user(f"s{n}", naming()) for n in range(6)))
    claims.start()
    assert len({claims.bound(f"s{n}")["spec"]["nodeName"] for n in range(6)}) == 1
    claims.create(user("a"), user("b"))  # any sooner, they could take the CPUs beside the shared GPU
    assert len(status_of(claims)["reservedFor"]) == 6
    for name in "ab":
        allocation = claim_of(claims, claims.bound(name))["status"]["allocation"]
        assert (allocation["nodeSelector"], allocation["devices"]["results"][0]["consumedCapacity"]) == (
            zone,
            {"rate": "400m"},
        )
    claims.create(user("c"))
    claims.refused("c", "has 0 free")


@pytest.mark.parametrize("refused", ["/binding", STATUS])
def test_a_refused_write_gives_the_devices_back(claims, refused):
    add_gpus(claims, 0)
    claims.create(claim(gpu=ask()), template(gpu=ask()), user("p", naming()))
    claims.proxy.inject("refuse", refused.replace("/binding", "/p/binding"), code=403, times=1000)
    claims.start(kubeconfig=claims.proxy.kubeconfig())
    claims.refused("p")
    claims.create(user("other"))
    assert devices_of(claims, claims.bound("other")) == ["gpu-0"]
    assert status_of(claims) == {}


def test_a_device_stays_held_while_the_write_for_a_deleted_pod_is_on_its_way(claims):
    add_gpus(claims, 0)
    claims.create(claim(gpu=ask()), template(gpu=ask()), user("p", naming()))
    held = claims.proxy.inject("hold", STATUS)
    claims.start(kubeconfig=claims.proxy.kubeconfig())
    claims.wait_for(held.hit.is_set)
    claims.api.delete(pod("p"))
    claims.create(user("other"))
    claims.refused("other", "has 0 free")
    held.release.set()
    claims.bound("other")
    assert status_of(claims) == {}


def test_a_write_that_outlives_its_scheduler_gives_no_device_twice(claims):
    add_gpus(claims, 0)
    claims.create(claim(gpu=ask()), template(gpu=ask()), user("p", naming()))
    held = claims.proxy.inject("hold", STATUS)
    first = claims.start(kubeconfig=claims.proxy.kubeconfig())
    claims.wait_for(held.hit.is_set)
    first.process.stop()
    claims.api.delete(pod("p"))
    claims.create(user("other"))
    claims.start()
    claims.bound("other")
    held.release.set()
    claims.wait_for(held.done.is_set)
    assert held.upstream_status == 409


def test_an_allocation_that_a_crash_left_on_a_node_without_room_is_made_anew(claims):
    add_gpus(claims, 0)
    claims.create(claim(gpu=ask()), user("p", naming(), 6, priorityClassName="system-node-critical"))
    held = claims.proxy.inject("hold", "/binding")
    first = claims.start(kubeconfig=claims.proxy.kubeconfig())
    claims.wait_for(held.hit.is_set)
    first.process.stop()
    claims.create(pod("filler", 14, annotations={}, nodeName="m"))
    add_gpus(claims, 1, name="n")
    claims.start()
    assert claims.bound("p")["spec"]["nodeName"] == "n"
    assert status_of(claims)["allocation"]["devices"]["results"][0]["pool"] == "n"
    assert "deletionTimestamp" not in claims.pod("filler")["metadata"]


def test_the_binding_waits_for_the_driver_and_a_failure_starts_again(claims):
    add_gpus(claims, 0, bindingConditions=["Attached"], bindingFailureConditions=["Broken"])
    claims.create(claim(gpu=ask()), user("p", naming()))
    replica = claims.start()

    def report(name):
        claims.wait_for(lambda: "allocationTimestamp" in status_of(claims).get("allocation", {}))
        assert "nodeName" not in claims.pod("p")["spec"]
        condition = {"type": name, "status": "True", "reason": "Test", "lastTransitionTime": "2026-01-01T00:00:00Z"}
        entry = {"driver": dra.GPU_DRIVER, "pool": "m", "device": "gpu-0", "conditions": [condition | {"message": ""}]}
        claims.api.patch(claim(), {"status": {"devices": [entry]}}, "status")

    report("Broken")
    claims.refused("p", f"the driver reports Broken for the device {dra.GPU_DRIVER}/m/gpu-0")
    assert replica.metric("numafit_claim_writes_total", result="undone") == 1
    claims.create(pod("plain"))
    claims.bound("plain")
    report("Attached")
    claims.bound("p")


def test_an_extended_resource_gets_a_claim_of_its_own(claims):
    add_gpus(claims, 1, 1)
    claims.create(dra.device_class("serving", dra.GPU_DRIVER, extendedResourceName="example.com/gpu"))
    wanting = pod("p")
    wanting["spec"]["containers"][0]["resources"]["limits"]["example.com/gpu"] = "2"
    claims.create(wanting)
    held = claims.proxy.inject("hold", "/binding")
    first = claims.start(kubeconfig=claims.proxy.kubeconfig())
    claims.wait_for(held.hit.is_set)
    first.process.stop()
    claims.start()
    stored = claims.bound("p")
    (made,) = claims.api.list(dra.API, "ResourceClaim")
    mapping = {"containerName": "app", "resourceName": "example.com/gpu", "requestName": "container-0-request-0"}
    named = {"resourceClaimName": made["metadata"]["name"], "requestMappings": [mapping]}
    assert stored["status"]["extendedResourceClaimStatus"] == named
    assert [each["device"] for each in made["status"]["allocation"]["devices"]["results"]] == ["gpu-0", "gpu-1"]
    assert placement_of(stored)["cells"] == [1]


def test_preemption_evicts_one_pod_for_one_device_however_slow_the_controller(claims):
    add_gpus(claims, 0, 1)
    claims.create(template(gpu=ask()), user("low0"), user("low1"))
    claims.create(manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=9))
    claims.start()
    claims.bound("low0"), claims.bound("low1")
    claims.create(claim(gpu=ask()))
    with claims.controller_paused():
        claims.create(user("high", naming(), priorityClassName="high"))
        (victim,) = claims.wait_for(lambda: [p for p in claims.pods() if "deletionTimestamp" in p["metadata"]])
        freed = devices_of(claims, victim)
        claims.api.delete(victim)
        for number in range(3):  # each makes it try again
            claims.create(pod(f"passing{number}"))
            claims.api.delete(claims.bound(f"passing{number}"))
        assert claims.refused("high", "waiting for preempted pods")
    assert devices_of(claims, claims.bound("high")) == freed
    assert ["deletionTimestamp" in each["metadata"] for each in claims.pods()] == [False, False]


def test_a_device_with_two_owners_is_reported(claims):
    add_gpus(claims, 0)
    for name in "ab":
        _, stored = claims.create(claim(name, gpu=ask()), user(name, naming(name), nodeName="m"))
        consumer = {"resource": "pods", "name": name, "uid": stored["metadata"]["uid"]}
        claims.api.patch(claim(name), {"status": dra.allocated("m", "gpu-0") | {"reservedFor": [consumer]}}, "status")
    replica = claims.start()
    text = f"the device {dra.GPU_DRIVER}/m/gpu-0 is allocated to default/a and default/b"
    assert text in claims.event("b", "DeviceAllocatedTwice")["note"]
    assert replica.metric("numafit_devices_with_two_owners") == 1
