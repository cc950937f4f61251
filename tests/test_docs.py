"""The manual is short, its examples run, its reference follows the code, and it builds as a site.

`make reference` sets NUMAFIT_REWRITE_DOCS, which writes the generated pages and the output of commands anew.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from msgspec import structs

from numafit.admin.doctor.findings import CHECKS
from numafit.cli.app import app
from numafit.formats.annotations import glossary, placement
from numafit.formats.annotations.dialects import native
from numafit.model.moves import MovePolicy
from numafit.model.request import Policy, Smt
from tests.support.commands import invoke
from tests.support.controlplane import ControlPlane
from tests.support.live import Live, node, pod
from tests.support.manual import PAGES, anchors, blocks, commands, relative_links
from tests.support.paths import ROOT
from tests.support.reference import GENERATED, MARK, generated, picture, value_list

MOST_WORDS = 20_000
SOURCE = ROOT / "src" / "numafit"
WRITTEN = [page for page in PAGES if page not in GENERATED]
READ_ONLY = ("audit", "plan", "topology", "simulate", "explain", "nodes", "snapshot", "doctor", "defrag", "queues")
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


def runnable(page):
    for command in commands(page.read_text()):
        options = parsed(command.words)
        if options is not None and can_run(command.words[0], options):
            yield command, options, "kubeconfig" in options and not options.get("files")


def run(page, command, *flags):
    result = invoke(*command.words, *flags)
    assert result.exit_code in (0, 1), (command.words, result.output)
    assert result.stdout, command.words
    if command.saved_as:
        Path(command.saved_as).write_bytes(result.stdout_bytes)
    elif command.output:
        check_output(page, command, "".join(f"{line.rstrip()}\n" for line in result.stdout.splitlines()))


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=lambda page: page.name)
def test_commands_on_files(page, root):
    for command, _, needs_cluster in runnable(page):
        if not needs_cluster:
            run(page, command)


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=lambda page: page.name)
def test_commands_on_a_cluster(page, root, request):
    """Also those that read what such a command has saved."""
    saved = set()
    for command, options, needs_cluster in runnable(page):
        if needs_cluster:
            run(page, command, *cluster_for(request.getfixturevalue("live"), command.words[0], options))
            saved.add(command.saved_as)
        elif saved.intersection(command.words):
            run(page, command)


def check_output(page, command, printed):
    """A page may show parts of it, with a line `...` for each gap."""
    if "...\n" in command.output.splitlines(keepends=True):
        assert [part for part in f"\n{command.output}".split("\n...\n") if part.strip("\n") not in printed] == []
    elif os.environ.get("NUMAFIT_REWRITE_DOCS"):
        session = command.session.removesuffix(command.output) + printed
        page.write_text(page.read_text().replace(command.session, session))
    else:
        assert printed == command.output


@pytest.mark.parametrize("page", WRITTEN, ids=lambda page: page.name)
def test_a_manifest_is_part_of_the_file_that_its_first_line_names(page):
    """Some command of the manual plans that file, unless it is the product's own."""
    used = {word for each in WITH_COMMANDS for command in commands(each.read_text()) for word in command.words}
    for block in blocks("yaml", page.read_text()):
        name, _, shown = block.removeprefix("# ").partition("\n")
        assert shown in (ROOT / name).read_text()
        assert name in used or name.startswith("src/")


def test_the_python_examples_run(root):
    [example] = (block for page in WRITTEN for block in blocks("python", page.read_text()))
    exec(example, {})


def test_the_chart_values_that_pages_name_exist():
    known = re.findall(r"(?m)^\| `(\S+)`", "".join(value_list()))
    pattern = r"(?:`|--set |,)((?:image|scheduler|agent|webhook|extender|tls|monitoring)\.[\w.]+)[`=:]"
    named = {name for page in WRITTEN for name in re.findall(pattern, page.read_text())}
    assert named and named <= set(known)


def test_the_written_pages_are_short():
    """As `wc -w` counts. Nor may prose hide at the head of a generated page."""
    assert sum(len(page.read_text().split()) for page in WRITTEN) <= MOST_WORDS
    assert [page.name for page in GENERATED if len(page.read_text().partition(MARK)[0].split()) > 200] == []


def check_generated(path, text):
    if os.environ.get("NUMAFIT_REWRITE_DOCS"):
        path.write_text(text)
    assert path.read_text() == text, "run `make reference`"


@pytest.mark.parametrize("page", GENERATED, ids=lambda page: page.name)
def test_the_reference_is_up_to_date(page):
    check_generated(page, generated(page))


def test_the_picture_is_up_to_date():
    check_generated(ROOT / "docs" / "demo.svg", picture())


def found_in(folder, pattern):
    return {each for path in folder.rglob("*.py") for each in re.findall(pattern, path.read_text())}


def test_the_glossary_has_every_key_value_and_field():
    meanings = glossary.ASKED | glossary.WRITTEN
    assert set(meanings) == found_in(SOURCE, r'(?m)^[A-Z_]+ = "((?:\w+\.)?numafit\.io/(?!v1)[\w-]+)"')
    fields = [field.encode_name for field in structs.fields(placement._Annotation)]
    parts = {native.POLICY: Policy, native.BIND: native._BINDS, native.SMT: Smt, native.MOVE: MovePolicy}
    for key, names in (parts | {placement.ANNOTATION: fields}).items():
        assert set(meanings[key].parts) == set(names), key


def test_every_check_of_the_doctor_is_described():
    made = found_in(SOURCE / "admin" / "doctor", r'Finding\(\s*[\w.]+,\s+"([\w-]+)"')
    assert set(CHECKS) == made | {"scheduler-pod", "agent-pod"}


def test_the_site_builds_in_strict_mode(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert 'src="demo.svg"' in (tmp_path / "index.html").read_text()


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
