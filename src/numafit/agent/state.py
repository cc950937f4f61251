"""What the agent remembers across restarts: who came first, and what it changed."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from numafit.agent.tenants import Tenant
from numafit.host.setting import Setting
from numafit.model.cpuset import CpuSet
from numafit.model.errors import InputError, NumafitError

log = logging.getLogger(__name__)


class Record(Struct, omit_defaults=True):
    """A cgroup that we changed."""

    pod: str
    original: Setting = Setting()  # an empty set is no restriction
    nri: bool = False  # the runtime holds our values too, and would bring them back
    pinned: bool = False  # it has been given its placement


class Steered(Struct):
    """An interrupt that we moved."""

    original: CpuSet
    ours: tuple[CpuSet, ...]  # any other value has been set by another program


class State(Struct):
    node: str = ""
    boot_id: str = ""
    tenants: dict[str, Tenant] = {}  # by the kubelet's pod UID
    records: dict[str, Record] = {}  # by container id, or by pod UID for a pod's own cgroup
    kubelet: dict[str, Any] | None = None  # its last known settings, for a start while it cannot be asked
    node_released: bool = False  # the Node's marker, as last seen
    interrupts: dict[str, Steered] = {}  # by number

    @property
    def unrestored(self) -> int:
        return len(self.records) + len(self.interrupts)


class FolderInUse(NumafitError):
    pass


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.release_marker = folder / "released"
        self.problem = ""
        self.file = folder / "state.json"
        self._saved = b""

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Two writers would each take the other's values for the originals."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            file = (self.folder / "lock").open("w")
        except OSError as error:
            raise NumafitError(f"cannot write to {self.folder}: {error.strerror}; check --state-dir") from None
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FolderInUse(f"another numafit process is using {self.folder}; run one agent a node") from None
            yield

    def mark_released(self, released: bool) -> None:
        try:
            if released:
                self.release_marker.touch()
            else:
                self.release_marker.unlink(missing_ok=True)
        except OSError as error:
            raise NumafitError(f"cannot write to {self.folder}: {error.strerror}; run this as root") from None

    def read(self) -> State:
        try:
            return msgspec.json.decode(self.file.read_bytes(), type=State)
        except msgspec.DecodeError as error:
            raise InputError(f"{self.file} is damaged ({error}); start the agent, which rebuilds it") from None

    def load(self, boot_id: str) -> State:
        try:
            state = self.read()
        except FileNotFoundError:
            state = State()
        except InputError:
            kept = self.file.replace(self.file.with_suffix(".damaged"))
            log.warning("the state file is damaged; starting afresh", extra={"kept": kept})
            state = State()
        if state.boot_id != boot_id:  # the cgroups are new, but the pods come back
            state.boot_id, state.records, state.interrupts = boot_id, {}, {}
            for tenant in state.tenants.values():
                tenant.claim = msgspec.structs.replace(tenant.claim, idles=False)
        return state

    def save(self, state: State) -> None:
        """With no fsync, which an NRI reply cannot wait for: a crash of the machine voids the records anyway."""
        data = msgspec.json.encode(state)
        if data == self._saved:
            return
        try:
            draft = self.file.with_suffix(".new")
            draft.write_bytes(data)
            draft.replace(self.file)
        except OSError as error:
            self.problem = f"cannot write {self.file} ({error.strerror}); a restart would lose the original cpusets"
        else:
            self._saved, self.problem = data, ""
