import pytest
from nova.scheduler.host_manager import HostManager

from numafit.nova import NumaFitFilter, NumaFitWeigher
from numafit.nova.settings import CONF
from tests.support.nova_objects import DEDICATED, GPU, cell, configured, devices, guest, host, packing, pool, weighed
from tests.support.paths import ROOT

TWO = [cell(), cell()]
FULL = cell(pinned=range(8))

# Each has a guest, and hosts from the best to the worst.
ORDERS = {
    "a guest without devices keeps away from them": (
        guest(**DEDICATED),
        [
            host(TWO),
            host(TWO, [pool(0, 1)]),
            host(TWO, [pool(0, 500)]),
            host([cell(), FULL], [pool(0, 1)]),
            host(TWO, [pool(0, 1), pool(1, 9)]),
            host(TWO, [pool(0, 2), pool(1, 2)]),
            host([FULL, FULL]),
        ],
    ),
    "a wide guest counts all its cells": (
        guest([2, 2], **DEDICATED),
        [host([cell()] * 3, [pool(0, 8)]), host(TWO, [pool(1, 1)])],
    ),
    "a device with no cell is beside no guest": (
        guest(**DEDICATED),
        [host(TWO, [pool(0, 0)]), host([cell()], [pool(None, 4)]), host([cell()], [pool(0, 1)])],
    ),
    "a floating guest runs beside every device": (
        guest(numa=False),
        [host(), host(TWO, [pool(0, 1)]), host(pools=[pool(None, 2)]), host(TWO, [pool(0, 200)])],
    ),
    "a guest with devices takes the tightest host": (
        guest(pci=[devices(2)], **DEDICATED),
        [
            host(TWO, [pool(0, 2)]),
            host(TWO, [pool(0, 2), pool(1, 2)]),
            host(TWO, [pool(0, 4)]),
            host(TWO, [pool(0, 2), pool(0, 8, GPU)]),
            host(TWO, [pool(0, 1)]),
        ],
    ),
    "near devices come before tight ones": (
        guest(pci=[devices(1, "preferred")], **DEDICATED),
        [host(TWO, [pool(0, 64)]), host([FULL, cell()], [pool(0, 1)])],
    ),
    "a floating guest with devices takes the tightest host": (
        guest(pci=[devices()], numa=False),
        [host(TWO, [pool(0, 1)]), host(TWO, [pool(1, 3)]), host(TWO)],
    ),
}


def weights_of(hosts, spec):
    for number, state in enumerate(hosts):
        state.host = number
    found = weighed(hosts, spec)
    return [found[number] for number in range(len(hosts))]


@pytest.mark.parametrize(("spec", "hosts"), ORDERS.values(), ids=list(ORDERS))
def test_order(spec, hosts):
    found = weights_of(hosts, spec)
    assert found == sorted(set(found), reverse=True)


PACKING = {
    "spread": (False, [], "roomy"),
    "pack": (True, [], "tight"),
    "an aggregate packs": (False, ["True"], "tight"),
    "an aggregate spreads": (True, [" no "], "roomy"),
    "aggregates disagree": (True, ["true", "false"], "tight"),
    "an aggregate has a typing error": (False, ["ture"], "roomy"),
}


@pytest.mark.parametrize(("packs", "values", "winner"), PACKING.values(), ids=list(PACKING))
def test_follows_the_compute_nodes_strategy(packs, values, winner):
    # The cells have as many devices, so room decides between them; the NIC is beside the one that names the host.
    aggregates = [{"numafit_packs_cells": value} for value in values]
    hosts = [
        host([cell(8), cell(4)], [pool(nic), pool(1 - nic, product=GPU)], name=name, aggregates=aggregates)
        for name, nic in (("roomy", 0), ("tight", 1))
    ]
    with packing(packs):
        assert weighed(hosts, guest(pci=[devices(1, "preferred")], **DEDICATED))[winner] == 1


OWN, PCI = "numafit_weight_multiplier", "pci_weight_multiplier"
MULTIPLIERS = {
    "the default": (None, 1.0, [], 1.0),
    "nova.conf": (2.5, 7.0, [], 2.5),
    "zero turns it off": (0.0, 7.0, [], 0.0),
    "unset follows the PCI weigher": (None, 7.0, [], 7.0),
    "unset follows the PCI weigher's aggregate": (None, 7.0, [{PCI: "3"}], 3.0),
    "an aggregate wins": (2.5, 1.0, [{OWN: "4", PCI: "3"}], 4.0),
    "the lowest aggregate wins": (2.5, 1.0, [{OWN: "4"}, {OWN: "-1"}], -1.0),
    "an aggregate that is not a number is ignored": (2.5, 1.0, [{OWN: "high"}], 2.5),
}


@pytest.mark.parametrize(("own", "pci", "aggregates", "expected"), MULTIPLIERS.values(), ids=list(MULTIPLIERS))
def test_multiplier(own, pci, aggregates, expected):
    hosts = [host(TWO, aggregates=aggregates), host(TWO, [pool(0)])]
    with configured("filter_scheduler", OWN, own), configured("filter_scheduler", PCI, pci):
        assert weights_of(hosts, guest(**DEDICATED)) == [expected, 0]


def test_the_documented_lines_configure_novas_host_manager(tmp_path, monkeypatch):
    path = tmp_path / "nova.conf"
    path.write_text((ROOT / "docs" / "nova.md").read_text().split("```ini\n")[1].split("```")[0])
    for needs_database in ("refresh_cells_caches", "_init_aggregates", "_init_instance_info"):
        monkeypatch.setattr(HostManager, needs_database, lambda _: None)
    CONF([], default_config_files=[str(path)], default_config_dirs=[])
    try:
        manager = HostManager()
        assert isinstance(manager.enabled_filters[-1], NumaFitFilter)
        assert isinstance(manager.weighers[-1], NumaFitWeigher)
        assert manager.weighers[-1].weight_multiplier(host()) == 10
    finally:
        CONF([], default_config_files=[], default_config_dirs=[])
