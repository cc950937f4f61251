import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from numafit.cli.app import app
from numafit.formats.parsing.documents import parse_documents
from numafit.formats.reports.nodetopology import read_nodetopology
from numafit.host.hwloc import read_hwloc
from numafit.host.sysfs import read_machine
from numafit.model.cpuset import format_list
from tests.support.paths import EXTERNAL_DATA, needs_external
from tests.support.sysfs import CELLS, build_sysfs, write_files

DUMPS = sorted((EXTERNAL_DATA / "machines").glob("*.tar.gz"))
XML_FILES = sorted((EXTERNAL_DATA / "hwloc-xml").glob("*.xml"))


def topology(*arguments):
    result = CliRunner().invoke(app, ["topology", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read_back(text):
    [(_, document)] = parse_documents(text.encode(), "output")
    return read_nodetopology(document)


def as_answer(found, expected):
    """In the shape of a dump's expected answer, which leaves out what its sources disagree on."""
    cells = {
        str(cell.id): {
            "cpus": format_list(cell.cpus),
            "memory_bytes": cell.memory,
            "hugepages": {str(size): count for size, count in cell.hugepages},
            "distances": {str(other): distance for other, distance in cell.distances},
        }
        for cell in found.cells
    }
    answer = {key: [format_list(group) for group in getattr(found, key)] for key in ("sockets", "cores", "l3")}
    answer["cpus"] = format_list(found.online)
    answer["numa"] = {id_: {key: cell[key] for key in expected.get("numa", cells)[id_]} for id_, cell in cells.items()}
    answer["pci"] = {pci.address: pci.cell for pci in found.pci if pci.address in expected.get("pci", ())}
    return {key: answer[key] for key in expected}


@needs_external("machines")
@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.name)
def test_a_real_machine_gives_its_expected_answer(dump, tmp_path):
    name = dump.name.removesuffix(".tar.gz")
    expected = json.loads(dump.with_name(f"{name}.json").read_text())
    report = read_back(topology("--sysfs", dump, "-o", "json", "--capture", tmp_path / "copy.tar.gz"))
    assert as_answer(report.topology, expected) == expected
    assert (report.name, report.topology) == (name, read_machine(tmp_path / "copy.tar.gz"))


@needs_external("hwloc-xml")
@pytest.mark.parametrize("file", XML_FILES, ids=lambda path: path.name)
def test_an_hwloc_machine_survives_as_yaml(file):
    assert read_back(topology("--hwloc", file, "-o", "yaml")).topology == read_hwloc(str(file))


@pytest.mark.parametrize(("folder", "name"), [("Rack_7 (old).", "rack-7-old"), ("节点", "node"), ("1e3", "1e3")])
def test_the_default_name_is_a_valid_node_name(tmp_path, folder, name):
    assert read_back(topology("--sysfs", build_sysfs(tmp_path / folder) / "sys", "-o", "yaml")).name == name


def test_draws_in_the_terminal_and_as_svg(tmp_path):
    build_sysfs(tmp_path)
    assert topology("--sysfs", tmp_path, "--name", "a.b").startswith("a.b  2 sockets, 2 cells, 8 cores, 8 CPUs, 32Gi")
    assert "Cell 1" in ElementTree.fromstring(topology("--sysfs", tmp_path, "-o", "svg")).itertext()


def run(*arguments):
    command = [sys.executable, "-m", "numafit", "topology", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_warnings_stay_out_of_the_document(tmp_path):
    result = run("--sysfs", write_files(build_sysfs(tmp_path), {f"{CELLS}/node1/cpulist": "4-6"}), "-o", "json")
    assert result.stderr.startswith("warning: CPUs 7 are in no cell")
    assert read_back(result.stdout).topology == read_machine(tmp_path)


MISTAKES = {
    "an invalid name": (["--name", "Node_A"], "use one such as node-a"),
    "two sources": (["--sysfs", "a", "--hwloc", "b"], "cannot be combined with --sysfs"),
    "a missing file": (["--sysfs", "gone.tar.gz"], "gone.tar.gz: cannot be read"),
}


@pytest.mark.parametrize(("arguments", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_exits_2_with_its_cause(arguments, message):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
