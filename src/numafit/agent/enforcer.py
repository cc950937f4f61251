"""The node's books: its pods, the placements that stand, and the goal of every cgroup. Nothing here waits."""

import asyncio
import logging
from collections.abc import Collection, Iterable

from msgspec import structs

from numafit.agent.decide import Allotment, NodeCpus, PodPlacement, allot
from numafit.agent.follow import followed
from numafit.agent.metrics import AgentMetrics
from numafit.agent.state import Record, State, Store
from numafit.agent.tenants import Tenant, merge, tenant_from_api
from numafit.formats.parsing.schema import Document
from numafit.host.checkpoints import Checkpoints
from numafit.host.setting import UNLIMITED, Setting

log = logging.getLogger(__name__)


class Enforcer:
    def __init__(self, node: str, store: Store, state: State, metrics: AgentMetrics) -> None:
        self.node, self.state, self.metrics = node, state, metrics
        self.changed = asyncio.Event()  # the cgroups and the report need another look
        self.revision = 0  # goes up whenever a goal may have changed
        self.machine = NodeCpus(0, {}, 0)
        self.released = state.node_released
        self.contested = ""  # why we have given way to another writer
        self._store = store
        self._listed: dict[str, str] = {}  # the kubelet's UID of each pod that the API server has
        self._allotment: Allotment | None = None

    @property
    def allotment(self) -> Allotment:
        if self._allotment is None:
            tenants = self.state.tenants
            line = sorted((tenant for tenant in tenants.values() if not tenant.ended), key=lambda t: t.precedence)
            vetted = {uid for uid, tenant in tenants.items() if tenant.vetted}
            self._allotment = allot(self.machine, [tenant.claim for tenant in line], vetted)
            ranks = {uid: rank for rank, uid in enumerate(self._allotment.granted)}
            for uid, tenant in tenants.items():
                tenant.rank = ranks.get(uid)
                tenant.vetted = uid in ranks and tenant.claim.complete
                if tenant.claim.before and uid in ranks and not self._allotment.granted[uid].before:
                    tenant.claim = self._allotment.granted[uid]
        return self._allotment

    @property
    def enforcing(self) -> bool:
        return not (self.released or self.contested or self.machine.static_cpus)

    def configure(self, machine: NodeCpus, released: bool) -> None:
        if (machine, released) != (self.machine, self.released):
            self.machine, self.released = machine, released
            self.contested = "" if released or machine.static_cpus else self.contested
            self.rethink()

    def give_way(self, cause: str) -> None:
        self.contested = f"{cause}; stop that program, then restart the agent"
        log.error("stopped enforcing", extra={"cause": self.contested})
        self.rethink()

    def rethink(self) -> None:
        self._allotment = None
        self.revision += 1
        self.changed.set()

    def save(self) -> None:
        self._store.save(self.state)

    def learn(self, told: Tenant) -> Tenant:
        known = self.state.tenants.get(told.claim.uid)
        tenant = self.state.tenants[told.claim.uid] = merge(known, told)
        if known is None or (tenant.claim, tenant.ended) != (known.claim, known.ended):
            self.rethink()
        elif tenant != known:
            self.changed.set()
        return tenant

    def follow(self, admitted: Iterable[str], checkpoints: Checkpoints) -> None:
        """Settle which alternative each of these pods runs by."""
        for tenant in filter(None, map(self.state.tenants.get, admitted)):
            if tenant.claim.undecided and not tenant.ended:
                claim = followed(tenant.claim, checkpoints, self.machine.cell_cpus)
                if claim != tenant.claim:
                    tenant.claim = claim
                    self.metrics.followed.labels("unplanned" if claim.astray or claim.undecided else "planned").inc()
                    self.rethink()

    def confirm(self, failed: Collection[str]) -> None:
        """Every cgroup has just been read back. Only now may the scheduler give away what a pod has given up."""
        for uid, claim in self.allotment.granted.items() if self.enforcing else ():
            tenant = self.state.tenants[uid]
            if uid in failed or claim.before:
                continue
            if claim.moving:
                self.leave_pages(uid)
            else:
                tenant.applied = claim.placement.revision

    def note_idle(self, uid: str, idles: bool) -> None:
        if (tenant := self.state.tenants.get(uid)) and tenant.claim.idles != idles:
            tenant.claim = structs.replace(tenant.claim, idles=idles)
            self.rethink()

    def leave_pages(self, uid: str) -> None:
        tenant = self.state.tenants[uid]
        tenant.claim = structs.replace(tenant.claim, moving=False)
        self.rethink()

    def moving(self, uid: str) -> bool:
        return (claim := self.allotment.granted.get(uid)) is not None and claim.moving

    def pod_changed(self, document: Document) -> None:
        tenant = self.learn(tenant_from_api(document, self.node))
        self._listed[tenant.api_uid] = tenant.claim.uid

    def pod_deleted(self, document: Document) -> None:
        self._listed.pop(document["metadata"]["uid"], None)
        self.changed.set()

    def listed(self) -> set[str]:
        return set(self._listed.values())

    def forget_pods(self, gone: Collection[str]) -> None:
        for uid in gone:
            del self.state.tenants[uid]
        if gone:
            self.rethink()

    def refusal(self, claim: PodPlacement, container: str) -> str:
        """Why a new container must not start, if it must not."""
        if not (claim.unreadable or any(entry.name == container for entry in claim.bound)):
            return ""
        conflict = self.allotment.refused.get(claim.uid)
        if self.enforcing:
            return conflict.message if conflict else ""
        if self.contested and claim.strict and (conflict or claim.uid in self.allotment.settings):
            return f"its policy is strict, and the agent has stopped pinning: {self.contested}"
        return ""

    def wanted(self, uid: str, key: str) -> Setting:
        """What the placements ask of a cgroup. `key` is a container's id, or the pod's UID for its own cgroup."""
        if not self.enforcing:
            return Setting()
        return self.allotment.pod(uid) if key == uid else self.allotment.container(uid, self._name(uid, key))

    def placed(self, uid: str, key: str) -> bool:
        return self._name(uid, key) in self.allotment.settings.get(uid, {})

    def goal(self, uid: str, key: str) -> Setting:
        """What is wanted, and otherwise the originals of what we once changed."""
        if self.contested:
            return Setting()
        wanted, record, machine = self.wanted(uid, key), self.state.records.get(key), self.machine
        if record is None:
            return wanted
        cpus, mems, quota, idle = structs.astuple(record.original)
        return wanted.over(
            Setting(
                None if cpus is None or machine.static_cpus else cpus & machine.cpus or machine.cpus,
                None if mems is None or machine.static_cpus or machine.static_memory else mems or machine.mems,
                quota,
                idle,
            )
        )

    def plan(self, uid: str, key: str, goal: Setting, now: Setting) -> Setting:
        """What must change for a cgroup that holds `now`. Its originals are recorded, to be saved before the change."""
        wanted, records = self.wanted(uid, key), self.state.records
        if wanted and key not in records:
            records[key] = Record(uid)
        if (record := records.get(key)) is None:
            return Setting()
        # A cpuset that is already ours was set before the records were lost.
        first = Setting(
            0 if now.cpus in (wanted.cpus, self.machine.cpus) else now.cpus,
            0 if now.mems in (wanted.mems, self.machine.mems) else now.mems,
            now.quota,
            False,
        )
        record.original = record.original.over(first.only(wanted))
        if record.original.quota is not None and now.quota not in (None, UNLIMITED):
            # Only the kubelet sets a quota, so this one is the latest, as after a resize.
            record.original = Setting(quota=now.quota).over(record.original)
            goal = Setting(quota=wanted.quota or now.quota).over(goal)
        return goal.unlike(now)

    def note_pinned(self, uid: str, key: str, late: bool) -> None:
        record = self.state.records.get(key)
        if record and not record.pinned and self.enforcing and self.placed(uid, key):
            record.pinned = True
            self.metrics.unpinned.inc(late)

    def _name(self, uid: str, container_id: str) -> str:
        tenant = self.state.tenants.get(uid)
        return tenant.names.get(container_id, "") if tenant else ""
