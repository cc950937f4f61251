"""HyperNodes, and gangs that care for them."""

import json

from tests.support.manifests import node, pod, pod_group

RACK, ZONE = "example.com/rack", "example.com/zone"
GANG = "gang.scheduling.koordinator.sh/"


def hypernode(name, tier, *members, tier_name=""):
    """A member that is a text is a HyperNode's name above tier 1, and else a node's."""
    kind = "HyperNode" if tier > 1 else "Node"
    listed = [
        {"type": kind, "selector": {"exactMatch": {"name": each}}} if isinstance(each, str) else each
        for each in members
    ]
    spec = {"tier": tier, "tierName": tier_name, "members": listed}
    return {"apiVersion": "topology.volcano.sh/v1alpha1", "kind": "HyperNode", "metadata": {"name": name}, "spec": spec}


def by_pattern(pattern, kind="Node"):
    return {"type": kind, "selector": {"regexMatch": {"pattern": pattern}}}


def by_labels(labels):
    return {"type": "Node", "selector": {"labelMatch": {"matchLabels": labels}}}


def network(*zones, cpu=4, **sizes):
    """Racks of so many nodes, by letter: `network("ab", a=2, b=1)` has a0, a1 and b0, under the HyperNode ab."""
    zone_of = {rack: zone for zone in zones for rack in zone}
    nodes = [
        node(f"{rack}{index}", cpu=cpu, labels={RACK: rack, ZONE: zone_of.get(rack, rack)})
        for rack, size in sizes.items()
        for index in range(size)
    ]
    racks = [hypernode(rack, 1, by_labels({RACK: rack}), tier_name="rack") for rack in sizes]
    return [*nodes, *racks, *(hypernode(zone, 2, *zone, tier_name="zone") for zone in zones)]


def hard(tier):
    return {"mode": "hard", "highestTierName" if isinstance(tier, str) else "highestTierAllowed": tier}


SOFT = {"mode": "soft"}


def gang(count, limit=None, *, minimum=None, name="job", cpu=4, group=None, **more):
    spec = ({"networkTopology": limit} if limit else {}) | (group or {})
    members = [pod(f"{name}-{index}", cpu, group=name, **more) for index in range(count)]
    return [pod_group(name, count if minimum is None else minimum, **spec), *members]


def parted(parts, size, limit=None, *, outer=None, minimum=None, min_parts=0, name="job", cpu=4, **more):
    policy = {"name": "part", "subGroupSize": size, "minSubGroups": min_parts, "matchLabelKeys": ["part"]}
    policies = {"subGroupPolicy": [policy | ({"networkTopology": limit} if limit else {})]}
    group, *members = gang(parts * size, outer, minimum=minimum, name=name, cpu=cpu, group=policies, **more)
    for index, member in enumerate(members):
        member["metadata"]["labels"] = {"part": str(index // size)}
    return [group, *members]


def annotated(name, count, minimum, peers=None, namespace="default", **more):
    """A gang by Koordinator's annotations."""
    annotations = {f"{GANG}name": name, f"{GANG}min-available": str(minimum)}
    annotations |= {f"{GANG}groups": json.dumps(peers)} if peers else {}
    pods = [pod(f"{name}{index}", 4, annotations=annotations, **more) for index in range(count)]
    return [each | {"metadata": each["metadata"] | {"namespace": namespace}} for each in pods]


def busy(*nodes, cpu=4, **more):
    return [pod(f"on-{name}", cpu, nodeName=name, **more) for name in nodes]


def racks_of(entries, name="job"):
    """Each member's rack in order, or a dash."""
    return "".join((entry["node"] or "-")[0] for key, entry in entries.items() if key.startswith(f"{name}-"))
