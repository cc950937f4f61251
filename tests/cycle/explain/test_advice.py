"""Each remedy in a refusal or a placement's warning is applied here, and must work.

A message gives its remedy after a semicolon. The last test fails for one that has no case.
"""

import ast
import copy
import re

import pytest

from numafit.engine.allocators.dra import options
from numafit.formats.fields.pods import POD
from numafit.formats.fields.rules import Part
from tests.formats.test_fields import job, obj, queue, task
from tests.support import dra, foreign_reports
from tests.support.manifests import STATIC, container, machine, node, plan, pod, pod_group
from tests.support.networks import SOFT, annotated, busy, gang, hard, hypernode, network, parted
from tests.support.paths import ROOT

ONE_CELL, QUEUE = "single-numa-node", "scheduling.volcano.sh/queue-name"
IN_A_GROUP = ["default/x", "default/y"]
ISOLATED = {"numafit.io/isolated": "required"}
ISOLCPUS = {"spec": {"isolated": "4-7"}}
UNKNOWN_OPTION = {"cpuManagerPolicyOptions": {"new-option": "true"}, **STATIC}
COUNTS = foreign_reports.nrt(foreign_reports.zone(0, cpu=(8, 7, 7), memory=("8Gi",) * 3), name="node")
AGENT_DOWN = {"metadata": {"name": "node", "annotations": {"numafit.io/agent-down": "true"}}}
WITH_AGENT = machine() | {"status": {"agent": {}}}


def strict(cpu=2, **more):
    return pod("p", cpu, policy=ONE_CELL, **more)


def dealing(reserved, version="v1.36.0"):
    """A kubelet that deals whole cores out over its cells."""
    options = {"full-pcpus-only": "true", "distribute-cpus-across-numa": "true"}
    kubelet = {"cpuManagerPolicy": "static", "cpuManagerPolicyOptions": options, "reservedSystemCPUs": reserved}
    status = {"nodeInfo": {"kubeletVersion": version}}
    return [machine(cells=4, cpus=16, threads=2, **kubelet), node() | {"status": status}, pod("p", 54)]


def runtime(**fields):
    return obj("node.k8s.io/v1", "RuntimeClass", "vm", handler="vm", **fields)


def member(name="p", task_name="a"):
    return pod(name, group="g", annotations={"volcano.sh/task-spec": task_name})


def meshed(proxy, **more):
    return pod("p", policy="best-effort", containers=[container("app", 4), proxy], **more)


def devices(*objects, claims=None, count=2, classes=dra.CLASSES, name="p"):
    """A node with GPUs, of which the first has a model, and a pod with a claim."""
    gpus = [dra.device(f"gpu-{i}", {"model": "a"} if i == 0 else {}) for i in range(count)]
    return [
        node(),
        *classes,
        dra.resource_slice("node", gpus),
        *objects,
        pod(name, resourceClaims=claims or dra.naming()),
    ]


def gpu_claim(*ask, name="claim", meta=None, status=None, **fields):
    return dra.claim(name, meta=meta, status=status, gpu=dra.ask(*ask, **fields))


CPU_DRIVER = (
    dra.device_class("cpu", "dra.cpu"),
    dra.resource_slice("node", [dra.device(f"cpu-{i}") for i in range(4)], "dra.cpu"),
)
TEMPLATE = dra.template(gpu=dra.ask())
FULL = gpu_claim(status=dra.allocated("node", "gpu-0", pods=[f"p{i}" for i in range(256)]))
for entry in FULL["status"]["reservedFor"]:
    entry["uid"] = entry["name"]
MODEL = f"device.attributes['{dra.GPU_DRIVER}']"
STRAY = {"uid": "1", "ownerReferences": [{"kind": "Pod", "name": "p", "uid": "old", "controller": True}]}
MADE = {"status": {"resourceClaimStatuses": [{"name": "accel", "resourceClaimName": "claim"}]}}
AFTER = {"dependsOn": {"name": ["hand"]}}
LOOSE_PROXY = container("proxy", "200m", request="100m")

# What the message says: the files, and then the files after each thing that it advises.
UNLIMITED = {"name": "app", "resources": {"requests": {"cpu": 4}}}
AWAY = {"numafit.io/interrupts": "away"}
REFUSALS = {
    "cannot run borrowers; upgrade the agent and the NodeTopology CRD": (
        [WITH_AGENT, pod("p", None, bind="borrow")],
        [machine() | {"status": {"agent": {"features": ["borrow"]}}}, pod("p", None, bind="borrow")],
    ),
    "; set the chart's agent.steerInterrupts": (
        [WITH_AGENT, pod("p", annotations=AWAY)],
        [machine() | {"status": {"agent": {"features": ["interrupts"]}}}, pod("p", annotations=AWAY)],
    ),
    "has no topology report; run the numafit agent there": ([node(), strict()], [node(), WITH_AGENT, strict()]),
    "nothing there would enforce a binding; run the numafit agent on it": (
        [foreign_reports.koordinator_nrt(policy="none"), strict()],
        [WITH_AGENT, strict()],
    ),
    "which CPUs share a core; run the numafit agent": (
        [COUNTS, strict(smt="full")],
        [
            COUNTS,
            machine(threads=2, reservedSystemCPUs="0-1", **STATIC) | {"status": {"agent": {}}},
            strict(smt="full"),
        ],
    ),
    "has stopped reporting; check the agent's pod": ([WITH_AGENT | AGENT_DOWN, strict()], [WITH_AGENT, strict()]),
    "; remove it, or use best-effort": (
        [machine(**UNKNOWN_OPTION), strict()],
        [machine(**STATIC), strict()],
        [machine(**UNKNOWN_OPTION), pod("p", 2, policy="best-effort")],
    ),
    "has no isolated CPUs; boot it with isolcpus": (
        [machine(), strict(annotations=ISOLATED)],
        [machine(**ISOLCPUS), strict(annotations=ISOLATED)],
    ),
    "has no isolated CPUs; use a node in pin mode that was booted with isolcpus": (
        [machine(**STATIC), strict(annotations=ISOLATED)],
        [machine(**ISOLCPUS), strict(annotations=ISOLATED)],
    ),
    "whole number of CPUs; use a node in pin mode": (
        [machine(**STATIC), strict(request=1)],
        [machine(), strict(request=1)],
    ),
    "has no cell binding; use a node in pin mode": (
        [machine(**STATIC), strict(bind="cell")],
        [machine(), strict(bind="cell")],
    ),
    "3, is odd, and it asks for whole cores of 2 threads; ask for a multiple of 2, or drop its SMT choice": (
        [machine(threads=2), strict(3, smt="full")],
        [machine(threads=2), strict(4, smt="full")],
        [machine(threads=2), strict(3)],
    ),
    "5, is odd, and it asks for whole cores of 2 threads; ask for a multiple of 2, or drop its SMT choice": (
        [machine(threads=2, reservedSystemCPUs="0-1", **STATIC), strict(5, smt="full")],
        [machine(threads=2, reservedSystemCPUs="0-1", **STATIC), strict(4, smt="full")],
        [machine(threads=2, reservedSystemCPUs="0-1", **STATIC), strict(5)],
    ),
    "; correct the node's report": (
        [machine(cells=257, cpus=2, **STATIC), strict()],
        [machine(**STATIC), strict()],
    ),
    "is closed; open it, or use another": (
        [node(), queue() | {"status": {"state": "Closed"}}, pod("p", annotations={QUEUE: "q"})],
        [node(), queue() | {"status": {"state": "Open"}}, pod("p", annotations={QUEUE: "q"})],
        [node(), queue() | {"status": {"state": "Closed"}}, queue("r"), pod("p", annotations={QUEUE: "r"})],
    ),
    "does not exist; create it, or drop the reference": (
        [node(), member()],
        [node(), pod_group("g", 1), member()],
        [node(), pod("p")],
    ),
    "has 1 ready; create the rest, or lower minMember to 1": (
        [node(), pod_group("g", 2), member()],
        [node(), pod_group("g", 2), member(), member("q")],
        [node(), pod_group("g", 1), member()],
    ),
    "of task b; create the rest, or lower minMember to 1": (
        [node(), pod_group("g", 2, minTaskMember={"a": 1, "b": 1}), member(), member("q")],
        [node(), pod_group("g", 2, minTaskMember={"a": 1, "b": 1}), member(), member("q"), member("r", "b")],
        [node(), pod_group("g", 1, minTaskMember={"a": 1, "b": 1}), member(), member("q")],
    ),
    "in such a HyperNode; create one, or use soft mode": (
        [node(), *gang(1, hard(1))],
        [node(), hypernode("a", 1, "node"), *gang(1, hard(1))],
        [node(), *gang(1, SOFT)],
    ),
    "has that tierName; give it to one, or name another": (
        [*network(a=1), *gang(1, hard("row"))],
        [*network(a=1), hypernode("row", 2, "a", tier_name="row"), *gang(1, hard("row"))],
        [*network(a=1), *gang(1, hard("rack"))],
    ),
    "no node has that label; label the nodes": (
        [node(), pod("p", annotations={"numafit.io/within": "row"})],
        [node(labels={"row": "1"}), pod("p", annotations={"numafit.io/within": "row"})],
    ),
    "all of its running pods; delete those that are outside": (
        [*network(a=2, b=1), *busy("a0", "b0", group="job"), *gang(1, hard(1))],
        [*network(a=2, b=1), *busy("a0", group="job"), *gang(1, hard(1))],
    ),
    "whole subgroups of part; create their pods, or lower minSubGroups": (
        [node(), *parted(2, 2, minimum=1, min_parts=2)[:3]],
        [node(), *parted(2, 2, minimum=1, min_parts=2)],
        [node(), *parted(2, 2, minimum=1, min_parts=1)[:3]],
    ),
    "; remove dependsOn, or set minAvailable to 2 in the Job and to 0 in each task that depends": (
        [node(), job(task("lead", 1, **AFTER), task("hand", 2))],
        [node(), job(task("lead", 1), task("hand", 2))],
        [node(), job(task("lead", 1, minAvailable=0, **AFTER), task("hand", 2), minAvailable=2)],
    ),
    "; reserve whole cores, or upgrade the kubelet to 1.38": (
        dealing("0,16"),
        dealing("0-1"),
        dealing("0,16", "v1.38.0"),
    ),
    "default/y, which does not exist; create it, or drop it from the group": (
        [node(), *annotated("x", 1, 1, IN_A_GROUP)],
        [node(), *annotated("x", 1, 1, IN_A_GROUP), *annotated("y", 1, 1, IN_A_GROUP)],
        [node(), *annotated("x", 1, 1, IN_A_GROUP[:1])],
    ),
    "spec.schedulingGroup; use a PodGroup": (
        [node(), pod("p", schedulingGroup={"podGroupName": "g"})],
        [node(), pod_group("g", 1), member()],
    ),
    "differs from RuntimeClass vm's; remove the pod's own": (
        [node(), runtime(overhead={"podFixed": {"cpu": 1}}), pod("p", runtimeClassName="vm", overhead={"cpu": 2})],
        [node(), runtime(overhead={"podFixed": {"cpu": 1}}), pod("p", runtimeClassName="vm")],
    ),
    "DeviceClass gpu does not exist; install its driver, or correct deviceClassName": (
        devices(gpu_claim(), classes=[dra.device_class("card", dra.GPU_DRIVER)]),
        devices(gpu_claim()),
        devices(gpu_claim("card"), classes=[dra.device_class("card", dra.GPU_DRIVER)]),
    ),
    "ResourceClaim claim does not exist; create it in default": (devices(), devices(gpu_claim())),
    "ResourceClaimTemplate template does not exist; create it in default": (
        devices(claims=dra.from_template()),
        devices(TEMPLATE, claims=dra.from_template()),
    ),
    "is being deleted; create it again, or a new pod": (
        devices(gpu_claim(meta={"deletionTimestamp": "2026-01-01T00:00:00Z"})),
        devices(gpu_claim()),
        devices(TEMPLATE, claims=dra.from_template(), name="new"),
    ),
    "was made for another pod; recreate this one": (
        [
            each | MADE if each["kind"] == "Pod" else each
            for each in devices(TEMPLATE, gpu_claim(meta=STRAY), claims=dra.from_template())
        ],
        devices(TEMPLATE, gpu_claim(meta=STRAY), claims=dra.from_template()),
    ),
    "pods already; give this pod another": (
        devices(FULL),
        devices(FULL, gpu_claim(name="other"), claims=dra.naming("other")),
    ),
    "of its claim claim; correct or remove it": (
        devices(gpu_claim(toleration=[{"operator": "Exists"}])),
        devices(gpu_claim(tolerations=[{"operator": "Exists"}])),
        devices(gpu_claim()),
    ),
    "more than 32 devices; split it": (
        devices(gpu_claim("gpu", 34), count=34),
        devices(gpu_claim("gpu", 17), gpu_claim("gpu", 17, name="b"), claims=dra.naming("claim", "b"), count=34),
    ),
    "a claim holds at most 32; ask for fewer": (
        devices(gpu_claim("gpu", "All"), count=34),
        devices(gpu_claim("gpu", 32), count=34),
    ),
    "; correct it, or guard it with has() or orValue()": (
        devices(gpu_claim("gpu", 1, f"{MODEL}.modle == 'a'"), count=1),
        devices(gpu_claim("gpu", 1, f"{MODEL}.model == 'a'"), count=1),
        devices(gpu_claim("gpu", 1, f"has({MODEL}.model) && {MODEL}.model == 'a'")),
        devices(gpu_claim("gpu", 1, f"{MODEL}.?model.orValue('') == 'a'")),
    ),
    "pins CPUs there; claim them in place of a binding, or remove it": (
        [machine(), *CPU_DRIVER, strict()],
        [machine(), *CPU_DRIVER, dra.claim(cpus=dra.ask("cpu", 2)), pod("p", 2, resourceClaims=dra.naming())],
        [machine(), strict()],
    ),
    "; did you mean single-numa-node?": ([machine(), pod("p", policy="single-numa")], [machine(), strict()]),
    "; did you mean nodeAffinity?": (
        [node(), pod("p", affinity={"nodeAfinity": {}})],
        [node(), pod("p", affinity={"nodeAffinity": {}})],
    ),
}

WARNINGS = {
    "its Queue q is missing, and in a cluster no Volcano Job of it would start; create the Queue": (
        [node(), pod("p", annotations={QUEUE: "q"})],
        [node(), queue(), pod("p", annotations={QUEUE: "q"})],
    ),
    "; add the class": (
        [node(), pod("p", runtimeClassName="vm")],
        [node(), pod("p", runtimeClassName="vm"), runtime()],
    ),
    "12 CPUs, but its cells share only 8; remove its policy and its binding to let it use the whole node": (
        [machine(), pod("p", 12, request=2, policy="best-effort")],
        [machine(), pod("p", 12, request=2)],
    ),
}

# After each remedy, the container `app` has CPUs of its own.
LOST_CORES = {
    "app gets no CPUs of its own, since it has no CPU limit; give it one equal to its request": (
        [machine(), pod("p", bind="cores", containers=[UNLIMITED, container("other")])],
        [machine(), pod("p", bind="cores", containers=[container("app", 4), container("other")])],
    ),
    "since it has no CPU limit; give every container CPU and memory limits equal to the requests": (
        [machine(), pod("p", policy="best-effort", containers=[UNLIMITED])],
        [machine(), pod("p", 4, policy="best-effort")],
    ),
    "; give proxy CPU and memory limits equal to the requests, or add numafit.io/bind: cores": (
        [machine(), meshed(LOOSE_PROXY)],
        [machine(), meshed(container("proxy", "100m"))],
        [machine(), meshed(LOOSE_PROXY, bind="cores")],
    ),
    "app gets no CPUs of its own, since the pod is not Guaranteed; give proxy CPU and memory limits": (
        [machine(**STATIC), meshed(LOOSE_PROXY)],
        [machine(**STATIC), meshed(container("proxy", "100m"))],
    ),
    "no container has a whole-number CPU limit; give one a whole number of CPUs as both request and limit": (
        [machine(), pod("p", bind="cores", containers=[{"name": "app", "resources": {"requests": {"cpu": 4}}}])],
        [machine(), pod("p", bind="cores", containers=[{"name": "app", "resources": {"limits": {"cpu": 4}}}])],
    ),
}

GAVE_UP = "; ask for fewer, or with fewer constraints"
# These need an API server, and the named test applies them.
LIVE = {
    "; upgrade the agent and the NodeTopology CRD, or recreate the pod": (
        "test_an_old_agent_is_sent_no_change_until_it_is_upgraded"
    ),
    "; correct it, or delete it so that its writer makes it anew": "test_an_unreadable_report_is_named_as_the_cause",
}


def said(manifests):
    entry = next(iter(plan(*manifests).values()))
    return entry, " ".join([entry.get("message", ""), *entry.get("warnings", ())])


@pytest.mark.parametrize("text", REFUSALS)
def test_the_remedy_of_a_refusal_lets_the_pod_run(text):
    before, *mended = REFUSALS[text]
    entry, message = said(before)
    assert (entry["node"], text in message) == (None, True), message
    assert len(mended) >= 1 + text.partition("; ")[2].count(" or ")
    for manifests in mended:
        assert [entry for entry in plan(*manifests).values() if not entry["node"]] == []


@pytest.mark.parametrize("text", WARNINGS | LOST_CORES)
def test_the_remedy_of_a_warning_ends_it(text):
    before, *mended = (WARNINGS | LOST_CORES)[text]
    entry, message = said(before)
    assert (bool(entry["node"]), text in message) == (True, True), message
    for manifests in mended:
        entry, message = said(manifests)
        assert (bool(entry["node"]), message) == (True, "")
        assert entry["containers"]["app"]["exclusive"] is (text in LOST_CORES)


def test_the_remedies_for_a_search_that_gave_up(monkeypatch):
    monkeypatch.setattr(options, "_MOST_TRIES", 2)
    first, second = dra.ask("gpu", 2), dra.ask("gpu", 2, "true")
    claim = dra.claim(gpu={"first": first, "second": second})
    claim["spec"]["devices"]["constraints"] = [{"matchAttribute": f"{dra.GPU_DRIVER}/side"}]
    gpus = dra.resource_slice("node", [dra.device(f"gpu-{i}", {"side": i}) for i in range(2)])
    fewer, looser = copy.deepcopy(claim), dra.claim(gpu={"first": first, "second": second})
    fewer["spec"]["devices"]["requests"][0]["firstAvailable"][0]["count"] = 1
    entries = [plan(*devices(each, gpus))["p"] for each in (claim, fewer, looser)]
    assert [entry["node"] for entry in entries] == [None, "node", "node"]
    assert GAVE_UP in entries[0]["message"]


SOURCES = ["engine", "cycle", "formats/core/pod.py", "planner/admission.py"]
FACTS = (
    "the ",
    "at most",
    "all cells",
    "and ",
    "it ",
    "its ",
    "no ",
    "only ",
)  # after a semicolon, these advise nothing


def sentences(tree):
    """Each string that is no docstring and no exception's, with a NUL for each value that is filled in."""
    if isinstance(tree, ast.Raise) or (isinstance(tree, ast.Expr) and isinstance(tree.value, ast.Constant)):
        return
    if isinstance(tree, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "\0" for part in tree.values)
    elif isinstance(tree, ast.Constant) and isinstance(tree.value, str):
        yield tree.value
    else:
        for child in ast.iter_child_nodes(tree):
            yield from sentences(child)


def waiting_remedies(part):
    for rule in part.watched.values():
        yield from waiting_remedies(rule) if isinstance(rule, Part) else [f"; {rule.effect}"] * bool(rule.waits)


def test_every_remedy_in_the_source_has_a_case():
    places = [ROOT / "src" / "numafit" / each for each in SOURCES]
    files = [file for place in places for file in (place.rglob("*.py") if place.is_dir() else [place])]
    files = [file for file in files if not {"explain", "guests"} & set(file.parts[-3:])]
    texts = [re.sub(r"\{\w+\}", "\0", text) for file in files for text in sentences(ast.parse(file.read_text()))]
    remedies = {clause for text in (*texts, *waiting_remedies(POD)) for clause in text.split("; ")[1:]}
    remedies = {each for each in remedies if each[:1].isalpha() and not each.startswith(FACTS)}
    tried = [said(before)[1] for before, *_ in (REFUSALS | WARNINGS | LOST_CORES).values()] + [GAVE_UP, *LIVE]
    patterns = {each: "; " + ".+".join(map(re.escape, each.split("\0"))) for each in remedies}
    assert len(remedies) > 12
    untried = [each for each in remedies if not any(re.search(patterns[each], text) for text in tried)]
    assert not untried, f"add a case for each of {untried}"
    live_tests = "".join(file.read_text() for file in (ROOT / "tests" / "scheduler").glob("*.py"))
    assert [name for name in LIVE.values() if f"def {name}(" not in live_tests] == []
