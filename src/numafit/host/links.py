"""Groups of devices, from the pairs that have a direct link."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from numafit.model.errors import InputError
from numafit.model.topology import Link

NVLINK = "nvlink"
MAX_LINKED_DEVICES = 128
MAX_GROUPS = 256


def link_groups(kind: str, pairs: Iterable[tuple[str, str]]) -> tuple[Link, ...]:
    """Every group that no further device could join. In a mesh, as on a DGX-1, groups overlap."""
    peers: defaultdict[str, set[str]] = defaultdict(set)
    for one, other in pairs:
        if one != other:
            peers[one].add(other)
            peers[other].add(one)
    if len(peers) > MAX_LINKED_DEVICES:
        raise InputError(f"links more than the limit of {MAX_LINKED_DEVICES} devices")
    groups = list(islice(_cliques(peers, (), set(peers), set()), MAX_GROUPS + 1)) if peers else []
    if len(groups) > MAX_GROUPS:
        raise InputError(f"its links make more than the limit of {MAX_GROUPS} groups")
    return tuple(Link(kind, group) for group in sorted(groups, key=lambda group: (-len(group), group)))


def _cliques(
    peers: Mapping[str, set[str]], group: tuple[str, ...], candidates: set[str], tried: set[str]
) -> Iterator[tuple[str, ...]]:
    """Bron and Kerbosch's search, with a pivot."""
    if not (candidates or tried):
        yield tuple(sorted(group))
        return
    pivot = max(sorted(candidates | tried), key=lambda device: len(peers[device] & candidates))
    for device in sorted(candidates - peers[pivot]):
        yield from _cliques(peers, (*group, device), candidates & peers[device], tried & peers[device])
        candidates, tried = candidates - {device}, tried | {device}
