"""`numafit topology`: draw a machine, or print its NodeTopology."""

import re
import socket
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from numafit.cli.output import OUTPUT, console, print_data, print_text
from numafit.model.errors import InputError, shown

_LIVE = (Path("/"), Path("/sys"))
_SUFFIXES = re.compile(r"(\.(tar|gz|tgz|bz2|tbz2|xz|txz|xml))+$")


class TopologyFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"
    SVG = "svg"


def command(
    sysfs: Annotated[
        Path | None, typer.Option(metavar="DIR_OR_ARCHIVE", help="Read a copy of a machine's sysfs, not this machine.")
    ] = None,
    hwloc: Annotated[str | None, typer.Option(metavar="XML", help="Read lstopo's XML; - is standard input.")] = None,
    nvidia_topo: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Take NVLinks from the output of `nvidia-smi topo -m`; - is standard input."),
    ] = None,
    output: Annotated[TopologyFormat, OUTPUT] = TopologyFormat.TEXT,
    capture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save the topology files as a .tar.gz, for a bug report.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The node's name. By default the host's, or the file's.")] = None,
) -> None:
    """Draw a machine's sockets, cells, L3 groups, cores and PCIe tree, or print its NodeTopology."""
    import logging

    from numafit.formats.reports.nodetopology import write_nodetopology
    from numafit.host import sysfs_capture
    from numafit.host.hwloc import read_hwloc
    from numafit.host.nvidia import with_nvlinks
    from numafit.host.sysfs import read_machine
    from numafit.render.machine_view import machine_view
    from numafit.render.svg import machine_svg
    from numafit.render.terminal import draw_machine

    if hwloc and (sysfs or capture):
        raise InputError(f"--hwloc cannot be combined with {'--sysfs' if sysfs else '--capture'}; give one of them")
    if hwloc == nvidia_topo == "-":
        raise InputError("--hwloc and --nvidia-topo cannot both read standard input; name a file for one of them")
    if name is not None and name != _node_name(name):
        raise InputError(f"--name {shown(name)} is not a valid node name; use one such as {_node_name(name)}")
    logging.basicConfig(format="warning: %(message)s")
    root = sysfs or _LIVE[0]
    name = name or _default_name(Path(hwloc) if hwloc else root)
    if capture:
        sysfs_capture.capture(root, capture)
        print(f"Saved {capture}. Read it with: numafit topology --sysfs {capture}", file=sys.stderr)
    topology = read_hwloc(hwloc) if hwloc else read_machine(root)
    if nvidia_topo:
        topology = with_nvlinks(topology, nvidia_topo)
    if output is TopologyFormat.TEXT:
        console().print(draw_machine(machine_view(name, topology)))
    elif output is TopologyFormat.SVG:
        print_text(machine_svg(machine_view(name, topology)))
    else:
        print_data(write_nodetopology(name, topology), output)


def _default_name(source: Path) -> str:
    source = source.absolute()
    if source in _LIVE:
        return _node_name(socket.gethostname())
    return _node_name(source.parent.name if source.name == "sys" else _SUFFIXES.sub("", source.name.lower()))


def _node_name(text: str) -> str:
    """The nearest DNS subdomain, which is what Kubernetes asks of a node's name."""
    labels = (re.sub(r"[^a-z0-9-]+", "-", label).strip("-") for label in text.lower()[:253].split("."))
    return ".".join(filter(None, labels)) or "node"


DETAILS = """
It reads only the hardware, so add `devices` and `kubelet` to the NodeTopology yourself, or take the agent's object.
CPUs and cells have the kernel's ids. Sockets and L3 groups are numbered in the order of their lowest CPU.

`--sysfs` takes a copy of `/` or `/sys`, as a folder or a tar archive, which is never extracted. `--capture` saves no
serial number or host name. `--hwloc` takes what `lstopo --whole-io` wrote, in format 1, 2 or 3. Prefer sysfs: the XML
has no isolated CPUs, and gives a cell without CPUs those of its neighbours. The XML does have NVLink, XGMI and Xe links
if hwloc was built with the vendor's library, and all NVSwitches count as one fabric.

The matrix for `--nvidia-topo` has no addresses. `GPU0` is taken to be NVIDIA's GPU with the lowest address, so a matrix
that lacks some of the machine's GPUs is refused. It may have 1 MiB, and links may join 128 devices in 256 groups.

A machine with no NUMA folder has one cell, and one with package id -1 has one socket. Core types come from the kernel's
lists, or else from a drop of more than 15% in capacity or top frequency.

Faults in sysfs give a warning. A CPU in two cells goes to the lower, and one in no cell is never pinned. Sibling lists
that disagree are joined, a bad row of distances is left out, and a device in a missing cell has no affinity.
"""
