"""The `numafit.io/placement` annotation, and the container entries that it shares with the agent's report."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from numafit.formats.parsing.schema import ListText, convert, cpu_list
from numafit.model.alternatives import holding_all
from numafit.model.cpuset import MAX_ID, format_list, ids_of, mask_of, union
from numafit.model.errors import InputError
from numafit.model.placement import NO_TERMS, Charge, ContainerPlacement, MemoryBlock, Mode, Placement, Terms

ANNOTATION = "numafit.io/placement"
POLICY_MET = "numafit.io/PolicyMet"  # a pod's condition, false while a resize has broken its policy
VERSION = 1
MAX_LENGTH = 1 << 17
_SHORT = 2048

CellId = Annotated[int, Meta(ge=0, le=MAX_ID)]
Amount = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]


class _Block(Struct):
    resource: str
    bytes: Amount
    cells: Annotated[list[CellId], Meta(min_length=1)]


class ContainerEntry(Struct, rename="camel"):
    cpus: ListText = ""
    exclusive: bool = False
    mems: ListText = ""
    follows_pool: bool = False
    memory: list[_Block] = []
    devices: dict[str, list[str]] = {}


class _Alternative(Struct, rename="camel", kw_only=True):
    cells: list[CellId] = []
    containers: dict[str, ContainerEntry] = {}
    init_containers: dict[str, ContainerEntry] = {}
    charges: dict[CellId, dict[str, Amount]] = {}
    pool: dict[CellId, Amount] = {}
    device_cells: dict[str, list[list[CellId]]] = {}  # by container, with an entry for each device


class _Annotation(_Alternative):
    version: int
    uid: str = ""
    node: str = ""
    mode: Mode | None = None
    guessed: list[str] = []
    warnings: list[str] = []
    alternatives: list[_Alternative] = []
    terms: Terms = NO_TERMS
    revision: Amount = 0
    leaving: dict[CellId, dict[str, Amount]] = {}
    unmet: str = ""
    home: list[CellId] = []


def read_placement(text: str, uid: str, node: str) -> Placement | None:
    """None if it was written for another pod or node, as on a copied manifest."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"{ANNOTATION} is longer than {MAX_LENGTH} characters; recreate the pod without it")
    # Without the pod's own names, the texts of most pods are one of a few, which are read once.
    read = _read_text if len(text) < _SHORT else _read_text.__wrapped__
    placement, its_uid, its_node = read(text.replace(f'"uid":"{uid}","node":"{node}",', "", 1))
    if (its_uid and its_uid != uid) or (its_node and its_node != node):
        return None
    if isinstance(placement, InputError):
        raise InputError(str(placement))
    return placement


@lru_cache(maxsize=4096)
def _read_text(text: str) -> tuple[Placement | InputError, str, str]:
    try:
        document = msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{ANNOTATION} is not JSON ({error}); recreate the pod without it") from None
    found = convert(document, _Annotation, ANNOTATION)
    try:
        return _read_whole(found), found.uid, found.node
    except InputError as error:  # of no account if it is another pod's
        return error.with_traceback(None), found.uid, found.node


def _read_whole(found: _Annotation) -> Placement:
    if found.version != VERSION:
        raise InputError(f"{ANNOTATION} has version {found.version}, and this release reads {VERSION}; upgrade numafit")
    placement = _read_alternative(found, found)
    if found.alternatives:
        whole = holding_all([_read_alternative(each, found) for each in found.alternatives])
        placement = structs.replace(whole, charges=placement.charges, pool_cells=placement.pool_cells)
    return structs.replace(
        placement,
        guessed=tuple(found.guessed),
        warnings=tuple(found.warnings),
        revision=found.revision,
        leaving=read_charges(found.leaving),
        unmet=found.unmet,
        home=tuple(found.home),
    )


def write_placement(placement: Placement, uid: str, node: str) -> str:
    document = {"version": VERSION, "uid": uid, "node": node, **_write_alternative(_top_level(placement))}
    optional = {
        "mode": placement.mode,
        "guessed": placement.guessed,
        "warnings": placement.warnings,
        "alternatives": [_write_alternative(each) for each in placement.alternatives],
        "terms": placement.terms != NO_TERMS and placement.terms,
        "revision": placement.revision,
        "leaving": write_charges(placement.leaving),
        "unmet": placement.unmet,
        "home": placement.home,
    }
    return msgspec.json.encode(document | {key: value for key, value in optional.items() if value}).decode()


def write_cpusets(placement: Placement) -> dict[str, Any]:
    """The keys `cells`, `containers` and, if there are any, `alternatives`, as commands print them."""

    def entry(way: Placement) -> dict[str, Any]:
        containers = {each.name: write_cpuset(each) for each in way.containers if not each.init}
        idle = {"idleSiblings": format_list(way.idle_siblings)} if way.idle_siblings else {}
        return {"cells": list(way.cells), "containers": containers} | idle

    alternatives = [entry(each) for each in placement.alternatives]
    terms = {"terms": msgspec.to_builtins(placement.terms)} if placement.terms != NO_TERMS else {}
    return entry(placement.ways[0]) | terms | ({"alternatives": alternatives} if alternatives else {})


def _read_alternative(found: _Alternative, whole: _Annotation) -> Placement:
    devices = ((name, tuple(sorted(cells))) for name, listed in found.device_cells.items() for cells in listed)
    return Placement(
        mode=whole.mode,
        terms=whole.terms,
        cells=tuple(sorted(set(found.cells))),
        containers=read_containers(found.init_containers, found.containers, ANNOTATION),
        charges=read_charges(found.charges),
        pool_cells=tuple(sorted(found.pool.items())),
        device_cells=tuple(sorted(devices)),
    )


def _write_alternative(placement: Placement) -> dict[str, Any]:
    devices: dict[str, list[tuple[int, ...]]] = {}
    for name, cells in placement.device_cells:
        devices.setdefault(name, []).append(cells)
    optional = {"charges": write_charges(placement.charges), "pool": dict(placement.pool_cells), "deviceCells": devices}
    document = {"cells": placement.cells, **write_containers(placement.containers)}
    return document | {key: value for key, value in optional.items() if value}


def _top_level(placement: Placement) -> Placement:
    """The first alternative, written so that release 0.1 holds them all.

    That release reads no `alternatives`, and trusts a plan over the agent's report. It does hold the CPUs of init
    containers without applying them, so the other CPUs are listed there, under names that no container can have.
    """
    if not placement.alternatives:
        return placement
    first, others = placement.alternatives[0], []
    for name, exclusive in (("other alternatives", True), ("other alternatives, shared", False)):
        held, own = (
            union(each.cpus for each in of.containers if each.exclusive == exclusive and not each.follows_pool)
            for of in (placement, first)
        )
        if held & ~own:
            others.append(ContainerPlacement(name, held & ~own, exclusive, init=True))
    return structs.replace(placement, cells=first.cells, containers=(*first.containers, *others))


def read_containers(
    inits: Mapping[str, ContainerEntry], others: Mapping[str, ContainerEntry], path: str
) -> tuple[ContainerPlacement, ...]:
    return tuple(
        ContainerPlacement(
            name=name,
            cpus=cpu_list(entry.cpus, f"{path}: container {name}: cpus"),
            exclusive=entry.exclusive,
            mems=tuple(ids_of(cpu_list(entry.mems, f"{path}: container {name}: mems"))),
            follows_pool=entry.follows_pool,
            init=init,
            blocks=tuple(MemoryBlock(b.resource, b.bytes, tuple(sorted(set(b.cells)))) for b in entry.memory),
            devices=tuple((resource, id_) for resource, ids in entry.devices.items() for id_ in ids),
        )
        for init, entries in ((True, inits), (False, others))
        for name, entry in entries.items()
    )


def write_containers(containers: Iterable[ContainerPlacement]) -> dict[str, Any]:
    """The keys `containers` and, if there are any, `initContainers`."""
    document: dict[str, Any] = {"containers": {}}
    for container in containers:
        entry = write_cpuset(container)
        if container.follows_pool:
            entry["followsPool"] = True
        for block in container.blocks:
            entry.setdefault("memory", []).append(
                {"resource": block.resource, "bytes": block.bytes, "cells": list(block.cells)}
            )
        for resource, id_ in container.devices:
            entry.setdefault("devices", {}).setdefault(resource, []).append(id_)
        document.setdefault("initContainers" if container.init else "containers", {})[container.name] = entry
    return document


def write_cpuset(container: ContainerPlacement) -> dict[str, Any]:
    return {
        "cpus": format_list(container.cpus),
        "exclusive": container.exclusive,
        "mems": format_list(mask_of(container.mems)),
    }


def read_charges(by_cell: Mapping[int, Mapping[str, int]]) -> tuple[Charge, ...]:
    return tuple(
        Charge(cell, resource, amount) for cell in sorted(by_cell) for resource, amount in sorted(by_cell[cell].items())
    )


def write_charges(charges: Iterable[Charge]) -> dict[str, dict[str, int]]:
    by_cell: dict[str, dict[str, int]] = {}
    for charge in charges:
        entry = by_cell.setdefault(str(charge.cell), {})
        entry[charge.resource] = entry.get(charge.resource, 0) + charge.amount
    return by_cell
