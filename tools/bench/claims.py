"""The race for pods that each claim a GPU and a NIC, on servers with eight of each under four PCIe switches."""

import asyncio
import json
import statistics
import sys
from collections import Counter

from tests.support import dra
from tests.support.controlplane import ControlPlane
from tools.bench import fleet as objects
from tools.bench.race import Stage
from tools.bench.session import call, connect, listing, post_all
from tools.bench.table import target

SWITCHES, PAIRS = 4, 2  # a server's switches, and the GPUs and NICs under each
_CONTENDERS = ("kube-scheduler", "numafit")
_SLICES = f"/apis/{dra.API}/resourceslices"
SPEC = dra.claim_spec(
    gpu=dra.ask("gpu", 1, f"device.capacity['{dra.GPU_DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0"),
    nic=dra.ask("nic", 1, f"device.attributes['{dra.NIC_DRIVER}'].?rdma.orValue(false)"),
)


def run(options):
    """Both get the same claims, which ask for no locality. Theirs is first-fit, so its share depends on the slices."""
    with ControlPlane() as plane:
        stage = _ClaimStage(plane, "pin")
        runs = asyncio.run(_race_all(stage, options))
    print("\n| Scheduler | Pods/s | CPU ms/pod | Peak MiB | GPU and NIC on one switch | Devices given twice |")
    print("|---|---|---|---|---|---|")
    rates = {}
    for who, results in runs.items():
        rates[who], cpu, peak, near = map(statistics.median, list(zip(*results, strict=True))[:4])
        print(f"| {who} | {rates[who]:.0f} | {cpu:.1f} | {peak:.0f} | {near:.1%} | {sum(r[4] for r in results)} |")
    ours = runs["numafit"]
    return [
        target("claims: rate against kube-scheduler", rates["numafit"] / rates["kube-scheduler"], least=1.5),
        target("claims: pods whose GPU and NIC share a switch, %", 100 * min(r[3] for r in ours), least=100),
        target("claims: devices or CPUs given twice, or in another cell", sum(r[4] + r[5] for r in ours), most=0),
    ]


async def _race_all(stage, options):
    names = [f"node-{index:05}" for index in range(options.claim_nodes)]
    await stage.set_machines([objects.Machine(name, 2, 32, "", (0, 0)) for name in names])
    runs = {who: [] for who in _CONTENDERS}
    for repeat in range(options.repeats):
        for who in _CONTENDERS[:: (-1) ** repeat]:
            pods = [
                objects.pod(f"pod-{n:06}", 2 + 2 * (n % 4), 4096, objects.STRICT) for n in range(options.claim_pods)
            ]
            result = await stage.race(who, pods, len(pods))
            runs[who].append((result.rate, result.cpu_ms, result.peak_mib, *stage.findings, result.faults))
            print("claims", who, runs[who][-1], file=sys.stderr, flush=True)
    return runs


def give_claims(pods):
    for pod in pods:
        pod["spec"]["resourceClaims"] = [{"name": "accel", "resourceClaimName": pod["metadata"]["name"]}]
        pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "accel"}]


def _devices(kind, node):
    """(name, PCI address, switch). Each server's driver lists its NICs from another one on."""
    count, turn = SWITCHES * PAIRS, int(node.rpartition("-")[2]) * (kind == "nic")
    numbers = ((n + turn) % count for n in range(count))
    return [(f"{kind}-{n}", f"0000:{n + 1:x}{int(kind == 'nic')}:00.0", n // PAIRS) for n in numbers]


def slices(node):
    extras = {"gpu": ({}, {"capacity": {"memory": {"value": "80Gi"}}}), "nic": ({"rdma": True}, {})}
    for (kind, (attributes, fields)), driver in zip(extras.items(), (dra.GPU_DRIVER, dra.NIC_DRIVER), strict=True):
        devices = [
            dra.device(
                name, {"uuid": node + name, dra.ADDRESS: at, dra.ROOT: f"pci0000:{switch}0"} | attributes, **fields
            )
            for name, at, switch in _devices(kind, node)
        ]
        yield dra.resource_slice(node, devices, driver)


def _pci(node):
    return [
        {
            "address": at,
            "cell": 2 * switch // SWITCHES,
            "path": [f"pci0000:{switch}0", f"0000:e{switch}:00.0", f"0000:f{switch}:00.0", at.replace("00.0", "1f.0")],
        }
        for kind in ("gpu", "nic")
        for _, at, switch in sorted(_devices(kind, node))
    ]


class _ClaimStage(Stage):
    """The claims are made beforehand, as kube-controller-manager would from a template."""

    findings = ()

    def report(self, machine):
        report = super().report(machine)
        return report | {"spec": report["spec"] | {"pci": _pci(machine.name)}}

    async def set_machines(self, machines):
        await super().set_machines(machines)
        self.plane.api.create_all(dra.CLASSES)
        async with connect(self.plane.kubeconfig) as api:
            await post_all(api, ((_SLICES, each) for machine in machines for each in slices(machine.name)))

    async def prepare(self, api, namespace, pods):
        give_claims(pods)
        claims = (dra.dra_object("ResourceClaim", pod["metadata"]["name"], SPEC) for pod in pods)
        await post_all(api, ((_claims_in(namespace), each) for each in claims))

    async def clean_up(self, api, namespace, bound):
        claims = {each["metadata"]["name"]: each for each in (await listing(api, _claims_in(namespace)))["items"]}
        owners, near, astray = Counter(), 0, 0
        for pod in bound:
            results = claims[pod["metadata"]["name"]]["status"]["allocation"]["devices"]["results"]
            owners.update((each["pool"], each["device"]) for each in results)
            switches = {int(each["device"].rpartition("-")[2]) // PAIRS for each in results}
            near += len(switches) == 1
            if placement := pod["metadata"]["annotations"].get(objects.PLACEMENT):
                astray += json.loads(placement)["cells"] != [2 * switch // SWITCHES for switch in switches]
        self.findings = near / len(bound), owners.total() - len(owners) + astray
        freed = ((f"{_claims_in(namespace)}/{name}", each) for name, each in claims.items())
        await post_all(api, ((p, c | {"metadata": c["metadata"] | {"finalizers": []}}) for p, c in freed), method="PUT")
        await call(api, "DELETE", _claims_in(namespace))


def _claims_in(namespace):
    return f"/apis/{dra.API}/namespaces/{namespace}/resourceclaims"
