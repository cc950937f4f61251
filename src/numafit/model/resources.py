"""Resource names and Kubernetes quantities. CPU is counted in millicores, everything else in its own unit."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

from numafit.model.errors import InputError, shown

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
HUGEPAGES = "hugepages-"

Amounts: TypeAlias = tuple[tuple[str, int], ...]
"""(resource, amount) pairs, sorted by name and without zeros, so that equal amounts hash alike."""

Quantity: TypeAlias = str | int | float

_BINARY = {"Ei": 1 << 60, "Pi": 1 << 50, "Ti": 1 << 40, "Gi": 1 << 30, "Mi": 1 << 20, "Ki": 1 << 10}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]?))"
)
_LARGEST = (1 << 63) - 1


@lru_cache(maxsize=4096, typed=True)
def parse_quantity(value: Quantity, scale: int = 1) -> int:
    """The quantity times `scale`, rounded up as Kubernetes rounds it."""
    match = _QUANTITY.fullmatch(str(value).strip())
    if not match:
        raise InputError(f"{shown(value)} is not a quantity; write a number with an optional suffix: 500m, 2, 4Gi, 1G")
    number, exponent, suffix = match.groups()
    factor = _BINARY.get(suffix) or Fraction(10) ** (int(exponent) if exponent else _DECIMAL[suffix])
    amount = Fraction(number) * factor
    if not 0 <= amount <= _LARGEST:
        raise InputError(f"{shown(value)} is {'negative' if amount < 0 else 'too large'}; use a value from 0 to 7Ei")
    return math.ceil(amount * scale)


def parse_amount(resource: str, value: Quantity) -> int:
    return parse_quantity(value, 1000 if resource == CPU else 1)


def amounts(by_name: Mapping[str, int]) -> Amounts:
    return tuple(sorted(item for item in by_name.items() if item[1]))


def is_memory(resource: str) -> bool:
    return resource == MEMORY or resource.startswith(HUGEPAGES)


def is_extended(resource: str) -> bool:
    """Whether a device plugin could offer it: a name with a domain outside Kubernetes' own."""
    return "/" in resource and "kubernetes.io/" not in resource


def hugepages_resource(page_bytes: int) -> str:
    return HUGEPAGES + format_bytes(page_bytes)


def format_bytes(count: int) -> str:
    """The shortest exact quantity."""
    for suffix, unit in _BINARY.items():
        if count and count % unit == 0:
            return f"{count // unit}{suffix}"
    return str(count)


def format_amount(resource: str, amount: int) -> str:
    """An exact quantity, for manifests."""
    if resource == CPU:
        return str(amount // 1000) if amount % 1000 == 0 else f"{amount}m"
    return format_bytes(amount) if _in_bytes(resource) else str(amount)


def describe_amount(resource: str, amount: int) -> str:
    """A short quantity for people. Bytes are rounded down to two decimals."""
    if _in_bytes(resource):
        for suffix, unit in _BINARY.items():
            if amount >= unit:
                return f"{amount * 100 // unit / 100:g}{suffix}"
    return format_amount(resource, amount)


def _in_bytes(resource: str) -> bool:
    return is_memory(resource) or resource in ("ephemeral-storage", "storage")
