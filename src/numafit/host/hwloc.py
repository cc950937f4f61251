"""A machine's topology from the XML that `lstopo` writes, in format 1, 2 or 3."""

import re
from collections.abc import Iterable, Iterator
from itertools import combinations
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from msgspec import structs

from numafit.formats.parsing.schema import at
from numafit.formats.parsing.yamltext import MAX_DEPTH
from numafit.formats.reports.topology import MAX_CELLS
from numafit.host.cpugroups import by_speed, core_types, cores_of, disjoint, parse_mask, sockets_of
from numafit.host.files import read_file
from numafit.host.links import MAX_LINKED_DEVICES, NVLINK, link_groups
from numafit.model.cpuset import MAX_ID, CpuSet, ids_of, union
from numafit.model.errors import InputError, shown
from numafit.model.topology import Cell, Link, PciDevice, Topology

MAX_XML_BYTES = 32 << 20
MAX_ELEMENTS = 250_000
_REMEDY = "save it again with `lstopo --whole-io machine.xml`"
_PCI_TYPE = re.compile(r"([0-9a-f]{4}) \[([0-9a-f]{4}):([0-9a-f]{4})\](?: \[\S+\] \w+ ([0-9a-f]{2}))?")
_BUSES = re.compile(r"([0-9a-f]{4,8}):\[([0-9a-f]{2})-")
_LINK_KINDS = {"NVLinkBandwidth": NVLINK, "XGMIBandwidth": "xgmi", "XeLinkBandwidth": "xelink"}
_LARGEST = (1 << 63) - 1


def read_hwloc(path: str) -> Topology:
    data = read_file(path, MAX_XML_BYTES)
    try:
        return _topology(_parse(data))
    except InputError as error:
        raise InputError(f"{path}: {error}; {_REMEDY}") from None


class _BoundedBuilder(TreeBuilder):
    depth = elements = 0

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self.depth += 1
        self.elements += 1
        if self.depth > MAX_DEPTH or self.elements > MAX_ELEMENTS:
            raise InputError(f"is past the limit of {MAX_DEPTH} levels or {MAX_ELEMENTS:,} elements")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(tag)


def _refuse_declarations(name: str, system: str | None, public: str | None, has_declarations: bool) -> None:
    if has_declarations:
        raise InputError("declares its own entities, which hwloc never does")


def _parse(data: bytes) -> Element:
    builder, parser = _BoundedBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_declarations
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(data, True)
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:  # the last two are for an unknown encoding
        raise InputError(f"is not valid XML ({error})") from None
    return builder.close()


def _topology(root: Element) -> Topology:
    machine = root.find("object")
    if root.tag != "topology" or machine is None:
        raise InputError("is not an hwloc topology")
    if root.get("version", "1").partition(".")[0] not in ("1", "2", "3"):
        raise InputError(f"has format {shown(root.get('version'))}, and numafit reads 1 to 3")
    online = union(1 << _number(pu, "os_index", MAX_ID) for pu in _objects(root, "PU"))
    if "online_cpuset" in machine.attrib:  # format 1 lists offline CPUs too
        online &= _mask(machine, "online_cpuset")
    if not online:
        raise InputError("has no CPU")
    cells = _cells(root, machine, online)
    caches = [cache for cache in _objects(root, "L3Cache", "Cache") if cache.get("depth", "3") == "3"]
    packages = map(_mask, _objects(root, "Package", "Socket"))
    return Topology(
        cells=cells,
        cores=cores_of(map(_mask, _objects(root, "Core")), online),
        sockets=sockets_of(packages, (cell.cpus for cell in cells), online),
        l3=disjoint(map(_mask, caches), online, "an L3 cache"),
        core_types=_core_types(root, online),
        pci=tuple(sorted(_pci(machine, cells, None, ()), key=lambda device: device.address)),
        links=tuple(_links(root)),
    )


def _cells(root: Element, machine: Element, online: CpuSet) -> tuple[Cell, ...]:
    nodes = _objects(root, "NUMANode")
    if not nodes:  # format 1 puts a one-cell machine's memory on the machine
        return (_cell(machine, 0, online, "local_memory" in machine.attrib),)
    ids = [_number(node, "os_index", MAX_ID) for node in nodes]
    if len(set(ids)) < len(ids) or len(ids) > MAX_CELLS:
        raise InputError(f"lists a NUMA node twice, or more than {MAX_CELLS} of them")
    memory_known = any("local_memory" in node.attrib for node in nodes)  # hwloc leaves out a 0
    distances = _distances(root, machine, ids)
    cells, free = [], online
    # hwloc gives a cell without CPUs those of the cells near it. The kernel has them in the most local plain cell.
    for id_, node in sorted(zip(ids, nodes, strict=True), key=lambda pair: (*_claim(pair[1]), pair[0])):
        cell = _cell(node, id_, _mask(node) & free, memory_known)
        cells.append(structs.replace(cell, distances=distances.get(id_, ())))
        free &= ~cell.cpus
    return tuple(sorted(cells, key=lambda cell: cell.id))


def _claim(node: Element) -> tuple[bool, int]:
    return node.get("subtype", "DRAM") != "DRAM", _mask(node).bit_count()


def _cell(node: Element, id_: int, cpus: CpuSet, memory_known: bool) -> Cell:
    pages = sorted({_number(page, "size"): _number(page, "count") for page in node.findall("page_type")}.items())
    hugepages = tuple(pages[1:])  # the smallest is the ordinary page
    memory = _number(node, "local_memory") if "local_memory" in node.attrib else 0
    memory = max(memory, sum(size * count for size, count in hugepages))
    return Cell(id_, cpus, memory if memory_known else None, hugepages)


def _distances(root: Element, machine: Element, ids: list[int]) -> dict[int, tuple[tuple[int, int], ...]]:
    try:
        order, values = _latencies(root, machine, ids)
    except (ValueError, OverflowError):
        raise InputError("has a NUMA distance that is not a number") from None
    if len(values) != len(order) ** 2 or len(set(order)) < len(order) or not set(order) <= set(ids):
        return {}
    if not all(0 <= value <= _LARGEST for value in values):
        raise InputError("has a NUMA distance that is out of range")
    rows = (values[row * len(order) : (row + 1) * len(order)] for row in range(len(order)))
    return {id_: tuple(sorted(zip(order, row, strict=True))) for id_, row in zip(order, rows, strict=True)}


def _latencies(root: Element, machine: Element, ids: list[int]) -> tuple[list[int], list[int]]:
    """The cells of the matrix in its own order, and its values row by row."""
    for matrix in root.findall("distances2[@type='NUMANode'][@indexing='os']"):
        if matrix.get("name", "NUMALatency") == "NUMALatency":
            return _integers(matrix.findall("indexes")), _integers(matrix.findall("u64values"))
    for matrix in machine.iterfind(f".//distances[@nbobjs='{len(ids)}']"):
        base = float(matrix.get("latency_base", "1"))
        return ids, [round(float(entry.get("value", "")) * base) for entry in matrix.findall("latency")]
    return [], []


def _integers(elements: Iterable[Element]) -> list[int]:
    return [int(word) for word in _words(elements)]


def _words(elements: Iterable[Element]) -> list[str]:
    return [word for element in elements for word in (element.text or "").split()]


def _core_types(root: Element, online: CpuSet) -> tuple[tuple[str, CpuSet], ...]:
    kinds = [
        (_mask(kind) & online, {info.get("name"): info.get("value", "") for info in kind.findall("info")})
        for kind in root.findall("cpukind")
    ]
    intel = ("IntelCore", "IntelAtom", "IntelLowPower")
    if named := core_types(union(cpus for cpus, info in kinds if info.get("CoreType") == name) for name in intel):
        return named
    for key in ("LinuxCapacity", "FrequencyMaxMHz"):
        rated = [(cpus, int(info[key])) for cpus, info in kinds if re.fullmatch(r"[0-9]{1,9}", info.get(key, ""))]
        if found := core_types(by_speed({cpu: speed for cpus, speed in rated for cpu in ids_of(cpus)})):
            return found
    return ()


def _pci(parent: Element, cells: tuple[Cell, ...], cell: int | None, path: tuple[str, ...]) -> Iterator[PciDevice]:
    """A device is in a cell if the CPUs of the object that it hangs from are all in that cell."""
    if cpus := _mask(parent):
        near = [candidate.id for candidate in cells if candidate.cpus & cpus]
        cell = near[0] if len(near) == 1 else None
    if address := parent.get("pci_busid"):
        ids = _PCI_TYPE.match(parent.get("pci_type", ""))
        class_id, vendor, device, interface = ids.groups("") if ids else ("", "", "", "")
        yield PciDevice(address, cell, vendor, device, class_id + interface, path)
        path = path and (*path, address)
    elif not path and (buses := _BUSES.match(parent.get("bridge_pci", ""))):  # a host bridge
        path = (f"pci{buses[1]}:{buses[2]}",)
    for child in parent.findall("object"):
        yield from _pci(child, cells, cell, path)


def _links(root: Element) -> Iterator[Link]:
    """A matrix names a GPU by the index of its own object, or of one of the driver's devices inside it."""
    devices = {inner.get("gp_index"): device for device in _objects(root, "PCIDev") for inner in device.iter("object")}
    for matrix in (*root.findall("distances2"), *root.findall("distances2hetero")):
        if kind := _LINK_KINDS.get(matrix.get("name", "")):
            ends = [devices.get(word.rpartition(":")[2]) for word in _words(matrix.findall("indexes"))]
            values = _words(matrix.findall("u64values"))
            if len(values) != len(ends) ** 2 or len(ends) > 4 * MAX_LINKED_DEVICES:
                raise InputError(f"has a {matrix.get('name')} matrix that is incomplete or too large")
            yield from link_groups(kind, _linked(ends, values))


def _linked(ends: list[Element | None], values: list[str]) -> Iterator[tuple[str, str]]:
    """All NVSwitches form one fabric, as in hwloc's own transitive closure: it records no link between two of them."""
    switched = set()
    for index, value in enumerate(values):
        one, other = (ends[at] for at in divmod(index, len(ends)))
        if value == "0" or one is None or other is None:  # None is a CPU, which POWER9 links to
            continue
        gpus = [end.get("pci_busid", "") for end in (one, other) if not _is_switch(end)]
        if len(gpus) == 2:
            yield gpus[0], gpus[1]
        else:
            switched.update(gpus)
    yield from combinations(switched, 2)


def _is_switch(device: Element) -> bool:
    return device.get("subtype") == "NVSwitch" or device.get("pci_type", "").startswith("0680")


def _objects(root: Element, *types: str) -> list[Element]:
    return [element for element in root.iter("object") if element.get("type") in types]


def _mask(element: Element, attribute: str = "cpuset") -> CpuSet:
    return at(f"{attribute} of {shown(element.get('type', element.tag))}", parse_mask, element.get(attribute, ""))


def _number(element: Element, attribute: str, largest: int = _LARGEST) -> int:
    text = element.get(attribute, "")
    if not re.fullmatch(r"[0-9]{1,19}", text) or int(text) > largest:
        owner = shown(element.get("type", element.tag))
        raise InputError(f"{attribute} of {owner} is {shown(text)}, not a number from 0 to {largest}")
    return int(text)
