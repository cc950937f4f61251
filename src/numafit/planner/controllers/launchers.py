"""What a running KubeVirt launcher has that no manifest shows."""

from msgspec import structs

from numafit.formats.workloads.virt_launcher import FEATURE, GUEST_CONTAINER, POD_PREFIX, STATE_CLAIM
from numafit.formats.workloads.virt_sizes import ADDED_AFTER_1_9
from numafit.model.constraints import ClaimUse, Constraints, Selector
from numafit.model.pod import Pod
from numafit.model.request import Request
from numafit.model.resources import MEMORY, Amounts

_MIGRATED, _CREATED_BY = "kubevirt.io/migrationJobUID", "kubevirt.io/created-by"
_SOURCE_CPU = (FEATURE, "cpu-model-migration.node.kubevirt.io/", "cpu-vendor.node.kubevirt.io/")


def instance_of(running: Pod) -> str:
    """The name of its VirtualMachineInstance. Empty for any other pod."""
    kind, _, name = running.owner.partition("/")
    return name if kind == "VirtualMachineInstance" else ""


def as_launched(running: Pod, fresh: Pod) -> Pod:
    """`fresh`, with what KubeVirt itself has chosen for `running`."""
    if not instance_of(running):
        return fresh
    old, new = running.constraints, fresh.constraints
    if set(new.images) <= set(old.images):  # the others are KubeVirt's own
        new = structs.replace(new, images=old.images)
    new = structs.replace(new, claims=tuple(_claim(use, running, fresh) for use in new.claims))
    if _MIGRATED in running.labels:
        new = _migrated(old, new)
    older = _under_1_9(fresh.request)
    request = older if older.containers == running.request.containers else fresh.request
    return structs.replace(fresh, constraints=new, request=request)


def _claim(use: ClaimUse, running: Pod, fresh: Pod) -> ClaimUse:
    """The state's claim has a random ending. A data volume has its machine's index, and a pool may skip some."""
    own = running.constraints.claims
    if use.name.startswith(STATE_CLAIM):
        return next((each for each in own if each.name.startswith(STATE_CLAIM)), use)
    stem, _, index = use.name.rpartition("-")
    if use in own or fresh.name != f"{POD_PREFIX}{fresh.owner.partition('/')[2]}-{index}":
        return use
    return ClaimUse(f"{stem}-{instance_of(running).rpartition('-')[2]}")


def _migrated(old: Constraints, new: Constraints) -> Constraints:
    """A migration's target keeps away from its source, on a node with a like CPU."""
    cpu = tuple(each for each in old.nodes.selector.requirements if each.key.startswith(_SOURCE_CPU))
    nodes = structs.replace(new.nodes, selector=Selector(new.nodes.selector.requirements + cpu))
    away = (term for term in old.anti_affinity if [each.key for each in term.pods.labels.requirements] == [_CREATED_BY])
    return structs.replace(new, nodes=nodes, anti_affinity=(*new.anti_affinity, *away))


def _under_1_9(request: Request) -> Request:
    def less(amounts: Amounts) -> Amounts:
        return tuple((name, amount - ADDED_AFTER_1_9 * (name == MEMORY)) for name, amount in amounts)

    containers = (
        structs.replace(each, memory=less(each.memory)) if each.name == GUEST_CONTAINER else each
        for each in request.containers
    )
    return structs.replace(request, containers=tuple(containers), total=less(request.total))
