import os
import re

import pytest

from numafit.model.outcomes import Added, AffectedPod, Changes, NodeChange, Removal, Rollout, RolloutState, Unplanned
from numafit.render.page import plan_page
from tests.support import foreign_reports
from tests.support.audit import running
from tests.support.browser import DESKTOP, PHONE, needs_chromium
from tests.support.commands import EXAMPLES, WAITING, data, deployment, invoke
from tests.support.manifests import GPU, machine, node, planner_with, pod
from tests.support.paths import ROOT

pytestmark = needs_chromium

FLEET = int(os.environ.get("NUMAFIT_PAGE_NODES", "500"))
WIDTHS = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
STRICT = {"policy": "single-numa-node"}


def busy_fleet():
    """120 nodes. The first 30 are full of pods of the shared pool, and each tenth has GPUs."""
    machines = [
        machine(
            f"n{n}", cpus=16, memory="64Gi", threads=2, devices=[0, 0, 1, 1] * (n % 10 == 9), reservedSystemCPUs="0"
        )
        for n in range(120)
    ]
    return [
        *machines,
        *(pod(f"batch-{n}", 31, "8Gi", request=30.5, nodeName=f"n{n}") for n in range(30)),
        deployment("db", 80, pod(cpu=5, memory="16Gi", **STRICT), kind="StatefulSet"),
        deployment("serve", 17, pod(cpu=4, memory="8Gi", gpus=1, **STRICT)),
        deployment("huge", 12, pod(cpu=20, **STRICT)),
        *(pod(f"lone-{n}", 40 + n // 2) for n in range(14)),
    ]


@pytest.fixture(scope="module")
def busy():
    fleet = busy_fleet()
    answers = {command: data(command, manifests=fleet) for command in ("plan", "nodes")}
    return answers | {"html": invoke("plan", "-o", "html", manifests=fleet).stdout}


@pytest.fixture
def visit(show):
    return lambda *arguments, manifests=None: show(invoke("plan", "-o", "html", *arguments, manifests=manifests).stdout)


def figures(text):
    return [float(each.replace(",", "")) for each in re.findall(r"\d[\d,]*(?:\.\d+)?", text)]


def number(name):
    return int(name[1:])


def free(entry, resource):
    return entry["resources"].get(resource, {"free": 0})["free"]


def largest_cell(entry):
    return int(min(free(entry, "cpu"), max(free(cell, "cpu") for cell in entry["cells"])))


@WIDTHS
def test_its_figures_are_those_of_the_json(show, busy, size):
    page, pods, nodes = show(busy["html"], size), busy["plan"]["pods"], busy["nodes"]["nodes"]
    placed = sum(bool(each["node"]) for each in pods)
    there = sum(len(each["pods"]) for each in nodes) - placed
    counts = [120, there, placed, len(pods) - placed, max(map(largest_cell, nodes))]
    assert [figures(text)[0] for text in page.texts("#counts b")] == counts
    for at, (resource, unit) in enumerate((("cpu", 1), ("memory", 1 << 40), (GPU, 1))):
        left, total = (sum(n["resources"].get(resource, {key: 0})[key] for n in nodes) for key in ("free", "total"))
        share = (total - left) / total
        assert figures(page.texts(".requested")[at]) == pytest.approx([(total - left) / unit, total / unit], abs=0.1)
        assert page.texts(".share")[at] == f"{share:.0%}"
        widths = "(m => [m, ...m.children].map(each => each.getBoundingClientRect().width))"
        whole, *filled = page.evaluate(f"{widths}(document.querySelectorAll('.total .meter')[{at}])")
        assert sum(filled) / whole == pytest.approx(share, abs=0.005)

    page.click("nav [value=room]")
    by_name = {each["name"]: each for each in nodes}
    for name, cell, cpus in zip(*map(page.texts, ("#rows .name", ".largest", ".title + .gauge")), strict=True):
        entry = by_name[name]
        assert figures(cpus + cell) == [*entry["resources"]["cpu"].values(), largest_cell(entry)]
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    cut = "[...document.querySelectorAll('.node, .node .gauge > *, .largest')]"
    assert not page.evaluate(f"{cut}.some(e => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight)")


def test_a_node_full_of_pods_of_the_shared_pool_is_drawn_full(show, busy):
    page = show(busy["html"], fragment="#node=n3")
    assert "0.5 of 31 CPUs free" in page.texts(".gauge")
    assert "pods request 30.5 of its 31 CPUs" in page.texts(".key")[0]
    assert "0.5 of 16 CPUs free" in page.texts(".cell")[1]
    assert "98.38" in page.evaluate("getComputedStyle(document.querySelector('.core .pool')).backgroundImage")


def test_waiting_pods_stand_by_workload_with_the_remedies_of_explain(show, busy):
    page = show(busy["html"])
    page.click("#waiting-list > .more")
    assert page.texts("#waiting h3")[:2] == ["Deployment huge", "lone-0 and 1 like it"]
    waiting = [each for each in busy["plan"]["pods"] if not each["node"]]
    assert sum(figures(text)[0] for text in page.texts("#waiting .count")) == len(waiting)
    assert set(page.texts(".message")) == {each["message"] for each in waiting}
    remedies = data("explain", "huge-0", manifests=busy_fleet())["remedies"]
    shown = page.texts("#waiting article:first-child .remedy")
    assert len(remedies) > 1
    assert [text.partition(", cell")[0] for text in shown] == [
        f"{each['text']}: it then fits on {each['node']}" for each in remedies
    ]


MEASURES = {"cpus": lambda n: free(n, "cpu"), "gpus": lambda n: free(n, GPU), "cell": largest_cell}


@pytest.mark.parametrize(("measure", "least"), [("cpus", 20), ("gpus", 3), ("cell", 16)])
def test_nodes_are_sorted_and_filtered_by_their_room(show, busy, measure, least):
    page, of = show(busy["html"]), MEASURES[measure]
    nodes = sorted(busy["nodes"]["nodes"], key=lambda each: number(each["name"]))
    page.click("nav [value=room]")
    page.choose("#sort", measure)
    assert page.texts("#rows .name")[:10] == [each["name"] for each in sorted(nodes, key=of, reverse=True)][:10]
    page.type(f"#{measure}", str(least))
    assert page.texts("#listed") == [f"{sum(of(each) >= least for each in nodes)} of 120 nodes"]


def test_a_cordoned_node_has_no_room(show):
    manifests = [machine("a"), node("a", spec={"unschedulable": True}), machine("b", cpus=2)]
    page = show(invoke("plan", "-o", "html", manifests=manifests).stdout, fragment="#sort=cpus")
    assert page.texts("#rows .name") == ["b", "a"]
    assert "16 of them on cordoned nodes" in page.texts(".total")[0]
    page.type("#cpus", "1")
    assert page.texts("#rows .name") == ["b"]


def test_search(show, busy):
    page, homes = show(busy["html"]), {each["name"]: each["node"] for each in busy["plan"]["pods"]}
    serving = sorted({home for name, home in homes.items() if name.startswith("serve-")}, key=number)
    searches = {
        "default/db-7": ([homes["db-7"]], []),
        "DB-7": ([homes["db-7"]], []),
        "n1": (["n1"], []),
        "huge-*": ([], ["Deployment huge"]),
        "*-7": (sorted({homes["db-7"], homes["serve-7"], "n7"}, key=number), ["Deployment huge", "lone-7"]),
        "deployment/serve": (serving, []),
        "hostname=n117": (["n117"], []),
        "n1 db-7": ([], []),
        "in one cell": ([], ["Deployment huge"]),
        "*a*a*a*(": ([], []),
    }
    for words, expected in searches.items():
        page.evaluate("document.querySelector('#q').focus(), scrollTo(0, 2000)")
        page.type("#q", words)
        assert (page.texts("#rows .name"), page.texts("#waiting h3")) == expected, words
        assert bool(page.texts("#nothing")) is not any(expected)
        assert page.evaluate("scrollY") == 0


def test_a_pod_that_is_found_is_shown_among_its_cell_mates(show, busy):
    [home] = [each for each in busy["nodes"]["nodes"] if any(pod["name"] == "db-7" for pod in each["pods"])]
    page = show(busy["html"], fragment="#db-7")
    assert len(home["pods"]) > 1
    assert sorted(page.texts(".pod .name")) == sorted(each["name"] for each in home["pods"])
    assert page.texts(".pod.picked .name") == ["db-7"]
    assert len(page.texts(".cpu.picked")) == 5


@WIDTHS
def test_by_keyboard_the_focus_is_always_on_view_and_back_returns_to_it(show, busy, size):
    page, seen = show(busy["html"], size), []
    while not (seen and seen[-1].startswith("Show more (2 left)")):
        page.press("Tab")
        seen.append(page.focus())
    page.press("Enter")
    assert page.focus().startswith("lone-10 and 1 like it")
    while not page.focus().startswith("n0 "):
        page.press("Tab")
    for key, shift, name in (("End", 0, "n119"), ("Tab", 1, "n118"), ("ArrowUp", 0, "n117"), ("Tab", 0, "n118")):
        page.press(key, shift=shift)
        assert page.focus().startswith(f"{name} ")
    for _ in range(12):
        page.press("Tab", shift=True)
    place = page.focus(), page.evaluate("scrollY")
    page.press("Enter")
    assert (page.focus(), page.texts("#overview")) == (place[0].split()[0], [])
    page.back()
    assert (page.focus(), page.evaluate("scrollY")) == place
    assert len(page.texts("#waiting h3")) == 8
    page.press("/")
    assert (page.focus(), page.evaluate("document.activeElement.value")) == ("q", "")


def test_back_keeps_the_search_and_the_order(show, busy):
    page = show(busy["html"], fragment="#q=db&sort=cell")
    listed = page.texts("#rows .name")
    page.click("#rows li:nth-child(3) a")
    assert page.texts("#node h2") == [listed[2]]
    page.type("#q", "n5")
    page.back()
    page.back()
    assert (page.texts("#rows .name"), page.evaluate("document.querySelector('#q').value")) == (listed, "db")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_contrast(show, busy, visit, scheme):
    for open_ in (lambda: show(busy["html"]), lambda: show(busy["html"], fragment="#db-7"), lambda: visit(*EXAMPLES)):
        ratio, text = open_().least_contrast(scheme)
        assert ratio >= 4.5, text


def test_a_small_fleet_has_its_cores_on_the_first_page(visit):
    page = visit(*EXAMPLES, *WAITING)
    assert page.texts("#summary") == ["8 of 9 pods placed on 3 nodes."]
    assert page.texts("#rows .name") == page.texts("#maps h3") == ["epyc", "gpu", "xeon"]
    assert len(page.texts(".core .cpu")) == 32 + 16 + 16
    assert len(page.texts('.core .cpu.solid[title$=": database"]')) == 8
    assert "The kubelet picks the CPUs" in page.texts("#maps article")[2]


def test_devices_stand_in_their_tree_with_their_holders(visit):
    page = visit("-f", ROOT / "examples" / "device-plugin.yaml")
    lines = page.texts(".device")
    assert (len(lines), lines[5], page.texts(".device .cpu.solid")) == (11, "pci0000:97", ["serve", "train"])
    assert all(part in lines[8] for part in ("├─ GPU", "0000:9b:00.0", "nvlink 1", "serve"))


def test_claimed_gpus_count_as_gpus(visit):
    page = visit("-f", ROOT / "examples" / "gpus.yaml")
    assert page.texts(".total")[2].startswith("25% GPUs1 of 4 requested1 by this plan")


def test_nodes_without_cpu_ids_or_a_report_are_shown_too(visit):
    page = visit(manifests=[foreign_reports.nrt(foreign_reports.zone(0, cpu=(8, 7, 5)), name="n1"), node("n10")])
    assert page.texts(".largest") == ["largest free cell: 5 CPUs", "cells unknown"]
    assert "5 of 7 CPUs free" in page.texts(".cell")[0]


def test_it_says_what_a_what_if_changed(show):
    planner = planner_with(machine("a"), machine("a-copy1"), pod("db", nodeName="a"))
    kept = AffectedPod("default", "db", "a", "its budget allows no disruption")
    changes = Changes(
        rollouts=(
            Rollout("prod", "Deployment/web", "Recreate", RolloutState.STICKS, False, 3, 1, 2, ("image",), "why"),
        ),
        nodes=(NodeChange("a", Removal.DRAIN, False, (kept,)), NodeChange("b", Removal.LOSE)),
        lost=(AffectedPod("prod", "bare", "b", "it has no controller"),),
        added=Added("a", 1, ("a-copy1",)),
        unplanned=(Unplanned("prod", "Odd/one", "its kind is unknown"),),
    )
    page = show(plan_page(planner.schedule().pods, planner.cluster.ledger, changes))
    assert page.texts("#changes .bad li") == [
        "db on a: its budget allows no disruption",
        "Deployment prod/web (1 of 3 updated, 2 old; changed: image): why",
        "prod/bare on b: it has no controller",
        "Odd prod/one: its kind is unknown",
    ]
    assert page.texts("#changes h3")[4:] == ["1 node lost", "1 node like a added"]
    assert "The drain of 1 node sticks. 1 rollout sticks." in page.texts("#summary")[0]
    page.click("#changes a")
    assert page.texts(".pod.picked .name") == ["db"]


def test_a_real_what_if_agrees_with_the_json(visit):
    web = [running(f"web-{n}", 6, on=home, of="web", **STRICT) for n, home in enumerate("aabb")]
    manifests = [machine("a"), machine("b"), machine("c"), *web, running("bare", on="b")]
    flags = "--drain", "a", "--lose", "b", "--add-like", "c"
    page, answer = visit(*flags, manifests=manifests), data("plan", *flags, manifests=manifests)
    titles = ["Nothing brings back 1 pod", "1 node drained", "1 node lost", "1 node like c added", "4 pods moved"]
    assert (page.texts("#changes h3"), answer["added"]["count"]) == (titles, 1)
    moves = [f"{each['name']}: from {each['from']} to {each['node']}" for each in answer["pods"]]
    assert page.texts("#changes article:last-child li") == moves
    assert page.texts("#counts b")[:4] == ["3", "0", "4", "0"]
    assert page.texts("#rows .name") == ["a", "c", *answer["added"]["nodes"]]


def test_names_and_annotations_stay_text(visit):
    name = "</script><!--<img src=x onerror=\"document.title='lost'\">$data&node=%41#节点"
    bad = pod(name, annotations={"numafit.io/bind": "<i>x</i>"})
    page = visit(manifests=[machine(name), pod(name, bind="cores"), deployment("<i>y</i>", 1, bad)])
    assert page.texts("#rows .name") == page.texts(".pod .name") == page.texts("#placed b") == [name]
    assert page.texts("#waiting h3") == ["Deployment <i>y</i>"]
    assert "<i>x</i>" in page.texts(".message")[0]
    assert page.evaluate("[document.title, document.querySelectorAll('img, i').length]") == ["numafit plan", 0]
    page.click("#rows a")
    assert page.texts("#node h2") == [name]


def test_of_a_large_fleet_only_what_is_in_view_is_drawn(show):
    fleet = [machine(f"m{n:04}", cpus=32, threads=2) for n in range(FLEET)]
    manifests = [*fleet, deployment("web", FLEET, pod(cpu=20, bind="cores"))]
    page = show(invoke("plan", "-o", "html", manifests=manifests).stdout)
    for size, share, name in ((DESKTOP, 0.5, f"m{FLEET // 2:04}"), (PHONE, 1, f"m{FLEET - 1:04}")):
        page.resize(*size)
        page.evaluate(f"(rows => scrollTo(0, rows.offsetTop + rows.offsetHeight * {share}))(byId('rows'))")
        page.settle()
        assert name in page.texts("#rows .name")
        assert page.evaluate("document.querySelectorAll('*').length") < 800
    page.type("#q", "m0007")
    assert page.texts("#maps h3") == ["m0007"]


def test_384_cpus_fit_a_phone(visit):
    page = visit(manifests=[machine(cells=2, cpus=192, threads=2, l3=16), pod("p" * 200, 64, bind="cores")])
    page.resize(*PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE[0]
