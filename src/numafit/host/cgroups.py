"""Pods' cgroups: v1 and v2, systemd and cgroupfs, containerd, CRI-O and Docker.

Paths are relative to a hierarchy and only ever come from listing it, so nothing that a pod says can steer a write.
"""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from numafit.host.setting import UNLIMITED, Setting
from numafit.model.cpuset import CpuSet, format_list, parse_list, union

_KUBEPODS = re.compile(r"kubepods|(?:.*-)?kubepods\.slice")
_QOS = re.compile(r"(?:.*-)?(?:burstable|besteffort)(?:\.slice)?")
_POD = re.compile(r"(?:.*-)?pod([0-9a-f][0-9a-f_-]*)(?:\.slice)?")
_CONTAINER = re.compile(r"(?:cri-containerd-|crio-|docker-)?([0-9a-f]{64})(?:\.scope)?")
_CRUN_LEAF = "container"  # crun keeps the processes and their limits in this child
_MAX_ROOT_DEPTH = 4  # the kubelet's cgroupRoot puts folders above kubepods
_MAX_NESTED = 1000


class PodCgroup(Struct, frozen=True):
    path: str
    containers: dict[str, str]  # paths by container id, the sandbox included


class Scan(Struct, frozen=True):
    pods: dict[str, PodCgroup] = {}  # by the kubelet's pod UID
    allowed: Setting = Setting()  # the CPUs and memory that the cgroup above all pods has
    has_idle: bool = False  # the kernel can run a cgroup at idle priority


class Cgroups:
    """`own_view` is the hierarchy as this process's container sees it: on v2 its top is the container's cgroup."""

    def __init__(self, root: Path, own_view: Path) -> None:
        self.root = root
        self.v2 = (root / "cgroup.controllers").exists()
        self.own_container = ""  # the id of the container that this process runs in
        with suppress(OSError):  # each scan reports it
            self.own_container = self._container_at(own_view)

    def folder(self, controller: str, path: str) -> str:
        return f"{self.root}/{path}" if self.v2 else f"{self.root}/{controller}/{path}"

    def scan(self) -> Scan:
        # A change of cgroup driver leaves the other driver's tree behind.
        trees = {top: dict(self._pods_under(top)) for top in self._kubepods()}
        if not trees:
            return Scan()
        top = max(trees, key=lambda name: sum(len(pod.containers) for pod in trees[name].values()))
        try:
            allowed = Setting(self._effective(top, "cpus") or None, self._effective(top, "mems") or None)
        except FileNotFoundError:  # the cpuset controller is off, but the pods can still be reported
            allowed = Setting()
        return Scan(trees[top], allowed, os.access(self._idle_file(top), os.F_OK))

    def populated(self, pod: PodCgroup) -> bool:
        """Whether a process is left in it. `cgroup.procs` would hide those of other PID namespaces."""
        try:
            if self.v2:
                return "populated 1" in read_value(f"{self.root}/{pod.path}/cgroup.events")
            return read_value(f"{self.folder('pids', pod.path)}/pids.current") != "0"
        except OSError:
            return bool(pod.containers)

    def has_new_container(self, pod: PodCgroup) -> bool:
        names = (_match(_CONTAINER, child) for child in self._children(pod.path))
        return any(name and name[1] not in pod.containers for name in names)

    def exists(self, path: str) -> bool:
        return Path(self.folder("cpuset", path)).is_dir()

    def read(self, path: str, fields: Setting) -> Setting:
        """What is in force, for the values that `fields` speaks of."""
        leaf = self._with_leaf(path)[-1]
        return Setting(
            None if fields.cpus is None else self._effective(leaf, "cpus"),
            None if fields.mems is None else self._effective(leaf, "mems"),
            None if fields.quota is None else self._quota(leaf),
            None if fields.idle is None else read_value(self._idle_file(path)) == "1",
        )

    def write(self, pod: PodCgroup, path: str, setting: Setting) -> None:
        """`path` is the pod's own cgroup, or one of its containers'."""
        if setting.idle is not None:
            write_value(self._idle_file(path), str(int(setting.idle)))
        if setting.cpus:
            self._move(pod, path, "cpus", setting.cpus)
        if setting.mems and self.v2:
            self._move(pod, path, "mems", setting.mems)
        elif setting.mems:
            self._move_pages(pod, path, setting.mems)
        if setting.quota is not None:
            unlimited = self.v2 and setting.quota == UNLIMITED
            for group in self._with_leaf(path):
                write_value(self._quota_file(group), "max" if unlimited else str(setting.quota))

    def _container_at(self, folder: Path) -> str:
        wanted = folder.stat()
        for pod in self.scan().pods.values():
            for container_id, path in pod.containers.items():
                with suppress(FileNotFoundError):  # it has just ended
                    if os.path.samestat(wanted, Path(self.folder("cpuset", self._with_leaf(path)[-1])).stat()):
                        return container_id
        return ""

    def _move(self, pod: PodCgroup, path: str, kind: str, target: CpuSet) -> None:
        """A child must stay inside its parent: grow from the top down, then shrink from the bottom up."""
        now = {group: self._own(group, kind) for group in self._nested(path)}
        ours = self._with_leaf(path)
        final = {
            group: target if group in ours or own == now[path] else own & target or target
            for group, own in now.items()
            if own or group == path  # an empty set inherits on v2, and has no tasks on v1
        }
        above = self._own(pod.path, kind) if path != pod.path else 0
        narrow_pod = bool(above and target & ~above)
        if narrow_pod:
            self._set(pod.path, kind, above | target)
        parents = {group.rpartition("/")[0] for group in final}
        for group, wanted in final.items():
            if group in parents:
                self._set(group, kind, now[group] | wanted)
        for group, wanted in reversed(final.items()):
            self._set(group, kind, wanted)
        if narrow_pod:
            self._set(pod.path, kind, union(self._own(child, kind) or above for child in self._children(pod.path)))

    def _move_pages(self, pod: PodCgroup, path: str, mems: CpuSet) -> None:
        """On v1 the pages stay where they are unless the cgroup asks to have them moved."""
        switch = f"{self.folder('cpuset', path)}/cpuset.memory_migrate"
        before = read_value(switch)
        write_value(switch, "1")
        try:
            self._move(pod, path, "mems", mems)
        finally:
            write_value(switch, before)

    def _set(self, path: str, kind: str, mask: CpuSet) -> None:
        write_value(f"{self.folder('cpuset', path)}/cpuset.{kind}", format_list(mask))

    def _own(self, path: str, kind: str) -> CpuSet:
        try:
            return parse_list(read_value(f"{self.folder('cpuset', path)}/cpuset.{kind}"))
        except FileNotFoundError:
            return 0  # on v2 a child has no such file unless its parent passes the controller on

    def _effective(self, path: str, kind: str) -> CpuSet:
        name = f"cpuset.{kind}.effective" if self.v2 else f"cpuset.effective_{kind}"
        return parse_list(read_value(f"{self.folder('cpuset', path)}/{name}"))

    def _quota_file(self, path: str) -> str:
        return f"{self.folder('cpu', path)}/{'cpu.max' if self.v2 else 'cpu.cfs_quota_us'}"

    def _idle_file(self, path: str) -> str:
        return f"{self.folder('cpu', path)}/cpu.idle"

    def _quota(self, path: str) -> int:
        quota = read_value(self._quota_file(path)).partition(" ")[0]
        return int(quota) if quota.isdecimal() else UNLIMITED

    def _with_leaf(self, path: str) -> list[str]:
        leaf = f"{path}/{_CRUN_LEAF}"
        return [path, leaf] if self.v2 and os.access(f"{self.root}/{leaf}/cpuset.cpus", os.F_OK) else [path]

    def _nested(self, path: str) -> list[str]:
        """It and the cgroups that it made inside itself, parents first."""
        groups = [path]
        for group in groups:
            groups.extend(self._children(group))
            if len(groups) > _MAX_NESTED:
                raise OSError(errno.E2BIG, f"it holds more than {_MAX_NESTED} cgroups of its own")
        return groups

    def _children(self, path: str) -> list[str]:
        try:
            with os.scandir(self.folder("cpuset", path)) as entries:
                return sorted(f"{path}/{entry.name}" for entry in entries if entry.is_dir(follow_symlinks=False))
        except FileNotFoundError:
            return []

    def _kubepods(self) -> list[str]:
        level = ["."]
        for _ in range(_MAX_ROOT_DEPTH):
            level = [child for parent in level for child in self._children(parent)]
            if found := [path.removeprefix("./") for path in level if _match(_KUBEPODS, path)]:
                return found
        return []

    def _pods_under(self, parent: str) -> Iterator[tuple[str, PodCgroup]]:
        for path in self._children(parent):
            if pod := _match(_POD, path):
                containers = {found[1]: child for child in self._children(path) if (found := _match(_CONTAINER, child))}
                if self.own_container in containers:
                    # The kernel lets no container write its own cgroup (nsdelegate), so ours follows its pod's.
                    containers[self.own_container] = path
                yield pod[1].replace("_", "-"), PodCgroup(path, containers)
            elif _match(_QOS, path):
                yield from self._pods_under(path)


def read_value(file: str) -> str:
    # A sweep reads thousands of these, and Path.read_text costs several times as much.
    descriptor = os.open(file, os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 16).decode().strip()
    finally:
        os.close(descriptor)


def write_value(file: str, value: str) -> None:
    descriptor = os.open(file, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, f"{value}\n".encode())
    finally:
        os.close(descriptor)


def _match(pattern: re.Pattern[str], path: str) -> re.Match[str] | None:
    return pattern.fullmatch(path.rpartition("/")[2])
