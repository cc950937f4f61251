import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from numafit.cli.app import app
from numafit.model.errors import InputError
from tests.support import foreign_reports
from tests.support.commands import EXAMPLES, WAITING, data, deployment, invoke, prose, run
from tests.support.manifests import GPU, machine, node, planner_with, pod

COLOUR = re.compile(r"\x1b\[(?:[0-9]+;)*(?:3[0-8]|4[0-8]|9[0-7])[;m]")


def test_the_demo_places_every_pod_and_draws_every_node():
    result = invoke("plan", *EXAMPLES)
    assert (result.exit_code, result.stderr) == (0, "")
    assert all(heading in result.stdout for heading in ("epyc (pin)", "gpu (pin)", "xeon (predict)"))
    assert len(result.stdout.splitlines()) < 60
    assert invoke("plan", *EXAMPLES, *WAITING).exit_code == 1


def test_json_and_yaml_are_the_library_s_plan():
    manifests = [machine(), pod("a", 2, bind="cores"), pod("b", 99)]
    expected = planner_with(*manifests).schedule().to_dict()
    assert data("plan", manifests=manifests) == expected
    assert yaml.safe_load(invoke("plan", "-o", "yaml", manifests=manifests).stdout) == expected


def test_a_large_plan_is_folded():
    fleet = [machine(f"m{n:02}") for n in range(20)]
    result = invoke("plan", manifests=[*fleet, deployment("web", 100, pod(cpu=4, policy="single-numa-node"))])
    text = " ".join(result.stdout.split())
    assert "and 57 more of Deployment/web, on 19 nodes" in text
    assert "Waiting: web-60, web-61, web-62, web-63 and 36 more" in text
    assert (text.count("(pin)"), text.count("nodes are available")) == (4, 1)


def test_preemptions_and_warnings_stand_under_their_pod():
    full = [node(cpu=4), pod("low", 4, nodeName="node"), pod("high", 4, priority=9)]
    assert "high node - shared pool preempts low" in prose("plan", manifests=full)
    remote = [machine(memory=["16Gi", 0]), pod("wide", 12, bind="cores")]
    assert "exclusive warning: it uses CPUs of a cell that has no memory" in prose("plan", manifests=remote)


def test_nodes_counts_what_each_cell_has_free():
    manifests = [machine(devices=[1, 1], reservedSystemCPUs="0"), pod("p", 3, "4Gi", policy="single-numa-node", gpus=1)]
    [found] = data("nodes", manifests=manifests)["nodes"]
    assert [cell["resources"] for cell in found["cells"]] == [
        {"cpu": {"free": 7, "total": 7}, "memory": {"free": 16 << 30, "total": 16 << 30}, GPU: {"free": 0, "total": 0}},
        {"cpu": {"free": 5, "total": 8}, "memory": {"free": 12 << 30, "total": 16 << 30}, GPU: {"free": 1, "total": 2}},
    ]
    assert f"1 5/8 |||..... 12Gi/16Gi {GPU} 1/2" in prose("nodes", manifests=manifests)


def test_384_cpus_are_readable_in_80_columns_without_colour():
    big = machine("big", cells=8, cpus=48, threads=2, l3=16)
    text = invoke("nodes", "big", manifests=[big, deployment("web", 20, pod(cpu=16, bind="cores"))]).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert all(f"{letter * 2} " * 8 in text for letter in "ABCDEFGHIJKLMNOPQRST")


def test_made_up_cpu_ids_are_never_drawn():
    report = foreign_reports.nrt(*(foreign_reports.zone(cell, cpu=(8, 7, 5)) for cell in (0, 1)))
    manifests = [report, pod("p", 2, policy="single-numa-node")]
    text = prose("nodes", foreign_reports.NODE, manifests=manifests)
    assert text.endswith("no CPU ids POD CELLS CPUS p 0 exclusive")
    assert "Socket" not in text + prose("plan", manifests=manifests)


def test_a_pod_deleted_by_force_still_shows_as_a_holder():
    ghost = {"namespace": "prod", "name": "ghost", "containers": {"app": {"cpus": "2-3", "exclusive": True}}}
    text = prose("nodes", "node", manifests=[machine() | {"status": {"pods": {"u": ghost}}}])
    assert "prod/ghost (deleted) 0 2-3 exclusive" in text


COMMANDS = [("plan",), ("nodes",), ("nodes", "epyc"), ("explain", "encoder")]


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_no_color_is_obeyed_on_a_terminal(command):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm-256color"}
    assert COLOUR.search(invoke(*command, *EXAMPLES, *WAITING, env=terminal).stdout)
    assert not COLOUR.search(invoke(*command, *EXAMPLES, *WAITING, env=terminal | {"NO_COLOR": "1"}).stdout)


def test_names_stay_text():
    name = "[red]a\x1b[2J"
    manifests = [machine(name), pod(name, bind="cores"), pod("b", annotations={"numafit.io/bind": name})]
    for command in (("plan",), ("nodes", name), ("explain", name), ("explain", "b"), ("plan", "--how-many", name)):
        text = invoke(*command, manifests=manifests).stdout
        assert ("[red]a" in text, "\x1b" in text) == (True, False)


MISTAKES = {
    "a misspelt node": (["nodes", "xoen"], "did you mean xeon"),
    "watching files": (["nodes", "--watch"], "follows a live cluster"),
    "two sources": (["explain", "logs", "--context", "prod"], "give one"),
}


@pytest.mark.parametrize(("words", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_mistakes(words, message):
    with pytest.raises(InputError, match=message):
        invoke(*words, *EXAMPLES)


def test_help_imports_nothing_heavy():
    result = run("--help", program=(sys.executable, "-X", "importtime", "-m", "numafit"))
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "explain" in result.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "aiohttp", "kubernetes_asyncio", "grpc"}


def test_bash_completes_it():
    script = """
        source <(_NUMAFIT_COMPLETE=source_bash numafit)
        COMP_WORDS=(numafit sna) COMP_CWORD=1
        _numafit_completion numafit
        echo "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert run("-c", script, program=["bash"], env={"PATH": path}).stdout.split() == ["snapshot"]


@pytest.mark.parametrize("command", [[], *([each.name] for each in app.registered_commands)], ids=" ".join)
def test_help_shows_no_type_beside_a_flag(command):
    text = invoke(*command, "--help", env={"COLUMNS": "200"}).stdout
    assert "--help" in text and "bool" not in text.lower() and "<list[" not in text


def test_nodes_takes_a_selector():
    def names(selector):
        return [each["name"] for each in data("nodes", *EXAMPLES, "-l", selector)["nodes"]]

    everything = names("")
    assert names("kubernetes.io/hostname=epyc") == ["epyc"]
    assert names("kubernetes.io/hostname notin (epyc)") == [name for name in everything if name != "epyc"] != []
    assert (names("absent"), prose("nodes", *EXAMPLES, "--selector=absent")) == ([], "No node matches the selector.")
    with pytest.raises(InputError, match="give one of them"):
        invoke("nodes", "epyc", "-l", "a", *EXAMPLES)
