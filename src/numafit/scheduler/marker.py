"""The resource by which kube-scheduler knows the pods that it must show to the extender.

It looks only for the name, so a pod asks for 0 of it, and no kubelet, quota or autoscaler has to know of it.
"""

from numafit.kube.client import Object

MARKER = "numafit.io/extender"


def has_marker(pod: Object) -> bool:
    containers = (*pod["spec"].get("containers", ()), *pod["spec"].get("initContainers", ()))
    return any(MARKER in each.get("resources", {}).get("limits", {}) for each in containers)


def with_marker(resources: Object) -> Object:
    return resources | {key: resources.get(key, {}) | {MARKER: "0"} for key in ("requests", "limits")}
