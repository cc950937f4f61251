"""Runs the check_*.py files beside this one in a process of their own.

Importing Nova loads eventlet and changes global logging and warning settings, which other tests must not see. To run
one file directly, name it: `pytest tests/nova/check_filter.py`.
"""

import os
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.paths import ROOT

RELEASES = os.environ.get("NUMAFIT_NOVA_RELEASES", "").split()


def run(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_inside_nova(python):
    checks = sorted(Path(__file__).parent.glob("check_*.py"))
    assert checks
    run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--disable-warnings", *checks)


@pytest.mark.skipif(not find_spec("nova"), reason="Nova is not installed; install numafit[nova]")
def test_plugin_inside_nova():
    check_inside_nova(sys.executable)


def test_any_installed_nova_satisfies_the_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, project["dependencies"] + project["optional-dependencies"]["nova"])
    assert [str(each) for each in wanted if each.name == "nova"] == ["nova"]


@pytest.mark.timeout(1800)
@pytest.mark.skipif(not RELEASES, reason="it installs Nova; name releases, as in NUMAFIT_NOVA_RELEASES='32 33'")
@pytest.mark.parametrize("release", RELEASES or [None])
def test_installing_beside_a_release_changes_none_of_its_packages_and_works(tmp_path, release):
    python, uv = tmp_path / "bin/python", ROOT / ".cache/uv/bin/uv"
    run(sys.executable, "-m", "venv", tmp_path)
    run(uv, "pip", "install", "--python", python, f"nova=={release}.*")
    before = set(run(python, "-m", "pip", "freeze").splitlines())
    run(python, "-m", "pip", "install", "--no-compile", ".[nova]")
    assert any(line.startswith(f"nova=={release}.") for line in before)
    assert before <= set(run(python, "-m", "pip", "freeze").splitlines())
    run(uv, "pip", "install", "--python", python, "pytest", "pytest-asyncio", "pytest-timeout", "hypothesis")
    check_inside_nova(python)
