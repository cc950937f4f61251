"""One look at the machine, its cgroups and the kubelet's files."""

from collections.abc import Set
from typing import Any

from msgspec import Struct

from numafit.agent.options import Paths
from numafit.engine.kubelet import Kubelet
from numafit.formats.reports.kubelet import read_kubelet
from numafit.host.cgroups import Cgroups, Scan
from numafit.host.checkpoints import Checkpoints, read_checkpoints
from numafit.host.sysfs import change_token, read_machine
from numafit.model.errors import NumafitError
from numafit.model.kubelet import KubeletSettings
from numafit.model.topology import Topology


class Hardware(Struct, frozen=True):
    topology: Topology
    config: dict[str, Any]
    settings: KubeletSettings
    kubelet: Kubelet


class View(Struct, frozen=True):
    hardware: Hardware
    scan: Scan
    running: frozenset[str]  # pods that have processes although the API server does not list them
    admitted: frozenset[str]  # pods whose every allocation is in `checkpoints`
    checkpoints: Checkpoints
    problems: tuple[str, ...]


class Survey:
    def __init__(self, paths: Paths, strict_reservation: bool) -> None:
        self.cgroups = Cgroups(paths.cgroups, paths.sysfs / "fs/cgroup")
        self._paths, self._strict_reservation = paths, strict_reservation
        self._token = change_token(paths.sysfs)
        self._topology = read_machine(paths.sysfs)
        self._hardware: Hardware | None = None
        self._checkpoints = Checkpoints()
        self._admitted: frozenset[str] = frozenset()

    def look(self, config: dict[str, Any], listed: Set[str], admitted: Set[str]) -> View:
        """It blocks. The kubelet writes its files before any other sign of an admission, so they are read last."""
        problems = []
        try:
            if (token := change_token(self._paths.sysfs)) != self._token:
                self._topology, self._token = read_machine(self._paths.sysfs), token
        except NumafitError as error:  # as when a CPU goes offline in the middle
            problems.append(str(error))
        try:
            scan = self.cgroups.scan()
        except OSError as error:
            raise NumafitError(f"cannot read {error.filename}: {error.strerror}; check --cgroup-root") from None
        running = frozenset(uid for uid, pod in scan.pods.items() if uid not in listed and self.cgroups.populated(pod))
        try:
            checkpoints = self.read_checkpoints()
            checkpoints.require(self._describe(config, checkpoints).settings)
            self._checkpoints, self._admitted = checkpoints, running | admitted | (listed & scan.pods.keys())
        except NumafitError as error:
            problems.append(f"{error}; until then no new pod is reported")
        hardware = self._describe(config, self._checkpoints)
        return View(hardware, scan, running, self._admitted, self._checkpoints, tuple(problems))

    def read_checkpoints(self) -> Checkpoints:
        return read_checkpoints(self._paths.kubelet, self._paths.device_checkpoint())

    def _describe(self, config: dict[str, Any], checkpoints: Checkpoints) -> Hardware:
        # The files name the policies in force, which flags or a restart may have changed behind `config`.
        policies = {"cpuManagerPolicy": checkpoints.cpu_policy, "memoryManagerPolicy": checkpoints.memory_policy}
        config = config | {key: policy for key, policy in policies.items() if policy.lower() not in ("", "none")}
        if self._strict_reservation and config.get("cpuManagerPolicy", "none") == "none":
            # Such a kubelet takes no option itself. Every release of the scheduler reads this one from a report.
            config["cpuManagerPolicyOptions"] = {"strict-cpu-reservation": "true"}
        known, topology = self._hardware, self._topology
        if known is None or known.topology is not topology or known.config != config:
            settings = read_kubelet(config, sum(cell.memory or 0 for cell in topology.cells))
            known = self._hardware = Hardware(topology, config, settings, Kubelet(topology, settings))
        return known
