"""ResourceQuotas: which new pods a namespace still has room for."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster
from numafit.formats.admission import resource_quota as rules
from numafit.formats.admission.limit_range import Bounds
from numafit.formats.admission.refusal import REFUSED
from numafit.formats.admission.resource_quota import NamespaceQuota, QuotaFacts
from numafit.model.constraints import ClaimSpec
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.resources import describe_amount
from numafit.model.storage import PersistentVolumeClaim

_NOT_ADMITTED = f"{REFUSED}: {{detail}}"
_UNKNOWN = QuotaFacts(stored=True)

_Charge = tuple[dict[str, str], dict[str, int]]  # the scopes that an object is in, and what it counts for


class QuotaRules:
    """What the files say."""

    def __init__(self, ranges: dict[str, dict[str, list[Bounds]]]) -> None:
        self.ranges = ranges
        self.quotas: dict[str, dict[str, NamespaceQuota]] = {}  # by namespace and name
        self.facts: dict[str, QuotaFacts] = {}  # by UID
        self.claims: dict[str, PersistentVolumeClaim] = {}

    def set(self, namespace: str, name: str, quota: NamespaceQuota | None) -> None:
        self.quotas.setdefault(namespace, {}).pop(name, None)
        self.quotas[namespace] |= {name: quota} if quota else {}

    def inherit(self, uid: str, heir: str) -> None:
        if uid in self.facts:
            self.facts[heir] = self.facts[uid]

    def limit(self, namespace: str) -> bool:
        return namespace in self.quotas or namespace in self.ranges

    def is_new(self, pod: Pod) -> bool:
        return not (pod.node or self.facts.get(pod.uid, _UNKNOWN).stored)


class QuotaUse:
    """The count, for the length of one plan."""

    def __init__(self, given: QuotaRules, cluster: Cluster) -> None:
        self._given, self._cluster = given, cluster
        self._used: dict[tuple[str, str], Counter[str]] = {}
        self._charged: set[str] = set()  # UIDs of pods, and keys of claims
        self._refused: dict[str, None] = {}
        self._freed = False
        pods = (
            [pod for pod in cluster.given.values() if given.limit(pod.namespace)]
            if given.quotas or given.ranges
            else []
        )
        self._count_stored(pod for pod in pods if given.facts.get(pod.uid, _UNKNOWN).stored and not pod.ended)
        for pod in sorted(pods, key=lambda pod: pod.uid not in cluster.ledger.node_of):
            if pod.uid in cluster.queue.pods and given.is_new(pod):
                if (judged := self.admit(pod)) != pod:
                    cluster.apply(judged)
            elif not (pod.ended or pod.uid in self._charged):
                self.take_over(pod)

    def admit(self, pod: Pod) -> Pod:
        """Charges the pod, or gives it the cause as its problem."""
        if pod.problem and pod.problem.template is _NOT_ADMITTED:
            pod = structs.replace(pod, problem=None)
        if not self._given.limit(pod.namespace) or (pod.problem and pod.problem.reason is Reason.INVALID):
            return pod
        if cause := next(self._faults(pod), ""):
            self._refused[pod.uid] = None
            return structs.replace(pod, problem=Refusal(Reason.INVALID, _NOT_ADMITTED, detail=cause))
        self.take_over(pod)
        return pod

    def take_over(self, pod: Pod) -> None:
        """Charge it without asking, as for a pod that takes another's place."""
        if self._given.limit(pod.namespace):
            claims = self._new_claims(pod)
            self._count(pod.namespace, [self._charge_of(pod), *map(_claim_charge, claims.values())], 1)
            self._charged.update((pod.uid, *claims))

    def release(self, pod: Pod) -> None:
        self._refused.pop(pod.uid, None)
        if pod.uid in self._charged:
            self._charged.remove(pod.uid)
            self._count(pod.namespace, [self._charge_of(pod)], -1)
            self._freed = True

    def retry(self) -> None:
        """Controllers try again to create what was refused."""
        if self._freed:
            refused, self._refused, self._freed = self._refused, {}, False
            for uid in refused:
                self._cluster.apply(self.admit(self._cluster.given[uid]))

    def _count_stored(self, pods: Iterable[Pod]) -> None:
        """A quota's status also counts what the files leave out."""
        for pod in pods:
            self._count(pod.namespace, [self._charge_of(pod)], 1)
            self._charged.add(pod.uid)
        for claim in self._given.claims.values():
            if claim.uid and self._given.limit(claim.namespace):
                self._count(claim.namespace, [_claim_charge(claim.spec)], 1)
                self._charged.add(f"claim {claim.key}")
        for namespace, quotas in self._given.quotas.items():
            for name, quota in quotas.items():
                self._used[namespace, name] = self._used.get((namespace, name), Counter()) | Counter(quota.used)

    def _faults(self, pod: Pod) -> Iterator[str]:
        claims = self._new_claims(pod).values()
        for bounds in (each for listed in self._given.ranges.get(pod.namespace, {}).values() for each in listed):
            for size in ({"storage": each.size} for each in claims if bounds.type == "PersistentVolumeClaim"):
                for _ in bounds.faults(size, size):
                    yield f"a claim's size is outside LimitRange {bounds.name}; change the size, or the range"
        charges = [self._charge_of(pod), *map(_claim_charge, claims)]
        for name, quota in self._given.quotas.get(pod.namespace, {}).items():
            unstated = rules.unstated(pod, self._facts(pod)) & quota.hard.keys()
            if unstated and quota.covers(charges[0][0]):
                asked = " and ".join(sorted(unstated))
                yield f"ResourceQuota {name} wants {asked} from every container; write that, or add a LimitRange"
            needed: Counter[str] = sum((Counter(usage) for traits, usage in charges if quota.covers(traits)), Counter())
            for entry, hard in quota.hard.items():
                if needed[entry] > (left := max(0, hard - self._used[pod.namespace, name][entry])):
                    need, room, most = (
                        describe_amount(rules.resource_of(entry), n) for n in (needed[entry], left, hard)
                    )
                    yield f"it needs {need} of {entry}, and ResourceQuota {name} has {room} of {most} left; raise that"

    def _new_claims(self, pod: Pod) -> dict[str, ClaimSpec]:
        found = {}
        for use in pod.constraints.claims:
            known = self._given.claims.get(key := f"{pod.namespace}/{use.name}")
            if (spec := known.spec if known else use.template) and f"claim {key}" not in self._charged:
                found[f"claim {key}"] = spec
        return found

    def _facts(self, pod: Pod) -> QuotaFacts:
        return self._given.facts.get(pod.uid, _UNKNOWN)

    def _charge_of(self, pod: Pod) -> _Charge:
        return rules.pod_traits(pod, facts := self._facts(pod)), rules.pod_usage(pod, facts)

    def _count(self, namespace: str, charges: list[_Charge], sign: int) -> None:
        for name, quota in self._given.quotas.get(namespace, {}).items():
            used = self._used.setdefault((namespace, name), Counter())
            for traits, usage in charges:
                if quota.covers(traits):
                    used.update({entry: sign * amount for entry, amount in usage.items()})


def _claim_charge(claim: ClaimSpec) -> _Charge:
    return rules.claim_traits(claim), rules.claim_usage(claim)
