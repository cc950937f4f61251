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
from tests.support.controlplane import KUBERNETES, SERVER_PACKAGES, Process, install, wait_for
from tests.support.image import REGISTRY, STATE, builder_env, registry_command, run
from tests.support.paths import ROOT

TESTBED = ROOT / "tools" / "testbed" / "testbed"
API_SERVER, GUEST_ADDRESS = "https://10.213.0.1", "10.213.0.2"
SUITE_FOR_CGROUP = {"v2": "trixie", "v1": "bookworm"}
PACKAGE_OF_TOOL = {
    "qemu-system-x86_64": "qemu-system-x86",
    "mmdebstrap": "mmdebstrap",
    "buildah": "buildah",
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

    KUBECONFIG = "/testbed/admin.kubeconfig"  # in the guest; `kubeconfig` is the same file on the host

    def __init__(self, image, cgroup="v2"):
        self.image, self.cgroup = image, cgroup
        self.folder = STATE / f"testbed-{SUITE_FOR_CGROUP[cgroup]}"
        self.kubeconfig = self.folder / "run" / "admin.kubeconfig"
        # All of it now, because nothing can be fetched from inside `network`.
        tools = [install(*SERVER_PACKAGES), install(f"kubernetes-client={KUBERNETES}"), install("kubernetes-helm")]
        self._registry = registry_command()
        self.env = os.environ | builder_env()
        self.env |= {
            "PATH": os.pathsep.join(map(str, [*tools, os.environ["PATH"]])),
            "KUBECONFIG": str(self.kubeconfig),
            "TESTBED_DIR": str(self.folder),
            "TESTBED_SUITE": SUITE_FOR_CGROUP[cgroup],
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
        flags = options | {"cgroup": self.cgroup, "kubelet": self._write_kubelet(options.get("kubelet"))}
        # Unpacking the image takes minutes under emulation, so one guest does it for all that follow.
        saved = STATE / f"images-{self.image.foundation}.img"
        flags |= {"images": saved} if saved.exists() else {}
        self._testbed("up", *(word for name, value in flags.items() for word in (f"--{name}", value)))
        if not saved.exists():
            self._unpack_image()
            for outdated in STATE.glob("images-*.img"):
                outdated.unlink()
            self._testbed("save-images", saved)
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
                with self._serving_images():
                    yield
            finally:
                _enter(outside)

    def kubeconfig_of(self, namespace, account):
        config = json.loads(self.kubeconfig.read_text())
        token = self.kubectl("create", "token", account, "--namespace", namespace, "--duration=24h").strip()
        config["users"][0]["user"] = {"token": token}
        path = self.kubeconfig.with_stem(account)
        path.write_text(json.dumps(config))
        return path

    def reboot(self):
        self._testbed("reboot")

    def containerd_version(self):
        return self.exec("containerd", "--version").split()[2].removeprefix("v")

    def replace_containerd(self, folder):
        self._testbed("containerd", folder)

    def reset_kubelet(self, fields=None):
        """Delete every pod and the Node, and start the kubelet afresh with these configuration fields."""
        self._testbed("kubelet", self._write_kubelet(fields))

    def exec(self, *command, stdin=""):
        return self._testbed("exec", *command, stdin=stdin)

    def kubectl(self, *arguments, stdin=""):
        return self._testbed("kubectl", *arguments, stdin=stdin)

    def helm(self, *arguments):
        return self._testbed("host", "helm", "--kubeconfig", self.kubeconfig, *arguments)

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

    def push(self, image):
        """To the registry, which runs during `network`. The kubelet pulls the layers that the guest lacks."""
        self._testbed("host", "buildah", "push", image.name)

    @contextmanager
    def _serving_images(self):
        def listening():
            registry.check_running()
            return self._testbed("host", "ss", "--no-header", "--listening", "--tcp", f"src {REGISTRY}")

        registry = Process([TESTBED, "host", *self._registry], self.folder / "run" / "registry.log", self.env)
        try:
            wait_for(listening, "the registry")
            self.push(self.image)
            yield
        finally:
            registry.stop()

    def _unpack_image(self):
        # An idle kubelet and ctr's progress bars, which --debug turns off, would each take a good part of the CPU.
        pull = f"ctr --debug --namespace k8s.io images pull --plain-http {self.image.name}"
        with self._serving_images():
            self.exec("sh", "-ec", f"systemctl stop kubelet; {pull}; systemctl start kubelet")

    def _write_kubelet(self, fields):
        self.kubelet_file.write_text(yaml.safe_dump(fields) if fields else "")
        return self.kubelet_file

    def _testbed(self, *arguments, stdin=""):
        return run(TESTBED, *arguments, stdin=stdin, env=self.env)
