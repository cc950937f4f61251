"""Builders for device classes, slices and claims."""

API = "resource.k8s.io/v1"
STANDARD = "resource.kubernetes.io/"
ROOT, CELL, ADDRESS = (STANDARD + name for name in ("pcieRoot", "numaNode", "pciBusID"))
GPU_DRIVER, NIC_DRIVER = "gpu.example.com", "net.example.com"
FINALIZER = STANDARD + "delete-protection"
ALPHA_API = "--runtime-config=resource.k8s.io/v1alpha3=true"  # kube-scheduler's taints need DeviceTaintRules
GATES = "--feature-gates=" + ",".join(
    f"DRA{name}=true"
    for name in (
        "DeviceTaints",
        "PartitionableDevices",
        "ConsumableCapacity",
        "DeviceBindingConditions",
        "ExtendedResource",
    )
)


def dra_object(kind, name, spec, *, meta=None, **fields):
    return {"apiVersion": API, "kind": kind, "metadata": {"name": name, **(meta or {})}, "spec": spec, **fields}


def cel(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name, driver, **spec):
    return dra_object("DeviceClass", name, {"selectors": cel(f"device.driver == '{driver}'"), **spec})


CLASSES = device_class("gpu", GPU_DRIVER), device_class("nic", NIC_DRIVER)


def device(name, attributes=None, **fields):
    kinds = {bool: "bool", int: "int", str: "string"}
    typed = {k: v if isinstance(v, dict) else {kinds[type(v)]: v} for k, v in (attributes or {}).items()}
    return {"name": name, "attributes": typed, **fields}


def resource_slice(node, devices, driver=GPU_DRIVER, *, name="", pool="", generation=1, slices=1, **spec):
    """With no `node`, `spec` says which nodes reach it."""
    pool = {"name": pool or node or "network", "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": driver, "pool": pool, "devices": devices, **({"nodeName": node} if node else {}), **spec}
    return dra_object("ResourceSlice", name or f"{pool['name']}-{driver}", spec)


def ask(device_class="gpu", count=1, *selectors, **fields):
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": device_class, **amount, "selectors": cel(*selectors), **fields}


def claim_spec(*, constraints=(), config=(), **requests):
    """A request that is a dict of asks by name is a `firstAvailable`."""
    entries = [
        {"name": name, "exactly": each}
        if "deviceClassName" in each
        else {"name": name, "firstAvailable": [{"name": key, **value} for key, value in each.items()]}
        for name, each in requests.items()
    ]
    return {"devices": {"requests": entries, "constraints": list(constraints), "config": list(config)}}


def claim(name="claim", *, meta=None, status=None, **requests):
    return dra_object(
        "ResourceClaim", name, claim_spec(**requests), meta=meta, **({"status": status} if status else {})
    )


def template(name="template", **requests):
    return dra_object("ResourceClaimTemplate", name, {"spec": claim_spec(**requests)})


def allocated(node, *devices, driver=GPU_DRIVER, pods=(), request="gpu", **result):
    """A claim's status. `pods` are names."""
    results = [{"request": request, "driver": driver, "pool": node, "device": each, **result} for each in devices]
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [here]}}
    return {"allocation": allocation, "reservedFor": [{"resource": "pods", "name": name} for name in pods]}


def from_template(name="template"):
    return [{"name": "accel", "resourceClaimTemplateName": name}]


def naming(*claims):
    return [{"name": name, "resourceClaimName": name} for name in claims or ["claim"]]


def gpu_server(node="node", switches=4, gpus=2, cells=2):
    """(the NodeTopology's `pci`, the two slices). Each switch has its GPUs and one NIC, and two switches share a root.

    The drivers publish only addresses. NICs are listed backwards, so that the first free one is not the nearest.
    """
    pci, slices = [], {GPU_DRIVER: [], NIC_DRIVER: []}
    for switch in range(switches):
        top = [f"pci0000:{switch // 2:02x}", f"0000:{switch // 2:02x}:0{switch % 2}.0", f"0000:f{switch:x}:00.0"]
        for port in range(gpus + 1):
            address, is_nic = f"0000:{switch + 1:x}{port:x}:00.0", port == gpus
            path = [*top, f"0000:e{switch:x}:0{port:x}.0"]
            pci.append({"address": address, "cell": switch * cells // switches, "path": path})
            name = f"nic-{switch}" if is_nic else f"gpu-{switch * gpus + port}"
            slices[NIC_DRIVER if is_nic else GPU_DRIVER].append(device(name, {ADDRESS: address, "uuid": node + name}))
    slices[NIC_DRIVER].reverse()
    return pci, [resource_slice(node, devices, driver) for driver, devices in slices.items()]
