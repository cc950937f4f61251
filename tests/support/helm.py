"""The chart's objects, without a cluster."""

import json
import subprocess

import yaml

from tests.support.chart import CHART
from tests.support.controlplane import install


def rendered(**values):
    command = [install("kubernetes-helm") / "helm", "template", "numafit", CHART, "--kube-version=1.34.0", "--values=-"]
    text = subprocess.run(command, input=json.dumps(values), stdout=subprocess.PIPE, text=True, check=True).stdout
    return [document for document in yaml.safe_load_all(text) if document]
