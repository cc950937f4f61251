"""Leases: the schedulers' election and the agents' heartbeats. Both are timed on the reader's own clock."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from numafit.kube.client import ApiError, Client, Object, timestamp
from numafit.kube.resources import LEASES
from numafit.model.errors import NumafitError

log = logging.getLogger(__name__)

AGENT_LABEL = "numafit.io/agent"
AGENT_SELECTOR = f"{AGENT_LABEL}=true"
SCHEDULER_LABEL = "numafit.io/scheduler"
SCHEDULER_NAMES = "numafit.io/scheduler-names"  # an annotation, with commas between them
HEARTBEAT_SECONDS = 40
_LONGEST_NAME = 253


def election_name(scheduler_names: Collection[str]) -> str:
    return min(scheduler_names)  # whatever the order of the flags


def heartbeat_name(node: str) -> str:
    name = f"numafit-agent-{node}"
    return name if len(name) <= _LONGEST_NAME else f"numafit-agent-{hashlib.sha256(node.encode()).hexdigest()}"


async def renew_heartbeat(client: Client, namespace: str, node: str, node_uid: str) -> None:
    """Raises NumafitError or TimeoutError. The Node owns the Lease, so it is deleted with it."""
    name = heartbeat_name(node)
    owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid}
    meta = {"name": name, "labels": {AGENT_LABEL: "true"}, "ownerReferences": [owner]}
    spec = {"holderIdentity": node, "leaseDurationSeconds": HEARTBEAT_SECONDS, "renewTime": timestamp()}
    lease = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": meta, "spec": spec}
    async with asyncio.timeout(HEARTBEAT_SECONDS / 4):
        await client.apply(LEASES.path(name, namespace), lease)


class Election:
    """client-go's protocol. A leader stands down after two thirds of `duration` without a renewal."""

    def __init__(
        self, client: Client, namespace: str, names: Collection[str], identity: str, duration: int = 15
    ) -> None:
        self._client, self._namespace, self._name = client, namespace, election_name(names)
        self._marks = {"labels": {SCHEDULER_LABEL: "true"}, "annotations": {SCHEDULER_NAMES: ",".join(names)}}
        self._identity, self._duration = identity, duration
        self._retry = duration * 2 / 15
        self._lease: Object = {"metadata": {"name": self._name}, "spec": {}}
        self._changed_at = 0.0
        self._held_until = 0.0
        self._unseated = False
        self._vacant: Object | None = None  # the Lease's spec, for as long as it stays as `look` found it
        self.first_to_lead = False  # nobody has held the Lease between `look` and this term
        self._complaint = ""

    @property
    def held(self) -> bool:
        """Reads the clock, so it is false at once in a process that wakes from a long pause."""
        return time.monotonic() < self._held_until

    @property
    def _expires_in(self) -> float:
        return float(
            self._changed_at + self._lease["spec"].get("leaseDurationSeconds", self._duration) - time.monotonic()
        )

    async def look(self) -> None:
        """Call it before listing what a leader writes to."""
        with suppress(NumafitError, TimeoutError):
            async with asyncio.timeout(self._retry):
                await self._read()
            self._vacant = None if self._lease["spec"].get("holderIdentity") else self._lease["spec"]

    async def acquire(self) -> bool:
        """Wait to become the leader. True if it was taken from another, who may still be writing."""
        while not await self._try(self._duration * 2 / 3):  # noqa: ASYNC110
            await asyncio.sleep(self._retry if self._expires_in <= 0 else min(self._retry, self._expires_in))
        unseated, self._unseated = self._unseated, False
        self.first_to_lead, self._vacant = self._vacant is not None, None
        return unseated

    async def hold(self) -> None:
        """Renew the Lease, and return when it is lost."""
        while self.held:
            await asyncio.sleep(min(self._retry, self._held_until - time.monotonic()))
            if self.held:
                await self._try(self._held_until - time.monotonic())
        self._held_until = 0.0

    async def release(self) -> None:
        """Hand over at once. Call it only when no write of ours can still arrive: the next leader will assume so."""
        self._held_until = 0.0
        try:
            async with asyncio.timeout(self._retry):
                await self._read()
                if self._lease["spec"].get("holderIdentity") == self._identity:
                    await self._write(holderIdentity="", leaseDurationSeconds=1)
        except (NumafitError, TimeoutError) as error:
            self._complain(error)

    async def _try(self, patience: float) -> bool:
        began = time.monotonic()
        try:
            async with asyncio.timeout(patience):
                won = await self._claim()
        except (NumafitError, TimeoutError) as error:
            self._complain(error)
            return False
        self._held_until, self._complaint = began + self._duration * 2 / 3 if won else 0.0, ""
        return won

    async def _claim(self) -> bool:
        await self._read()
        spec, now = self._lease["spec"], timestamp()
        holder = spec.get("holderIdentity")
        if spec != self._vacant:
            self._vacant = None
        if holder == self._identity:
            await self._write(renewTime=now)
            return True
        if holder and self._expires_in > 0:
            return False
        self._unseated |= bool(holder)
        await self._write(
            holderIdentity=self._identity,
            leaseDurationSeconds=self._duration,
            acquireTime=now,
            renewTime=now,
            leaseTransitions=spec.get("leaseTransitions", -1) + 1,
        )
        return True

    async def _read(self) -> None:
        lease = await self._client.find(LEASES.path(self._name, self._namespace))
        if lease is None:  # deleting the Lease does not stop its holder, so what we last saw still has to expire
            self._lease["metadata"] = {"name": self._name}
            return
        if lease.setdefault("spec", {}) != self._lease["spec"]:
            self._changed_at = time.monotonic()
        self._lease = lease

    async def _write(self, **changes: Any) -> None:
        meta = self._lease["metadata"]
        meta = meta | {key: meta.get(key, {}) | marks for key, marks in self._marks.items()}
        lease = self._lease | {"metadata": meta, "spec": self._lease["spec"] | changes}
        if "resourceVersion" in lease["metadata"]:
            self._lease = await self._client.replace(LEASES.path(self._name, self._namespace), lease)
        else:
            self._lease = await self._client.create(LEASES.path(namespace=self._namespace), lease)

    def _complain(self, error: Exception) -> None:
        lost_a_race = isinstance(error, ApiError) and error.status == 409
        if not lost_a_race and (text := str(error) or "timed out") != self._complaint:
            self._complaint = text
            log.warning("cannot update the Lease", extra={"lease": f"{self._namespace}/{self._name}", "error": text})
