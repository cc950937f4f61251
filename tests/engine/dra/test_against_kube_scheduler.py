"""numafit, the real kube-scheduler and an exhaustive search each say which nodes can serve a pod's claims.

kube-scheduler tells its extender which nodes passed its filters. NUMAFIT_CLAIM_CASES sets how many cases there are.
"""

import json
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import combinations, product

import pytest

from tests.support import dra
from tests.support.controlplane import ControlPlane, kubernetes_from, wait_for
from tests.support.dra_cases import FEATURES, ClaimCase, Judge
from tests.support.manifests import plan

CASES = int(os.environ.get("NUMAFIT_CLAIM_CASES", 6 * len(FEATURES)))
BATCH = 256  # in one control plane
# With shares on, 1.34 crashes on other cases; see ClaimCase.
SCHEDULERS = {"shares": dra.GATES, "whole": dra.GATES.replace("Capacity=true", "Capacity=false")}

pytestmark = pytest.mark.timeout(300 + CASES)


def create(api, case):
    case.pending["spec"]["schedulerName"] = "shares" if case.has("shares") else "whole"
    for manifest in case.objects:
        api.create(manifest)
        if manifest in case.held:
            api.patch(manifest, {"status": manifest["status"]}, "status")


def ask_kube_scheduler(cases):
    feasible = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            feasible.setdefault(asked["Pod"]["metadata"]["namespace"], set(asked["NodeNames"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ControlPlane(dra.GATES, dra.ALPHA_API) as plane, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda case: create(plane.api, case), cases))
        extender = {"urlPrefix": f"http://127.0.0.1:{server.server_port}", "filterVerb": "filter"}
        schedulers = [
            plane.start_kube_scheduler(
                gates,
                percentageOfNodesToScore=100,
                podInitialBackoffSeconds=3600,
                podMaxBackoffSeconds=3600,
                extenders=[extender | {"nodeCacheCapable": True, "httpTimeout": "60s"}],
                profiles=[{"schedulerName": name, "plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
            )
            for name, gates in SCHEDULERS.items()
        ]
        for case in cases:
            wait_for(
                lambda case=case: (
                    any(each.check_running() for each in schedulers)
                    or plane.api.get(case.pending)["status"].get("conditions")
                ),
                f"a verdict on {case.name}",
                timeout=240,
            )
        server.shutdown()
    return {case.name: feasible.get(case.name, set()) for case in cases}


def ask_numafit(case):
    """The plan's `claims` on each node that takes the pod."""
    given = {}
    for name in case.nodes:
        pinned = case.pending | {"spec": case.pending["spec"] | {"nodeSelector": {"kubernetes.io/hostname": name}}}
        if (entry := plan(*case.objects, pinned)["pending"])["node"]:
            given[name] = entry.get("claims", {})
    return given


def valid_allocations(case, node):
    """Every one, with earlier alternatives first."""
    judge = Judge(case, node)
    requests = [(name, request) for name, spec in judge.claims.items() for request in spec["requests"]]
    for chosen in product(*(judge.alternatives(request).items() for _, request in requests)):
        sets = (combinations(found := judge.matching(each), each.get("count", len(found))) for _, each in chosen)
        for picks in product(*sets):
            given = {}
            for (name, _), (request, _), keys in zip(requests, chosen, picks, strict=True):
                given.setdefault(name, []).extend({"request": request, "pool": p, "device": d} for p, d in keys)
            if not any(judge.faults(given)):
                yield given


@pytest.fixture(scope="module")
def ours():
    return {case: ask_numafit(case) for case in map(ClaimCase, range(CASES))}


def test_every_allocation_is_valid(ours):
    faults = [
        (name, fault)
        for case, given in ours.items()
        for name, claims in given.items()
        for fault in Judge(case, name).faults(claims)
    ]
    assert faults == []
    assert sum(map(len, ours.values())) > CASES


def test_no_valid_allocation_is_missed_and_the_first_alternative_is_taken(ours):
    for case, given in ours.items():
        for name in case.nodes:
            first = next(valid_allocations(case, name), None)
            assert (name in given) == (first is not None), (name, case.features)
            for claim, results in (first or {}).items():
                assert {each["request"] for each in given[name][claim]} == {each["request"] for each in results}


@pytest.mark.skipif(not kubernetes_from("1.34"), reason="resource.k8s.io/v1 came with 1.34")
def test_the_same_nodes_can_serve_the_claims():
    cases, theirs = [ClaimCase(seed, comparable=True) for seed in range(CASES)], {}
    ours = {case: ask_numafit(case) for case in cases}
    for first in range(0, CASES, BATCH):
        theirs |= ask_kube_scheduler(cases[first : first + BATCH])
    differing = [(c.name, c.features, set(ours[c]), theirs[c.name]) for c in cases if ours[c].keys() != theirs[c.name]]
    faults = [
        fault for case in cases for name, given in ours[case].items() for fault in Judge(case, name).faults(given)
    ]
    serving = Counter(feature for case in cases if 0 < len(ours[case]) < len(case.nodes) for feature in case.features)
    print(f"\n{CASES - len(differing)} of {CASES} cases agree, on {sum(map(len, ours.values()))} nodes that serve")
    print(f"and {sum(len(c.nodes) - len(ours[c]) for c in cases)} that do not. Cases with both: {dict(serving)}")
    assert (differing, faults) == ([], [])
    assert set(FEATURES) - serving.keys() == {"distinct", "failing-selector"}
