"""What NVIDIA's driver knows and sysfs does not: which GPUs have NVLinks, and which GPU has which UUID."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from numafit.host.files import read_file
from numafit.host.links import MAX_LINKED_DEVICES, NVLINK, link_groups
from numafit.model.errors import InputError, shown
from numafit.model.topology import Topology

MAX_MATRIX_BYTES = 1 << 20
_REMEDY = "save it on that machine, outside any container, with `nvidia-smi topo -m > topo.txt`"
_ESCAPE = re.compile(r"(?:\x1b|\^\[|␛)?\[[0-9;]{0,20}m")  # a paste often loses the escape character itself
_GPU = re.compile(r"GPU([0-9]{1,4})")
_NVLINKS = re.compile(r"NV[1-9][0-9]*")
_OVER_PCIE = ("SYS", "SOC", "NODE", "PHB", "PXB", "PIX")
_PEER_ACCESS = {"OK", "NS", "CNS", "GNS", "TNS", "DR"}  # the entries of `topo -p2p`, often saved in the same file
_UUID = re.compile(r"^GPU UUID:\s*(GPU-[0-9a-f-]+)$", re.MULTILINE)


def nvidia_gpus(topology: Topology) -> list[str]:
    """Their addresses as nvidia-smi numbers them, which is in the order of the PCI bus."""
    found = (pci.address for pci in topology.pci if pci.vendor == "10de" and pci.class_id[:2] == "03")
    return sorted(found, key=lambda address: (len(address), address))


def with_nvlinks(topology: Topology, path: str | Path) -> Topology:
    """`path` has the output of `nvidia-smi topo -m`. It replaces the NVLinks that the topology has."""
    text, gpus = read_file(path, MAX_MATRIX_BYTES).decode("utf-8-sig", errors="replace"), nvidia_gpus(topology)
    try:
        matrix = _matrix(text)
        if len(matrix) != len(gpus):
            raise InputError(f"lists {len(matrix)} GPU(s), but the machine has {len(gpus)} of NVIDIA's")
        links = link_groups(NVLINK, ((gpus[one], gpus[other]) for one, other in _linked(matrix)))
    except InputError as error:
        raise InputError(f"{path}: {error}; {_REMEDY}") from None
    return structs.replace(topology, links=(*links, *(link for link in topology.links if link.kind != NVLINK)))


def gpu_addresses(procfs: Path) -> dict[str, str]:
    """PCI addresses by UUID, which is the id that NVIDIA's device plugin gives a GPU."""
    addresses = {}
    for file in procfs.glob("driver/nvidia/gpus/*/information"):
        with suppress(OSError):  # the driver is being unloaded
            if uuid := _UUID.search(file.read_text(errors="replace")):
                addresses[uuid[1]] = file.parent.name
    return addresses


def _matrix(text: str) -> list[list[str]]:
    """The GPUs' rows and columns, which come before those of NICs."""
    rows: dict[int, list[str]] = {}
    named = -1
    for line in _ESCAPE.sub("", text).replace("|", " ").splitlines():
        first, *entries = line.split() or [""]
        if not (gpu := _GPU.fullmatch(first)) or _PEER_ACCESS.intersection(entries):
            continue
        if "X" not in entries:  # the heading, or a row that is cut short
            named = max(named, *(int(name[1]) for name in map(_GPU.fullmatch, (first, *entries)) if name))
        elif rows.setdefault(int(gpu[1]), entries) != entries:
            raise InputError(f"has two different rows for {first}")
    if not rows:
        raise InputError("has no row of a GPU, or is not UTF-8")
    if (count := max(named, *rows) + 1) > MAX_LINKED_DEVICES:
        raise InputError(f"lists more than the limit of {MAX_LINKED_DEVICES} GPUs")
    for index in range(count):
        if len(rows.get(index, ())) < count:
            raise InputError(f"the row of GPU{index} is missing, wrapped or cut short")
    return [rows[index][:count] for index in range(count)]


def _linked(matrix: list[list[str]]) -> Iterator[tuple[int, int]]:
    for one, row in enumerate(matrix):
        for other, entry in enumerate(row):
            nvlinks = _NVLINKS.fullmatch(entry)
            if not (entry == "X" if one == other else nvlinks or entry in _OVER_PCIE):
                raise InputError(f"has {shown(entry)} in the row of GPU{one} and the column of GPU{other}")
            if nvlinks and not _NVLINKS.fullmatch(matrix[other][one]):
                raise InputError(f"links GPU{one} to GPU{other}, but not GPU{other} to GPU{one}")
            if nvlinks:
                yield one, other
