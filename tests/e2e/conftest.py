"""A real kubelet on an emulated NUMA machine, for the end-to-end tests. See tools/testbed/README.md."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.controlplane import SERVER_PACKAGES, Process, install
from tests.support.paths import ROOT
from tools.testbed.runtime import HOME, IMAGE, Runtime

TESTBED = ROOT / "tools" / "testbed" / "testbed"
STATE = Path(os.environ.get("NUMAFIT_E2E_DIR", ROOT / ".cache")).resolve()
SUITE_FOR_CGROUP = {"v2": "trixie", "v1": "bookworm"}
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

    def up(self, kubelet=None, **options):
        """`options` are those of `testbed up`, such as nodes=2 or nri="off"; `kubelet` holds configuration fields."""
        self.down()  # a run that was killed leaves its guest behind
        if not (self.folder / "image" / "root.img").exists():
            self._testbed("build")
        self.runtime.build()
        options |= {"cgroup": self.cgroup, "disk": self.runtime.home, "kubelet": self._kubelet_file(kubelet)}
        self._testbed("up", *(word for name, value in options.items() for word in (f"--{name}", value)))

    def down(self):
        while self._children:
            self._children.pop().stop()
        self._testbed("down")

    def reboot(self):
        self._testbed("reboot")

    def reset_kubelet(self, fields=None):
        """Delete every pod and the Node, and start the kubelet afresh with these configuration fields."""
        self._testbed("kubelet", self._kubelet_file(fields))

    def exec(self, *command, stdin=""):
        return self._testbed("exec", *command, stdin=stdin)

    def kubectl(self, *arguments, stdin=""):
        return self._testbed("kubectl", *arguments, stdin=stdin)

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(objects))

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def host(self, *command):
        """Run a program of the host where it can reach the cluster."""
        return self._testbed("host", *command)

    def spawn(self, name, *command):
        """Like `host`, but in the background, until `down` at the latest."""
        self._children.append(Process([TESTBED, "host", *command], self.folder / "run" / f"{name}.log", self._env))
        return self._children[-1]

    def start_service(self, name, *command):
        """Keep a program running in the guest, through reboots too, as the systemd unit `name`."""
        unit = SERVICE.format(name=name, command=shlex.join(map(str, command)))
        script = 'cat > "/etc/systemd/system/$0.service" && systemctl enable --quiet "$0" && systemctl restart "$0"'
        self.exec("sh", "-c", script, name, stdin=unit)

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

    def _kubelet_file(self, fields):
        path = self.folder / "kubelet.yaml"
        path.write_text(yaml.safe_dump(fields) if fields else "")
        return path

    def _testbed(self, *arguments, stdin=""):
        command = [str(word) for word in (TESTBED, *arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=os.environ | self._env)
        if done.returncode:
            raise RuntimeError(f"{shlex.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout


@pytest.fixture(scope="module")
def guest():
    """`guest(cgroup="v1", memoryless=1)` boots a Guest. It runs until the next call or the module's end."""
    running = []

    def stop():
        while running:
            running.pop().down()

    def boot(cgroup="v2", **options):
        stop()
        running.append(Guest(cgroup))
        running[0].up(**options)
        return running[0]

    yield boot
    stop()
