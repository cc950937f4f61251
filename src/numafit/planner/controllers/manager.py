"""Expands the workloads in the files, and reconciles each with those of its pods that the files have themselves."""

from collections import Counter
from collections.abc import Iterable
from copy import deepcopy

from msgspec import Struct, structs

from numafit.cycle.cache.cluster import Cluster
from numafit.formats.kinds import describe, kind_of, read_object
from numafit.formats.parsing.schema import Document, at
from numafit.formats.workloads.catalog import DAEMON_SET, DEPLOYMENT, EXPANDERS, WorkloadCatalog
from numafit.formats.workloads.parts import CannotExpand, merged
from numafit.formats.workloads.strategy import Identity
from numafit.formats.workloads.virtual_machine import REPLICA_SET, replica_template
from numafit.model.batch import PodGroup
from numafit.model.errors import InputError
from numafit.model.outcomes import Unplanned
from numafit.model.owners import TEMPLATE_HASH
from numafit.model.pod import Pod
from numafit.model.storage import PersistentVolumeClaim
from numafit.planner.admission import PodAdmission
from numafit.planner.controllers import daemons
from numafit.planner.controllers.definitions import Definitions
from numafit.planner.controllers.expansion import Expansion, Lineage, WorkloadKey
from numafit.planner.controllers.matching import Matching, left_as_they_are, match
from numafit.planner.controllers.rollout import Update, first_to_go
from numafit.planner.controllers.stages import Stage
from numafit.planner.implied import ImpliedClaims
from numafit.planner.pod_table import PodTable
from numafit.planner.quotas import QuotaRules


class Agenda(Struct):
    """What controllers do only step by step, as pods get their nodes."""

    updates: list[Update] = []
    flows: list[dict[str, Stage]] = []


class ControllerManager:
    def __init__(
        self, cluster: Cluster, pods: PodTable, admission: PodAdmission, quotas: QuotaRules, claims: ImpliedClaims
    ) -> None:
        self.catalog, self.definitions = WorkloadCatalog(), Definitions(cluster)
        self.workloads: dict[WorkloadKey, Expansion] = {}
        self.changed = False  # a workload, a node or a pod with an owner has, since the last reconciliation
        self._cluster, self._pods, self._admission, self._quotas, self._claims = (
            cluster,
            pods,
            admission,
            quotas,
            claims,
        )
        self._recent: dict[WorkloadKey, None] = {}  # applied since the last plan
        self._outdated: dict[WorkloadKey, None] = {}

    @property
    def unplanned(self) -> tuple[Unplanned, ...]:
        lineage, found = Lineage(self.workloads), self.workloads.items()
        return tuple(Unplanned(*key, each.problem) for key, each in found if each.problem and lineage.top(key) == key)

    def apply(self, key: WorkloadKey, manifest: Document, owner: str) -> None:
        self._install(Expansion(key=key, manifest=deepcopy(manifest), owner=owner))
        self._recent[key] = None

    def delete(self, key: WorkloadKey) -> None:
        if before := self.workloads.pop(key, None):
            self._withdraw(before.pods)
            for group in before.groups:
                self._cluster.delete(group)
        self.changed = True

    def outdate(self) -> None:
        """Something has come that the workloads before it may need. It changes none that has been planned."""
        self._outdated |= self._recent | {key: None for key, each in self.workloads.items() if each.problem}

    def settle(self) -> None:
        """Expand again what came too early."""
        by_nodes = [key for key in self._recent if key in self.workloads and self.workloads[key].depends_on_nodes]
        if keys := [key for key in self._outdated | dict.fromkeys(by_nodes) if key in self.workloads]:
            self.definitions.look_at_nodes()
        for known in map(self.workloads.__getitem__, keys):
            try:
                self._install(Expansion(key=known.key, manifest=known.manifest, owner=known.owner))
            except InputError as error:
                self._withdraw(known.pods)
                known.pods, known.problem = [], str(error)
        self._recent, self._outdated = {}, {}

    def reconcile(self) -> Agenda:
        """Afterwards no pod counts twice, and the pods that must wait for their turn are out of the cluster."""
        agenda, changed, self.changed = Agenda(), self.changed, False
        if not (changed and self.workloads):
            return agenda
        lineage, real = Lineage(self.workloads), dict[WorkloadKey | None, list[Pod]]()
        for pod in self._cluster.given.values():
            # One that is deleted before it has a node is how a snapshot keeps another scheduler's pod.
            if pod.owner and pod.uid not in self._pods.expanded and not (pod.ended or (pod.terminating and pod.node)):
                real.setdefault(lineage.of_pod(pod), []).append(pod)
        for key, workload in list(self.workloads.items()):
            if lineage.top(key) != key:
                self._set_aside(workload.pods)
            elif not workload.problem:
                self._reconcile(workload, real.get(key, []), agenda)
        return agenda

    def take_in(self, uids: Iterable[str], *, unfinished: bool) -> None:
        """The pods that a plan has made. An `unfinished` agenda is taken up again by the next."""
        for pod in filter(None, map(self._cluster.given.get, uids)):
            self._pods.adopt(pod, expanded=pod.uid in self._pods.spare)
        self.changed |= unfinished

    def _reconcile(self, workload: Expansion, real: list[Pod], agenda: Agenda) -> None:
        strategy, placed = workload.strategy, self._cluster.ledger.node_of
        crowding = Counter(pod.node for pod in real)
        real = sorted(real, key=lambda pod: first_to_go(pod, pod.node, crowding), reverse=True)
        if workload.daemon:
            real = self._spread(workload, workload.daemon, real)
        elif real:
            workload = self._as_applied(workload, real)
        workload.pods = [self._own_uid(pod) for pod in workload.pods]
        found = match(strategy, workload.pods, real, placed) if real else Matching()
        for pod in found.excess if strategy.scales else ():
            self._pods.drop(pod.uid)
        withheld = set(found.stand_ins)
        if found.changes or (found.excess and strategy.scales):
            update = self._update(workload, found)
            withheld |= {pod.uid for pod in update.kept.values()}
            rolled = (each for each in update.replicas if each.old or strategy.identity is Identity.NONE)
            withheld |= {pod.uid for each in rolled for pod in each.new}
            if strategy.scales or not strategy.held or not workload.manifest["metadata"].get("uid"):
                agenda.updates.append(update)
            found.stand_ins |= {new.uid: self._cluster.given[uid] for uid, new in update.kept.items()}
        if any(after for _, after in workload.stages.values()):
            agenda.flows.append(stages := self._stages(workload, found.stand_ins))
            due = {pod.uid for each in stages.values() if not any(map(stages.get, each.after)) for pod in each.pods}
            withheld |= {pod.uid for pod in workload.pods} - due
        self._set_aside(pod for pod in workload.pods if pod.uid in withheld)
        for pod in workload.pods:
            if pod.uid in self._pods.spare and pod.uid not in withheld:
                self._pods.apply_expanded(pod)

    def _update(self, workload: Expansion, found: Matching) -> Update:
        strategy, placed = workload.strategy, self._cluster.ledger.node_of
        count = sum(bool(each.new or each.current) for each in found.replicas)
        staying = (
            found.replicas if strategy.held else [each for each in found.replicas[: strategy.partition] if each.old]
        )
        kept = left_as_they_are(Matching(staying), placed)
        moving = [each for each in found.replicas if not (each.old and each.old[0].uid in kept)]
        taken = {pod.uid for pod in kept.values()}
        moving = [each for each in moving if not (each.new and each.new[0].uid in taken)]
        changes = (*found.changes, *["replicas"] * bool(found.excess and strategy.scales))
        if strategy.held:  # it still makes the pods that are missing
            moving = [structs.replace(each, new=[], current=each.current + each.new) for each in moving if not each.old]
        return Update(*workload.key, strategy, moving, count, changes, kept, sum(bool(each.old) for each in staying))

    def _stages(self, workload: Expansion, stand_ins: dict[str, Pod]) -> dict[str, Stage]:
        """Without those that have completed, as a later one's pods show."""
        stages: dict[str, Stage] = {}
        begun: list[str] = []
        for pod in workload.pods:
            name, after = workload.stages[pod.name]
            stages.setdefault(name, Stage([], after)).pods.append(stand_ins.get(pod.uid, pod))
            begun += after if pod.uid in stand_ins or pod.uid in self._cluster.ledger.node_of else ()
        while begun:
            begun += done.after if (done := stages.pop(begun.pop(), None)) else ()
        return stages

    def _spread(self, workload: Expansion, daemon: Pod, real: list[Pod]) -> list[Pod]:
        """Gives a DaemonSet a pod for each of its nodes. Returns the real pods that it is concerned with."""
        nodes = {name: entry.node for name, entry in sorted(self._cluster.ledger.entries.items()) if entry.node}
        wanted = {name: None for name, node in nodes.items() if daemons.belongs_on(daemon, node)}
        before = {daemons.home_of(pod): pod for pod in workload.pods}
        self._withdraw(pod for node, pod in before.items() if node not in wanted)
        names = {pod.name for pod in before.values()}
        free = (name for index in range(len(nodes) + len(names)) if (name := f"{daemon.name}-{index}") not in names)
        workload.pods = []
        for node in wanted:
            pod = self._pods.apart(daemons.for_node(daemon, node, before[node].name if node in before else next(free)))
            self._quotas.inherit(daemon.uid, pod.uid)
            workload.pods.append(pod)
            if pod.uid in self._cluster.pods:
                self._pods.apply_expanded(pod)
            else:
                self._pods.spare.add(pod.uid)
        homes = ((pod, daemons.home_of(pod)) for pod in real)
        return [
            pod
            for pod, home in homes
            if home in wanted or (home in nodes and not daemons.may_stay(daemon, nodes[home]))
        ]

    def _as_applied(self, workload: Expansion, real: list[Pod]) -> Expansion:
        """`kubectl apply` keeps the count where a manifest has none, and new pods bear their template's hash."""
        manifest, patch = workload.manifest, dict[str, object]()
        if workload.strategy.scales and kind_of(manifest) in EXPANDERS and manifest["spec"].get("replicas") is None:
            label = workload.strategy.replica_label
            patch["replicas"] = len({pod.labels.get(label, pod.uid) for pod in real})
        if kind_of(manifest) == DEPLOYMENT and workload.pods and not workload.pods[0].constraints.plain:
            current = match(workload.strategy, workload.pods[:1], real, ()).stand_ins.values()
            revision = next((pod.labels.get(TEMPLATE_HASH) for pod in current), None) or "new"
            patch["template"] = {"metadata": {"labels": {TEMPLATE_HASH: revision}}}
        if (patched := merged(manifest, {"spec": patch})) != manifest:
            self._install(workload := Expansion(key=workload.key, manifest=patched, owner=workload.owner))
        return workload

    def _install(self, new: Expansion) -> None:
        """Changes nothing if the manifest is bad."""
        claims = at(describe(new.manifest), self._expand, new)
        before = self.workloads.get(new.key, Expansion(key=new.key, manifest={}))
        if new.daemon:
            new.pods = before.pods
        kept = {pod.uid for pod in new.pods}
        self._withdraw(pod for pod in before.pods if pod.uid not in kept)
        self.workloads[new.key], self.changed = new, True
        for group in new.groups:
            self._cluster.apply(group)
        for claim in claims:
            self._claims.want(claim)
            self._quotas.claims.setdefault(claim.key, claim)
        for pod in () if new.daemon else new.pods:
            self._pods.apply_expanded(pod)

    def _expand(self, new: Expansion) -> list[PersistentVolumeClaim]:
        claims, facts, kind = [], {}, kind_of(new.manifest)
        self.definitions.asked_of_nodes = False
        try:
            for made in self.catalog.expand(new.manifest, self.definitions):
                for child in made.through:
                    new.children[f"{child.manifest['kind']}/{child.manifest['metadata']['name']}"] = child.suffixed
                if made.manifest["kind"] == "Pod":
                    pod, own = self._admission.read(made.manifest)
                    new.pods.append(pod := self._pods.apart(pod))
                    facts[pod.uid] = own
                    if made.through:
                        new.stages[pod.name] = made.through[-1].manifest["metadata"]["name"], made.through[-1].after
                elif isinstance(obj := read_object(made.manifest), PodGroup):
                    new.groups.append(obj)
                elif isinstance(obj, PersistentVolumeClaim):
                    claims.append(obj)
        except CannotExpand as cause:
            new.pods, new.groups, new.problem = [], [], str(cause)
            return []
        new.strategy, new.depends_on_nodes = self.catalog.strategy(new.manifest), self.definitions.asked_of_nodes
        if kind == DAEMON_SET and new.pods:
            new.daemon = structs.replace(new.pods[0], uid=" ".join(new.key))
            facts = {new.daemon.uid: facts[new.pods[0].uid]}
        elif kind == REPLICA_SET:
            new.instances = replica_template(new.manifest)
        elif kind == DEPLOYMENT or not (kind in EXPANDERS or new.children):
            name = new.key[1].partition("/")[2]
            new.children = dict.fromkeys((f"ReplicaSet/{name}", *[f"Job/{name}"] * (kind != DEPLOYMENT)), True)
        self._quotas.facts |= facts
        return claims

    def _own_uid(self, pod: Pod) -> Pod:
        """A typed pod that came later may have taken it."""
        if pod.uid not in self._pods.spare or pod.uid not in self._cluster.pods:
            return pod
        self._pods.spare.remove(pod.uid)
        renamed = structs.replace(pod, uid=f"{pod.owner}/{pod.key}")
        self._pods.spare.add(renamed.uid)
        self._quotas.inherit(pod.uid, renamed.uid)
        return renamed

    def _set_aside(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            if pod.uid in self._pods.expanded and (pod.node or pod.uid in self._cluster.queue.pods):
                self._pods.set_aside(pod.uid)

    def _withdraw(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._pods.spare.discard(pod.uid)
            if pod.uid in self._pods.expanded:
                self._pods.drop(pod.uid)
