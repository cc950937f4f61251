"""The commands of docs/start.md, as they stand there."""

import os
import sys

import pytest

from numafit.model.cpuset import parse_list
from tests.support.image import REGISTRY, run
from tests.support.manual import code_under
from tests.support.paths import ROOT
from tests.support.site import NAMESPACE, Status, cpus_of, evidence

pytestmark = pytest.mark.e2e

PAGE = ROOT / "docs" / "start.md"
PIP, *COMMANDS = code_under("## Nine commands", PAGE).replace("registry.example.com", REGISTRY).splitlines()


@pytest.fixture
def installed(tmp_path):
    """Ask for it before `site`, whose network reaches no package index."""
    run(sys.executable, "-m", "venv", tmp_path)
    run("bash", "-ec", f". {tmp_path}/bin/activate; {PIP}", cwd=ROOT)
    return tmp_path / "bin"


def test_a_newcomer_gets_a_verified_pinned_pod(installed, site):
    assert len([PIP, *COMMANDS]) == 9
    guest = site.guest
    guest.kubectl("delete", "--ignore-not-found", f"namespace/{NAMESPACE}", "crd/nodetopologies.numafit.io")
    env = guest.env | {"PATH": f"{installed}{os.pathsep}{guest.env['PATH']}"}
    env |= {"MAKEFLAGS": "", "ARGS": ""}  # those of `make e2e` are not for the page's `make`
    *_, explained, status = [run("bash", "-c", command, cwd=ROOT, env=env) for command in COMMANDS]

    cpus = cpus_of(site.pod("pinned"))
    assert parse_list(cpus).bit_count() == 2
    assert Status.parse(status) == (cpus, str(site.cell_of(cpus)))
    assert cpus in explained
    evidence("the first page", f"$ {COMMANDS[-2]}", explained.rstrip(), f"$ {COMMANDS[-1]}", status.rstrip())
