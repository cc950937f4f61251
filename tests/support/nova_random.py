"""Seeded random hosts and guests, as Nova's objects."""

from tests.support.nova_objects import GPU, NIC, cell, devices, guest, host, pool

NETWORKS = ["red", "blue", "tunnel"]
POOL_TAGS = [{}] * 12 + [
    {"dev_type": "type-PF"},
    {"dev_type": "vdpa"},
    {"remote_managed": "true"},
    {"live_migratable": "true"},
    {"live_migratable": "false"},
]


def random_guest(rng):
    """The request, and the names of the features that it uses."""
    size = rng.choice([1, 1, 2, 2, 2, 3])
    cpus, mib = [rng.randint(2, 4)] * size, [rng.choice([512, 1024, 2048])] * size
    if rng.random() < 0.3:
        cpus, mib = [rng.randint(1, 6) for _ in cpus], [rng.choice([1024, 2048]) for _ in mib]
    extra = {"cpu_policy": rng.choice(["shared", "dedicated", "dedicated", "mixed"])}
    if extra["cpu_policy"] == "mixed":
        cpus[0] = max(cpus[0], 2)
        extra["cpu_dedicated_mask"] = ",".join(map(str, range(0, sum(cpus), 2)))
    if extra["cpu_policy"] != "shared":
        extra["cpu_thread_policy"] = rng.choice([None, "prefer", "isolate", "require"])
        extra["emulator_threads_policy"] = rng.choice([None, None, "share", "isolate"])
    extra["mem_page_size"] = rng.choice([None] * 4 + ["small", "large", "any", "2MB", "1GB"])
    extra = {key: value for key, value in extra.items() if value}
    pci = [_random_request(rng, number) for number in range(rng.choice([0, 0, 0, 1, 1, 1, 2]))]
    networks = rng.sample(NETWORKS, rng.randint(1, 3)) if rng.random() < 0.3 else None
    features = {f"{key}={value}" for key, value in extra.items() if key != "cpu_dedicated_mask"}
    features |= {f"pci={request.numa_policy}" for request in pci} | {f"network={name}" for name in networks or ()}
    features.add(f"cells={size}" if len(set(zip(cpus, mib, strict=True))) == 1 else "cells=unequal")
    return guest(cpus, mib=mib, pci=pci, networks=networks, **extra), features


def _random_request(rng, number):
    policy = rng.choice([None, "required", "legacy", "socket", "preferred"])
    alias = rng.choice(["device", "device", None])
    product = rng.choice([NIC, NIC, NIC.upper(), GPU])
    return devices(rng.choice([1, 1, 2, 3]), policy, product, alias=alias, number=number, **rng.choice(POOL_TAGS))


def random_host(rng, spec, name="host"):
    size = rng.choice([1, 2, 2, 3, 4, 4, 4, 5])
    ids = sorted(rng.sample(range(size + rng.choice([0, 0, 0, 3])), size))
    shape = {"threads": rng.choice([1, 1, 2, 2, 2, 4]), "one_set": rng.random() < 0.4}
    if rng.random() < 0.1:
        shape["socket"] = None
    if rng.random() < 0.05:
        shape["mempages"] = []
    count = rng.choice([0, 2, 4, 6, 8])
    pools = [
        pool(rng.choice([*ids, None]), rng.randint(0, 4), rng.choice([NIC, NIC, GPU]), rp_uuid=f"rp{number}", **tags)
        for number, tags in enumerate(rng.choices(POOL_TAGS, k=count))
    ]
    in_placement = spec.pci_requests and pools and rng.random() < 0.3
    return host(
        [_random_cell(rng, shape) for _ in ids],
        pools,
        name=name,
        ids=ids,
        cpu_ratio=rng.choice([1.0, 2.5, 4.0]),
        ram_ratio=rng.choice([0.8, 1.0, 1.5]),
        mappings=[_random_mappings(rng, spec, pools) for _ in range(3)] if in_placement else [{}],
    )


def _random_cell(rng, shape):
    dedicated = rng.choice([6, 8, 12])
    sizes = {2048: (2048, rng.choice([0, 0, 1024, 2048])), 1048576: (4, rng.choice([0, 0, 2, 4]))}
    return cell(
        dedicated,
        shared=rng.choice([2, 4, 8]),
        pinned=rng.sample(range(dedicated), rng.choice([0, 0, 1, 2, 4, 6])),
        mib=4096,
        huge={size: pages for size, pages in sizes.items() if rng.random() < 0.85},
        networks=rng.choice([None, rng.sample(NETWORKS, rng.choice([0, 1, 1, 2]))]),
        cpu_usage=rng.choice([0, 0, 2, 6]),
        memory_usage=rng.choice([0, 0, 1024, 3072]),
        **shape,
    )


def _random_mappings(rng, spec, pools):
    return {
        f"{request.request_id}-{index}": [rng.choice(pools).tags["rp_uuid"]]
        for request in spec.pci_requests.requests
        for index in range(request.count)
    }
