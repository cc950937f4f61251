"""Runs the check_*.py files beside this one in a process of their own.

Importing Nova loads eventlet and changes global logging and warning settings, which other tests must not see. To run
one file directly, name it: `pytest tests/nova/check_filter.py`.
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.paths import ROOT


@pytest.mark.skipif(not find_spec("nova"), reason="Nova is not installed; install numafit[nova]")
def test_plugin_inside_nova():
    checks = sorted(Path(__file__).parent.glob("check_*.py"))
    assert checks
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--disable-warnings", *checks]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
