"""The manual's commands run, and its links lead somewhere. NUMAFIT_REWRITE_DOCS=1 updates the output that it shows."""

import os
from pathlib import Path

import pytest
import typer

from numafit.cli.app import app
from tests.support.commands import invoke
from tests.support.controlplane import ControlPlane
from tests.support.live import Live, node, pod
from tests.support.manual import PAGES, anchors, commands, relative_links
from tests.support.paths import ROOT

READ_ONLY = ("audit", "plan", "topology", "simulate", "explain", "nodes", "snapshot", "doctor")
INPUTS = ("since", "files", "config", "sysfs", "hwloc", "trace", "nodes")
WITH_COMMANDS = [page for page in PAGES if any(commands(page.read_text()))]


@pytest.fixture(scope="module")
def live():
    with ControlPlane() as plane:
        plane.install_crds()
        live = Live(plane)
        live.add_machine()
        yield live


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Looks like the repository's root, and takes the files that commands write."""
    for entry in ROOT.iterdir():
        if entry.is_dir():
            (tmp_path / entry.name).symlink_to(entry)
    monkeypatch.chdir(tmp_path)


def parsed(words):
    """The options by name. It raises if a command, a flag or a choice does not exist."""
    group = typer.main.get_command(app)
    command, words = (group, words) if words[0].startswith("-") else (group.commands[words[0]], words[1:])
    if {"--help", "--version", "--install-completion", "--show-completion"} & set(words):
        assert set(words) <= {"--help", *(flag for each in command.params for flag in each.opts)}
        return None
    return command.make_context("numafit", list(words)).params


def can_run(name, options):
    """Not if it changes a cluster, never ends, or needs the reader's own files or context."""
    if name not in READ_ONLY or any(options.get(key) for key in ("apply", "watch", "kubeconfig", "context")):
        return False
    values = [options[key] for key in INPUTS if options.get(key)]
    paths = [Path(each) for value in values for each in (value if isinstance(value, list | tuple) else [value])]
    absent = [path for path in paths if not path.exists()]
    assert [path for path in absent if path.parts[0] in os.listdir()] == []  # noqa: PTH208
    return not absent


def cluster_for(live, name, options):
    """It has the pod or the node that the command names."""
    namespace, _, target = (options.get("name") or "").rpartition("/")
    if name == "nodes" and target and not live.api.find(node(target)):
        live.add_machine(target)
    if name == "explain":
        wanted, namespace = pod(target), namespace or options["namespace"] or "default"
        wanted["metadata"]["namespace"] = namespace
        for each in ({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}, wanted):
            live.api.find(each) or live.create(each)
    return "--kubeconfig", live.plane.kubeconfig


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=lambda page: page.name)
def test_commands(page, root, request):
    for command in commands(page.read_text()):
        name, options = command.words[0], parsed(command.words)
        if options is None or not can_run(name, options):
            continue
        needs_cluster = "kubeconfig" in options and not options.get("files")
        flags = cluster_for(request.getfixturevalue("live"), name, options) if needs_cluster else ()
        result = invoke(*command.words, *flags)
        assert result.exit_code in (0, 1), (command.words, result.output)
        assert result.stdout, command.words
        if command.saved_as:
            Path(command.saved_as).write_bytes(result.stdout_bytes)
        elif command.output and any(file.startswith("examples") for file in options.get("files") or ()):
            check_output(page, command, "".join(f"{line.rstrip()}\n" for line in result.stdout.splitlines()))


def check_output(page, command, printed):
    """A page may show parts of it, with a line `...` for each gap."""
    if "...\n" in command.output.splitlines(keepends=True):
        assert [part for part in f"\n{command.output}".split("\n...\n") if part.strip("\n") not in printed] == []
    elif os.environ.get("NUMAFIT_REWRITE_DOCS"):
        session = command.session.removesuffix(command.output) + printed
        page.write_text(page.read_text().replace(command.session, session))
    else:
        assert printed == command.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target.read_text()))

    assert [link for link in relative_links(page.read_text()) if not resolves(link)] == []


def test_commands_are_found_however_they_are_written():
    text = (
        "Prose.\n\n    sudo numafit release --local\n\n"
        "```sh\nhelm install numafit . | .venv/bin/numafit plan \\\n  -f - > out  # it's a comment\n```\n"
        "```console\n$ kubectl numafit -n prod explain web\nnumafit says\n```\n"
        "```text\nnumafit draws\n```\n"
    )
    assert [(" ".join(each.words), each.saved_as, each.output) for each in commands(text)] == [
        ("plan -f -", "out", ""),
        ("explain -n prod web", None, "numafit says\n"),
        ("release --local", None, ""),
    ]


@pytest.mark.parametrize("words", [["plna"], ["doctor", "--fix"], ["nodes", "-o", "html"]], ids=" ".join)
def test_a_wrong_command_is_noticed(words):
    with pytest.raises(Exception, match=words[-1]):
        parsed(words)
