"""Sets of CPUs or cells as integers: bit n stands for the kernel's id n."""

import re
from collections.abc import Iterable
from typing import TypeAlias

from numafit.model.errors import InputError, shown

CpuSet: TypeAlias = int

MAX_ID = 32767  # Linux itself stops at 8191
_RANGE = re.compile(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?")


def parse_list(text: str) -> CpuSet:
    """Read a kernel list such as `0-3,8`. The empty string is the empty set."""
    if not text.strip():
        return 0
    mask = 0
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if not match:
            raise InputError(f'{shown(text)} is not a CPU list; write ids and ranges, such as "0-3,8"')
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise InputError(f"{shown(text)} has a range that runs backwards; write {last}-{first}")
        if last > MAX_ID:
            raise InputError(f"{shown(text)} names id {last}, past the limit of {MAX_ID}; use the kernel's own ids")
        mask |= (2 << last) - (1 << first)
    return mask


def format_list(mask: CpuSet) -> str:
    parts = []
    while mask:
        low = mask & -mask
        carried = mask + low  # clears the lowest run of ones and sets the bit above it
        first, last = low.bit_length() - 1, (carried & -carried).bit_length() - 2
        parts.append(str(first) if first == last else f"{first}-{last}")
        mask &= carried
    return ",".join(parts)


def ids_of(mask: CpuSet) -> list[int]:
    ids = []
    while mask:
        low = mask & -mask
        ids.append(low.bit_length() - 1)
        mask ^= low
    return ids


def mask_of(ids: Iterable[int]) -> CpuSet:
    mask = 0
    for id_ in ids:
        mask |= 1 << id_
    return mask


def union(masks: Iterable[CpuSet]) -> CpuSet:
    total = 0
    for mask in masks:
        total |= mask
    return total


def lowest_id(mask: CpuSet) -> int:
    """The lowest member, or -1 for the empty set."""
    return (mask & -mask).bit_length() - 1


def lowest(mask: CpuSet, count: int) -> CpuSet:
    """The `count` lowest members, or all if there are fewer."""
    rest = mask
    for _ in range(min(count, mask.bit_count())):
        rest &= rest - 1
    return mask ^ rest
