"""Random clusters with one pending pod that has claims, and a judge of allocations that shares no code with numafit."""

import random
from collections import Counter

from tests.support import dra
from tests.support.manifests import node, pod

FEATURES = (
    "selectors",
    "all",
    "first-available",
    "match",
    "distinct",
    "several-claims",
    "allocated",
    "network",
    "admin",
    "partitions",
    "shares",
    "taints",
    "binding-conditions",
    "extended",
    "generations",
    "failing-selector",
)
# Each with what it means for a device's plain attributes and its memory in Gi. D stands for the driver.
SELECTORS = {
    "device.attributes['D'].model == 'a'": lambda d: d["model"] == "a",
    "device.attributes['D'].model.startsWith('b') || device.attributes['D'].fast": lambda d: (
        d["model"] == "b" or d["fast"]
    ),
    "device.attributes['D'].?rank.orValue(0) >= 1": lambda d: d.get("rank", 0) >= 1,
    "has(device.attributes['D'].rank) && device.attributes['D'].rank != 2": lambda d: d.get("rank", 2) != 2,
    "cel.bind(own, device.attributes['D'], own.fast && own.model in ['a', 'b'])": lambda d: d["fast"],
    "device.capacity['D'].memory.compareTo(quantity('8192Mi')) >= 0": lambda d: d["memory"] >= 8,
    "device.capacity['D'].memory.add(quantity('1Gi')).isLessThan(quantity('9Gi'))": lambda d: d["memory"] < 8,
    "device.attributes['D'].firmware.isGreaterThan(semver('1.10.0-rc.1'))": lambda d: d["firmware"] == "1.10.0",
    "device.attributes['D'].firmware.minor() == 9": lambda d: d["firmware"] == "1.9.0",
    "!('other.example.com' in device.attributes) && !has(device.attributes['other.example.com'].x)": lambda d: True,
}
FAILING = "device.attributes['D'].missing == 1"
_RULES = {"match": "matchAttribute", "distinct": "distinctAttribute"}


class ClaimCase:
    """Its names all begin with its own, so that many cases can share a cluster."""

    def __init__(self, seed, *, comparable=False):
        self.rng = rng = random.Random(seed)
        self.name, self.driver = f"c{seed}", f"c{seed}.example.com"
        self.features = {FEATURES[seed % len(FEATURES)], *(each for each in FEATURES[:-1] if rng.random() < 0.14)}
        if "failing-selector" in self.features:  # whether kube-scheduler gets as far as the failure depends on the rest
            self.features = {"failing-selector"}
        if comparable:
            self._avoid_faults_of_1_34()
        self.singly = comparable and self.has("shares")
        self.nodes = [f"{self.name}-{letter}" for letter in "abcd"]
        self.resource = f"{self.driver}/device"
        self.zone = {name: rng.choice("xy") for name in self.nodes}
        self.offered = {name: rng.choice((0, 0, 0, 1)) * self.has("extended") for name in self.nodes}
        self.slices = [each for name in self.nodes for each in self._local(name)] + self._attached()
        self.held = list(self._held())
        self.claims = [self._claim(f"claim-{n}") for n in range(1 + self.has("several-claims"))]
        if self.has("extended") and rng.random() < 0.6:
            self.claims = []
        if comparable and self.claims:  # 1.34 refuses a pod's own claims beside a device plugin's extended resource
            self.offered = dict.fromkeys(self.nodes, 0)
        self.extended = rng.randint(1, 3) * self.has("extended")
        self.sharing = rng.sample(self.held, 1) if self.held and self.has("allocated") else []
        names = [each["metadata"]["name"] for each in (*self.claims, *self.sharing)]
        more = {self.resource: self.extended} if self.extended else {}
        references = dra.naming(*names) if names else []
        self.pending = pod("pending", more=more, nodeSelector={"case": self.name}, resourceClaims=references)
        self.pending["metadata"]["namespace"] = self.name

    def has(self, feature):
        return feature in self.features

    def _avoid_faults_of_1_34(self):
        """Its alpha code is wrong in three ways, which later releases correct.

        distinctAttribute compares pointers. A device that a taint or a constraint rejects keeps its counters. And with
        shares on, a request's nth device is checked against the capacity of its slice's nth, which may not exist.
        """
        self.features.discard("distinct")
        if self.has("shares"):
            self.features -= {"all", "extended", "partitions"}
        if self.has("partitions"):
            self.features -= {"taints", "match"}

    @property
    def objects(self):
        labels = {"resource.kubernetes.io/admin-access": "true"}
        yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}}
        for name in self.nodes:
            offered = {self.resource: self.offered[name]} if self.offered[name] else {}
            manifest = node(name, labels={"case": self.name, self.name: self.zone[name]}, **offered)
            yield manifest | {"status": manifest["status"] | {"capacity": manifest["status"]["allocatable"]}}
        yield dra.device_class(self.name, self.driver, extendedResourceName=self.resource)
        yield from (*self.slices, *self.held, *self.claims, self.pending)

    def _device(self, name):
        rng = self.rng
        attributes = {"model": rng.choice("aab"), "fast": rng.random() < 0.6}
        attributes["firmware"] = {"version": rng.choice(("1.9.0", "1.10.0"))}
        if rng.random() < 0.85:
            attributes[rng.choice(("rank", f"{self.driver}/rank"))] = rng.randint(0, 2)
        fields = {"capacity": {"memory": {"value": f"{rng.choice((4, 8, 8, 16))}Gi"}}}
        if self.has("shares") and rng.random() < 0.6:
            policies = (
                None,
                {"default": "2Gi", "validValues": ["1Gi", "2Gi", "4Gi"]},
                {"default": "1Gi", "validRange": {"min": "1Gi", "step": "1Gi", "max": "3Gi"}},
                {"default": "2Gi", "validRange": {"min": "2Gi", "step": "2Gi"}},
            )
            fields["capacity"]["memory"] |= {"requestPolicy": policy} if (policy := rng.choice(policies)) else {}
            fields["allowMultipleAllocations"] = True
        elif self.has("partitions") and rng.random() < 0.8:
            counters = {"slots": {"value": str(rng.choice((1, 1, 2, 4)))}}
            fields["consumesCounters"] = [{"counterSet": rng.choice(("left", "right")), "counters": counters}]
        if self.has("taints") and rng.random() < 0.45:
            effect = rng.choice(("NoSchedule", "NoExecute"))
            fields["taints"] = [{"key": rng.choice(("hot", "old")), "value": rng.choice("12"), "effect": effect}]
        if self.has("binding-conditions") and rng.random() < 0.5:
            fields |= {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"], "bindsToNode": True}
        return dra.device(name, attributes, **fields)

    def _slices(self, node_name, count, pool, name, **spec):
        if self.has("partitions"):
            spec["sharedCounters"] = [
                {"name": each, "counters": {"slots": {"value": "4"}}} for each in ("left", "right")
            ]
        devices = [self._device(f"d{n}") for n in range(count)]
        parts = [[each] for each in devices] if self.singly else [devices]
        return [
            dra.resource_slice(node_name, own, self.driver, name=f"{name}-{n}", pool=pool, slices=len(parts), **spec)
            for n, own in enumerate(parts)
        ]

    def _local(self, name):
        if self.rng.random() < 0.9:
            yield from self._slices(name, self.rng.randint(1, 5), name, name, generation=2)
            if self.has("generations") and self.rng.random() < 0.7:
                yield from self._slices(name, 6, name, f"{name}-old", generation=1)

    def _attached(self):
        if not self.has("network"):
            return []
        rng, name = self.rng, f"{self.name}-net"

        def in_zone():
            term = {"matchExpressions": [{"key": self.name, "operator": "In", "values": [rng.choice("xy")]}]}
            return {"nodeSelector": {"nodeSelectorTerms": [term]}}

        # To 1.34, a pool is incomplete on a node that reaches only some of its slices, which stops every case's All.
        reach = rng.choice(
            (in_zone(), {"allNodes": True}, in_zone() if self.singly else {"perDeviceNodeSelection": True})
        )
        manifests = self._slices("", rng.randint(1, 3), name, name, generation=2, **reach)
        for each in (d for m in manifests for d in m["spec"]["devices"] if "perDeviceNodeSelection" in reach):
            each |= rng.choice((in_zone(), {"nodeName": rng.choice(self.nodes)}, {"allNodes": True}))
        return manifests

    def _held(self):
        """Other claims, which keep within every limit."""
        for number, spec in enumerate(each["spec"] for each in self.slices if each["spec"]["pool"]["generation"] == 2):
            results, slots = [], Counter()
            for each in (each for each in spec["devices"] if self.rng.random() < 0.3):
                result = {"request": "r", "driver": self.driver, "pool": spec["pool"]["name"], "device": each["name"]}
                if self.has("admin") and self.rng.random() < 0.4:
                    result["adminAccess"] = True
                if each.get("allowMultipleAllocations"):
                    share_id = f"00000000-0000-4000-8000-{self.rng.randrange(16**12):012x}"
                    result |= {"shareID": share_id, "consumedCapacity": {"memory": f"{self.rng.randint(1, 4)}Gi"}}
                if max((slots + _slots(each)).values(), default=0) <= 4:
                    slots += _slots(each)
                    results.append(result)
            if results:
                allocation = {"devices": {"results": results}}
                if "nodeName" in spec:
                    allocation["nodeSelector"] = dra.allocated(spec["nodeName"])["allocation"]["nodeSelector"]
                elif "nodeSelector" in spec:
                    allocation["nodeSelector"] = spec["nodeSelector"]
                meta, status = {"namespace": self.name}, {"allocation": allocation}
                yield dra.claim(f"held-{number}", meta=meta, status=status, r=dra.ask(self.name))

    def _ask(self, *, every=False, admin=False):
        rng, fields = self.rng, {}
        count = "All" if every else 1 if self.singly else rng.choice((1, 1, 1, 2, 2, 3))
        selectors = rng.sample(list(SELECTORS), self.has("selectors") + (rng.random() < 0.25))
        selectors += [FAILING] * self.has("failing-selector")
        if self.has("shares") and rng.random() < 0.8:
            fields["capacity"] = {"requests": {"memory": f"{rng.choice((512, 1024, 2560, 4096, 6144))}Mi"}}
        if self.has("taints") and rng.random() < 0.7:
            choices = (
                {"key": "hot", "operator": "Exists"},
                {"key": "old", "operator": "Equal", "value": "1"},
                {"operator": "Exists", "effect": "NoSchedule"},
            )
            fields["tolerations"] = rng.sample(choices, rng.randint(1, 2))
        fields |= {"adminAccess": True} if admin else {}
        return dra.ask(self.name, count, *(each.replace("'D'", f"'{self.driver}'") for each in selectors), **fields)

    def _claim(self, name):
        rng, requests, plain = self.rng, {}, []
        for request in ("one", "two")[: 1 if self.has("failing-selector") else rng.choice((1, 1, 2))]:
            every = self.has("all") and rng.random() < 0.7
            if self.has("first-available") and rng.random() < 0.8:
                requests[request] = {"x": self._ask(every=every), "y": self._ask()}
                plain += [f"{request}/y"] if every or rng.random() < 0.3 else [request]
            else:
                requests[request] = self._ask(every=every, admin=self.has("admin") and rng.random() < 0.6)
                plain += [request] * (not every)  # kube-scheduler fails the whole pod if All breaks a constraint
        constraints = [
            {key: f"{self.driver}/{rng.choice(('rank', 'model', 'firmware'))}", "requests": plain}
            for feature, key in _RULES.items()
            if self.has(feature) and plain
        ]
        return dra.claim(name, meta={"namespace": self.name}, constraints=constraints, **requests)


def _slots(device):
    return Counter({e["counterSet"]: int(e["counters"]["slots"]["value"]) for e in device.get("consumesCounters", ())})


def _mib(text):
    return int(text[:-2]) * {"Mi": 1, "Gi": 1024}[text[-2:]]


def _plain(device):
    values = {name.rpartition("/")[2]: next(iter(each.values())) for name, each in device["attributes"].items()}
    return values | {"memory": _mib(device["capacity"]["memory"]["value"]) // 1024}


def _share(device, wanted):
    """MiB, or None if the device's policy or size forbids it."""
    capacity = device["capacity"]["memory"]
    total, policy = _mib(capacity["value"]), capacity.get("requestPolicy", {})
    if "capacity" not in wanted:
        return _mib(policy.get("default", capacity["value"]))
    asked = _mib(wanted["capacity"]["requests"]["memory"])
    sizes = [_mib(each) for each in policy.get("validValues", ())] or [asked]
    if span := policy.get("validRange"):
        sizes = range(_mib(span["min"]), _mib(span.get("max", capacity["value"])) + 1, _mib(span["step"]))
    return next((size for size in sizes if asked <= size <= total), None)


def _tolerated(taint, wanted):
    return any(
        each.get("key", taint["key"]) == taint["key"]
        and each.get("effect", taint["effect"]) == taint["effect"]
        and (each["operator"] == "Exists" or each["value"] == taint["value"])
        for each in wanted.get("tolerations", ())
    )


class Judge:
    """Kubernetes' rules for one node of a case, from the manifests alone."""

    def __init__(self, case, node_name):
        self.case, self.node = case, node_name
        specs = [each["spec"] for each in case.slices if each["spec"]["pool"]["generation"] == 2]
        self.every = {(spec["pool"]["name"], each["name"]): each for spec in specs for each in spec["devices"]}
        self.devices = {
            (spec["pool"]["name"], each["name"]): each
            for spec in specs
            for each in spec["devices"]
            if self.reaches(spec | each)
        }
        results = (each for claim in case.held for each in claim["status"]["allocation"]["devices"]["results"])
        self.held = [each for each in results if not each.get("adminAccess")]
        self.claims = {each["metadata"]["name"]: each["spec"]["devices"] for each in case.claims}
        if case.extended and not case.offered[node_name]:
            wanted = dra.ask(case.name, case.extended)
            self.claims[case.resource] = dra.claim_spec(**{"container-0-request-0": wanted})["devices"]

    def reaches(self, owner):
        for term in owner.get("nodeSelector", {}).get("nodeSelectorTerms", ()):
            own = self.node if "matchFields" in term else self.case.zone[self.node]
            return own in next(iter(term.values()))[0]["values"]
        return owner.get("nodeName", self.node) == self.node

    def alternatives(self, request):
        entries = request.get("firstAvailable", ())
        return {f"{request['name']}/{each['name']}": each for each in entries} or {request["name"]: request["exactly"]}

    def matching(self, wanted):
        expressions = [
            each["cel"]["expression"].replace(f"'{self.case.driver}'", "'D'") for each in wanted["selectors"]
        ]
        return [
            key
            for key, device in self.devices.items()
            if all(each != FAILING and SELECTORS[each](_plain(device)) for each in expressions)
            and (share := _share(device, wanted)) is not None
            and (wanted.get("allocationMode") != "All" or self._room(key) >= share)
        ]

    def _room(self, key):
        used = (each for each in self.held if (each["pool"], each["device"]) == key and "shareID" in each)
        total = _mib(self.every[key]["capacity"]["memory"]["value"])
        return total - sum(_mib(each["consumedCapacity"]["memory"]) for each in used)

    def faults(self, given):
        """`given` is a plan's `claims`."""
        case, picks = self.case, []
        if 0 < case.offered[self.node] < case.extended:
            yield "the device plugin has too few"
        if not all(self.reaches(each["status"]["allocation"]) for each in case.sharing):
            yield "an allocated claim is out of reach"
        for name, spec in self.claims.items():
            own = []
            for request in spec["requests"]:
                ways = self.alternatives(request)
                results = [each for each in given.get(name, ()) if each["request"] in ways]
                if len({each["request"] for each in results}) != 1:
                    yield f"{request['name']} is not served by one alternative"
                    return
                wanted, keys = ways[results[0]["request"]], [(each["pool"], each["device"]) for each in results]
                matching = self.matching(wanted)
                if not set(keys) <= set(matching) or not len(keys) == len(set(keys)) == wanted.get(
                    "count", len(matching)
                ):
                    yield f"{request['name']} has the wrong devices"
                    return
                own += [(name, results[0]["request"], wanted, key) for key in keys]
                for each, key in zip(results, keys, strict=True):
                    if "consumedCapacity" in each and _mib(each["consumedCapacity"]["memory"]) != _share(
                        self.every[key], wanted
                    ):
                        yield f"{key} is charged the wrong share"
            yield from self._broken_constraints(spec, own)
            picks += own
        yield from self._overuse(picks)

    def _broken_constraints(self, spec, picks):
        for rule in spec["constraints"]:
            name = (rule.get("matchAttribute") or rule["distinctAttribute"]).rpartition("/")[2]
            covered = (key for _, request, _, key in picks if {request, request.split("/")[0]} & set(rule["requests"]))
            values = [_plain(self.devices[key]).get(name) for key in covered]
            if None in values or len(set(values)) != (min(1, len(values)) if "matchAttribute" in rule else len(values)):
                yield f"{rule} is broken"

    def _overuse(self, picks):
        held = [(each["pool"], each["device"]) for each in self.held]
        owners, shares = {key: {None} for key in held}, Counter()
        for claim, _, wanted, key in picks:
            device = self.devices[key]
            if not all(_tolerated(taint, wanted) for taint in device.get("taints", ())):
                yield f"{key} is tainted"
            if device.get("allowMultipleAllocations"):
                shares[key] += _share(device, wanted)
            elif claim in owners.get(key, ()) if wanted.get("adminAccess") else key in owners:
                yield f"{key} has two owners"
            owners.setdefault(key, set()).add(claim)
        yield from (f"{key} is oversubscribed" for key, amount in shares.items() if amount > self._room(key))
        slots = Counter()
        for key in (*held, *(key for *_, key in picks)):
            slots.update({(key[0], name): count for name, count in _slots(self.every[key]).items()})
        yield from (f"{key} is overdrawn" for key, count in slots.items() if count > 4)
