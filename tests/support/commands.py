"""Runs the command line as users do."""

import json
import os
import subprocess
import sys

from typer.testing import CliRunner

from numafit.cli.app import app
from tests.support.paths import ROOT

EXAMPLES = ("-f", ROOT / "examples" / "cluster.yaml", "-f", ROOT / "examples" / "workloads.yaml")
WAITING = ("-f", ROOT / "examples" / "waiting.yaml")


def invoke(*arguments, manifests=None, env=None):
    """In this process, 80 columns wide. `manifests` go in as `-f -`. Bad input raises its NumafitError."""
    given = ("-f", "-") if manifests is not None else ()
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(manifests or ())})
    env = {"COLUMNS": "80", "FORCE_COLOR": None, "NO_COLOR": None} | (env or {})
    return CliRunner().invoke(app, [*map(str, arguments), *given], input=text, env=env, catch_exceptions=False)


def data(*arguments, manifests=None):
    return json.loads(invoke(*arguments, "-o", "json", manifests=manifests).stdout)


def prose(*arguments, manifests=None):
    """The text without its line breaks and its padding."""
    return " ".join(invoke(*arguments, manifests=manifests).stdout.split())


def run(*arguments, program=(sys.executable, "-m", "numafit"), env=None):
    command = [*map(str, program), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))


def deployment(name, replicas, template, kind="Deployment", **spec):
    """`template` is a pod."""
    metadata = {key: value for key, value in template["metadata"].items() if key != "name"}
    spec |= {"replicas": replicas, "template": {"metadata": metadata, "spec": template["spec"]}}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
