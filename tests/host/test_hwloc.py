from collections import Counter

import pytest

from numafit.host.hwloc import read_hwloc
from numafit.model.cpuset import format_list
from numafit.model.errors import InputError
from numafit.model.topology import Cell, PciDevice
from tests.support.paths import EXTERNAL_DATA, needs_external

# (sockets, cells, L3 groups, cores, CPUs, GPUs by cell)
REAL = {
    "epyc-turin-4gpu": (2, 8, 16, 128, 256, {1: 1, 2: 1, 6: 1, 7: 1}),
    "dgx2-16gpu": (2, 2, 2, 4, 4, {0: 8, 1: 8}),
    "xeon-24n": (24, 24, 24, 192, 384, {}),
    "xeon-sriov": (2, 2, 2, 16, 16, {}),
    "epyc-7402-8gpu": (2, 2, 16, 48, 96, {0: 4, 1: 4}),
    "threadripper-memoryless": (1, 4, 8, 32, 64, {0: 1, 2: 1}),
}


def real(name):
    return read_hwloc(str(EXTERNAL_DATA / "hwloc-xml" / f"{name}.xml"))


@needs_external("hwloc-xml")
@pytest.mark.parametrize(("name", "expected"), REAL.items(), ids=list(REAL))
def test_reads_a_real_machine(name, expected):
    found = real(name)
    gpus = Counter(pci.cell for pci in found.pci if pci.class_id[:2] == "03" and pci.vendor in ("10de", "1002"))
    shape = (*map(len, (found.sockets, found.cells, found.l3, found.cores)), found.online.bit_count(), gpus)
    assert shape == expected
    assert {dict(cell.distances).get(cell.id) for cell in found.cells} == {None if name == "xeon-sriov" else 10}


@needs_external("hwloc-xml")
def test_memoryless_cells_keep_their_cpus():
    cells = real("threadripper-memoryless").cells
    assert [(cell.cpus.bit_count(), cell.memory == 0) for cell in cells] == [(16, False), (16, True)] * 2


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "machine.xml").write_text(text)
        return read_hwloc(str(tmp_path / "machine.xml"))

    return read


def machine(inside="", after="", version=' version="2.0"', attributes=""):
    cpus = "".join(f'<object type="PU" os_index="{cpu}" cpuset="{1 << cpu:#x}"/>' for cpu in range(4))
    return (
        f'<topology{version}><object type="Machine" cpuset="0xf" {attributes}>{inside}{cpus}</object>{after}</topology>'
    )


def node(id_, cpuset, attributes=""):
    return f'<object type="NUMANode" os_index="{id_}" cpuset="{cpuset}" local_memory="4096" {attributes}/>'


def test_cells_without_cpus_do_not_take_their_neighbours(read):
    found = read(machine(node(0, "0xf") + node(1, "0x3", 'subtype="HBM"') + node(2, "0x3") + node(5, "0xc")))
    assert {cell.id: format_list(cell.cpus) for cell in found.cells} == {0: "", 1: "", 2: "0-1", 5: "2-3"}


def test_format_1_without_numa_is_one_cell_of_the_online_cpus(read):
    pages = '<page_type size="4096" count="9"/><page_type size="2097152" count="2"/>'
    found = read(machine(pages, version="", attributes='online_cpuset="0x7" local_memory="8388608"'))
    assert found.cells == (Cell(0, 0b111, 8 << 20, ((2 << 20, 2),)),)


def test_distances_follow_the_matrix_own_order(read):
    rows = "<indexes>5 2</indexes><u64values>10 30 20 10</u64values>"
    matrix = f'<distances2 type="NUMANode" indexing="os">{rows}</distances2>'
    found = read(machine(node(2, "0x3") + node(5, "0xc"), matrix))
    assert [cell.distances for cell in found.cells] == [((2, 10), (5, 20)), ((2, 30), (5, 10))]


def test_a_device_is_in_a_cell_only_if_it_hangs_from_one(read):
    device = '<object type="PCIDev" pci_busid="{}" pci_type="0200 [8086:1521] [0000:0000] 01"/>'.format
    group = f'<object type="Group" cpuset="0xc">{node(1, "0xc")}{device("b")}</object>'
    assert read(machine(node(0, "0x3") + device("a") + group)).pci == (
        PciDevice("a", None, "8086", "1521", "0200"),
        PciDevice("b", 1, "8086", "1521", "0200"),
    )


@pytest.mark.parametrize(
    ("key", "slow", "fast"), [("CoreType", "IntelAtom", "IntelCore"), ("LinuxCapacity", 400, 1024)]
)
def test_reads_core_types(read, key, slow, fast):
    kind = '<cpukind cpuset="{}"><info name="{}" value="{}"/></cpukind>'.format
    found = read(machine(after=kind("0xc", key, slow) + kind("0x3", key, fast)))
    assert found.core_types == (("performance", 0x3), ("efficiency", 0xC))


REFUSED = {
    "an entity bomb": ('<!DOCTYPE topology [<!ENTITY a "x"><!ENTITY b "&a;&a;">]><topology>&b;</topology>', "entities"),
    "deep nesting": ("<object>" * 100_000, "past the limit of 200 levels"),
    "a cut-off file": (machine()[:-20], "is not valid XML .*line 1"),
    "an unknown encoding": ('<?xml version="1.0" encoding="x"?><topology/>', "is not valid XML"),
    "other XML": ("<domain/>", "is not an hwloc topology"),
    "a later format": (machine(version=' version="4.0"'), "has format '4.0'"),
    "a huge CPU id": (machine('<object type="PU" os_index="4000000000"/>'), "os_index of 'PU' is '4000000000'"),
    "a huge mask": (machine(node(0, "0x1" + "," * 2000)), "cpuset of 'NUMANode'"),
    "a cell twice": (machine(node(0, "0x1") * 2), "lists a NUMA node twice"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=list(REFUSED))
def test_refuses_with_the_cause_and_the_remedy(read, text, message):
    with pytest.raises(InputError, match=f"machine.xml: .*{message}.*lstopo"):
        read(text)
