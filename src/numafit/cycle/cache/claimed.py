"""What claims count for in a queue, under Volcano's names: `deviceclass/CLASS` and `CAPACITY.deviceclass/CLASS`."""

from collections import Counter
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from numafit.engine.allocators.dra.books import DeviceBooks
from numafit.engine.allocators.dra.pools import ResourcePool
from numafit.model.dra import NANO, Allocation, DeviceClaimSpec, DeviceClass
from numafit.model.pod import Pod
from numafit.model.resources import Amounts, amounts

_PREFIX = "deviceclass/"
_sizes: WeakKeyDictionary[ResourcePool, dict[DeviceClass, int]] = WeakKeyDictionary()


def claimed_by(books: DeviceBooks, pod: Pod) -> tuple[tuple[str, Amounts], ...]:
    """For each claim: its key if other pods may share it, and its amounts."""
    found = []
    for each in pod.claims:
        claim = books.claims.get(key := f"{pod.namespace}/{each.claim}")
        if source := claim or books.templates.get(f"{pod.namespace}/{each.template}"):
            found.append(("" if each.template else key, _amounts(source.spec, claim.allocation if claim else None)))
    return tuple(found)


def sources_of(pod: Pod) -> Iterator[str]:
    """The keys of the claims and templates that `claimed_by` looks for."""
    return (f"{pod.namespace}/{name}" for each in pod.claims for name in (each.claim, each.template) if name)


def _amounts(spec: DeviceClaimSpec, allocation: Allocation | None) -> Amounts:
    """Until it is allocated, a request counts as its first alternative, and `All` as one device."""
    given = Counter(device.request for device in allocation.devices) if allocation else Counter()
    total: Counter[str] = Counter()
    for alternatives in filter(None, spec.requests):
        request = next((each for each in alternatives if given[each.name]), alternatives[0])
        count = 0 if request.admin else given[request.name] or request.count or 1
        total[_PREFIX + request.device_class] += count
        for name, amount in request.capacity:
            total[f"{name}.{_PREFIX}{request.device_class}"] += count * -(-amount // NANO)
    return amounts(total)


def class_sizes(books: DeviceBooks) -> dict[str, int]:
    """How many devices each class has in the cluster."""
    return {
        _PREFIX + name: sum(_size(pool, each) for pool in books.pools.values()) for name, each in books.classes.items()
    }


def _size(pool: ResourcePool, device_class: DeviceClass) -> int:
    known = _sizes.setdefault(pool, {})
    if device_class not in known:
        devices = () if pool.fault else pool.devices
        known[device_class] = sum(all(each.test(one) is True for each in device_class.selectors) for one in devices)
    return known[device_class]
