"""Which agents are alive, judged by when their Leases were last seen to change."""

import time
from collections.abc import Callable

from numafit.kube.client import Object
from numafit.kube.inventory import has_run_out
from numafit.kube.leases import HEARTBEAT_SECONDS


class Heartbeats:
    """Calls `on_change(node)` when the answer of `alive(node)` changes."""

    def __init__(self, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self._nodes: dict[str, str] = {}  # by Lease UID
        self._alive: dict[str, tuple[float, str]] = {}  # node: (deadline, Lease UID)

    def alive(self, node: str) -> bool:
        return node in self._alive

    def observe(self, lease: Object) -> None:
        uid, spec = lease["metadata"]["uid"], lease.get("spec", {})
        node, first_sight = spec.get("holderIdentity", ""), uid not in self._nodes
        duration = spec.get("leaseDurationSeconds", HEARTBEAT_SECONDS)
        self._nodes[uid] = node
        # An agent that died before we started must not pass for alive. If only its clock is wrong, it renews soon.
        if first_sight and has_run_out(lease):
            return
        was_alive = self.alive(node)
        self._alive[node] = time.monotonic() + duration, uid
        if not was_alive:
            self._on_change(node)

    def forget(self, lease: Object) -> None:
        uid = lease["metadata"]["uid"]
        node = self._nodes.pop(uid, "")
        if self.alive(node) and self._alive[node][1] == uid:
            self._bury(node)

    def expire(self) -> None:
        now = time.monotonic()
        for node in [node for node, (deadline, _) in self._alive.items() if deadline < now]:
            self._bury(node)

    def _bury(self, node: str) -> None:
        del self._alive[node]
        self._on_change(node)
