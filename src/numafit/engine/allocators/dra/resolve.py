"""From the names in a pod to its demand, or to the reason why no node can take it."""

from collections.abc import Iterator

import xxhash
from msgspec import Struct

from numafit.engine.allocators.dra.books import DeviceBooks
from numafit.engine.allocators.dra.demand import AskedClaim, DeviceDemand
from numafit.model.dra import MOST_CONSUMERS, MOST_DEVICES, DeviceClaimSpec, DeviceClass, PodClaim
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal


class PodDemand(Struct, frozen=True):
    demand: DeviceDemand
    keys: dict[str, str]  # of its claims, by the names that the pod gives them; two names may share one claim
    written: frozenset[str]  # the keys of those that are allocated on the API server


def resolve(books: DeviceBooks, pod: Pod) -> PodDemand | Refusal | None:
    """None for a pod that no claim can serve."""
    extended = {name: books.extended[name] for name, _ in pod.request.total if name in books.extended}
    if not (pod.claims or extended):
        return None
    asked, keys, written = list[AskedClaim](), dict[str, str](), set[str]()
    for each in pod.claims:
        if isinstance(found := _find(books, pod, each), Refusal):
            return found
        key, spec = found
        if key not in keys.values():
            allocation, planned = books.allocation_of(key)
            asked.append(AskedClaim(each.name, DeviceClaimSpec() if allocation else spec, allocation))
            written |= set() if planned else {key}
        keys[each.name] = key
    if extended and not books.simulated and any(each.extended for each in books.reserved_for(pod.uid)):
        return _waits("the claim of an earlier attempt at its extended resources must first be removed")
    classes = {each.name: each for each in extended.values()}
    for name in (request.device_class for claim in asked for each in claim.spec.requests for request in each):
        if name not in books.classes:
            return _waits(f"DeviceClass {name} does not exist; install its driver, or correct deviceClassName")
        classes[name] = books.classes[name]
    if refusal := next(_unservable(asked, list(classes.values())), None):
        return refusal
    served = tuple((resource, each.name) for resource, each in extended.items())
    demand = DeviceDemand(tuple(asked), tuple(classes.values()), served, pod.request.containers if served else ())
    return PodDemand(demand, keys, frozenset(written))


def extended_key(pod: Pod) -> str:
    """The same for every attempt, so that a crash leaves no second claim behind."""
    return (
        f"{pod.namespace}/{pod.name[:200].rstrip('.-')}-extended-resources-{xxhash.xxh32_hexdigest(pod.uid.encode())}"
    )


def _find(books: DeviceBooks, pod: Pod, own: PodClaim) -> tuple[str, DeviceClaimSpec] | Refusal:
    key = f"{pod.namespace}/{own.claim}"
    if own.template and key not in books.claims:
        if (template := books.templates.get(f"{pod.namespace}/{own.template}")) is None:
            return _waits(f"ResourceClaimTemplate {own.template} does not exist; create it in {pod.namespace}")
        if books.simulated or own.foreseen:
            return f"{pod.key}/{own.name}", template.spec
        return _waits(f"waiting for kube-controller-manager to make its claim {own.name}", Reason.GATED)
    if (claim := books.claims.get(key)) is None:
        return _waits(f"ResourceClaim {own.claim} does not exist; create it in {pod.namespace}")
    if claim.terminating:
        return _waits(f"the ResourceClaim for its claim {own.name} is being deleted; create it again, or a new pod")
    if own.template and claim.uid and claim.owner_uid != pod.uid:
        return _waits(f"the ResourceClaim for its claim {own.name} was made for another pod; recreate this one")
    if len(books.consumers_of(key) - {pod.uid}) >= MOST_CONSUMERS:
        return _waits(f"ResourceClaim {own.claim} has its {MOST_CONSUMERS} pods already; give this pod another")
    return key, claim.spec


def _unservable(asked: list[AskedClaim], classes: list[DeviceClass]) -> Iterator[Refusal]:
    fields = [(f"its claim {each.name}", each.spec.unsupported) for each in asked]
    for owner, field in (*fields, *((f"DeviceClass {each.name}", each.unsupported) for each in classes)):
        if field:
            text = f"numafit does not know the field {field} of {owner}; correct or remove it"
            yield _waits(text, Reason.UNSUPPORTED)
    for claim in asked:
        if sum(min(request.count or 1 for request in each) for each in claim.spec.requests) > MOST_DEVICES:
            yield _waits(f"its claim {claim.name} asks for more than {MOST_DEVICES} devices; split it", Reason.INVALID)


def _waits(text: str, reason: Reason = Reason.RESOURCE_CLAIM) -> Refusal:
    return Refusal(reason, "{detail}", detail=text)
