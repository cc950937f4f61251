"""Builds small sysfs trees, laid out as the kernel lays them out."""

from numafit.model.cpuset import format_list, ids_of, parse_list, union

CPUS = "sys/devices/system/cpu"
CELLS = "sys/devices/system/node"
GI = 1 << 30


def write_files(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{text}\n")
    return root


def build_sysfs(
    root, cells=("0-3", "4-7"), *, cores=(), sockets=(), l3=(), offline="", isolated="", memory=(), pages=(), pci=()
):
    """Write a machine under `root`, and return `root`. Call it again to change the machine.

    `cells` has each cell's CPU list, by position or as {id: list}. `memory` is {cell: bytes}, 16Gi by default; a cell
    with none has no hugepages folder. `pages` is {cell: count of 2Mi pages}, and `pci` is {address: numa_node}.
    Without `cores` a core has one thread, and without `sockets` each cell is one.
    """
    lists = cells if isinstance(cells, dict) else dict(enumerate(cells))
    by_id = {id_: parse_list(text) for id_, text in lists.items()}
    present = union(by_id.values())
    online = present & ~parse_list(offline)
    files = {f"{CPUS}/online": format_list(online), f"{CPUS}/isolated": isolated}
    for cpu in ids_of(present):
        files[f"{CPUS}/cpu{cpu}/online"] = online >> cpu & 1
    for cpu in ids_of(online):
        files |= _cpu_files(cpu, online, cores, sockets or list(lists.values()), l3)
    for id_, cpus in by_id.items():
        folder, total = f"{CELLS}/node{id_}", dict(memory).get(id_, 16 * GI)
        files[f"{folder}/cpulist"] = format_list(cpus & online)
        files[f"{folder}/distance"] = " ".join("10" if other == id_ else "21" for other in sorted(by_id))
        files[f"{folder}/meminfo"] = "\n".join(
            f"Node {id_} {key}: {total >> 10:>15} kB" for key in ("MemTotal", "MemFree")
        )
        if total:
            for name in ("nr_hugepages", "free_hugepages"):
                files[f"{folder}/hugepages/hugepages-2048kB/{name}"] = dict(pages).get(id_, 0)
    write_files(root, files)
    for address, cell in dict(pci).items():
        add_pci(root, address, cell)
    return root


def _cpu_files(cpu, online, cores, sockets, l3):
    def find(groups):
        masks = enumerate(map(parse_list, groups))
        return next(((index, format_list(mask & online)) for index, mask in masks if mask >> cpu & 1), (0, ""))

    folder = f"{CPUS}/cpu{cpu}"
    files = {
        f"{folder}/topology/thread_siblings_list": find(cores)[1] or cpu,
        f"{folder}/topology/physical_package_id": find(sockets)[0],
    }
    if shared := find(l3)[1]:
        files |= {f"{folder}/cache/index3/level": 3, f"{folder}/cache/index3/shared_cpu_list": shared}
    return files


def add_pci(root, address, cell, under="pci0000:00", *, gpu=False):
    folder = f"devices/{under}/{address}"
    vendor, device, class_id = ("0x10de", "0x20b0", "0x030200") if gpu else ("0x8086", "0x1521", "0x020000")
    values = {"numa_node": cell, "vendor": vendor, "device": device, "class": class_id}
    write_files(root / "sys" / folder, values)
    link = root / "sys/bus/pci/devices" / address
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(f"../../../{folder}")
