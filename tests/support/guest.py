"""A real kubelet on an emulated NUMA machine, for the end-to-end tests. See tools/testbed/README.md."""

import ctypes
import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.support.api import Api
from tests.support.controlplane import SERVER_PACKAGES, Process, install
from tests.support.paths import ROOT
from tools.testbed.runtime import HOME, IMAGE, Runtime

TESTBED = ROOT / "tools" / "testbed" / "testbed"
STATE = Path(os.environ.get("NUMAFIT_E2E_DIR", ROOT / ".cache")).resolve()
API_SERVER, GUEST_ADDRESS = "https://10.213.0.1", "10.213.0.2"
SUITE_FOR_CGROUP = {"v2": "trixie", "v1": "bookworm"}
PACKAGE_OF_TOOL = {
    "qemu-system-x86_64": "qemu-system-x86",
    "mmdebstrap": "mmdebstrap",
    "mkfs.ext4": "e2fsprogs",
    "ip": "iproute2",
    "ssh": "openssh-client",
    "openssl": "openssl",
    "systemctl": "systemd",
}
SERVICE = """[Unit]
After=testbed.service
[Service]
ExecStart={command}
StandardOutput=append:/var/log/{name}.log
Restart=always
RestartSec=5
[Install]
WantedBy=multi-user.target
"""


def unmet_needs():
    """What the user must do before a guest can run here."""
    needs = [] if os.geteuid() == 0 else ["run as root, which a chroot and a network namespace need"]
    if packages := [package for tool, package in PACKAGE_OF_TOOL.items() if not shutil.which(tool)]:
        needs.append(f"apt-get install {' '.join(packages)}")
    return needs


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), f"cannot enter {namespace.name}")


class Guest:
    """A cluster whose one node, `node0`, is the guest. A command that fails raises, with what it printed."""

    NUMAFIT = f"/{HOME}/app/bin/numafit"  # in the guest
    KUBECONFIG = "/testbed/admin.kubeconfig"  # in the guest; `kubeconfig` is the same file on the host

    def __init__(self, cgroup="v2"):
        self.cgroup = cgroup
        self.folder = STATE / f"testbed-{cgroup}"
        self.kubeconfig = self.folder / "run" / "admin.kubeconfig"
        self.runtime = Runtime(self.folder / "runtime", SUITE_FOR_CGROUP[cgroup])
        tools = [install(*SERVER_PACKAGES), install("kubernetes-node=1.34", "kubernetes-client=1.34")]
        self._env = {
            "PATH": os.pathsep.join(map(str, [*tools, os.environ["PATH"]])),
            "TESTBED_DIR": str(self.folder),
            "TESTBED_SUITE": self.runtime.suite,
        }
        self._children = []
        self._options_file = self.folder / "run" / "options.json"
        self.kubelet_file = self.folder / "kubelet.yaml"  # the fields that the kubelet was last started with

    def is_up(self, **options):
        """Whether a guest with these options of `up` runs already."""
        try:
            return json.loads(self._options_file.read_text()) == options and self.exec("true") == ""
        except (OSError, RuntimeError):
            return False

    def up(self, **options):
        """`options` are those of `testbed up`, such as nodes=2 or nri="off"; `kubelet` holds configuration fields."""
        self.down()  # a run that was killed leaves its guest behind
        if not (self.folder / "image" / "root.img").exists():
            self._testbed("build")
        self.runtime.build()
        kubelet = self._write_kubelet(options.get("kubelet"))
        flags = options | {"cgroup": self.cgroup, "disk": self.runtime.home, "kubelet": kubelet}
        self._testbed("up", *(word for name, value in flags.items() for word in (f"--{name}", value)))
        self._options_file.write_text(json.dumps(options))

    def down(self):
        self.stop_children()
        self._testbed("down")

    def stop_children(self):
        while self._children:
            self._children.pop().stop()

    @contextmanager
    def network(self):
        """Move this thread, and those that it starts, into the cluster's network namespace, where `api` works."""
        with (
            Path("/proc/thread-self/ns/net").open() as outside,
            Path(self._testbed("namespace").strip()).open() as inside,
        ):
            binding = ("clusterrolebinding", "tester", "--clusterrole=cluster-admin", "--serviceaccount=default:tester")
            if not self.kubectl("get", *binding[:2], "--ignore-not-found"):
                self.kubectl("create", "serviceaccount", "tester")
                self.kubectl("create", *binding)
            token = self.kubectl("create", "token", "tester", "--duration=24h").strip()
            self.api = Api(API_SERVER, token, self.folder / "run" / "ca.crt")
            _enter(inside)
            try:
                yield
            finally:
                _enter(outside)

    def reboot(self):
        self._testbed("reboot")

    def reset_kubelet(self, fields=None):
        """Delete every pod and the Node, and start the kubelet afresh with these configuration fields."""
        self._testbed("kubelet", self._write_kubelet(fields))

    def exec(self, *command, stdin=""):
        return self._testbed("exec", *command, stdin=stdin)

    def kubectl(self, *arguments, stdin=""):
        return self._testbed("kubectl", *arguments, stdin=stdin)

    def helm(self, *arguments):
        return self._testbed("host", install("kubernetes-helm") / "helm", "--kubeconfig", self.kubeconfig, *arguments)

    def numafit(self, *arguments, stdin=""):
        """Run a command on the host, inside `network`. Its exit status is the caller's to judge."""
        command = [sys.executable, "-m", "numafit", *arguments]
        env = os.environ | {"KUBECONFIG": str(self.kubeconfig), "COLUMNS": "100"}
        return subprocess.run(command, input=stdin, capture_output=True, text=True, env=env)

    def start_numafit(self, command, *flags, kubeconfig=None):
        """Start a command on the host, inside `network`, until `down` at the latest."""
        program = [sys.executable, "-m", "numafit", command, "--kubeconfig", kubeconfig or self.kubeconfig, *flags]
        log = self.folder / "run" / f"numafit-{command}.log"
        log.unlink(missing_ok=True)
        self._children.append(Process(program, log))
        return self._children[-1]

    def start_service(self, name, *command):
        """Keep a program running in the guest, through reboots too, as the systemd unit `name`."""
        unit = SERVICE.format(name=name, command=shlex.join(map(str, command)))
        script = 'cat > "/etc/systemd/system/$0.service" && systemctl enable --quiet "$0" && systemctl restart "$0"'
        self.exec("sh", "-c", script, name, stdin=unit)

    def remove_service(self, name):
        self.exec(
            "sh", "-c", '[ ! -e "/etc/systemd/system/$0.service" ] || systemctl disable --now --no-reload "$0"', name
        )

    def start_device_plugin(self, *cells):
        """Offer two `example.com/nic` on each of these cells."""
        self.start_service("device-plugin", "python3", "/testbed/device_plugin.py", *cells)

    def log(self, name):
        """What `kubelet`, `containerd` or a service of `start_service` has printed."""
        return self.exec("cat", f"/var/log/{name}.log")

    def refresh_source(self):
        """Give the running guest the checkout's present src/. Running programs keep the old one."""
        self.runtime.build()
        self._shared("source.tar").write_bytes(self.runtime.source_archive())
        self.exec("sh", "-c", f"rm -r /{HOME}/app && tar -C / -xf /testbed/source.tar")

    def import_image(self):
        """Give containerd an image of numafit, and return its name."""
        self.runtime.write_image(self._shared("numafit.tar"))
        # ctr reads in small pieces, and each read of the shared folder is a slow round trip.
        self.exec("dd", "if=/testbed/numafit.tar", "of=/var/tmp/numafit.tar", "bs=4M")
        self.exec("ctr", "--namespace", "k8s.io", "images", "import", "/var/tmp/numafit.tar")
        return IMAGE

    def _shared(self, name):
        return self.folder / "run" / "guest" / name

    def _write_kubelet(self, fields):
        self.kubelet_file.write_text(yaml.safe_dump(fields) if fields else "")
        return self.kubelet_file

    def _testbed(self, *arguments, stdin=""):
        command = [str(word) for word in (TESTBED, *arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=os.environ | self._env)
        if done.returncode:
            raise RuntimeError(f"{shlex.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout
