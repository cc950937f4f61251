"""HyperNodes, and the `networkTopology` and `subGroupPolicy` of a PodGroup."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from msgspec import Meta, Struct, field

from numafit.engine.constraints.name_patterns import pattern_error
from numafit.engine.constraints.network import Network
from numafit.formats.core.selectors import LabelSelector, label_selector, one_of
from numafit.formats.parsing.schema import Document, Metadata, convert
from numafit.model.constraints import EVERYTHING
from numafit.model.errors import InputError, shown
from numafit.model.network import HyperNode, NetworkLimit, SubGroupPolicy

_MOST = (1 << 31) - 1
Tier = Annotated[int, Meta(ge=0, le=_MOST)]
GroupSize = Annotated[int, Meta(ge=1, le=_MOST)]


class _ExactMatch(Struct):
    name: str


class _RegexMatch(Struct):
    pattern: str


class _MemberSelector(Struct, rename="camel"):
    exact_match: _ExactMatch | None = None
    regex_match: _RegexMatch | None = None
    label_match: LabelSelector | None = None


class _Member(Struct):
    type: str
    selector: _MemberSelector = field(default_factory=_MemberSelector)


class _HyperNodeSpec(Struct, rename="camel"):
    tier: Tier
    tier_name: str = ""
    members: list[_Member] = []


class _HyperNode(Struct):
    metadata: Metadata
    spec: _HyperNodeSpec


def read_hypernode(document: Document) -> HyperNode:
    found = convert(document, _HyperNode)
    nodes, patterns, selectors, children, faults = [], [], [], [], []
    for index, member in enumerate(found.spec.members):
        path, selector = f"spec.members[{index}]", member.selector
        exact, regex, labels = selector.exact_match, selector.regex_match, selector.label_match
        if [exact, regex, labels].count(None) != 2:
            raise InputError(f"{path}.selector: give exactly one of exactMatch, regexMatch and labelMatch")
        if one_of(member.type, ("Node", "HyperNode"), f"{path}.type") == "HyperNode":
            if exact:
                children.append(exact.name)
            else:
                faults.append(f"{path} selects nothing, since only exactMatch names a HyperNode; list each one")
        elif exact:
            nodes.append(exact.name)
        elif regex:
            if error := pattern_error(regex.pattern):
                raise InputError(
                    f"{path}.selector.regexMatch.pattern: {shown(regex.pattern)} is not valid ({error}); "
                    "write it in RE2's syntax"
                )
            patterns.append(regex.pattern)
        elif (chosen := label_selector(labels, f"{path}.selector.labelMatch")).requirements:
            selectors.append(chosen)
        else:
            faults.append(f"{path} selects nothing, since its labelMatch is empty; give it a label")
    lists = tuple(nodes), tuple(patterns), tuple(selectors), tuple(children), tuple(faults)
    return HyperNode(found.metadata.name, found.spec.tier, found.spec.tier_name, *lists)


def tree_faults(network: Network) -> Iterator[str]:
    """What is wrong between HyperNodes that are each valid, and what comes of it."""
    parents: dict[str, str] = {}
    for each in network.ascending():
        yield from (f"HyperNode {each.name}: {fault}" for fault in _faults(network, each, parents))


def _faults(network: Network, hypernode: HyperNode, parents: dict[str, str]) -> Iterator[str]:
    yield from hypernode.faults
    if (tier := network.tier_numbers.get(hypernode.tier_name, hypernode.tier)) != hypernode.tier:
        yield f"its tierName {hypernode.tier_name} is taken to mean tier {tier}, which has it too; rename one"
    for name in hypernode.children:
        if (child := network.hypernodes.get(name)) is None:
            yield f"its member {name} does not exist; create it, or drop the member"
        elif child.tier >= hypernode.tier:
            yield f"its member {name} is left out, since tier {child.tier} is not below its own; drop the member"
        elif (other := parents.setdefault(name, hypernode.name)) != hypernode.name:
            yield f"its member {name} belongs to {other} too, and counts in both; drop it from one"


class NetworkTopologySpec(Struct, rename="camel"):
    mode: str = ""
    highest_tier_allowed: Tier | None = None
    highest_tier_name: str = ""


class SubGroupSpec(Struct, rename="camel"):
    name: str = ""
    sub_group_size: GroupSize = 1
    min_sub_groups: Tier = 0
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    network_topology: NetworkTopologySpec | None = None


def network_limit(spec: NetworkTopologySpec | None, path: str) -> NetworkLimit | None:
    if spec is None:
        return None
    if spec.highest_tier_allowed is not None and spec.highest_tier_name:
        raise InputError(f"{path}: has both highestTierAllowed and highestTierName; remove one")
    if one_of(spec.mode or "hard", ("hard", "soft"), f"{path}.mode") == "soft":
        return NetworkLimit(hard=False)
    return NetworkLimit(tier=spec.highest_tier_allowed, tier_name=spec.highest_tier_name)


def subgroup_policies(specs: Sequence[SubGroupSpec]) -> tuple[SubGroupPolicy, ...]:
    policies: dict[str, SubGroupPolicy] = {}
    for index, spec in enumerate(specs):
        path = f"spec.subGroupPolicy[{index}]"
        if spec.name in policies:
            raise InputError(f"{path}.name: another policy is named {shown(spec.name)}; rename one")
        selector = label_selector(spec.label_selector, f"{path}.labelSelector") if spec.label_selector else EVERYTHING
        policies[spec.name] = SubGroupPolicy(
            name=spec.name,
            keys=tuple(spec.match_label_keys),
            selector=selector,
            size=spec.sub_group_size,
            min_count=spec.min_sub_groups,
            network=network_limit(spec.network_topology, f"{path}.networkTopology"),
        )
    return tuple(policies.values())
