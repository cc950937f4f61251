import io
import re
from xml.etree import ElementTree

import pytest
from rich.console import Console

from numafit.model.cpuset import parse_list
from numafit.model.topology import Cell, Topology
from numafit.render.machine_view import CellStock, machine_view
from numafit.render.marks import CpuOwner, short_list
from numafit.render.svg import machine_svg
from numafit.render.terminal import draw_machine

GI = 1 << 30
HOSTILE = "[red]</text><script>&:smile:\x1b[2J"


def machine(cells=2, cores=4, l3=4, isolated=""):
    """Two threads a core, a socket a cell."""
    total = cells * cores

    def span(first, count):
        return ((1 << count) - 1 << first) * (1 + (1 << total))

    by_cell = tuple(span(cell * cores, cores) for cell in range(cells))
    return Topology(
        cells=tuple(Cell(id_, cpus, 64 * GI) for id_, cpus in enumerate(by_cell)),
        cores=tuple(span(core, 1) for core in range(total)),
        sockets=by_cell,
        l3=tuple(span(first, l3) for first in range(0, total, l3)),
        isolated=parse_list(isolated),
    )


def owner(name, cpus, exclusive=True):
    return CpuOwner(name, parse_list(cpus), exclusive)


def symbols(view):
    cores = (core for socket in view.sockets for cell in socket.cells for group in cell.groups for core in group.cores)
    return " ".join("".join(thread.mark.symbol for thread in core) for core in cores)


def drawn(view, **options):
    console = Console(file=io.StringIO(), width=80, **options)
    console.print(draw_machine(view))
    return console.file.getvalue()


MARKS = {
    "capitals are exclusive": ([owner("a", "1,9"), owner("b", "2", False)], "## AA b. .. .. .. .. ~~"),
    "one name is one letter": ([owner("a", "1"), owner("a", "9"), owner("a", "2", False)], "## AA a. .. .. .. .. ~~"),
    "sharers overlap": ([owner("a", "1-2", False), owner("b", "2-3", False)], "## a. +. b. .. .. .. ~~"),
    "exclusive hides shared": ([owner("a", "0-3", False), owner("b", "1,7")], "## B. a. a. .. .. .. B~"),
    "a clash stands out": ([owner("a", "1-2"), owner("b", "2-3")], "## A. !. B. .. .. .. ~~"),
    "the shared pool owns nothing": ([owner("a", ""), owner("b", "1,99")], "## A. .. .. .. .. .. ~~"),
}


@pytest.mark.parametrize(("owners", "expected"), MARKS.values(), ids=list(MARKS))
def test_marks(owners, expected):
    view = machine_view("n", machine(isolated="7,15"), owners, parse_list("0,8"))
    assert symbols(view) == expected
    assert {key.mark.symbol for key in view.legend} == set(expected) - {" "}


def test_no_two_owners_share_a_symbol():
    view = machine_view("n", machine(2, 96, 8), [owner(f"pod-{cpu}", str(cpu)) for cpu in range(300)])
    assert len({key.mark.symbol for key in view.legend}) == 301
    assert {len(core) for core in symbols(view).split()} == {6}


def test_a_map_without_colour():
    usage = {0: [CellStock("memory", 60 * GI, 64 * GI), CellStock("nvidia.com/gpu", 1, 2)]}
    view = machine_view("n", machine(), [owner("web", "1-2,9-10")], parse_list("0,8"), usage)
    assert [" ".join(line.strip("│╭╮╰╯─ ").split()) for line in drawn(view).splitlines()] == [
        "n 2 sockets, 2 cells, 2 L3 groups, 8 cores, 16 CPUs, 128Gi",
        *("Socket 0", "Cell 0 8 CPUs memory 60Gi of 64Gi free nvidia.com/gpu 1 of 2 free"),
        *("L3 0 0-3,8-11 ## AA AA ..", ""),
        *("Socket 1", "Cell 1 8 CPUs 64Gi", "L3 1 4-7,12-15 .. .. .. ..", ""),
        *("A web exclusive 1-2,9-10", "# reserved 0,8", ". free 3-7,11-15"),
    ]


@pytest.mark.parametrize("shape", [(2, 96, 8), (2, 96, 96), (64, 3, 3)], ids=["chiplets", "one L3 a cell", "64 cells"])
def test_384_cpus_fit_80_columns_with_every_core_whole(shape):
    topology = machine(*shape)
    bare, owned = drawn(machine_view("n", topology)), drawn(machine_view("n", topology, [owner("a" * 200, "0-383")]))
    assert max(map(len, (bare + owned).splitlines())) <= 80
    assert re.findall(r"\d+,\d+", bare) == [f"{core},{core + 192}" for core in range(192)]
    assert owned.split().count("AA") == 192


def test_owners_differ_in_colour_unless_no_color_is_set(monkeypatch):
    view = machine_view("n", machine(), [owner("a", "1"), owner("b", "2")])

    def backgrounds():
        # Rich keeps a style's codes from the first console that printed it, which may have had 256 colours.
        return set(re.findall(r"48;[25];[\d;]+m", drawn(view, force_terminal=True, color_system="truecolor")))

    monkeypatch.delenv("NO_COLOR", raising=False)
    assert len(backgrounds()) == 2
    monkeypatch.setenv("NO_COLOR", "1")
    assert not backgrounds()


def test_odd_cells_are_called_out():
    topology = Topology((Cell(0, 0b01, 0), Cell(250, 0, 16 * GI)), cores=(0b01, 0b10), sockets=(0b11,))
    text = " ".join(drawn(machine_view("n", topology)).split())
    for expected in ("Cell 0 1 CPU no memory", "No cell 1 CPU never pinned", "Cells without CPUs", "Cell 250 16Gi"):
        assert expected in text


def test_names_stay_text():
    view = machine_view(HOSTILE, machine(), [owner(HOSTILE, "1")], usage={0: [CellStock(HOSTILE, 1, 2)]})
    shown = HOSTILE.replace("\x1b", "?")
    assert drawn(view).count(shown) == 3
    svg = ElementTree.fromstring(machine_svg(view))
    assert {element.tag.rpartition("}")[2] for element in svg.iter()} == {"svg", "title", "g", "rect", "text"}
    assert {shown, f"CPU 1: {shown}", "1A", "15"} <= set(svg.itertext())


@pytest.mark.parametrize(("cpus", "expected"), [("0,2,4,6,8", "0,2,..,8"), ("0,2,4,6,9", "0,2,4,6,9"), ("0-9", "0-9")])
def test_alternating_cpus_are_shortened(cpus, expected):
    assert short_list(parse_list(cpus)) == expected
