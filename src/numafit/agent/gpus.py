"""Adds what is known of NVIDIA's GPUs to the report."""

from pathlib import Path

from msgspec import structs

from numafit.host.nvidia import gpu_addresses, nvidia_gpus, with_nvlinks
from numafit.model.errors import InputError
from numafit.model.topology import Topology


class Gpus:
    """`matrix` has the output of `nvidia-smi topo -m`. It is read again whenever it changes."""

    def __init__(self, procfs: Path, matrix: Path | None) -> None:
        self._procfs, self._matrix = procfs, matrix
        self._known: tuple[object, tuple[Topology, str]] | None = None

    def describe(self, topology: Topology) -> tuple[Topology, str]:
        """With NVLinks and the units' addresses, and a warning if there is cause. It blocks."""
        key = topology, self._version()
        if self._known is None or self._known[0] != key:
            self._known = key, self._described(topology)
        return self._known[1]

    def _version(self) -> object:
        try:
            return self._matrix and ((status := self._matrix.stat()).st_ino, status.st_ctime_ns, status.st_size)
        except OSError:
            return None

    def _described(self, topology: Topology) -> tuple[Topology, str]:
        if not (gpus := nvidia_gpus(topology)):
            return topology, ""
        addresses = gpu_addresses(self._procfs)
        # A time-sliced GPU's units are UUID::0, UUID::1 and so on.
        units = (
            structs.replace(unit, address=addresses.get(unit.id.partition("::")[0], "")) for unit in topology.devices
        )
        topology = structs.replace(topology, devices=tuple(units))
        try:
            return with_nvlinks(topology, self._matrix) if self._matrix and len(gpus) > 1 else topology, ""
        except InputError as error:
            return topology, f"no NVLinks are reported: {error}"
