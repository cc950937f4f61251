"""The chart's objects, without a cluster."""

import json
import subprocess

import yaml

from tests.support.chart import CHART
from tests.support.controlplane import KUBERNETES, install


def template(*flags, chart=CHART, **values):
    """What `helm template` prints. It raises ValueError with Helm's complaint."""
    command = [install("kubernetes-helm") / "helm", "template", "numafit", chart, f"--kube-version={KUBERNETES}"]
    done = subprocess.run([*command, "--values=-", *flags], input=json.dumps(values), capture_output=True, text=True)
    if done.returncode or done.stderr:
        raise ValueError(done.stderr)
    return done.stdout


def rendered(*flags, **values):
    return [document for document in yaml.safe_load_all(template(*flags, **values)) if document]
