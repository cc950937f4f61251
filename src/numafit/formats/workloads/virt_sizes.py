"""The CPUs and memory that KubeVirt asks for to run a guest."""

import math

from numafit.formats.parsing.schema import resource_list, resource_name
from numafit.formats.workloads.virt_instance import GuestSpec
from numafit.model.resources import CPU, HUGEPAGES, MEMORY, parse_quantity

_VCPUS_PER_CPU = 10
_MIB = 1 << 20
_PROCESSES_MIB = 248  # the launcher and its monitor, libvirt, QEMU and one I/O thread
ADDED_AFTER_1_9 = 20 * _MIB  # the part of that which KubeVirt 1.9.0 does not ask for


def guest_sizes(spec: GuestSpec, even: bool) -> tuple[dict[str, int], dict[str, int], bool]:
    """The requests and limits of the container that runs the guest, and whether the pod is to be Guaranteed."""
    domain, cpu, pages = spec.domain, spec.domain.cpu, spec.domain.memory.hugepages
    limits = resource_list(domain.resources.limits, "resources.limits")
    written = resource_list(domain.resources.requests, "resources.requests")
    requests = written | {name: limits[name] for name in (CPU, MEMORY) if limits.get(name) and not written.get(name)}
    guaranteed = cpu.dedicated_cpu_placement or all(0 < requests.get(n, 0) == limits.get(n) for n in (CPU, MEMORY))
    shape = [count for count in (cpu.sockets, cpu.cores, cpu.threads) if count]
    vcpus = math.prod(shape) if shape else math.ceil(limits.get(CPU, requests.get(CPU, 1000)) / 1000)
    threads = vcpus + (pool := domain.io_threads.supplemental_pool_thread_count)
    guest = parse_quantity(domain.memory.guest or requests.get(MEMORY) or (pages.page_size if pages else 0))
    memory = requests.get(MEMORY) or guest
    if cpu.dedicated_cpu_placement:
        counted = threads + pool * (domain.io_threads_policy == "supplementalPool")  # KubeVirt counts the pool twice
        emulator = (2 if even and counted % 2 == 0 else 1) if cpu.isolate_emulator_thread else 0
        requests[CPU] = limits[CPU] = (threads + emulator) * 1000
        limits[MEMORY] = memory
    requests.setdefault(CPU, threads * 1000 // _VCPUS_PER_CPU)
    overhead = _overhead(spec, written.get(MEMORY, 0), max(vcpus, 1), guaranteed)
    if pages:
        name = resource_name(f"{HUGEPAGES}{pages.page_size}")
        requests[name] = limits[name] = min(memory, guest)
    backed = guest if pages else 0
    requests[MEMORY] = max(memory - backed, 0)
    if pages or not domain.resources.overcommit_guest_overhead:
        requests[MEMORY] += overhead
    if MEMORY in limits:
        limits[MEMORY] = max(limits[MEMORY] - backed, 0) + overhead
    return requests, limits, guaranteed


def _overhead(spec: GuestSpec, requested: int, vcpus: int, guaranteed: bool) -> int:
    """Page tables count only for a request that is written, not for one that follows from a limit or the guest."""
    devices = spec.domain.devices
    passes_through = devices.gpus or devices.host_devices or any(each.sriov is not None for each in devices.interfaces)
    probes = sum(each.exec is not None for each in (spec.liveness_probe, spec.readiness_probe))
    extras = (
        (devices.autoattach_graphics_device, 32),
        (spec.architecture == "arm64", 128),
        (passes_through, 1024),
        (any(each.downward_metrics is not None for each in spec.volumes), 1),
        (probes, 100 + 10 * probes),
        ("sev" in spec.domain.encryption, 256),
        (devices.tpm and devices.tpm.enabled, 53),
        (any(each.passt_binding is not None for each in devices.interfaces), 250),
        (guaranteed, 100),
    )
    page_tables = math.ceil(requested / 1000) * 1000 // 512
    reserved = parse_quantity(spec.domain.memory.reserved_overhead.added_overhead)
    return page_tables + reserved + (_PROCESSES_MIB + 8 * vcpus + sum(mib for needed, mib in extras if needed)) * _MIB
