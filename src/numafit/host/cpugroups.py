"""Makes what firmware says about CPUs consistent, for every source of a topology."""

import logging
import re
from collections.abc import Iterable, Mapping

from numafit.model.cpuset import MAX_ID, CpuSet, format_list, ids_of, lowest_id, union
from numafit.model.errors import InputError, shown

_WORD = re.compile(r"(?:0x)?([0-9a-fA-F]{0,8})")
_SAME_TYPE = 0.85  # cores of one design differ by a few percent, from binning

log = logging.getLogger(__name__)


def parse_mask(text: str) -> CpuSet:
    """Words of 32 bits in hex, highest first. hwloc leaves a zero word empty."""
    words = [_WORD.fullmatch(word) for word in text.split(",", (MAX_ID + 1) // 32 - 1)]
    if not all(words):
        raise InputError(f"{shown(text)} is not a mask of CPU ids up to {MAX_ID}, such as 00000000,0000ffff")
    return int("".join(word[1].zfill(8) for word in words if word), 16)


def disjoint(groups: Iterable[CpuSet], online: CpuSet, what: str) -> tuple[CpuSet, ...]:
    """The online part of each group. Groups that overlap are joined, since their CPUs may share hardware."""
    found: list[CpuSet] = []
    seen = disputed = 0
    for group in {group & online for group in groups} - {0}:
        if group & seen:
            group |= union(other for other in found if other & group)
            found = [other for other in found if not other & group]
            disputed |= group
        found.append(group)
        seen |= group
    if disputed:
        log.warning(
            "CPUs %s disagree on which of them share %s, so overlapping groups are joined; check for a firmware update",
            format_list(disputed),
            what,
        )
    return tuple(sorted(found, key=lowest_id))


def cores_of(siblings: Iterable[CpuSet], online: CpuSet) -> tuple[CpuSet, ...]:
    """A CPU with no known siblings is a core of its own."""
    known = disjoint(siblings, online, "a core")
    return tuple(sorted([*known, *(1 << cpu for cpu in ids_of(online & ~union(known)))], key=lowest_id))


def sockets_of(packages: Iterable[CpuSet], cells: Iterable[CpuSet], online: CpuSet) -> tuple[CpuSet, ...]:
    """CPUs of no known package make one socket a cell, as in a NodeTopology that lists none."""
    known = disjoint(packages, online, "a socket")
    rest = online & ~union(known)
    return tuple(sorted(filter(None, [*known, *(cell & rest for cell in cells)]), key=lowest_id))


def by_speed(speeds: Mapping[int, int]) -> list[CpuSet]:
    """CPUs of about the same speed, fastest first."""
    groups: list[CpuSet] = []
    previous = 0
    for cpu, speed in sorted(speeds.items(), key=lambda item: -item[1]):
        if not groups or speed < previous * _SAME_TYPE:
            groups.append(0)
        groups[-1] |= 1 << cpu
        previous = speed
    return groups


def core_types(fastest_first: Iterable[CpuSet]) -> tuple[tuple[str, CpuSet], ...]:
    groups = [group for group in fastest_first if group]
    if len(groups) < 2:
        return ()
    between = ["balanced" if rank == 1 else f"balanced-{rank}" for rank in range(1, len(groups) - 1)]
    return tuple(zip(["performance", *between, "efficiency"], groups, strict=True))
