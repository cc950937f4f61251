"""The readers of `resource.k8s.io`, and device selectors."""

import os
import random
from collections import Counter

import pytest

from numafit.admin.snapshot_fields import reduced
from numafit.formats.dra import READERS, cel
from numafit.formats.dra.slices import read_slice
from numafit.formats.kinds import kind_of
from numafit.model.errors import InputError
from tests.support import dra
from tests.support.dra_cases import FEATURES, ClaimCase
from tests.support.manifests import plan

OWN = f"device.attributes['{dra.GPU_DRIVER}']"
MEMORY = f"device.capacity['{dra.GPU_DRIVER}'].memory"


def gpu(serial="1", **attributes):
    attributes = {
        "model": "H100",
        "uuid": serial,
        "driver": {"version": "580.8.0-rc.2+build"},
        "lanes": {"ints": [1, 2]},
        dra.CELL: 1,
        **attributes,
    }
    listed = dra.device("gpu", attributes, capacity={"memory": {"value": "1Gi"}})
    return read_slice(dra.resource_slice("node", [listed])).devices[0]


SELECTORS = {
    f"device.driver == '{dra.GPU_DRIVER}' && !device.allowMultipleAllocations": True,
    f"{OWN}.model.lowerAscii().matches('^h[0-9]+$')": True,
    f"{OWN}['model'] == 'A100'": False,
    'device.attributes["resource.kubernetes.io"].numaNode == 1': True,
    f"{MEMORY} == quantity('1024Mi')": True,
    f"{MEMORY}.sub(1).asInteger() == 1073741823 && sign(quantity('-1m')) == -1": True,
    f"{MEMORY}.isGreaterThan(quantity('1G')) && !quantity('500m').isInteger()": True,
    f"{OWN}.driver.isLessThan(semver('580.8.0')) && {OWN}.driver.isGreaterThan(semver('580.8.0-rc.1'))": True,
    f"{OWN}.driver.compareTo(semver('580.8.0-rc.10')) == -1 && {OWN}.driver == semver('580.8.0-rc.2')": True,
    "semver('v1.02', true).minor() == 2 && !isSemver('1.2')": True,
    f"{OWN}.lanes.includes(2) && {OWN}.lanes.isSorted() && sets.contains({OWN}.lanes, [1])": True,
    f"{OWN}.?absent.orValue(7) == 7 && !has({OWN}.absent)": True,
    "has(device.attributes['other.example.com'].x)": False,
    "'other.example.com' in device.attributes": False,
    f"'model' in {OWN} && size({OWN}) == 4": True,
    f"cel.bind(own, {OWN}, own.model == 'H100')": True,
    f"{OWN}.exists(name, name == 'uuid')": True,
    f"{OWN}.absent == 1": 'Key not found in map : "absent"',
    f"{OWN}.model": "its result is of type string, not bool",
    f"{MEMORY}.compareTo(semver('1.0.0')) == 0": "a quantity is needed here",
    "quantity('lots').isInteger()": "'lots' is not a quantity",
    "url('http://a').getHost() == 'a'": "undeclared reference to 'url'",
    "device.driver ==": "Syntax error",
    f"cel.bind(l, {[1] * 100}, l.all(a, l.all(b, l.all(c, l.all(d, a == d)))))": "Iteration budget exceeded",
}


@pytest.mark.parametrize(("expression", "answer"), SELECTORS.items(), ids=[each[-50:] for each in SELECTORS])
def test_a_selector(expression, answer):
    found = cel.CelSelector(expression).test(gpu())
    assert found is answer if isinstance(answer, bool) else answer in found


def test_devices_that_agree_in_what_a_selector_reads_share_one_evaluation(monkeypatch):
    evaluate, evaluated = cel._CelProgram._evaluate, []
    monkeypatch.setattr(cel._CelProgram, "_evaluate", lambda *both: evaluated.append(both) or evaluate(*both))
    devices = [gpu("1"), gpu("2"), gpu("3", model="A100"), gpu("4", model=1), gpu("5", model=True)]
    assert [cel.CelSelector(f"{OWN}.model in ['H100', 1]").test(d) for d in devices] == [True, True, False, True, False]
    assert len(evaluated) == 4
    whole = cel.CelSelector(f"cel.bind(own, {OWN}, own.uuid == '2')")
    assert [whole.test(each) for each in devices[:2]] == [False, True]


def read(manifest):
    return READERS[kind_of(manifest)](manifest)


BAD = {
    "an older version": (dra.claim(gpu=dra.ask()) | {"apiVersion": "resource.k8s.io/v1beta1"}, "resource.k8s.io/v1$"),
    "no kind of request": (
        dra.dra_object("ResourceClaim", "c", {"devices": {"requests": [{"name": "gpu"}]}}),
        r"spec.devices.requests\[0\]: write either exactly or firstAvailable",
    ),
    "a mode": (
        dra.claim(gpu=dra.ask(allocationMode="all")),
        "allocationMode: 'all' is not valid here; did you mean All",
    ),
    "a constraint on no request": (
        dra.template(gpu=dra.ask(), constraints=[{"matchAttribute": dra.ROOT, "requests": ["gpus"]}]),
        r"spec.spec.devices.constraints\[0\].requests: 'gpus' is not valid here; did you mean gpu",
    ),
    "no domain": (dra.claim(gpu=dra.ask(), constraints=[{"matchAttribute": "model"}]), "write it as DRIVER/NAME"),
    "no nodes": (dra.resource_slice("", []), "write one of nodeName, nodeSelector and allNodes"),
    "an untyped attribute": (
        dra.resource_slice("node", [{"name": "gpu", "attributes": {"model": {"value": "a"}}}]),
        r"spec.devices\[0\].attributes.model: write exactly one of",
    ),
    "a capacity": (
        dra.resource_slice("node", [dra.device("gpu", capacity={"memory": {"value": "80GB"}})]),
        r"capacity.memory.value: '80GB' is not a quantity",
    ),
    "too many devices": (dra.resource_slice("node", [dra.device(f"d{n}") for n in range(129)]), "at most 128"),
}


@pytest.mark.parametrize(("manifest", "message"), BAD.values(), ids=list(BAD))
def test_a_bad_object_is_named_with_its_field(manifest, message):
    with pytest.raises(InputError, match=message):
        read(manifest)


def test_a_snapshot_gives_the_same_plan_without_the_drivers_parameters():
    for case in map(ClaimCase, range(2 * len(FEATURES))):
        assert plan(*map(reduced, case.objects)) == plan(*case.objects)
    config = [{"opaque": {"driver": "d", "parameters": {"password": "SECRET"}}}]
    documents = dra.device_class("c", "d", config=config), dra.claim(config=config), dra.template(config=config)
    assert "SECRET" not in str(list(map(reduced, documents)))


@pytest.mark.parametrize("field", ["newer", "allocationMode"])
def test_a_stored_claim_of_a_newer_release_still_holds_its_devices(field):
    found = read(dra.claim(gpu=dra.ask(**{field: "Some"}), meta={"uid": "1"}, status=dra.allocated("node", "gpu-0")))
    assert found.spec.unsupported == f"spec.devices.requests[0].exactly.{field}"
    assert [str(each.id) for each in found.allocation.devices] == [f"{dra.GPU_DRIVER}/node/gpu-0"]


def damaged(value, rng):
    """With one part, somewhere, gone or of another type."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice((None, "", "x", -1, 0, 1.5, True, 10**30, [], {}, [None], [[]], {"x": None}, {1: 2}))
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[key] = damaged(copy[key], rng)
    if rng.random() < 0.05:
        del copy[key]
    return copy


def test_a_damaged_object_gives_a_plan_or_an_input_error():
    outcomes = Counter()
    for seed in range(int(os.environ.get("NUMAFIT_CLAIM_CASES", "200"))):
        rng, objects = random.Random(seed), list(ClaimCase(seed).objects)
        at = rng.randrange(5, len(objects))
        part = rng.choice([key for key in ("spec", "status") if objects[at].get(key)])
        objects[at] = objects[at] | {part: damaged(objects[at][part], rng)}
        try:
            outcomes[bool(plan(*objects))] += 1
        except InputError:
            outcomes["refused"] += 1
    assert min(outcomes[True], outcomes["refused"]) > 20
