"""numafit and the real kube-scheduler judge every node of many random cases.

kube-scheduler tells its extender which nodes passed its own filters, and logs each plugin's scores. The extender
passes on only the nodes of the pod's own case, so that many cases run at once. NUMAFIT_CASES sets how many.
"""

import json
import os
import re
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

import numafit
from numafit.engine.constraints import ConstraintIndex
from numafit.formats.core.node import read_node
from numafit.formats.core.pod import read_pod
from numafit.formats.core.storage import RESOURCES, read_namespace
from tests.support.constraint_cases import RULES, RUNTIME_CLASS, Case
from tests.support.controlplane import ControlPlane, kubernetes_from, wait_for

BATCH = 8 * len(RULES)  # in one control plane, where every pod meets every node
CASES = int(os.environ.get("NUMAFIT_CASES", BATCH))
WEIGHTS = {"NodeAffinity": 2, "InterPodAffinity": 2, "TaintToleration": 3, "PodTopologySpread": 2, "ImageLocality": 1}
SCORE_LINE = re.compile(r'"Plugin scored node for pod".* pod="(\w+)/pending" plugin="(\w+)" node="(\S+)" score=(\d+)')
RANKED_LINE = re.compile(r'final score for pod" pod="(\w+)/pending"')
MATCH_LINE = re.compile(r'"Found matching PV for PVC for pod".* PV="(\S+)" PVC="\w+/(\S+)" node="(\S+)" pod="(\w+)/')

# numafit follows 1.34. An older kube-scheduler may overlook sidecars' ports, resizes and attached volumes.
LAXER = set() if kubernetes_from("1.34") else {"host ports", "resized pods", "volume limits"}
DROPPED = set() if kubernetes_from("1.34") else {"pod level resources"}  # by the API server

pytestmark = pytest.mark.timeout(300 + CASES)


def case_of(name):
    return name.partition("-")[0].partition(".")[0]


def create(api, case):
    for manifest in case.objects:
        if manifest in case.owned:
            uid = api.get(case.pending)["metadata"]["uid"]
            owner = {"apiVersion": "v1", "kind": "Pod", "name": "pending", "uid": uid, "controller": True}
            manifest["metadata"]["ownerReferences"] = [owner]
        api.create(manifest)
    for manifest, status in case.statuses:
        api.patch(manifest, {"status": status}, "status")
    for manifest in case.deleted:
        api.delete(manifest, grace=3600)


def stored_objects(api, cases):
    """By case, as the API server returns them."""
    by_case = defaultdict(list)
    for api_version, kind in sorted({(each["apiVersion"], each["kind"]) for case in cases for each in case.objects}):
        for item in api.list(api_version, kind):
            by_case[case_of(item["metadata"].get("namespace") or item["metadata"]["name"])].append(item)
    return {case.name: by_case[case.name] for case in cases}


@contextmanager
def extender(feasible):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            case = asked["Pod"]["metadata"]["namespace"]
            own = [name for name in asked["NodeNames"] if case_of(name) == case]
            feasible.setdefault(case, set(own))  # a later attempt follows changes that the first one made
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"NodeNames": own}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield {"urlPrefix": f"http://127.0.0.1:{server.server_port}", "filterVerb": "filter"}
        finally:
            server.shutdown()


def ask_kube_scheduler(plane, cases):
    """The feasible nodes by case, the scores by case, plugin and node, and the volumes by case, node and claim."""
    feasible, scores = {}, defaultdict(lambda: defaultdict(dict))
    with extender(feasible) as address:
        scheduler = plane.start_kube_scheduler(
            "--vmodule=schedule_one=10,binder=5",
            percentageOfNodesToScore=100,
            podInitialBackoffSeconds=3600,
            podMaxBackoffSeconds=3600,
            extenders=[address | {"nodeCacheCapable": True, "httpTimeout": "60s"}],
            profiles=[{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
        )
        for case in cases:

            def judged(case=case):
                scheduler.check_running()
                return case.name in feasible or plane.api.get(case.pending)["status"].get("conditions")

            wait_for(judged, f"a verdict on {case.name}", timeout=240)
        ranked = {case for case, nodes in list(feasible.items()) if len(nodes) > 1}
        wait_for(lambda: ranked <= set(RANKED_LINE.findall(scheduler.log)), "the last scores")
        scheduler.stop()
    for case, plugin, node, score in SCORE_LINE.findall(scheduler.log):
        scores[case][plugin].setdefault(node, int(score))
    volumes = defaultdict(dict)
    for volume, claim, node, case in MATCH_LINE.findall(scheduler.log):
        volumes[case, node].setdefault(claim, volume)
    return {case.name: feasible.get(case.name, set()) for case in cases}, scores, volumes


def run_batch(seeds):
    cases = [Case(seed) for seed in seeds]
    with ControlPlane() as plane:
        plane.api.create(RUNTIME_CLASS)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda case: create(plane.api, case), cases))
        objects = stored_objects(plane.api, cases)
        listed = {kind: plane.api.get(path)["kind"] for (_, kind), path in RESOURCES.items()}
        feasible, scores, volumes = ask_kube_scheduler(plane, cases)
    return SimpleNamespace(
        cases=cases, objects=objects, listed=listed, feasible=feasible, scores=scores, volumes=volumes
    )


@pytest.fixture(scope="module")
def batches():
    return [run_batch(range(first, min(first + BATCH, CASES))) for first in range(0, CASES, BATCH)]


def plan_on(objects, node):
    """The other nodes stay, with their labels and pods, but have no room for one more."""
    planner = numafit.Planner()
    for manifest in objects:
        if manifest["kind"] == "Node" and manifest["metadata"]["name"] != node:
            manifest = manifest | {"status": {"allocatable": manifest["status"]["allocatable"] | {"pods": "0"}}}
        planner.apply(manifest)
    (decision,) = planner.schedule().to_dict()["pods"]
    assert decision["node"] in (node, None)
    return decision


def names_of(case):
    return [node["metadata"]["name"] for node in case.nodes]


def judged_cases(batches):
    """Each case with its stored objects and the nodes that kube-scheduler found feasible."""
    return [(case, batch.objects[case.name], batch.feasible[case.name]) for batch in batches for case in batch.cases]


def test_a_node_is_feasible_exactly_when_kube_scheduler_finds_it_so(batches):
    disagreements, nodes, feasible = {}, 0, 0
    for case, objects, theirs in judged_cases(batches):
        ours = {node for node in names_of(case) if plan_on(objects, node)["node"]}
        if ours - theirs if LAXER & set(case.rules) else ours != theirs:
            disagreements[case.name] = case.rules, f"only ours: {ours - theirs}", f"only theirs: {theirs - ours}"
        nodes, feasible = nodes + len(case.nodes), feasible + len(theirs)
    print(f"\n{CASES} cases, {nodes} nodes, {feasible} feasible; {len(disagreements)} cases disagree")
    assert disagreements == {}


def test_each_claim_gets_the_volume_that_kube_scheduler_picks_on_that_node(batches):
    ours, theirs = {}, {}
    for batch in batches:
        for case, objects, feasible in judged_cases([batch]):
            for node in feasible if any(each["kind"] == "PersistentVolume" for each in objects) else ():
                if (decision := plan_on(objects, node))["node"]:
                    ours[node], theirs[node] = decision.get("volumes", {}), batch.volumes[case.name, node]
    print(f"\nvolumes compared: {(compared := sum(map(len, theirs.values())))}")
    assert ours == theirs
    assert compared >= CASES // 10


def test_the_api_server_lists_each_kind_at_our_path(batches):
    assert batches[0].listed == {kind: f"{kind}List" for _, kind in RESOURCES}


def test_every_rule_both_accepts_and_refuses_nodes(batches):
    verdicts = {rule: Counter() for rule in RULES if rule not in {"preferences", *DROPPED}}
    for case, _, feasible in judged_cases(batches):
        if len(case.rules) == 1 and case.rules[0] in verdicts:
            verdicts[case.rules[0]].update(node in feasible for node in names_of(case))
    print("", *(f"{rule}: {seen[True]} accepted, {seen[False]} refused" for rule, seen in verdicts.items()), sep="\n")
    assert [rule for rule, seen in verdicts.items() if min(seen[True], seen[False]) < 0.1 * seen.total()] == []


def rankings(batch):
    """Our scores and kube-scheduler's, by case and plugin, where the plugin tells feasible nodes apart."""
    by_kind = defaultdict(list)
    for manifest in (manifest for objects in batch.objects.values() for manifest in objects):
        by_kind[manifest["kind"]].append(manifest)
    nodes, pods = [read_node(node) for node in by_kind["Node"]], [read_pod(pod) for pod in by_kind["Pod"]]
    placed = [(pod, pod.node) for pod in pods if pod.node and not pod.ended]
    index = ConstraintIndex(lambda: placed)
    index.set_nodes(nodes)
    for namespace in by_kind["Namespace"]:
        index.set_object(read_namespace(namespace), present=True)
    for pod, node in placed:
        index.count(pod, node, 1)

    ours, theirs = {}, {}
    for pod in (pod for pod in pods if not pod.node and len(batch.feasible[pod.namespace]) > 1):
        feasible = np.array([node.name in batch.feasible[pod.namespace] for node in nodes])
        for name, scores in index.preferences(pod, feasible).items():
            ours[pod.namespace, name] = {nodes[i].name: scores[i] for i in np.flatnonzero(feasible)}
        for plugin, weight in WEIGHTS.items():
            if len(set((scores := batch.scores[pod.namespace][plugin]).values())) > 1:
                name = plugin.lower().removeprefix("inter")
                theirs[pod.namespace, name] = {node: score / weight for node, score in scores.items()}
    return ours, theirs


def test_preferences_equal_kube_schedulers_scores(batches):
    ours, theirs = {}, {}
    for our_batch, their_batch in map(rankings, batches):
        ours |= our_batch
        theirs |= their_batch
    compared = Counter(name for _, name in theirs)
    print(f"\nrankings compared: {dict(compared)}")
    assert ours == theirs
    assert len(compared) == len(WEIGHTS)
