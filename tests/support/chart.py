"""The Helm chart on a test's control plane. No kubelet runs, so its containers are started as processes on loopback."""

import base64
import json
import os
import subprocess

from tests.support.api import Api, ApiFailure
from tests.support.controlplane import free_port, install, wait_for
from tests.support.live import PLACEMENT, manifest, pod
from tests.support.paths import ROOT

NAMESPACE = "numafit-system"
CHART = ROOT / "deploy" / "chart"


def denial(write, *arguments, **params):
    """What the API server says against a write. It is empty if the write goes through."""
    try:
        write(*arguments, **params)
    except ApiFailure as failure:
        if failure.status != 403:
            raise
        return str(failure)
    return ""


class Release:
    def __init__(self, plane, chart=CHART, **values):
        self.plane, self.api, self.webhook = plane, plane.api, f"127.0.0.1:{free_port()}"
        webhook = values.get("webhook", {}) | {"url": f"https://{self.webhook}/mutate", "timeoutSeconds": 30}
        self.values = values | {"webhook": webhook, "tls": {"extraIPs": ["127.0.0.1"]}}
        self.helm("install", "numafit", chart, "--create-namespace", "--set-json", json.dumps(self.values))
        forged = pod("probe", annotations={PLACEMENT: "{}"})
        wait_for(lambda: denial(self.api.create, forged, dryRun="All"), "the admission policies to be in force")

    def helm(self, *arguments, fails=False):
        """Returns what it wrote to stderr."""
        where = ("--kubeconfig", self.plane.kubeconfig, "--namespace", NAMESPACE)
        env = os.environ | {"HOME": str(self.plane.folder)}
        command = [install("kubernetes-helm") / "helm", *where, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
        assert bool(done.returncode) == fails, done.stderr
        return done.stderr

    def get(self, api_version, kind, name):
        return self.api.get(self.api.path(api_version, kind, f"numafit-{name}", NAMESPACE))

    def secret_folder(self, name):
        folder = self.plane.folder / name
        folder.mkdir(exist_ok=True)
        for file, data in self.get("v1", "Secret", name)["data"].items():
            (folder / file).write_bytes(base64.b64decode(data))
        return folder

    def token(self, component, node):
        """As a kubelet would get it for the component's pod on that node."""
        name = f"{component}-{node}"
        spec = self._template(component)["spec"] | {"nodeName": node}
        wanted = manifest("v1", "Pod", name, meta={"namespace": NAMESPACE}, spec=spec)
        uid = (self.api.find(wanted) or self.api.create(wanted))["metadata"]["uid"]
        bound_to = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}
        return self.plane.service_account_token(NAMESPACE, spec["serviceAccountName"], boundObjectRef=bound_to)

    def api_as(self, component, node):
        return Api(self.plane.server, self.token(component, node), self.plane.ca_file)

    def kubeconfig(self, component, node):
        return self.plane.write_kubeconfig(f"{component}-{node}", {"token": self.token(component, node)})

    def flags(self, component, *, without):
        """The container's arguments, less those that name a path or an address of the pod's."""
        _, *flags = self._template(component)["spec"]["containers"][0]["args"]
        assert set(without) <= {flag.partition("=")[0] for flag in flags}
        return [flag for flag in flags if flag.partition("=")[0] not in without]

    def start_scheduler(self, live, *more, webhook=None, extender=None):
        own = {"--tls-dir": self.secret_folder("tls"), "--webhook-listen": webhook or self.webhook}
        own |= {"--extender-listen": extender} if extender else {}
        flags = [*self.flags("scheduler", without=["--listen", *own]), *(f"{key}={own[key]}" for key in own), *more]
        return live.launch(*flags, kubeconfig=self.kubeconfig("scheduler", "control"))

    def _template(self, component):
        return self.get("apps/v1", "DaemonSet" if component == "agent" else "Deployment", component)["spec"]["template"]
