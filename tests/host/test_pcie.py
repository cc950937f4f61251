"""PCIe paths and links, from sysfs, hwloc and nvidia-smi."""

import shutil
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.host.hwloc import read_hwloc
from numafit.host.links import link_groups
from numafit.host.nvidia import gpu_addresses, with_nvlinks
from numafit.host.sysfs import read_machine
from numafit.host.sysfs_capture import capture
from numafit.model.errors import InputError
from numafit.model.topology import Cell, Link, PciDevice, Topology
from tests.support.paths import EXTERNAL_DATA, needs_external
from tests.support.sysfs import add_pci, build_sysfs, write_files

SWITCH = ("pci0000:15", "0000:15:01.0", "0000:16:00.0", "0000:17:00.0")
PLACES = {
    "under a switch": ("/".join(SWITCH), SWITCH),
    "on the root bus": ("pci0000:00", ("pci0000:00",)),
    "on an ARM platform": ("platform/soc/fd500000.pcie/pci0000:00/0000:00:00.0", ("pci0000:00", "0000:00:00.0")),
    "under Hyper-V": ("LNXSYSTM:00/VMBUS:01/47505500-0001-0000-3130-444531444234/pci0001:00", ("pci0001:00",)),
    "behind VMD": (
        "pci0000:00/0000:00:0e.0/pci10000:e0/10000:e0:06.0",
        ("pci0000:00", "0000:00:0e.0", "10000:e0:06.0"),
    ),
    "under no root complex": ("virtual", ()),
}


@pytest.mark.parametrize(("under", "path"), PLACES.values(), ids=list(PLACES))
def test_a_path_is_the_same_live_archived_and_captured(tmp_path, under, path):
    machine = build_sysfs(tmp_path / "machine")
    add_pci(machine, "0000:18:00.0", 1, under)
    capture(machine, tmp_path / "captured.tar.gz")
    shutil.make_archive(tmp_path / "plain", "tar", machine)
    shutil.unpack_archive(tmp_path / "captured.tar.gz", tmp_path / "unpacked", filter="data")
    for source in ("machine", "plain.tar", "captured.tar.gz", "unpacked"):
        assert read_machine(tmp_path / source).pci == (PciDevice("0000:18:00.0", 1, "8086", "1521", "020000", path),)


@needs_external("hwloc-xml")
def test_a_dgx2_has_its_switches_and_one_fabric():
    found = read_hwloc(str(EXTERNAL_DATA / "hwloc-xml" / "dgx2-16gpu.xml"))
    gpus = {pci.address: pci.path for pci in found.pci if pci.class_id == "0302"}
    bridges = ("2b:00.0", "2c:00.0", "2d:04.0", "32:00.0", "33:00.0")
    assert gpus["0000:34:00.0"] == ("pci0000:2b", *(f"0000:{bridge}" for bridge in bridges))
    assert (len(gpus), found.links) == (16, (Link("nvlink", tuple(gpus)),))


@pytest.mark.parametrize("element", ["distances2", "distances2hetero"])
def test_hwloc_links_gpus_in_pairs_and_not_through_a_cpu(tmp_path, element):
    gpus = "".join(
        f'<object type="PCIDev" pci_busid="0000:0{n}:00.0" pci_type="0302 [10de:20b0]">'
        f'<object type="OSDev" gp_index="{n}"/></object>'
        for n in (1, 2, 3)
    )
    names = "OSDev:3 OSDev:1 OSDev:2 Package:9" if element.endswith("hetero") else "3 1 2 9"
    (tmp_path / "m.xml").write_text(
        '<topology version="2.0"><object type="Machine" cpuset="0x1"><object type="PU" os_index="0"/>'
        f'<object type="Bridge" bridge_pci="0000:[00-03]">{gpus}</object></object>'
        f'<{element} name="NVLinkBandwidth"><indexes>{names}</indexes>'
        f"<u64values>99 50 0 25  50 99 0 25  0 0 99 25  25 25 25 0</u64values></{element}></topology>"
    )
    found = read_hwloc(str(tmp_path / "m.xml"))
    assert found.links == (Link("nvlink", ("0000:01:00.0", "0000:03:00.0")),)
    assert {pci.path for pci in found.pci} == {("pci0000:00",)}


@given(st.sets(st.sampled_from(list(combinations("abcdefg", 2)))))
def test_the_groups_are_those_that_no_device_could_join(pairs):
    sets = (group for size in range(2, 8) for group in combinations("abcdefg", size))
    linked = [group for group in sets if pairs.issuperset(combinations(group, 2))]
    expected = [group for group in linked if not any(set(group) < set(other) for other in linked)]
    assert sorted(link.addresses for link in link_groups("nvlink", pairs)) == sorted(expected)


def test_links_that_make_countless_groups_are_refused():
    pairs = [(str(one), str(other)) for one, other in combinations(range(90), 2) if one // 3 != other // 3]
    with pytest.raises(InputError, match="limit of 256 groups"):
        link_groups("nvlink", pairs)


GPUS = ("0000:18:00.0", "0000:2a:00.0", "0000:9a:00.0", "10000:01:00.0")
MACHINE = Topology(
    (Cell(0, 1),),
    (1,),
    (1,),
    pci=(
        *(PciDevice(address, 0, "10de", "20b0", "030200") for address in reversed(GPUS)),
        PciDevice("0000:02:00.0", 0, "1a03", "2000", "030000"),  # the console
        PciDevice("0000:05:00.0", 0, "10de", "1af1", "068000"),  # an NVSwitch
        PciDevice("0000:18:00.1", 0, "10de", "1aef", "040300"),  # a GPU's audio
    ),
)
SAVED = (
    "\t\x1b[4mGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n"
    "GPU0\t X \tNV12\tSYS\tSYS\tPIX\t0-23,48-71\t0\t\tN/A\n"
    "GPU1\tNV12\t X \tSYS\tSYS\tNODE\t0-23,48-71\t0\t\tN/A\n"
    "GPU2\tSYS\tSYS\t X \tNV4\tSYS\t24-47,72-95\t1\t\tN/A\n"
    "GPU3\tSYS\tSYS\tNV4\t X \tSYS\t24-47,72-95\t1\t\tN/A\n"
    "NIC0\tPIX\tNODE\tSYS\tSYS\t X \t\t\t\t\n"
    "\nLegend:\n\n  X    = Self\n  NV#  = a set of NVLinks\n\nNIC Legend:\n\n  NIC0: mlx5_0\n"
)
AS_SAVED = {
    "as printed": SAVED,
    "copied from a terminal": SAVED.replace("\x1b[4m", "").replace("\x1b[0m", "").expandtabs(),
    "without the escape character": SAVED.replace("\x1b", ""),
    "with underlined rows": SAVED.replace("\nGPU1", "\n\x1b[4mGPU1\x1b[0m"),
    "with the prompt, on Windows": f"\ufeff$ nvidia-smi topo -m\n{SAVED}$ ".replace("\n", "\r\n"),
    "by an old driver": SAVED.replace("NIC0", "mlx5_0").replace("SYS", "SOC"),
    "without its heading": SAVED.partition("\n")[2],
    "as a Markdown table": SAVED.replace("\t", " | ").replace("\n", " |\n| "),
    "before the peer-access matrix": f"{SAVED} \tGPU0\tGPU1\n GPU0\tX\tOK\n GPU1\tOK\tX\n",
    "twice": SAVED * 2,
}


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=list(AS_SAVED))
def test_reads_the_matrix_of_nvidia_smi(tmp_path, text):
    (tmp_path / "topo.txt").write_bytes(text.encode())
    assert with_nvlinks(MACHINE, tmp_path / "topo.txt").links == (Link("nvlink", GPUS[:2]), Link("nvlink", GPUS[2:]))


REFUSED = {
    "a failed run": ("NVIDIA-SMI has failed", "has no row of a GPU"),
    "cut off": (SAVED.partition("GPU3\tSYS")[0], "row of GPU3 is missing"),
    "wrapped": (SAVED.replace("NV4\t X", "NV4\n X"), "row of GPU3 is missing, wrapped"),
    "from a container with one GPU": ("\tGPU0\tCPU Affinity\nGPU0\t X \t0-7\n", "lists 1 GPU.* the machine has 4"),
    "two machines": (SAVED + SAVED.replace("NV4", "PHB"), "two different rows for GPU2"),
    "a link one way": (SAVED.replace("NV4", "PHB", 1), "links GPU3 to GPU2, but not"),
    "an unknown entry": (SAVED.replace("NV4", "WARP"), "has 'WARP' in the row of GPU2 and the column of GPU3"),
    "a huge index": ("GPU9999 X", "limit of 128 GPUs"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=list(REFUSED))
def test_refuses_a_matrix_with_the_cause_and_the_remedy(tmp_path, text, message):
    (tmp_path / "topo.txt").write_text(text)
    with pytest.raises(InputError, match=f"topo.txt: .*{message}.*nvidia-smi topo -m"):
        with_nvlinks(MACHINE, tmp_path / "topo.txt")


def test_the_driver_tells_a_gpus_uuid(tmp_path):
    files = {GPUS[0]: "Model: \t\t A100\nGPU UUID: \t GPU-0a1b-2c\nBus Type: \t PCIe", GPUS[1]: "GPU UUID: \t GPU-????"}
    write_files(tmp_path, {f"driver/nvidia/gpus/{address}/information": text for address, text in files.items()})
    assert gpu_addresses(tmp_path) == {"GPU-0a1b-2c": GPUS[0]}
