"""The cluster's classes, pools and claims, and who holds each device.

A device is held by every claim that the API server shows as allocated, and by every allocation that is only planned so
far. Each change is journalled, so that an overlay undoes it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from numafit.engine.allocators.dra.inventory import NodeDevices
from numafit.engine.allocators.dra.pools import ResourcePool
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.dra import (
    EXTENDED_CLAIM,
    AllocatedDevice,
    Allocation,
    DeviceClass,
    DeviceId,
    DeviceTaintRule,
    DraObject,
    PlacedClaim,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from numafit.model.pod import Pod

_PoolKey = tuple[str, str]
_IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"


class DeviceBooks:
    def __init__(self, on_undo: Callable[..., None], on_change: Callable[[Iterable[str], bool], None]) -> None:
        """`on_change` gets the nodes whose devices have changed, and whether other nodes may reach them too."""
        self.simulated = False  # no controller runs: templates make claims, and a pod's end frees them, at once
        self.classes: dict[str, DeviceClass] = {}
        self.claims: dict[str, ResourceClaim] = {}
        self.templates: dict[str, ResourceClaimTemplate] = {}
        self.pools: dict[_PoolKey, ResourcePool] = {}
        self.extended: dict[str, DeviceClass] = {}  # by the extended resource that each serves
        self.holders: dict[DeviceId, Counter[tuple[str, AllocatedDevice]]] = {}  # with the claim's key
        self._on_undo, self._on_change = on_undo, on_change
        self._slices: dict[str, ResourceSlice] = {}
        self._rules: dict[str, DeviceTaintRule] = {}
        self._slices_of: dict[_PoolKey, set[str]] = {}
        self._pools_of: dict[str, set[_PoolKey]] = {}  # by node; under "" are those that are attached over a network
        self._nodes: dict[str, NodeDevices] = {}
        self._planned: dict[str, tuple[PlacedClaim, ...]] = {}  # by holder: a placed pod's UID, or any other name
        self._placed_with: dict[str, dict[str, PlacedClaim]] = {}  # by claim, and then by the UID of a placed pod
        self._reserved: dict[str, set[str]] = {}  # by consumer: the claims that list it
        self._gone: dict[str, bool] = {}  # consumers that have ended; True if their claims count as freed

    def set_object(self, obj: DraObject, *, present: bool) -> bool:
        """Says whether a waiting pod may now fit."""
        tables: dict[type, tuple[dict[str, Any], Callable[[str, Any], None]]] = {
            ResourceClaim: (self.claims, self._set_claim),
            ResourceSlice: (self._slices, self._set_slice),
            DeviceClass: (self.classes, self._set_class),
            DeviceTaintRule: (self._rules, self._set_rule),
            ResourceClaimTemplate: (self.templates, lambda key, new: _store(self.templates, key, new)),
        }
        (table, setter), key, new = tables[type(obj)], getattr(obj, "key", obj.name), obj if present else None
        if (old := table.get(key)) == new:
            return False
        self._on_undo(setter, key, old)
        setter(key, new)
        if isinstance(old, ResourceClaim) and isinstance(new, ResourceClaim):
            taken = bool(new.allocation) and key not in self._placed_with  # by another, which its sharers may wait for
            return taken or bool(old.allocation and not new.allocation) or len(new.consumers) < len(old.consumers)
        return True

    def plan(self, holder: str, claims: tuple[PlacedClaim, ...], *, placed: bool = False) -> None:
        """Replace what `holder` holds. Other pods share the allocations of a pod that is `placed`."""
        if claims or holder in self._planned:
            old = self._planned.get(holder, ())
            self._on_undo(self._set_plan, holder, old, any(holder in self._placed_with.get(c.key, ()) for c in old))
            self._set_plan(holder, claims, placed)

    def set_gone(self, pod: Pod, freed: bool | None) -> None:
        """None says that the pod is there after all. Unless `freed`, its devices wait for the controller."""
        if pod.uid in self._reserved or (self.simulated and pod.claims):  # in files, its claims may come after it
            self._journal_gone(pod.uid, freed)

    def expect_release(self) -> None:
        """Count as free what the controller is about to free, so that nobody is evicted for it."""
        for uid in [uid for uid, freed in self._gone.items() if not freed]:
            self._journal_gone(uid, True)

    def allocation_of(self, key: str) -> tuple[Allocation | None, bool]:
        """With whether it is only planned."""
        if allocation := self._standing(self.claims.get(key)):
            return allocation, False
        planned = next(iter(self._placed_with.get(key, {}).values()), None)
        return (planned.allocation, planned.fresh) if planned else (None, True)

    def consumers_of(self, key: str) -> set[str]:
        listed = self.claims[key].consumers if key in self.claims else ()
        return {each.uid for each in listed if not self._gone.get(each.uid)} | self._placed_with.get(key, {}).keys()

    def reserved_for(self, uid: str) -> list[ResourceClaim]:
        return [self.claims[key] for key in sorted(self._reserved.get(uid, ()))]

    def reserving(self, pods: Mapping[str, object]) -> set[str]:
        """Those of the UIDs that some claim is reserved for."""
        return self._reserved.keys() & pods.keys()

    def held_by(self, uid: str) -> set[DeviceId]:
        if uid not in self._reserved and uid not in self._planned:
            return set()
        claims: Iterable[ResourceClaim | PlacedClaim] = (*self.reserved_for(uid), *self._planned.get(uid, ()))
        return {id_ for claim in claims for id_ in _ids(claim.allocation)}

    def claims_of(self, pod: Pod) -> tuple[PlacedClaim, ...]:
        """Those of a placed pod that have devices."""
        if planned := self._planned.get(pod.uid):
            return planned
        names = [(each.name, f"{pod.namespace}/{each.claim}") for each in pod.claims]
        names += ((EXTENDED_CLAIM, each.key) for each in self.reserved_for(pod.uid) if each.extended)
        found = ((name, self.claims.get(key)) for name, key in names)
        return tuple(PlacedClaim(name, c.key, c.allocation, False) for name, c in found if c and c.allocation)

    def free_by_cell(self, entry: NodeInfo) -> tuple[int, ...]:
        """The node's own devices that nobody uses: all of them, and then those in each cell. No selector is asked."""
        if entry.name not in self._pools_of:
            return ()
        devices = self.devices_of(entry)
        layout, free = devices.layout, devices.hardware & ~devices.use(self.holders).used
        cells = devices.machine.ids if devices.machine else ()
        return free.bit_count(), *((free & (layout.in_cell.get(c, 0) | layout.unplaced)).bit_count() for c in cells)

    def double_owners(self) -> Iterator[tuple[DeviceId, list[str]]]:
        """Devices that the API server shows in several claims, although one of them has the whole of it."""
        for id_, holders in self.holders.items():
            if len(holders) > 1 and any(held.share is None for _, held in holders):
                keys = {key for key, _ in holders if (claim := self.claims.get(key)) and id_ in _ids(claim.allocation)}
                if len(keys) > 1:
                    yield id_, sorted(keys)

    def pins_cpus(self, node: str) -> bool:
        return any(self.pools[key].pins_cpus for key in self._pools_of.get(node, ()))

    def devices_of(self, entry: NodeInfo) -> NodeDevices:
        assert entry.node
        node, known, machine = entry.node, self._nodes.get(entry.name), entry.state.machine if entry.state else None
        if known is None or known.machine is not machine or (known.node is not node and known.node != node):
            keys = sorted({*self._pools_of.get(node.name, ()), *self._pools_of.get("", ())})
            pools, rules = [self.pools[key] for key in keys], list(self._rules.values())
            known = self._nodes[node.name] = NodeDevices(node, machine, pools, rules)
        return known

    def forget_node(self, name: str) -> None:
        self._nodes.pop(name, None)

    def _standing(self, claim: ResourceClaim | None) -> Allocation | None:
        if claim is None or (claim.consumers and all(self._gone.get(each.uid) for each in claim.consumers)):
            return None
        return claim.allocation

    def _hold(self, key: str, allocation: Allocation | None, sign: int) -> None:
        pools = set()
        for device in allocation.devices if allocation else ():
            if not device.admin:
                # Without the fields that only a plan has, so that the API server's echo is the same holding.
                held = key, AllocatedDevice(device.request, device.id, share=device.share)
                holders = self.holders.setdefault(device.id, Counter())
                holders[held] += sign
                if holders[held] == (sign > 0):
                    pools.add(device.id[:2])
                if not holders[held]:
                    del holders[held]
                if not holders:
                    del self.holders[device.id]
        for pool in filter(None, map(self.pools.get, pools)):
            self._on_change(pool.nodes, pool.attached)

    def _set_claim(self, key: str, new: ResourceClaim | None) -> None:
        old = self.claims.get(key)
        _store(self.claims, key, new)
        self._hold(key, self._standing(new), 1)
        self._hold(key, self._standing(old), -1)
        before, after = ({each.uid for each in claim.consumers} if claim else set() for claim in (old, new))
        for uid in before ^ after:
            _index(self._reserved, uid, key, present=uid in after)
            if uid not in self._reserved and not self.simulated:
                self._gone.pop(uid, None)

    def _journal_gone(self, uid: str, freed: bool | None) -> None:
        if self._gone.get(uid) != freed:
            self._on_undo(self._set_gone, uid, self._gone.get(uid))
            self._set_gone(uid, freed)

    def _set_gone(self, uid: str, freed: bool | None) -> None:
        before = [(claim, self._standing(claim)) for claim in self.reserved_for(uid)]
        _store(self._gone, uid, freed)
        for claim, allocation in before:
            self._hold(claim.key, self._standing(claim), 1)
            self._hold(claim.key, allocation, -1)

    def _set_plan(self, holder: str, claims: tuple[PlacedClaim, ...], placed: bool) -> None:
        for claim in self._planned.get(holder, ()):
            self._hold(claim.key, claim.allocation, -1)
            if (sharers := self._placed_with.get(claim.key, {})).pop(holder, None) and not sharers:
                del self._placed_with[claim.key]
        _store(self._planned, holder, claims or None)
        for claim in claims:
            self._hold(claim.key, claim.allocation, 1)
            if placed:
                self._placed_with.setdefault(claim.key, {})[holder] = claim

    def _set_slice(self, name: str, new: ResourceSlice | None) -> None:
        old = self._slices.get(name)
        _store(self._slices, name, new)
        for each in filter(None, (old, new)):
            _index(self._slices_of, (each.driver, each.pool), name, present=each is new)
        for key in {(each.driver, each.pool) for each in (old, new) if each}:
            before, names = self.pools.get(key), self._slices_of.get(key)
            after = ResourcePool(self._slices[name] for name in names) if names else None
            _store(self.pools, key, after)
            for pool in filter(None, (before, after)):
                for node in (*pool.nodes, *[""] * pool.attached):
                    _index(self._pools_of, node, key, present=pool is after)
            for pool in filter(None, (before, after)):
                self._outdate(pool.nodes, everywhere=pool.attached)

    def _set_rule(self, name: str, new: DeviceTaintRule | None) -> None:
        _store(self._rules, name, new)
        self._outdate((), everywhere=True)

    def _set_class(self, name: str, new: DeviceClass | None) -> None:
        _store(self.classes, name, new)
        # Of two that name one resource the newer wins, and then the first by name.
        ranked = sorted(self.classes.values(), key=lambda each: (-each.created, each.name), reverse=True)
        self.extended = {_IMPLICIT_RESOURCE + each.name: each for each in ranked}
        self.extended |= {each.extended_resource: each for each in ranked if each.extended_resource}

    def _outdate(self, nodes: Iterable[str], *, everywhere: bool) -> None:
        for name in list(self._nodes) if everywhere else nodes:
            self.forget_node(name)
        self._on_change(nodes, everywhere)


def _ids(allocation: Allocation | None) -> set[DeviceId]:
    return {each.id for each in allocation.devices if not each.admin} if allocation else set()


def _store(table: dict[Any, Any], key: object, value: object) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value


def _index(table: dict[Any, set[Any]], key: object, member: object, *, present: bool) -> None:
    members = table.setdefault(key, set())
    (members.add if present else members.discard)(member)
    if not members:
        del table[key]
