"""A real, disposable Kubernetes control plane on loopback, for tests and for the scripts in tools/.

with ControlPlane() as plane:
    plane.install_crds()
    plane.api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}})
    scheduler = plane.start_numafit("scheduler")
"""

import asyncio
import fcntl
import hashlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.api import Api, ApiFailure

ROOT = Path(__file__).resolve().parents[2]
KUBERNETES = os.environ.get("NUMAFIT_KUBERNETES", "1.34")
SERVER_PACKAGES = (f"kubernetes-server={KUBERNETES}", "etcd")
CRDS = ROOT / "deploy" / "chart" / "crds"
NODETOPOLOGY_CRD = CRDS / "nodetopology.yaml"

# Runs between fork and the real program, so that the kernel kills the child if the test process dies.
_DIE_WITH_PARENT = "import ctypes,os,sys; ctypes.CDLL(None).prctl(1, 9); os.execvp(sys.argv[1], sys.argv[1:])"


def install(*specs):
    """The bin folder of a cached conda-forge environment, such as `install("kubernetes-client=1.34")`."""
    prefix = ROOT / ".cache" / "conda" / hashlib.sha256(" ".join(sorted(specs)).encode()).hexdigest()[:12]
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            # Its own process: the caller may be inside an event loop, and the solver's memory is given back.
            subprocess.run([sys.executable, "-m", "tests.support.controlplane", prefix, *specs], cwd=ROOT, check=True)
            (prefix / "complete").touch()
    return prefix / "bin"


async def _solve_and_install(prefix, specs):
    import rattler

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=False)


def kubernetes_from(version):
    """Whether the tests run on this minor version or a later one."""
    return [*map(int, KUBERNETES.split(".")[:2])] >= [*map(int, version.split("."))]


def wait_for(condition, what="the condition", timeout=90):
    """Poll until `condition()` is true, and return its value. `what` may be a function, called on failure."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Process(subprocess.Popen):
    """A child that logs to a file and dies with the thread that started it."""

    def __init__(self, command, log_path, env=None):
        self.log_path = log_path
        with log_path.open("ab") as log:
            super().__init__(
                [sys.executable, "-S", "-c", _DIE_WITH_PARENT, *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | (env or {}),
            )

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def check_running(self):
        if self.poll() is not None:
            raise RuntimeError(f"{self.log_path.stem} exited with {self.returncode}:\n{self.log[-3000:]}")

    def wait_for_log(self, text, timeout=90):
        wait_for(lambda: text in self.log or self.check_running(), lambda: f"{text!r} in:\n{self.log[-3000:]}", timeout)

    def stop(self):
        self.kill()
        self.wait()


class ControlPlane:
    """etcd and kube-apiserver with RBAC on. `api` and `kubeconfig` are the administrator's."""

    def __init__(self, *apiserver_flags):
        self._flags = apiserver_flags
        self._children = []

    def __enter__(self):
        self.bin = install(*SERVER_PACKAGES)
        self.folder = Path(tempfile.mkdtemp(prefix="controlplane-"))
        self._data = Path(tempfile.mkdtemp(prefix="etcd-", dir="/dev/shm" if Path("/dev/shm").is_dir() else None))
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for child in reversed(self._children):
            child.stop()
        shutil.rmtree(self._data)
        shutil.rmtree(self.folder)

    def _start(self):
        self.port, self.token = free_port(), secrets.token_hex(24)
        self.server = f"https://127.0.0.1:{self.port}"
        self.ca_file = self.folder / "certs" / "apiserver.crt"
        self.key_file = self.folder / "certs" / "apiserver.key"
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        (self.folder / "sa.key").write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
        )
        self.kubeconfig = self.write_kubeconfig("admin", {"token": self.token})
        self._etcd_url, peer = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        self.etcd = self.spawn(
            self.bin / "etcd",
            f"--data-dir={self._data}",
            f"--quota-backend-bytes={4 << 30}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self.start_apiserver()

    def start_apiserver(self, *more_flags):
        self.apiserver = self.spawn(
            self.bin / "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            "--delete-collection-workers=16",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={self.ca_file.parent}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.server}",
            f"--service-account-key-file={self.folder / 'sa.key'}",
            f"--service-account-signing-key-file={self.folder / 'sa.key'}",
            "--service-cluster-ip-range=10.96.0.0/24",
            # No controller runs, so nothing would create service accounts or lift the not-ready taint.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--profiling=false",
            *self._flags,
            *more_flags,
        )
        self.api = Api(self.server, self.token, self.ca_file)
        wait_for(self._ready, lambda: f"kube-apiserver:\n{self.apiserver.log[-3000:]}", timeout=240)

    def restart_apiserver(self, *more_flags):
        """Kill it and start it again on the same port and data."""
        self.apiserver.stop()
        self.start_apiserver(*more_flags)

    def _ready(self):
        self.etcd.check_running()
        self.apiserver.check_running()
        try:
            return self.api.request("GET", "/readyz") and self.api.get("/api/v1/namespaces/default")
        except (OSError, ApiFailure):
            return False

    def spawn(self, *command, env=None):
        """Start a program that ends with the control plane at the latest."""
        log_path = self.folder / f"{Path(command[0]).name}-{len(self._children)}.log"
        self._children.append(Process(command, log_path, env))
        return self._children[-1]

    def start_numafit(self, command, *flags, kubeconfig=None, env=None):
        kubeconfig = kubeconfig or self.kubeconfig
        return self.spawn(sys.executable, "-m", "numafit", command, "--kubeconfig", kubeconfig, *flags, env=env)

    def start_kube_scheduler(self, *flags, **config):
        """`config` holds KubeSchedulerConfiguration's keys. The client's rate limit is lifted."""
        path = self.folder / f"kube-scheduler-{len(self._children)}.json"
        defaults = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 100_000, "burst": 100_000},
        }
        path.write_text(json.dumps(defaults | config))
        return self.spawn(self.bin / "kube-scheduler", f"--config={path}", "--secure-port=0", *flags)

    def start_controller_manager(self, *controllers):
        """Run only the named controllers, such as "deployment" and "replicaset"."""
        return self.spawn(
            self.bin / "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            f"--service-account-private-key-file={self.folder / 'sa.key'}",
            f"--root-ca-file={self.ca_file}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
        )

    def write_kubeconfig(self, name, user, server=None):
        """`user` is a kubeconfig's user entry, such as {"token": ...}."""
        cluster = {"server": server or self.server, "certificate-authority": str(self.ca_file)}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": name}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(document))
        return path

    def service_account_token(self, namespace, name, **spec):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        return self.api.request("POST", path, {"spec": spec})["status"]["token"]

    def install_crds(self, *definitions):
        """Install numafit's own, or the given CustomResourceDefinitions, and wait until they are served."""
        for definition in definitions or [yaml.safe_load(path.read_text()) for path in CRDS.iterdir()]:
            self.api.create(definition)
            spec = definition["spec"]
            wait_for(lambda spec=spec: self._serves(spec), f"{spec['names']['plural']} to be served")

    def _serves(self, spec):
        try:
            return self.api.get(self.api.path(f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["kind"]))
        except (ApiFailure, LookupError):
            return False


def schemaless_crd(api_version, kind, plural, *, namespaced=False, status_subresource=False):
    """A stand-in for another project's CustomResourceDefinition."""
    group, version = api_version.split("/")
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if status_subresource else {},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved, a test"}},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [served],
        },
    }


if __name__ == "__main__":
    asyncio.run(_solve_and_install(Path(sys.argv[1]), sys.argv[2:]))
    os._exit(0)  # the installer's threads can crash an interpreter that is shutting down
