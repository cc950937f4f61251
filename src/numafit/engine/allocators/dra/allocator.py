"""One pod's claims against every node: what the filter chain and the ranking ask of them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
from msgspec import structs

from numafit.engine.allocators.dra.books import DeviceBooks
from numafit.engine.allocators.dra.demand import AskedClaim
from numafit.engine.allocators.dra.fit import DeviceFit, fit_devices
from numafit.engine.allocators.dra.index import ALTERNATIVE, BROKEN, CLOSENESS, WIDTH, DemandIndex
from numafit.engine.allocators.dra.inventory import NodeDevices
from numafit.engine.allocators.dra.resolve import PodDemand, extended_key
from numafit.engine.fit.fit import fit
from numafit.engine.fit.pin.fit import CellPreference
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.nodes.state import NodeState
from numafit.engine.search.index.arrays import Bools, Floats
from numafit.engine.search.index.sites import Sites
from numafit.model.dra import EXTENDED_CLAIM, PlacedClaim
from numafit.model.pod import Pod
from numafit.model.refusal import Refusal
from numafit.model.request import Policy, Request


class ClaimAllocator:
    """Valid until the ledger changes."""

    def __init__(self, books: DeviceBooks, index: DemandIndex, pod: Pod, own: PodDemand) -> None:
        self.index = index
        self.served = frozenset(resource for resource, _ in own.demand.extended)  # where a node does not offer them
        self._books, self._pod, self._own = books, pod, own

    def error(self, refused: Sequence[Bools]) -> Refusal | None:
        """A selector that fails on any node that no other rule has refused stops the pod, as in Kubernetes."""
        failing = self.index.failing.copy()
        for nodes in refused:
            failing &= ~nodes
        options = self.index.options[failing.argmax()] if failing.any() else None
        return options.error if options else None

    def fit(self, entry: NodeInfo, state: NodeState | None, preference: CellPreference) -> Fit | Refusal:
        """For a node that the index does not refuse."""
        options = self.index.options[entry.column]
        assert options and entry.node
        if isinstance(found := fit_devices(state, self._pod.request, preference, options), Refusal):
            return found
        devices, outcome = self._books.devices_of(entry), found.fit
        claims = tuple(self._placed(self._own.demand.claims_where(dict(entry.node.allocatable)), devices, found))
        if len(set(found.request.claimed.cells)) > 1 and len(found.request.containers) > 1:
            claimed = structs.replace(found.request.claimed, users=self._users(claims, devices))
            beside = fit(state, structs.replace(found.request, claimed=claimed), preference)
            outcome = beside if isinstance(beside, Fit) else outcome
        return structs.replace(outcome, placement=structs.replace(outcome.placement, claims=claims))

    def widest_request(self) -> Request:
        """The request to look for sites with. Its devices may entitle a restricted pod to more cells than its CPUs."""
        request = self._pod.request
        if request.alignment.policy is not Policy.RESTRICTED:
            return request
        return structs.replace(request, alignment=structs.replace(request.alignment, policy=Policy.BEST_EFFORT))

    def sites(self, sites: Sites) -> Sites:
        """A cell that cannot give all the devices is only a part of a wider site."""
        widths = self.index.costs[WIDTH]
        apart = np.isinf(widths[sites.row, sites.column])
        row = np.where(apart, 0, sites.row)
        width = np.where(row, 1.0, np.maximum(np.maximum(sites.width, 1.0 + apart), widths[0, sites.column]))
        every = Sites(sites.context, sites.column, row, width)
        return every.only(width == 1) if self._pod.request.alignment.policy is Policy.SINGLE_NUMA_NODE else every

    def levels(self) -> dict[str, Callable[[Sites], Floats]]:
        """The costs that rank before any plugin's, each by what its winner has."""
        costs = self.index.costs
        levels: dict[str, Callable[[Sites], Floats]] = {
            "an earlier alternative of its claims": lambda sites: costs[ALTERNATIVE, sites.row, sites.column],
            "its devices and CPUs in fewer cells": lambda sites: sites.width,
            "devices that are closer together": lambda sites: costs[CLOSENESS, sites.row, sites.column],
        }
        return dict(islice(levels.items(), 1)) if self._pod.request.alignment.policy is Policy.NONE else levels

    @property
    def broken_groups(self) -> Floats:
        groups: Floats = self.index.costs[BROKEN]
        return groups

    def _placed(self, asked: Sequence[AskedClaim], devices: NodeDevices, found: DeviceFit) -> Iterator[PlacedClaim]:
        picks, own = zip(found.combination.numbers, found.choice.picks, strict=True), self._own
        for claim in asked:
            chosen = [(each[number], indexes) for each, (number, indexes) in zip(claim.spec.requests, picks)]  # noqa: B905
            allocation = claim.allocation or devices.allocation(claim, chosen, self.index.classes)
            if claim.name == EXTENDED_CLAIM:
                yield PlacedClaim(claim.name, extended_key(self._pod), allocation, True, claim.spec, claim.mappings)
            else:
                key = own.keys[claim.name]
                names = (name for name, other in own.keys.items() if other == key)
                yield from (PlacedClaim(name, key, allocation, key not in own.written) for name in names)

    def _users(self, claims: Sequence[PlacedClaim], devices: NodeDevices) -> tuple[tuple[str, int], ...]:
        users = {each.name: each.users for each in self._pod.claims}
        found = set()
        for claim in claims:
            for container, request in users.get(claim.name) or [(each[0], each[2]) for each in claim.mappings]:
                for device in claim.allocation.devices:
                    if request in ("", device.request.partition("/")[0]):
                        found.add((container, devices.cell_of(device.id)))
        return tuple(sorted((container, cell) for container, cell in found if cell is not None))
