"""Saves a machine's topology files for a bug report. They hold no serial number, address or host name."""

import io
import tarfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from numafit.host.sysfs import CELLS, CPUS, MACHINE_HUGEPAGES, MACHINE_MEMINFO, PCI, pci_path
from numafit.host.sysfs_tree import Tree, open_tree
from numafit.model.errors import InputError

# Listed, not recorded while reading, so that a machine that numafit cannot read can still be captured.
_FILES = {
    CPUS: "online offline possible present isolated nohz_full smt/control",
    f"{CPUS}/cpu[0-9]*": "online cpu_capacity cpufreq/cpuinfo_max_freq",
    f"{CPUS}/cpu[0-9]*/topology": "*_id *_cpus *_siblings *_list",  # not ppin, the processor's serial number
    f"{CPUS}/cpu[0-9]*/cache/index*": "id level type size shared_cpu_list shared_cpu_map",
    "sys/devices/cpu_*": "cpus",
    CELLS: "online possible has_cpu has_memory",
    f"{CELLS}/node[0-9]*": "cpulist cpumap distance meminfo",
    f"{CELLS}/node[0-9]*/cpu[0-9]*": "",
    f"{CELLS}/node[0-9]*/hugepages/*": "nr_hugepages free_hugepages",
    f"{MACHINE_HUGEPAGES}/*": "nr_hugepages free_hugepages",
}
_PCI_FILES = ("numa_node", "local_cpulist", "vendor", "device", "class")


def capture(root: Path, target: Path) -> None:
    """Write a gzipped tar archive that `read_machine` reads as it reads `root`."""
    tree = open_tree(root)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        _add_file(archive, tree, MACHINE_MEMINFO)
        for pattern, files in _FILES.items():
            for folder in _expand(tree, "sys", pattern.split("/")[1:]):
                _add_folder(archive, folder)
                for file in files.split():
                    for path in _expand(tree, folder, file.split("/")):
                        _add_file(archive, tree, path)
        for address in tree.names(PCI):
            _add_pci(archive, tree, address)
    try:
        with target.open("xb") as stream:
            stream.write(buffer.getvalue())
    except OSError as error:
        raise InputError(
            f"{target}: cannot be written ({error.strerror}); name a new file in a folder of yours"
        ) from None


def _expand(tree: Tree, folder: str, steps: list[str]) -> Iterator[str]:
    if not steps:
        yield folder
        return
    for name in tree.names(folder):
        if fnmatchcase(name, steps[0]):
            yield from _expand(tree, f"{folder}/{name}", steps[1:])


def _add_pci(archive: tarfile.TarFile, tree: Tree, address: str) -> None:
    """As in sysfs, the place of its folder is its place in the PCIe tree."""
    folder = listed = f"{PCI}/{address}"
    if path := pci_path(tree, address):
        place = "/".join(("devices", *path, address))
        folder, entry = f"sys/{place}", tarfile.TarInfo(listed)
        entry.type, entry.linkname = tarfile.SYMTYPE, f"../../../{place}"
        archive.addfile(entry)
    _add_folder(archive, folder)
    for file in _PCI_FILES:
        _add_file(archive, tree, f"{listed}/{file}", f"{folder}/{file}")


def _add_folder(archive: tarfile.TarFile, path: str) -> None:
    entry = tarfile.TarInfo(path)
    entry.type, entry.mode = tarfile.DIRTYPE, 0o755
    archive.addfile(entry)


def _add_file(archive: tarfile.TarFile, tree: Tree, path: str, saved_as: str = "") -> None:
    if (text := tree.read(path)) is not None:
        data = f"{text}\n".encode()
        entry = tarfile.TarInfo(saved_as or path)
        entry.size = len(data)
        archive.addfile(entry, io.BytesIO(data))
