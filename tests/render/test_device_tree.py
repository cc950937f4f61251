import pytest

from numafit.cycle.explain.devices import HeldDevice
from numafit.model.topology import Cell, PciDevice, Topology
from numafit.render.device_tree import device_lines

GPU, NIC, BRIDGE = "0302", "0200", "0604"


def pci(address, class_id, path="", cell=0):
    return PciDevice(address, cell, "", "", class_id, tuple(path.split()))


def held(address="", holder="job", **more):
    return HeldDevice("x.io/dev", "unit", holder, address, **more)


FUNCTIONS = [pci(f"n.{number}", NIC, "root port") for number in range(7)]
CASES = {
    "bridges that do not fork are left out": (
        [pci("g", GPU, "root port up down"), pci("up", BRIDGE, "root port"), pci("usb", "0c03", "root")],
        [],
        {0: ["root", "└─ GPU g"]},
    ),
    "switches nest": (
        [pci("g1", GPU, "r p up d1 in e1"), pci("g2", GPU, "r p up d1 in e2"), pci("n", NIC, "r p up d2")],
        [held("g2"), held("g2", "other")],
        {
            0: [
                "r",
                "└─ switch up",
                "   ├─ switch in",
                "   │  ├─ GPU g1",
                "   │  └─ GPU g2  x.io/dev job other",
                "   └─ NIC n",
            ]
        },
    ),
    "a held function stands out from the free ones": (
        FUNCTIONS,
        [held("n.5")],
        {0: ["root", "├─ 5 NICs n.0 to n.4", "├─ NIC n.5  x.io/dev job", "└─ NIC n.6"]},
    ),
    "without a path only a held device is drawn": (
        [pci("a", GPU), pci("b", GPU, cell=1)],
        [held("b")],
        {1: ["GPU b  x.io/dev job"]},
    ),
    "a unit without an address stands in its cell": ([], [held(cell=1)], {1: ["x.io/dev unit job"]}),
    "a guess is put in no cell and no tree": (
        [pci("g", GPU, "root")],
        [held("g", cell=0, guessed=True)],
        {0: ["root", "└─ GPU g"], None: ["1 x.io/dev the kubelet picks job"]},
    ),
    "users' text stays text": ([pci("\x1b[2J", "", "r\a", None)], [], {None: ["r?", "└─ device ?[2J"]}),
}


@pytest.mark.parametrize(("devices", "holders", "expected"), CASES.values(), ids=list(CASES))
def test_device_lines(devices, holders, expected):
    found = device_lines(Topology((Cell(0, 1), Cell(1, 2)), (1, 2), (3,), pci=tuple(devices)), holders)
    assert {
        cell: [" ".join(filter(None, (line.branches + line.label, line.note, *line.holders))) for line in lines]
        for cell, lines in found.items()
    } == expected
