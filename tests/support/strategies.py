"""Random machines and pods, small enough for exhaustive search."""

from hypothesis import strategies as st

from tests.support.manifests import container, machine, pod

POLICIES = ("none", "best-effort", "restricted", "single-numa-node")


def rarely(strategy, otherwise=None):
    return st.integers(0, 3).flatmap(lambda roll: strategy if roll == 3 else st.just(otherwise))


@st.composite
def machines(draw, name="node", *, static=None, devices=True, most_cells=4, odd=True):
    """`static` None draws either mode. `odd` allows isolated CPUs and a Static memory manager."""
    threads = draw(st.sampled_from((1, 2)))
    count = draw(st.integers(1, most_cells))
    cpus = [draw(st.sampled_from((4, 4, 6, 8, 0) if index else (4, 6, 8))) for index in range(count)]
    memory = [draw(st.sampled_from(("4Gi", "4Gi", "8Gi", 0) if index else ("4Gi", "8Gi"))) for index in range(count)]
    static = draw(st.booleans()) if static is None else static
    kubelet = {"reservedSystemCPUs": draw(st.sampled_from(("0", "0-1") if static else ("", "0", "0-1")))}
    if static or devices:
        kubelet["topologyManagerPolicy"] = draw(st.sampled_from(POLICIES))
        kubelet["topologyManagerScope"] = draw(st.sampled_from(("container", "pod")))
    if static:
        kubelet["cpuManagerPolicy"] = "static"
        kubelet["cpuManagerPolicyOptions"] = draw(rarely(st.just({"full-pcpus-only": "true"}), {}))
    if odd and draw(st.integers(0, 2)) == 2:
        kubelet["memoryManagerPolicy"] = "Static"
    cell = st.integers(0, count - 1)
    where = st.one_of(cell, cell, cell, st.lists(cell, max_size=2, unique=True))
    gpus = draw(st.lists(where, max_size=4)) if devices else ()
    spec = {"isolated": draw(rarely(st.just("2-3"), ""))} if odd else {}
    l3 = draw(st.sampled_from((0, 2, 4)))
    manifest = machine(name, cpus=cpus, memory=memory, threads=threads, l3=l3, devices=gpus, spec=spec, **kubelet)
    apart = {(low, high): draw(st.sampled_from((12, 21, 32))) for high in range(count) for low in range(high)}
    for here, entry in enumerate(manifest["spec"]["cells"]):
        entry["distances"] = {there: apart.get((min(here, there), max(here, there)), 10) for there in range(count)}
    return manifest


@st.composite
def containers(draw, name, *, devices, sidecar=False):
    cpu = draw(st.sampled_from((1, 2, 2, 3, 4, 5, 7, 10, "500m", None)))
    request = draw(rarely(st.just("100m"))) if cpu else None
    gpus = draw(rarely(st.integers(1, 2), 0)) if devices else 0
    memory = draw(st.sampled_from(("256Mi", "256Mi", "1Gi", "3Gi", "6Gi")))
    return container(name, cpu, memory, request=request, gpus=gpus, sidecar=sidecar)


@st.composite
def pods(draw, name="pod", *, devices=True, **spec):
    apps = [draw(containers("app", devices=devices))]
    apps += draw(rarely(containers("second", devices=devices).map(lambda entry: [entry]), []))
    inits = draw(rarely(st.booleans().flatmap(lambda side: containers("first", devices=devices, sidecar=side))))
    isolated = {"numafit.io/isolated": "required"} if draw(st.integers(0, 15)) == 15 else {}
    return pod(
        name,
        policy=draw(st.sampled_from((None, *POLICIES))),
        bind=draw(rarely(st.sampled_from(("cores", "cache", "cell")))),
        smt=draw(rarely(st.sampled_from(("full", "spread", "isolate")))),
        annotations=isolated
        | draw(rarely(st.sampled_from(({"numafit.io/apart": "db"}, {"numafit.io/lend": "idle"})), {})),
        containers=apps,
        initContainers=[inits] if inits else [],
        **spec,
    )


@st.composite
def fleets(draw, most=4, **options):
    """Some machines are alike, so that the index has twins to merge."""
    kinds = draw(st.lists(machines(**options), min_size=1, max_size=3))
    count = draw(st.integers(1, most))
    return [draw(st.sampled_from(kinds)) | {"metadata": {"name": f"node-{index}"}} for index in range(count)]


@st.composite
def pod_lists(draw, most=10, **options):
    return [draw(pods(f"pod-{index}", **options)) for index in range(draw(st.integers(1, most)))]
