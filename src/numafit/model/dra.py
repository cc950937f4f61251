"""Dynamic Resource Allocation: the devices that drivers publish, and the claims that ask for them."""

from typing import NamedTuple, Protocol, TypeAlias

from msgspec import Struct

from numafit.model.constraints import NodeTerm, Toleration
from numafit.model.node import Taint

MOST_DEVICES = 32  # in one claim
MOST_CONSUMERS = 256  # of one claim
NANO = 10**9  # capacities and counters are counted in billionths, which is exact for every quantity
CPU_DRIVER = "dra.cpu"  # it pins containers itself
EXTENDED_CLAIM = "<extended resources>"  # stands for the name that a pod gives its other claims

NanoAmounts: TypeAlias = tuple[tuple[str, int], ...]


class DeviceId(NamedTuple):
    driver: str
    pool: str
    device: str

    def __str__(self) -> str:
        return "/".join(self)


class Attribute(Struct, frozen=True):
    kind: str  # "string", "int", "bool" or "version"
    values: tuple[str | int, ...]
    listed: bool = False  # a list, even if of one value


class CapacityPolicy(Struct, frozen=True):
    """The sizes of share that a driver allows."""

    default: int | None = None
    sizes: tuple[int, ...] = ()  # ascending
    least: int | None = None
    most: int | None = None
    step: int = 0


class DeviceCapacity(Struct, frozen=True):
    value: int
    policy: CapacityPolicy = CapacityPolicy()


class Reach(Struct, frozen=True):
    """The nodes that can use a device: one by name, those that match any of the terms, or with neither, all."""

    node: str = ""
    terms: tuple[NodeTerm, ...] | None = None


class SliceDevice(Struct, frozen=True, kw_only=True):
    id: DeviceId
    reach: Reach
    attributes: dict[str, Attribute] = {}  # by "domain/name"
    capacities: dict[str, DeviceCapacity] = {}  # by the name as published, which may lack a domain
    shared: bool = False  # allowMultipleAllocations
    counters: tuple[tuple[str, str, int], ...] = ()  # what it consumes: (counter set, counter, amount)
    taints: tuple[Taint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    failure_conditions: tuple[str, ...] = ()
    unsupported: str = ""  # a field that numafit cannot honour; such a device is never given out


class ResourceSlice(Struct, frozen=True, kw_only=True):
    name: str
    driver: str
    pool: str
    generation: int = 0
    slice_count: int = 1
    node: str = ""
    devices: tuple[SliceDevice, ...] = ()
    counter_sets: tuple[tuple[str, NanoAmounts], ...] = ()


class DeviceTaintRule(Struct, frozen=True):
    name: str
    taint: Taint
    selects: DeviceId | None  # an empty part matches any; None matches no device


class DeviceSelector(Protocol):
    """A CEL expression. Selectors with one text are equal."""

    @property
    def expression(self) -> str: ...

    def test(self, device: SliceDevice) -> bool | str:
        """Whether the device matches, or the text of an error."""


class DeviceConfig(Struct, frozen=True):
    opaque: str  # JSON, which is only passed on to the driver
    requests: tuple[str, ...] = ()  # empty is all
    from_class: bool = False


class DeviceClass(Struct, frozen=True, cache_hash=True):
    name: str
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[DeviceConfig, ...] = ()
    extended_resource: str = ""
    created: float = 0.0
    unsupported: str = ""


class ClaimRequest(Struct, frozen=True):
    """An `exactly`, or one entry of a `firstAvailable`."""

    name: str  # an entry's is "request/entry"
    device_class: str
    selectors: tuple[DeviceSelector, ...] = ()
    count: int | None = 1  # None is All
    admin: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: NanoAmounts = ()
    tolerations_json: str = ""  # as written, since an allocation repeats them

    def is_among(self, names: tuple[str, ...]) -> bool:
        """As constraints and configuration name requests: with no name, all are meant."""
        return not names or self.name in names or self.name.partition("/")[0] in names


class AttributeRule(Struct, frozen=True):
    attribute: str
    distinct: bool = False  # else all must match
    requests: tuple[str, ...] = ()


class DeviceClaimSpec(Struct, frozen=True, cache_hash=True):
    requests: tuple[tuple[ClaimRequest, ...], ...] = ()  # each with its alternatives, in order of preference
    rules: tuple[AttributeRule, ...] = ()
    config: tuple[DeviceConfig, ...] = ()
    unsupported: str = ""


class AllocatedDevice(Struct, frozen=True):
    request: str
    id: DeviceId
    admin: bool = False
    share: NanoAmounts | None = None  # the capacity that it consumes; None if it takes the whole device
    tolerations_json: str = ""
    binding_conditions: tuple[str, ...] = ()
    failure_conditions: tuple[str, ...] = ()


class Allocation(Struct, frozen=True, cache_hash=True):
    devices: tuple[AllocatedDevice, ...] = ()
    reach: Reach = Reach()
    config: tuple[DeviceConfig, ...] = ()


class Consumer(Struct, frozen=True):
    uid: str
    name: str
    resource: str = "pods"
    api_group: str = ""


class ResourceClaim(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    spec: DeviceClaimSpec = DeviceClaimSpec()
    uid: str = ""  # empty in a manifest that was never stored
    resource_version: str = ""
    finalizers: tuple[str, ...] = ()
    owner_uid: str = ""  # of the pod that it was made for
    extended: bool = False  # a scheduler made it for that pod's extended resources
    terminating: bool = False
    allocation: Allocation | None = None
    allocated_at: float = 0.0
    consumers: tuple[Consumer, ...] = ()
    conditions: frozenset[tuple[DeviceId, str]] = frozenset()  # those that its devices' drivers report as true

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def is_reserved_for(self, uid: str) -> bool:
        return any(consumer.uid == uid for consumer in self.consumers)


class ResourceClaimTemplate(Struct, frozen=True):
    namespace: str
    name: str
    spec: DeviceClaimSpec = DeviceClaimSpec()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class PodClaim(Struct, frozen=True):
    """An entry of a pod's `spec.resourceClaims`."""

    name: str
    claim: str = ""  # empty until the controller has made one from the template
    template: str = ""
    users: tuple[tuple[str, str], ...] = ()  # (container, request); an empty request is all of them
    foreseen: bool = False  # its pod does not exist yet, so the template stands for the claim


class PlacedClaim(Struct, frozen=True):
    """One of a pod's claims, with its devices."""

    name: str  # as the pod calls it
    key: str  # the ResourceClaim's namespace/name
    allocation: Allocation
    fresh: bool = True  # the allocation is ours to write
    # For extended resources, the claim to create, and (container, resource, request) for the pod's status.
    spec: DeviceClaimSpec | None = None
    mappings: tuple[tuple[str, str, str], ...] = ()


DraObject: TypeAlias = DeviceClass | ResourceSlice | DeviceTaintRule | ResourceClaim | ResourceClaimTemplate
