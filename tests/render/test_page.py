import os

import pytest

from tests.support import foreign_reports
from tests.support.browser import Browser, needs_chromium
from tests.support.commands import EXAMPLES, WAITING, deployment, invoke
from tests.support.controlplane import wait_for
from tests.support.manifests import machine, node, pod
from tests.support.paths import ROOT

pytestmark = needs_chromium

FLEET = int(os.environ.get("NUMAFIT_PAGE_NODES", "500"))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def visit(browser, tmp_path):
    path = tmp_path / "plan.html"

    def visit(*arguments, manifests=None):
        path.write_bytes(invoke("plan", "-o", "html", *arguments, manifests=manifests).stdout_bytes)
        browser.resize(1400, 1000)
        browser.open(path)
        return browser

    yield visit
    assert (browser.problems, browser.requests) == ([], [path.as_uri()])


def test_it_shows_the_fleet_the_cores_and_the_waiting_pods(visit):
    page = visit(*EXAMPLES, *WAITING)
    assert page.texts("#summary") == ["8 of 9 pods placed on 3 nodes."]
    assert page.texts("#fleet .chip") == page.texts("#nodes h3") == ["epyc", "gpu", "xeon"]
    assert len(page.texts(".core .cpu")) == 32 + 16 + 16
    assert len(page.texts('.core .cpu.solid[title$=": database"]')) == 8
    [waiting] = page.texts("#waiting article")
    assert "encoder" in waiting
    assert "needs 10 CPUs in one cell" in waiting
    assert page.screenshot().startswith(b"\x89PNG")


def test_devices_stand_in_their_tree_with_their_holders(visit):
    page = visit("-f", ROOT / "examples" / "device-plugin.yaml")
    lines = page.texts(".device")
    assert (len(lines), lines[5], page.texts(".device .cpu.solid")) == (11, "pci0000:97", ["serve", "train"])
    assert all(part in lines[8] for part in ("├─ GPU", "0000:9b:00.0", "nvlink 1", "serve"))


SEARCHES = {
    "a pod": ("TRAINER", ["gpu"], []),
    "a mode": ("predict", ["xeon"], []),
    "a label": ("hostname=epyc", ["epyc"], []),
    "a node and a pod": ("gpu database", [], []),
    "a reason": ("best cell has", [], ["encoder"]),
}


@pytest.mark.parametrize(("words", "nodes", "waiting"), SEARCHES.values(), ids=list(SEARCHES))
def test_search(visit, words, nodes, waiting):
    page = visit(*EXAMPLES, *WAITING)
    page.type("#search", words)
    assert (page.texts("#nodes h3"), page.texts("#waiting b")) == (nodes, waiting)
    assert bool(page.texts("#nothing")) is not bool(nodes or waiting)


def test_a_click_shows_one_node_and_nodes_without_cpu_ids_are_shown_too(visit):
    counts = foreign_reports.nrt(foreign_reports.zone(0, cpu=(8, 7, 5)), name="n1")
    page = visit(manifests=[counts, node("n10")])
    assert page.texts("#nodes h3") == ["n1", "n10"]
    page.evaluate("document.querySelector('.chip').click()")
    wait_for(lambda: page.texts("#nodes h3") == ["n1"], "the click to take effect")
    assert "5/" in page.texts(".cell")[0]


def test_names_and_annotations_stay_text(visit):
    name = "</script><!--<img src=x onerror=\"document.title='lost'\">$data 节点"
    page = visit(
        manifests=[machine(name), pod(name, bind="cores"), pod("b", annotations={"numafit.io/bind": "<i>x</i>"})]
    )
    assert page.texts("#nodes h3") == [name]
    assert "<i>x</i>" in page.texts("#waiting p")[0]
    assert page.evaluate("[document.title, document.querySelectorAll('img, i').length]") == ["numafit plan", 0]


def test_a_large_fleet_is_drawn_a_part_at_a_time_and_searched_whole(visit):
    fleet = [machine(f"m{n:04}", cpus=32, threads=2) for n in range(FLEET)]
    page = visit(manifests=[*fleet, deployment("web", 40, pod(cpu=20, bind="cores"))])
    assert page.evaluate("document.querySelectorAll('*').length") < 6000
    page.evaluate("document.querySelector('#nodes > button').click()")
    assert len(page.texts("#nodes h3")) == 48
    page.type("#search", f"m{FLEET - 1:04}")
    assert page.texts("#nodes h3") == [f"m{FLEET - 1:04}"]


def test_384_cpus_fit_a_phone(visit):
    page = visit(manifests=[machine(cells=2, cpus=192, threads=2, l3=16), pod("p" * 200, 64, bind="cores")])
    page.resize(390, 800)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
