"""The planner's admission against a real API server's, on a snapshot of that server."""

import json
import os
import random

from numafit.formats.core.pod import read_pod
from tests.support.api import ApiFailure
from tests.support.commands import invoke
from tests.support.live import manifest
from tests.support.manifests import node, planner_with

NAMESPACES = int(os.environ.get("NUMAFIT_PREDICTIONS", "6"))
PODS_EACH = 12


def sizes(rng, chance, least=1, most=4):
    units = {"cpu": "", "memory": "Gi"}
    return {name: f"{rng.randint(least, most)}{unit}" for name, unit in units.items() if rng.random() < chance}


def rules(rng, meta):
    of_container = {"default": sizes(rng, 0.7, 2, 3), "defaultRequest": sizes(rng, 0.4, 1, 2)}
    of_container |= {"min": sizes(rng, 0.2, 1, 1), "max": sizes(rng, 0.3, 3, 4)}
    of_pod = {"max": sizes(rng, 0.2, 5, 8), "maxLimitRequestRatio": {"cpu": "2"} if rng.random() < 0.2 else {}}
    yield manifest(
        "v1",
        "LimitRange",
        "range",
        meta=meta,
        spec={"limits": [{"type": "Container", **of_container}, {"type": "Pod", **of_pod}]},
    )
    for name in ("first", "second"):
        prefix = rng.choice(("", "requests.", "limits."))
        hard = {prefix + resource: size for resource, size in sizes(rng, 0.5, 8, 30).items()}
        scopes = rng.choice(([], [], ["Terminating"], ["NotTerminating"], ["NotBestEffort"]))
        yield manifest(
            "v1",
            "ResourceQuota",
            name,
            meta=meta,
            spec={"hard": hard | {"pods": str(rng.randint(4, 12))}, "scopes": scopes},
        )


def random_pod(rng, name, meta):
    def container(name):
        return {
            "name": name,
            "image": "app",
            "resources": {"requests": sizes(rng, 0.5, 1, 3), "limits": sizes(rng, 0.5, 3, 4)},
        }

    spec = {"containers": [container(f"app{index}") for index in range(rng.randint(1, 2))]}
    spec |= (
        {"initContainers": [container("init") | rng.choice(({}, {"restartPolicy": "Always"}))]}
        if rng.random() < 0.3
        else {}
    )
    spec |= {"activeDeadlineSeconds": 60} if rng.random() < 0.3 else {}
    spec |= {"runtimeClassName": "vm"} if rng.random() < 0.3 else {}
    return manifest("v1", "Pod", name, meta=meta, spec=spec)


def stored_request(api, pod):
    try:
        return read_pod(api.create(pod)).request
    except ApiFailure as failure:
        assert failure.status in (403, 422)
        return None


def test_the_same_pods_are_refused_and_the_rest_get_the_same_resources(live):
    rng, api = random.Random(0), live.api
    live.create(manifest("node.k8s.io/v1", "RuntimeClass", "vm", handler="vm", overhead={"podFixed": {"cpu": "250m"}}))
    metas = [{"namespace": f"admission-{index}"} for index in range(NAMESPACES)]
    for meta in metas:
        api.create(manifest("v1", "Namespace", meta["namespace"]))
        for each in rules(rng, meta):
            if each["kind"] == "ResourceQuota":  # its controller's part
                hard = api.create(each)["spec"]["hard"]
                api.patch(each, {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}}, "status")
            else:
                api.create(each)
    pods = [random_pod(rng, f"p{index}", meta) for index in range(PODS_EACH) for meta in metas]
    earlier, later = pods[: 3 * NAMESPACES], pods[3 * NAMESPACES :]
    try:
        for pod in earlier:
            stored_request(api, pod)
        snapshot = json.loads(invoke("snapshot", "--kubeconfig", live.plane.kubeconfig, "-o", "json").stdout)["items"]
        plan = planner_with(*snapshot, node(cpu=10_000, memory="10Ti", pods=10_000), *later).schedule()
        real = {f"{pod['metadata']['namespace']}/{pod['metadata']['name']}": stored_request(api, pod) for pod in later}
    finally:
        for meta in metas:
            for kind in ("Pod", "LimitRange", "ResourceQuota"):
                api.delete_all("v1", kind, meta["namespace"])
    assert {each.pod.key: each.pod.request if each.node else None for each in plan.pods} == real
    assert 0.2 < sum(map(bool, real.values())) / len(real) < 0.8
