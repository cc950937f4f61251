"""One pod's claims on one node, in numbers alone. Nodes that differ only in names pose the same problem."""

from typing import NamedTuple, TypeAlias

from msgspec import Struct

from numafit.engine.allocators.dra.locality import DeviceLayout

Draws: TypeAlias = tuple[tuple[int, int], ...]  # (meter, amount). A meter is a shared counter or a shared capacity.


class Want(Struct, frozen=True, cache_hash=True):
    """A request, or one of its alternatives. Sets of devices are bit masks."""

    claim: int
    label: str  # names it in a refusal
    count: int | None  # None is all that are `selected`
    selected: int
    barred: int = 0  # of those, the ones that it may not have
    why_barred: str = ""
    failing: int = 0  # devices on which a selector fails
    error: str = ""
    admin: bool = False
    shares: tuple[Draws, ...] = ()  # by device; empty if no device is shared
    rules: tuple[int, ...] = ()


class ValueRule(Struct, frozen=True):
    attribute: str
    distinct: bool
    values: tuple[int, ...]  # for each device, a bit for each of its values; 0 if it lacks the attribute


class Problem(Struct, frozen=True, cache_hash=True):
    layout: DeviceLayout
    requests: tuple[tuple[Want, ...], ...]  # each with its alternatives
    rules: tuple[ValueRule, ...] = ()
    fixed: tuple[int, ...] = ()  # the devices of its claims that are allocated already
    shared: int = 0
    counters: tuple[Draws, ...] = ()  # by device, drawn once however often it is shared; empty if none has any
    meters: tuple[int, ...] = ()  # what each holds when no device is in use
    unsettled: str = ""  # why some pool of the node serves nothing


class DeviceUse(NamedTuple):
    taken: int = 0  # whole
    used: int = 0  # whole or in part
    rooms: tuple[int, ...] = ()  # by meter


class DeviceCost(NamedTuple):
    """Of a set of devices. Lower is better, and each field only breaks the ties of those before it."""

    width: float  # cells
    unlinked: int  # pairs without a direct link, NICs aside
    to_nic: int  # the ways from every other device to its nearest NIC
    from_nic: int  # and from every NIC to the nearest of the others
    pairs: int  # the ways between all pairs
    links_broken: int  # link groups that were wholly free
    groups_broken: int  # likewise switches, roots, cells and partitioned devices


class DeviceChoice(Struct, frozen=True):
    cost: DeviceCost
    picks: tuple[tuple[int, ...], ...]  # for each want
