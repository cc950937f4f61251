"""What a guest's cells must offer together: its PCI devices and its networks."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from numafit.engine.guests.devices import same_sockets, take_devices
from numafit.engine.guests.values import DeviceAffinity, DeviceRequest, Guest, Host
from numafit.model.cpuset import CpuSet, mask_of, union

MAX_STEPS = 5000


class _Need(Struct, frozen=True):
    """An amount that the chosen cells must reach. Each supply counts once, if any of its cells is chosen."""

    amount: int
    supplies: tuple[tuple[CpuSet, int], ...]  # largest first; no cell is in two

    def shortfall(self, chosen: CpuSet, spare: CpuSet) -> tuple[int, CpuSet] | None:
        """The fewest spare cells that would meet it and those that could help, or None if it is out of reach."""
        missing = self.amount - sum(amount for cells, amount in self.supplies if cells & chosen)
        fewest = helpful = 0
        for cells, amount in self.supplies:
            if cells & spare and not cells & chosen:
                helpful |= cells & spare
                fewest += missing > 0
                missing -= amount
        return (fewest, helpful) if missing <= 0 else None


class Affinities:
    """Answers for one guest on one host."""

    def __init__(self, host: Host, guest: Guest, requests: Sequence[DeviceRequest]) -> None:
        self._host = host
        self._requests = requests
        homes = [mask_of(cell.id for cell in host.cells if name in cell.physnets) for name in sorted(guest.physnets)]
        if guest.tunnel:
            homes.append(mask_of(cell.id for cell in host.cells if cell.tunnel))
        self._networks = [cells for cells in homes if cells]  # a network tied to no cell is near all of them
        self._known: dict[CpuSet, tuple[int, ...] | None] = {}

    def devices_on(self, cells: CpuSet) -> tuple[int, ...] | None:
        """The devices taken from each pool, or None if these cells miss a device or a network."""
        if cells not in self._known:
            connected = all(cells & home for home in self._networks)
            self._known[cells] = take_devices(self._host, self._requests, cells) if connected else None
        return self._known[cells]

    def first_set(self, order: Sequence[int], size: int) -> tuple[int, ...] | None:
        """The earliest `size` cells of `order` that will do: () if none do, None if the search hit its limit."""
        if self.devices_on(mask_of(order[:size])) is not None:
            return tuple(order[:size])
        needs = [*(_Need(1, ((home, 1),)) for home in self._networks), *_device_needs(self._host, self._requests)]
        stack = [(0, 0)]  # the cells chosen from the first so many of `order`
        for _ in range(MAX_STEPS):
            if not stack:
                return ()
            chosen, seen = stack.pop()
            slots = size - chosen.bit_count()
            if not slots:
                if self.devices_on(chosen) is not None:
                    return tuple(cell for cell in order if chosen >> cell & 1)
            elif slots <= len(order) - seen and _may_meet(needs, chosen, mask_of(order[seen:]), slots):
                stack += [(chosen, seen + 1), (chosen | 1 << order[seen], seen + 1)]
        return None


def _may_meet(needs: Sequence[_Need], chosen: CpuSet, spare: CpuSet, slots: int) -> bool:
    """Never false where some choice works. Needs that no cell helps with at once add up."""
    total = counted = 0
    for need in needs:
        shortfall = need.shortfall(chosen, spare)
        if shortfall is None or shortfall[0] > slots:
            return False
        fewest, helpful = shortfall
        if fewest and not helpful & counted:
            total += fewest
            counted |= helpful
    return total <= slots


def _device_needs(host: Host, requests: Sequence[DeviceRequest]) -> Iterator[_Need]:
    bound = [
        (request, _usable(host, request)) for request in requests if request.affinity is not DeviceAffinity.PREFERRED
    ]
    # Requests that draw on the same pools, as the ports of one network do, compete for them.
    rivals = [(request, pools) for request, pools in bound if not request.providers]
    for shared in dict.fromkeys([*(pools for _, pools in rivals), union(pools for _, pools in rivals)]):
        yield _need_of(host, [request for request, pools in rivals if not pools & ~shared], shared)
    for request, pools in bound:
        yield _need_of(host, [request], pools)


def _usable(host: Host, request: DeviceRequest) -> int:
    return mask_of(
        index
        for index in request.matching
        if index not in request.withheld and (not request.providers or host.pools[index].provider in request.providers)
    )


def _need_of(host: Host, requests: Sequence[DeviceRequest], pools: int) -> _Need:
    """What the requests need together, under the most lenient of their policies."""
    policies = {request.affinity for request in requests}
    amount = sum(request.count for request in requests)
    supplies: Counter[CpuSet] = Counter()
    for index, pool in enumerate(host.pools):
        if not pools >> index & 1:
            continue
        if pool.cell is not None:
            supplies[same_sockets(host, 1 << pool.cell) if DeviceAffinity.SOCKET in policies else 1 << pool.cell] += (
                pool.free
            )
        elif DeviceAffinity.LEGACY in policies:
            amount -= pool.free
    return _Need(amount, tuple(supplies.most_common()))
