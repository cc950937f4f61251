"""A node in a scratch folder: sysfs, cgroups, the kubelet's files, and the pods that run there."""

import errno
import hashlib
import json
import shutil
import uuid
from pathlib import Path

from msgspec import structs

from numafit.agent.options import Paths
from numafit.host import cgroups
from numafit.model.cpuset import format_list, parse_list, union
from tests.support.sysfs import build_sysfs, write_files

NODE = "node-a"
_SCOPES = {
    "systemd": {"containerd": "cri-containerd-{}.scope", "cri-o": "crio-{}.scope", "docker": "docker-{}.scope"},
    "cgroupfs": {"containerd": "{}", "cri-o": "crio-{}", "docker": "{}"},
}


def uid_of(pod):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, pod))


def id_of(pod, container="app"):
    return hashlib.sha256(f"{pod}/{container}".encode()).hexdigest()


def placed(cpus="", *, exclusive=True, mems="", container="app", entry=None, **more):
    """The annotations of a pod whose one container has a placement."""
    containers = {container: {"cpus": cpus, "exclusive": exclusive, "mems": mems} | (entry or {})}
    return {"numafit.io/placement": json.dumps({"version": 1, "mode": "pin", "containers": containers} | more)}


def pod_manifest(name, cpu=None, annotations=None, *, phase="Running", containers=None, inits=None, uid=None):
    """`containers` and `inits` give each container's CPU. A phase of None is a pod that the kubelet has not seen."""

    def specs(cpus):
        return [
            {"name": key, "image": "app", "resources": {"limits": {"cpu": str(n), "memory": "64Mi"}} if n else {}}
            for key, n in cpus.items()
        ]

    containers = containers or {"app": cpu}
    statuses = [
        {"name": key, "containerID": f"containerd://{id_of(name, key)}", "image": "app", "imageID": "", "ready": True}
        for key in containers
    ]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "default",
            "uid": uid or uid_of(name),
            "annotations": annotations or {},
        },
        "spec": {"nodeName": NODE, "containers": specs(containers), "initContainers": specs(inits or {})},
        "status": {"phase": phase, "containerStatuses": statuses} if phase else {},
    }


class ScratchNode:
    """Two cells of 8 CPUs by default. An effective cpuset is a link to the cgroup's own, so it follows each write."""

    def __init__(self, root, cells=("0-7", "8-15"), *, v2=True, driver="systemd", runtime="containerd", **machine):
        self.root, self.v2, self.driver, self.runtime = root, v2, driver, runtime
        self.paths = Paths(*(root / name for name in ("sys", "proc", "cgroup", "kubelet", "nri.sock", "state")))
        kubelet = self.paths.kubelet
        self.paths = structs.replace(
            self.paths, device_plugins=kubelet / "device-plugins", kubelet_certificates=kubelet
        )
        self.config_file = root / "kubelet.json"
        self.cpus = format_list(union(map(parse_list, cells)))
        self.mems = format_list(sum(1 << n for n in range(len(cells)) if machine.get("memory", {}).get(n) != 0))
        self.groups, self.writes, self.broken = {}, [], {}
        build_sysfs(root, cells, **machine)
        self.paths.kubelet.mkdir()
        self.paths.state.mkdir()
        self.boot("first-boot")
        self.configure()

    def flags(self):
        names = ("--sysfs", "--procfs", "--cgroup-root", "--kubelet-root", "--nri-socket", "--state-dir")
        return [
            word
            for name, key in zip(names, Paths.__struct_fields__, strict=False)
            for word in (name, getattr(self.paths, key))
        ]

    def agent_flags(self):
        folders = "--device-plugin-dir", self.paths.device_plugins, "--kubelet-cert-dir", self.paths.kubelet
        return [*self.flags(), *folders, "--node-name", NODE, "--kubelet-config", self.config_file]

    def boot(self, boot_id):
        write_files(self.paths.procfs, {"sys/kernel/random/boot_id": boot_id})
        shutil.rmtree(self.paths.cgroups, ignore_errors=True)
        write_files(self.paths.cgroups, {"cgroup.controllers": "cpuset cpu"} if self.v2 else {})
        self.add_group("kubepods.slice" if self.driver == "systemd" else "kubepods")

    def configure(self, **config):
        self.config = config
        self.config_file.write_text(json.dumps({"kind": "KubeletConfiguration"} | config))

    def checkpoint(self, name, document):
        write_files(self.paths.kubelet, {"draft": json.dumps(document)})
        (self.paths.kubelet / name).parent.mkdir(exist_ok=True)
        (self.paths.kubelet / "draft").replace(self.paths.kubelet / name)

    def folder(self, controller, path):
        return self.paths.cgroups / ("" if self.v2 else controller) / path

    def add_group(self, path, quota=-1, cpus="", mems=""):
        for controller, files in self._files(quota, cpus or self.cpus, mems or self.mems).items():
            # The kernel makes a cgroup and its files in one step.
            draft, folder = write_files(self.root / "draft", files), self.folder(controller, path)
            for kind in ("cpus", "mems") if controller == "cpuset" else ():
                name = f"cpuset.{kind}.effective" if self.v2 else f"cpuset.effective_{kind}"
                (draft / name).symlink_to(f"cpuset.{kind}")
            folder.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(folder)

    def _files(self, quota, cpus, mems):
        cpuset, idle = {"cpuset.cpus": cpus, "cpuset.mems": mems}, {"cpu.idle": 0}
        if self.v2:
            limit = "max" if quota < 0 else quota
            return {"cpuset": cpuset | {"cpu.max": f"{limit} 100000", "cgroup.events": "populated 1\nfrozen 0"} | idle}
        return {
            "cpuset": cpuset | {"cpuset.memory_migrate": 0},
            "cpu": {"cpu.cfs_quota_us": quota} | idle,
            "pids": {"pids.current": 1},
        }

    def start_pod(self, name, cpu=0, *, qos="", uid=None):
        """`qos` is "burstable", "besteffort", or empty for Guaranteed."""
        uid = uid or uid_of(name)
        if self.driver == "cgroupfs":
            path = f"kubepods/{qos}/pod{uid}".replace("//", "/")
        else:
            prefix = f"kubepods-{qos}" if qos else "kubepods"
            path = f"kubepods.slice/{f'{prefix}.slice/' if qos else ''}{prefix}-pod{uid.replace('-', '_')}.slice"
        if not self.folder("cpuset", Path(path).parent).exists():
            self.add_group(Path(path).parent)
        self.groups[name, None] = path
        self.add_group(path, cpu * 100_000 or -1)

    def start_container(self, pod, name="app", quota=-1, cpus="", mems=""):
        folder = _SCOPES[self.driver][self.runtime].format(id_of(pod, name))
        self.groups[pod, name] = f"{self.groups[pod, None]}/{folder}"
        self.add_group(self.groups[pod, name], quota, cpus, mems)
        if self.runtime == "cri-o":
            self.add_group(f"{self.groups[pod, None]}/{folder.replace('crio-', 'crio-conmon-')}")

    def start(self, name, cpu=0, **options):
        self.start_pod(name, cpu, **options)
        self.start_container(name, quota=cpu * 100_000 or -1)

    def stop(self, pod, container=None):
        for controller in self._files(0, "", ""):
            shutil.rmtree(self.folder(controller, self.groups[pod, container]).rename(self.root / "removed"))

    def file(self, kind, pod, container="app"):
        """`kind` is cpus, mems, quota or idle. With `container=None` it is the pod's own cgroup."""
        if kind == "idle":
            return self.folder("cpu", self.groups[pod, container]) / "cpu.idle"
        if kind == "quota":
            return self.folder("cpu", self.groups[pod, container]) / ("cpu.max" if self.v2 else "cpu.cfs_quota_us")
        return self.folder("cpuset", self.groups[pod, container]) / f"cpuset.{kind}"

    def get(self, kind, pod, container="app"):
        value = self.file(kind, pod, container).read_text().strip().partition(" ")[0]
        return "max" if value == "-1" else value

    def set(self, kind, value, pod, container="app"):
        """In one step, since an agent may be reading."""
        write_files(self.root, {"value": value})
        (self.root / "value").replace(self.file(kind, pod, container))

    def snapshot(self):
        kinds = ("cpus", "mems", "quota")
        return {
            group: [self.get(kind, *group) for kind in kinds]
            for group in self.groups
            if self.file("cpus", *group).exists()
        }

    def enforce_kernel_rules(self, monkeypatch):
        """Logs this process's cgroup writes, and fails those that cgroup v1 refuses or that `broken` names."""
        write = cgroups.write_value

        def checked(name, value):
            file = Path(name)
            assert file.is_relative_to(self.paths.cgroups)
            self.writes.append((file, value))
            if code := self.broken.get(file) or self._violation(file, value):
                raise OSError(code, errno.errorcode[code])
            write(name, value)

        monkeypatch.setattr(cgroups, "write_value", checked)

    def _violation(self, file, value):
        if file.name not in ("cpuset.cpus", "cpuset.mems"):
            return 0
        wanted = parse_list(value)
        if not wanted:
            return errno.ENOSPC
        if not self.v2 and wanted & ~parse_list((file.parent.parent / file.name).read_text()):
            return errno.EACCES
        children = union(parse_list(child.read_text()) for child in file.parent.glob(f"*/{file.name}"))
        return errno.EBUSY if children & ~wanted else 0
