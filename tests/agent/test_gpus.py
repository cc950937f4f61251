from msgspec import structs

from numafit.agent.gpus import Gpus
from numafit.model.topology import Cell, Device, PciDevice, Topology
from tests.support.sysfs import write_files

PLAIN = Topology((Cell(0, 1),), (1,), (1,))
GPUS = tuple(PciDevice(f"0000:0{bus}:00.0", 0, "10de", "20b0", "030200") for bus in (1, 2))


def test_units_get_their_gpus_addresses(tmp_path):
    write_files(tmp_path, {"driver/nvidia/gpus/0000:02:00.0/information": "GPU UUID: \t GPU-ab"})
    units = tuple(Device("nvidia.com/gpu", id_) for id_ in ("GPU-ab", "GPU-ab::3", "MIG-cd"))
    found, warning = Gpus(tmp_path, None).describe(structs.replace(PLAIN, pci=GPUS, devices=units))
    assert ([unit.address for unit in found.devices], warning) == (["0000:02:00.0", "0000:02:00.0", ""], "")


def test_a_missing_matrix_matters_only_with_gpus_and_only_until_it_is_there(tmp_path):
    gpus, machine = Gpus(tmp_path, tmp_path / "topo.txt"), structs.replace(PLAIN, pci=GPUS)
    assert gpus.describe(PLAIN) == (PLAIN, "")
    assert "topo.txt: cannot be read" in gpus.describe(machine)[1]
    write_files(tmp_path, {"topo.txt": "GPU0 X NV2\nGPU1 NV2 X"})
    found, warning = gpus.describe(machine)
    assert (len(found.links), warning) == (1, "")
