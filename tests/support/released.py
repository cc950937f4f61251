"""Runs the code of release 0.1, taken from the repository's history."""

import functools
import json
import os
import subprocess
import sys
import tempfile

import pytest

from tests.support.paths import ROOT

COMMIT = "947bd57"
CRD = "deploy/chart/crds/nodetopology.yaml"


@functools.cache
def checkout():
    """A folder with the release's files. It goes when the tests end."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT, "src", "deploy"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the release, commit {COMMIT}")
    folder = tempfile.TemporaryDirectory(prefix="numafit-release-")
    subprocess.run(["tar", "-xC", folder.name], input=archive.stdout, check=True)
    return folder


def run_released(script, given):
    """`script` finds its input in `given`, and leaves what it returns in `answer`. Both are JSON values."""
    source = f"{checkout().name}/src"
    lines = (
        f"import json, sys, numafit; assert numafit.__file__.startswith({source!r}); given = json.load(sys.stdin)",
        script,
        "print(json.dumps(answer))",
    )
    command, env = [sys.executable, "-c", "\n".join(lines)], os.environ | {"PYTHONPATH": source}
    done = subprocess.run(command, input=json.dumps(given), capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def released_plan(*manifests):
    """The entries of that release's plan, by pod name."""
    script = "p = numafit.Planner()\nfor each in given: p.apply(each)\nanswer = p.schedule().to_dict()['pods']"
    return {entry["name"]: entry for entry in run_released(script, manifests)}
