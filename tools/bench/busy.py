"""The race on a busy cluster: every workload, latency, start-up and takeover. The contenders take turns."""

import asyncio
import statistics
import sys
from collections import defaultdict

from tests.support.controlplane import ControlPlane
from tools.bench.busy_cluster import BusyCluster
from tools.bench.process import peak_mib, resident_mib
from tools.bench.race import follow, quiet
from tools.bench.session import connect
from tools.bench.table import target
from tools.bench.workloads import WORKLOADS

CONTENDERS = ("numafit", "kube-scheduler")
# Without its controller, that plugin's finalizer would keep every volume.
FLAGS = ("--disable-admission-plugins=StorageObjectInUseProtection",)
_WAVES = 100
_OTHERS = {
    "Start to first Binding, s": 1.5,
    "Takeover after the Lease ends, s": 1.5,
    "99th percentile of latency, ms": 1,
    "Peak MiB": 0.8,
}


def run(options):
    return report(_on_a_busy_cluster(race, options), options)


def memory(options):
    early, late = _on_a_busy_cluster(resident_after_churn, options)
    return [target("resident memory after ten times the churn", late / early, most=1.1)]


def _on_a_busy_cluster(measure, options):
    async def fill_and_measure(plane):
        async with connect(plane.kubeconfig) as api:
            await (cluster := BusyCluster(plane, api)).fill(options.nodes)
            return await measure(cluster, options)

    with ControlPlane(*FLAGS) as plane:
        plane.install_crds()
        return asyncio.run(fill_and_measure(plane))


async def resident_after_churn(cluster, options):
    """Each wave is a new Deployment in a new namespace, with sizes of its own, so that no cache is spared."""
    process, _ = await cluster.start_up("numafit")
    resident = []
    for wave in range(_WAVES):
        load = WORKLOADS["base"].build(options.pods, cluster.pool)
        for each in load.pods:
            each["metadata"]["labels"]["wave"] = str(wave)
            size = each["spec"]["containers"][0]["resources"]["limits"]
            size["memory"] = f"{int(size['memory'].removesuffix('Mi')) + wave}Mi"
        async with cluster.load(load) as (path, version):
            await follow(cluster.api, path, version, len(load.pods), process)
        if wave + 1 in (_WAVES // 10, _WAVES):
            await quiet(process.pid, below=0.1)
            resident.append(resident_mib(process.pid))
            print(f"After {(wave + 1) * options.pods:,} pods, {resident[-1]:.0f} MiB are resident.", flush=True)
    process.stop()
    return resident


async def race(cluster, options, contenders=CONTENDERS):
    runs, (start_up, takeover, latency, memory) = defaultdict(list), _OTHERS

    def note(who, measure, value):
        runs[who, measure].append(value)
        print(f"{who}, {measure}: {value:.3g}", file=sys.stderr, flush=True)

    def load(name):
        return WORKLOADS[name].build(round(options.pods * WORKLOADS[name].share), cluster.pool)

    for repeat in range(options.repeats):
        note("ceiling", "base", await cluster.ceiling(load("base")))
        for who in contenders[:: (-1) ** repeat]:
            process, seconds = await cluster.start_up(who)
            note(who, start_up, seconds)
            for name in options.workloads:
                rate, cpu = await cluster.burst(process, load(name))
                note(who, name, rate)
                note(who, f"{name}, CPU", cpu)
            note(who, latency, await cluster.latency(process))
            note(who, memory, peak_mib(process.pid))
            process.stop()
            note(who, takeover, await cluster.takeover(who))
    return {key: statistics.median(values) for key, values in runs.items()}


def report(medians, options):
    def ratio(measure):
        return medians["numafit", measure] / medians["kube-scheduler", measure]

    print("\n| Workload | Pods/s: numafit | kube-scheduler | Ratio | CPU ms a pod: numafit | kube-scheduler | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for name in options.workloads:
        cells = (
            f"{medians['numafit', it]:.3g} | {medians['kube-scheduler', it]:.3g} | {ratio(it):.2f}"
            for it in (name, f"{name}, CPU")
        )
        print(f"| {name} | {' | '.join(cells)} |")
    print("\n| Measure | numafit | kube-scheduler |\n|---|---|---|")
    for name in _OTHERS:
        print(f"| {name} | {medians['numafit', name]:.3g} | {medians['kube-scheduler', name]:.3g} |")
    print(f"\nThe ceiling is {medians['ceiling', 'base']:.0f} pods a second.")
    targets = [target(f"{name}: rate against kube-scheduler", ratio(name), least=2) for name in options.workloads]
    if hard := [ratio(name) for name in options.workloads if WORKLOADS[name].hard]:
        targets.append(
            target("affinity, spread and preemption: geometric mean", statistics.geometric_mean(hard), least=5)
        )
    if "base" in options.workloads:
        targets.append(
            target(
                "base: rate against the ceiling", medians["numafit", "base"] / medians["ceiling", "base"], least=0.75
            )
        )
        targets.append(target("base: CPU against kube-scheduler", ratio("base, CPU"), most=0.3))
    return targets + [
        target(f"{name}: against kube-scheduler", ratio(name), most=most) for name, most in _OTHERS.items()
    ]
