import gzip
import io
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from numafit.host import sysfs_tree
from numafit.host.sysfs import change_token, read_machine
from numafit.host.sysfs_capture import capture
from numafit.model.cpuset import format_list, parse_list
from numafit.model.errors import InputError
from numafit.model.topology import Cell, PciDevice
from tests.support.sysfs import CELLS, CPUS, GI, build_sysfs, write_files

NIC = "0000:3b:00.0"


def lists(groups):
    return [format_list(group) for group in groups]


@pytest.fixture
def machine(tmp_path):
    return build_sysfs(
        tmp_path / "machine",
        {0: "0-1,4-5", 8: "2-3,6-7"},
        cores=["0,4", "1,5", "2,6", "3,7"],
        l3=["0,4", "1,5", "2-3,6-7"],
        isolated="3,7",
        pages={8: 512},
        pci={NIC: 8},
    )


def test_reads_every_part_of_a_machine(machine):
    found = read_machine(machine)
    assert found.cells[1] == Cell(8, parse_list("2-3,6-7"), 16 * GI, ((2 << 20, 512),), ((0, 21), (8, 10)))
    assert lists(found.cores) == ["0,4", "1,5", "2,6", "3,7"]
    assert lists(found.sockets) == ["0-1,4-5", "2-3,6-7"]
    assert lists(found.l3) == ["0,4", "1,5", "2-3,6-7"]
    assert format_list(found.isolated) == "3,7"
    assert found.pci == (PciDevice(NIC, 8, "8086", "1521", "020000", ("pci0000:00",)),)
    assert read_machine(machine / "sys") == found


def test_a_cell_with_no_memory_and_no_hugepages_folder_is_ordinary(tmp_path, caplog):  # plugins#626, nfd#1286
    build_sysfs(tmp_path, ["0-3", "4-7", "8-11", "12-15"], memory={0: 8 * GI, 1: 0, 2: 8 * GI, 3: 8 * GI})
    cell = read_machine(tmp_path).cells[1]
    assert (format_list(cell.cpus), cell.memory, cell.hugepages, caplog.messages) == ("4-7", 0, (), [])


@pytest.mark.parametrize("listed", [True, False], ids=["with cpu/online", "without"])
def test_an_offline_cpu_leaves_a_core_of_one_thread(tmp_path, listed):  # k8s#124066
    build_sysfs(tmp_path, ["0-7"], cores=["0,4", "1,5", "2,6", "3,7"], offline="7")
    write_files(tmp_path, {f"{CPUS}/cpu3/topology/thread_siblings_list": "3,7", f"{CELLS}/node0/cpulist": "0-7"})
    if not listed:
        (tmp_path / CPUS / "online").unlink()
    found = read_machine(tmp_path)
    assert (lists(found.cores), format_list(found.cells[0].cpus)) == (["0,4", "1,5", "2,6", "3"], "0-6")


def per_cpu(file, values):
    return {f"{CPUS}/cpu{cpu}/{file}": value for cpu, value in enumerate(values)}


HYBRID = [("performance", "0-15"), ("efficiency", "16-27")]
CORE_TYPES = {
    "no files": ({}, []),
    "Intel's lists": ({"sys/devices/cpu_core/cpus": "0-15", "sys/devices/cpu_atom/cpus": "16-27"}, HYBRID),
    "frequencies": (per_cpu("cpufreq/cpuinfo_max_freq", [5600] * 4 + [5500] * 12 + [4300] * 12), HYBRID),
    "favoured cores of one design": (per_cpu("cpufreq/cpuinfo_max_freq", [5600] * 4 + [5300] * 24), []),
    "three capacities": (
        per_cpu("cpu_capacity", [1024] * 2 + [800] * 14 + [300] * 12),
        [("performance", "0-1"), ("balanced", "2-15"), ("efficiency", "16-27")],
    ),
}


@pytest.mark.parametrize(("files", "expected"), CORE_TYPES.values(), ids=list(CORE_TYPES))
def test_a_hybrid_chip_has_its_siblings_read_core_by_core(tmp_path, files, expected):  # k8s#140495
    build_sysfs(tmp_path, ["0-27"], cores=[f"{cpu}-{cpu + 1}" for cpu in range(0, 16, 2)])
    found = read_machine(write_files(tmp_path, files))
    assert [core.bit_count() for core in found.cores] == [2] * 8 + [1] * 12
    assert [(name, format_list(cpus)) for name, cpus in found.core_types] == expected


REPEATED_IDS = {
    "across sockets": (["0-3", "4-7"], [0, 0, 1, 1, 0, 0, 1, 1], ["0-1", "2-3", "4-5", "6-7"]),
    "across clusters": (["0-7"], [0, 1, 2, 3, 0, 1, 2, 3], list("01234567")),
}


@pytest.mark.parametrize(("sockets", "core_ids", "cores"), REPEATED_IDS.values(), ids=list(REPEATED_IDS))
def test_repeated_core_ids_do_not_make_siblings(tmp_path, sockets, core_ids, cores):  # k8s#53323
    build_sysfs(tmp_path, ["0-7"], sockets=sockets, cores=cores)
    found = read_machine(write_files(tmp_path, per_cpu("topology/core_id", core_ids)))
    assert (lists(found.cores), lists(found.sockets)) == (cores, sockets)


def test_a_machine_with_no_numa_folder_is_one_cell(machine):
    shutil.rmtree(machine / CELLS)
    pages = "sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"
    write_files(machine, {"proc/meminfo": "MemTotal:  1048576 kB", pages: 4})
    assert read_machine(machine / "sys").cells == (Cell(0, 0xFF, GI, ((2 << 20, 4),)),)


ODD_FIRMWARE = {
    "a device in a missing cell": (
        {f"sys/bus/pci/devices/{NIC}/numa_node": 5},
        "names cell 5",
        lambda found: found.pci[0].cell is None,
    ),
    "a CPU in two cells": (
        {f"{CELLS}/node8/cpulist": "0-7"},
        "CPUs 0-1,4-5 of an earlier cell",
        lambda found: format_list(found.cells[1].cpus) == "2-3,6-7",
    ),
    "a CPU in no cell": (
        {f"{CELLS}/node8/cpulist": "2,6"},
        "CPUs 3,7 are in no cell",
        lambda found: found.online == 0xFF,
    ),
    "siblings that disagree": (
        {f"{CPUS}/cpu0/topology/thread_siblings_list": "0-1"},
        "CPUs 0-1,4-5 disagree",
        lambda found: lists(found.cores) == ["0-1,4-5", "2,6", "3,7"],
    ),
    "a long distance row": (
        {f"{CELLS}/node0/distance": "10 21 21"},
        "3 distances for 2",
        lambda found: not found.cells[0].distances,
    ),
}


@pytest.mark.parametrize(("files", "warning", "holds"), ODD_FIRMWARE.values(), ids=list(ODD_FIRMWARE))
def test_odd_firmware_is_a_warning(machine, caplog, files, warning, holds):
    assert holds(read_machine(write_files(machine, files)))
    assert [warning in message for message in caplog.messages] == [True]


def test_a_damaged_file_is_named(machine):
    with pytest.raises(InputError, match="node0/cpulist: 'x' is not a CPU list"):
        read_machine(write_files(machine, {f"{CELLS}/node0/cpulist": "x"}))


@pytest.mark.parametrize(
    "change", [{"offline": "7"}, {"pages": {1: 8}}, {"memory": {0: GI}}, {"pci": {NIC: 0}}], ids=str
)
def test_the_change_token_follows_the_hardware(tmp_path, change):
    before = change_token(build_sysfs(tmp_path))
    write_files(tmp_path, {f"{CELLS}/node0/meminfo": f"Node 0 MemTotal: {16 << 20} kB\nNode 0 MemFree: 1 kB"})
    assert change_token(tmp_path) == before
    assert change_token(build_sysfs(tmp_path, **change)) != before


@pytest.mark.parametrize(
    ("mode", "folder", "name"),
    [("w", "", "."), ("w:gz", "", "host-a/dump"), ("w:bz2", "sys", "sys"), ("w:xz", "sys", ".")],
)
def test_an_archive_reads_like_its_folder(machine, tmp_path, mode, folder, name):
    with tarfile.open(tmp_path / "dump", mode) as archive:
        archive.add(machine / folder, name)
    assert read_machine(tmp_path / "dump") == read_machine(machine)


def entry(name, **fields):
    info = tarfile.TarInfo(name)
    for key, value in fields.items():
        setattr(info, key, value)
    return info


def test_links_in_an_archive_never_leave_it(tmp_path):
    (tmp_path / "outside").write_text("1")
    with tarfile.open(tmp_path / "dump", "w") as archive:
        archive.addfile(entry(f"{CPUS}/online", size=3), io.BytesIO(b"0-1"))
        archive.addfile(entry(f"{CPUS}/isolated", type=tarfile.SYMTYPE, linkname=str(tmp_path / "outside")))
        archive.addfile(entry(CELLS, type=tarfile.SYMTYPE, linkname="node"))
    found = read_machine(tmp_path / "dump")
    assert (found.isolated, found.cells) == (0, (Cell(0, 0b11),))


BAD_ARCHIVES = {
    "text": (b"<topology/>", "is not a whole tar archive"),
    "cut off": (gzip.compress(entry("a", size=4096).tobuf() + bytes(range(256)) * 16)[:-60], "is not a whole tar"),
    "other files": (entry("a").tobuf() + bytes(1024), "has no sys/devices/system/cpu"),
    "two machines": (b"".join(entry(f"{name}/{CPUS}/online").tobuf() for name in "ab"), "holds 2 machines"),
    "a huge file": (gzip.compress(entry("a", size=1 << 32).tobuf()), "limit of 512MiB unpacked"),
    "a huge header": (gzip.compress(entry("a", size=1 << 28, type=tarfile.XHDTYPE).tobuf()), "64KiB a header"),
    "many entries": (entry("a").tobuf() * 101, "limit of 100 entries"),
}


@pytest.mark.parametrize(("data", "message"), BAD_ARCHIVES.values(), ids=list(BAD_ARCHIVES))
def test_refuses_a_bad_archive(tmp_path, monkeypatch, data, message):
    monkeypatch.setattr(sysfs_tree, "MAX_ARCHIVE_ENTRIES", 100)
    (tmp_path / "dump").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_machine(tmp_path / "dump")


def test_a_capture_reads_back_and_holds_only_topology(machine, tmp_path):
    write_files(machine, {f"{CPUS}/cpu0/topology/ppin": "secret", "sys/class/dmi/id/product_serial": "secret"})
    capture(machine, tmp_path / "dump.tar.gz")
    assert read_machine(tmp_path / "dump.tar.gz") == read_machine(machine)
    assert b"secret" not in gzip.decompress((tmp_path / "dump.tar.gz").read_bytes())


def test_a_capture_overwrites_nothing(machine, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="name a new file"):
        capture(machine, tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a live sysfs")
def test_a_capture_of_the_live_machine_has_its_cpus(tmp_path):
    capture(Path("/"), tmp_path / "dump.tar.gz")
    assert read_machine(tmp_path / "dump.tar.gz").cores == read_machine(Path("/sys")).cores
