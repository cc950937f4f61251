"""The devices that one node reaches, and the translation between their names and a problem's numbers."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache

from msgspec import structs

from numafit.engine.allocators.dra.demand import AskedClaim
from numafit.engine.allocators.dra.locality import layout_of, places_of
from numafit.engine.allocators.dra.pools import ResourcePool, reaches
from numafit.engine.allocators.dra.problem import DeviceUse, Draws, Problem, ValueRule, Want
from numafit.engine.nodes.machine import Machine
from numafit.model.constraints import NodeTerm, Selector
from numafit.model.cpuset import ids_of, mask_of
from numafit.model.dra import (
    CPU_DRIVER,
    EXTENDED_CLAIM,
    AllocatedDevice,
    Allocation,
    AttributeRule,
    ClaimRequest,
    DeviceCapacity,
    DeviceClass,
    DeviceConfig,
    DeviceId,
    DeviceSelector,
    DeviceTaintRule,
    NanoAmounts,
    Reach,
    SliceDevice,
)
from numafit.model.node import Node

_BARRING = ("NoSchedule", "NoExecute")
_MOST_REMEMBERED = 256  # selectors and attributes

Holders = Mapping[DeviceId, Mapping[tuple[str, AllocatedDevice], int]]


class NodeDevices:
    """It holds until the node's labels, its report or one of its pools changes."""

    def __init__(
        self, node: Node, machine: Machine | None, pools: Sequence[ResourcePool], rules: Sequence[DeviceTaintRule]
    ) -> None:
        self.node, self.machine = node, machine
        reached = {pool: [each for each in pool.devices if reaches(each.reach, node)] for pool in pools}
        self.pools = [pool for pool, devices in reached.items() if devices or node.name in pool.nodes]
        # Of equal devices the first is taken, so those that must first be attached go last.
        devices = sorted((each for own in reached.values() for each in own), key=lambda d: bool(d.binding_conditions))
        self.devices = [_tainted(device, rules) for device in devices] if rules else devices
        self.index = {device.id: index for index, device in enumerate(devices)}
        self.layout = layout_of(places_of(devices, machine))
        own = (index for index, each in enumerate(devices) if each.reach.node and each.id.driver != CPU_DRIVER)
        self.hardware = mask_of(own)
        faulty = {pool.key: pool.fault for pool in self.pools if pool.fault}
        self._usable = mask_of(index for index, device in enumerate(devices) if device.id[:2] not in faulty)
        self._unsettled = next((f"a pool of the driver {key[0]} {fault}" for key, fault in faulty.items()), "")
        self._shared = mask_of(index for index, device in enumerate(devices) if device.shared)
        self._doubtful = mask_of(index for index, each in enumerate(self.devices) if each.taints or each.unsupported)

        sizes: dict[Hashable, int] = {(p.key, *name): size for p in self.pools for name, size in p.counters.items()}
        sizes |= {(d.id, name): each.value for d in devices if d.shared for name, each in d.capacities.items()}
        self._meter, self._sizes = {key: number for number, key in enumerate(sizes)}, tuple(sizes.values())
        # Also of devices that other nodes reach, since they may draw on the same counters.
        self._counters = {
            device.id: tuple((self._meter[pool.key, name, counter], n) for name, counter, n in device.counters)
            for pool in self.pools
            for device in (pool.devices if pool.counters and not pool.fault else ())
        }
        self._selected: dict[tuple[DeviceSelector, ...], tuple[int, int, str]] = {}
        self._values: dict[str, tuple[int, ...]] = {}

    def cell_of(self, id_: DeviceId) -> int | None:
        return self.layout.places[self.index[id_]].cell if id_ in self.index else None

    def use(self, holders: Holders) -> DeviceUse:
        taken, used, rooms = 0, 0, list(self._sizes)
        for id_, index in self.index.items():
            for _, held in holders.get(id_, ()):
                used |= 1 << index
                taken |= (held.share is None or not self._shared >> index & 1) << index
                for name, amount in held.share or ():
                    if (meter := self._meter.get((id_, name))) is not None:
                        rooms[meter] -= amount
        for id_, draws in self._counters.items():
            for meter, amount in draws if id_ in holders else ():
                rooms[meter] -= amount
        return DeviceUse(taken, used, tuple(rooms))

    def problem(self, claims: Sequence[AskedClaim], classes: Mapping[str, DeviceClass]) -> Problem:
        requests: list[tuple[Want, ...]] = []
        rules: list[ValueRule] = []
        for number, claim in enumerate(claims):
            own = dict(enumerate(claim.spec.rules, len(rules)))
            rules += (
                ValueRule(each.attribute, each.distinct, self._values_of(each.attribute)) for each in own.values()
            )
            for alternatives in claim.spec.requests:
                wants = (self._want(number, claim, each, classes[each.device_class], own) for each in alternatives)
                requests.append(tuple(wants))
        held = (device.id for claim in claims if claim.allocation for device in claim.allocation.devices)
        fixed = tuple(self.index[id_] for id_ in held if id_ in self.index)
        counters = tuple(self._counters.get(device.id, ()) for device in self.devices) if self._counters else ()
        parts = tuple(requests), tuple(rules), fixed, self._shared, counters, self._sizes, self._unsettled
        return _first_equal(Problem(self.layout, *parts))

    def allocation(
        self, claim: AskedClaim, picks: Sequence[tuple[ClaimRequest, Sequence[int]]], classes: Mapping[str, DeviceClass]
    ) -> Allocation:
        given = [(request, self.devices[index]) for request, indexes in picks for index in indexes]
        devices = tuple(
            AllocatedDevice(
                request.name,
                device.id,
                request.admin,
                _share(request.capacity, device.capacities) if device.shared else None,
                request.tolerations_json,
                device.binding_conditions,
                device.failure_conditions,
            )
            for request, device in given
        )
        requests = [request for request, _ in picks]
        config = (*_class_config(requests, classes), *(c for c in claim.spec.config if _concerns(c, requests)))
        return Allocation(devices, self._reach([device for _, device in given]), config)

    def _want(
        self, number: int, claim: AskedClaim, request: ClaimRequest, of: DeviceClass, rules: Mapping[int, AttributeRule]
    ) -> Want:
        selected, failing, error = self._matching(of.selectors + request.selectors)
        shares: list[Draws] = [()] * len(self.devices) if self._shared else []
        for index in ids_of(selected if request.capacity else selected & self._shared):
            device = self.devices[index]
            if (share := _share(request.capacity, device.capacities)) is None:
                selected &= ~(1 << index)
            elif device.shared:
                shares[index] = tuple((self._meter[device.id, name], amount) for name, amount in share)
        causes = {index: _why_barred(self.devices[index], request) for index in ids_of(selected & self._doubtful)}
        resources = (resource for _, resource, name in claim.mappings if name == request.name)
        return Want(
            claim=number,
            label=next(resources) if claim.name == EXTENDED_CLAIM else f"request {request.name} of claim {claim.name}",
            count=request.count,
            selected=selected,
            barred=mask_of(index for index, cause in causes.items() if cause),
            why_barred=next(filter(None, causes.values()), ""),
            failing=failing,
            error=error,
            admin=request.admin,
            shares=tuple(shares),
            rules=tuple(index for index, rule in rules.items() if request.is_among(rule.requests)),
        )

    def _matching(self, selectors: tuple[DeviceSelector, ...]) -> tuple[int, int, str]:
        """The devices that pass, those on which a selector fails, and one such error."""
        if selectors not in self._selected:
            passing, failing, error = self._matching(selectors[:-1]) if selectors else (self._usable, 0, "")
            for index in ids_of(passing) if selectors else ():
                if (answer := selectors[-1].test(self.devices[index])) is not True:
                    passing &= ~(1 << index)
                    failing, error = (failing | 1 << index, error or answer) if answer else (failing, error)
            if len(self._selected) > _MOST_REMEMBERED:
                self._selected.clear()
            self._selected[selectors] = passing, failing, error
        return self._selected[selectors]

    def _values_of(self, name: str) -> tuple[int, ...]:
        if name not in self._values:
            if len(self._values) > _MOST_REMEMBERED:
                self._values.clear()
            numbers: dict[Hashable, int] = {}
            self._values[name] = tuple(
                mask_of(numbers.setdefault((own.kind, value), len(numbers)) for value in own.values) if own else 0
                for own in (device.attributes.get(name) for device in self.devices)
            )
        return self._values[name]

    def _reach(self, devices: Sequence[SliceDevice]) -> Reach:
        """The nodes that reach all of them."""
        limits = dict.fromkeys(each.reach.terms for each in devices if each.reach.terms is not None)
        if any(each.reach.node or each.binds_to_node for each in devices) or any(terms[1:] for terms in limits):
            return Reach(self.node.name)
        labels = dict.fromkeys(each for (term,) in limits for each in term.labels.requirements)
        names = dict.fromkeys(each for (term,) in limits for each in term.name)
        return Reach(terms=(NodeTerm(Selector(tuple(labels)), tuple(names)),) if limits else None)


@lru_cache(maxsize=4096)
def _first_equal(problem: Problem) -> Problem:
    return problem


def _tainted(device: SliceDevice, rules: Sequence[DeviceTaintRule]) -> SliceDevice:
    added = tuple(
        rule.taint
        for rule in rules
        if rule.selects and all(wanted in ("", own) for wanted, own in zip(rule.selects, device.id, strict=True))
    )
    return structs.replace(device, taints=device.taints + added) if added else device


def _why_barred(device: SliceDevice, request: ClaimRequest) -> str:
    if device.unsupported:
        return f"have the field {device.unsupported}, which numafit does not support"
    for taint in device.taints:
        if taint.effect in _BARRING and not any(each.tolerates(taint) for each in request.tolerations):
            return f"have the untolerated taint {taint.key}"
    return ""


def _share(asked: NanoAmounts, capacities: Mapping[str, DeviceCapacity]) -> NanoAmounts | None:
    """What a request consumes of each capacity, or None if the device could never serve it."""
    amounts, share = dict(asked), []
    for name, capacity in sorted(capacities.items()):
        if (amount := _rounded(amounts.pop(name, None), capacity)) is None or amount > capacity.value:
            return None
        share.append((name, amount))
    return None if amounts else tuple(share)


def _rounded(amount: int | None, capacity: DeviceCapacity) -> int | None:
    policy = capacity.policy
    if amount is None:
        return capacity.value if policy.default is None else policy.default
    if policy.sizes:
        return next((size for size in policy.sizes if size >= amount), None)
    if policy.least is not None:
        amount = max(amount, policy.least)
        amount += (policy.least - amount) % policy.step if policy.step else 0
    return amount if policy.most is None or amount <= policy.most else None


def _class_config(requests: Sequence[ClaimRequest], classes: Mapping[str, DeviceClass]) -> Iterator[DeviceConfig]:
    for name in dict.fromkeys(request.device_class for request in requests):
        names = tuple(request.name for request in requests if request.device_class == name)
        yield from (structs.replace(config, requests=names) for config in classes[name].config)


def _concerns(config: DeviceConfig, requests: Sequence[ClaimRequest]) -> bool:
    return not config.requests or any(request.is_among(config.requests) for request in requests)
