"""The filter against Nova's own, on random hosts and guests. NUMAFIT_NOVA_CASES sets how many."""

import os
import random
from collections import Counter

from numafit.engine.guests.fit import fit_guest
from numafit.nova.translate import device_requests, guest_of, host_of, pci_requests_of
from tests.support.nova_objects import (
    DEDICATED,
    STOCK,
    cell,
    claimed_cells,
    devices,
    guest,
    host,
    packing,
    passing,
    pool,
    stock_fit,
)
from tests.support.nova_random import random_guest, random_host

CASES = int(os.environ.get("NUMAFIT_NOVA_CASES", "2000"))


def predicted_cells(state, spec, mappings):
    wanted = guest_of(spec)
    outcome = fit_guest(host_of(state, wanted), wanted, device_requests(pci_requests_of(spec), state, mappings))
    return getattr(outcome, "cells", None)


def compare(state, spec):
    """Whether we pass the host, and whether the stock filter says otherwise."""
    candidates = state.allocation_candidates
    claims = [claimed_cells(state, spec, each["mappings"]) for each in candidates]
    assert [predicted_cells(state, spec, each["mappings"]) for each in candidates] == claims

    stock = bool(passing([state], spec, STOCK))
    stock_limits, state.limits, state.allocation_candidates = state.limits, {}, candidates
    ours = bool(passing([state], spec))
    assert ours == any(claims)
    assert bool(state.limits) == ours
    if ours:
        assert state.allocation_candidates == [each for each, cells in zip(candidates, claims, strict=True) if cells]
    if ours and stock:
        assert state.limits["numa_topology"].obj_to_primitive() == stock_limits["numa_topology"].obj_to_primitive()
    return ours, ours != stock


def test_agrees_with_the_stock_filter_wherever_the_claim_does():
    verdicts, differences = Counter(), 0
    for seed in range(CASES):
        rng = random.Random(seed)
        spec, features = random_guest(rng)
        state = random_host(rng, spec)
        features.add(f"candidates={len(state.allocation_candidates)}")
        features.add(f"packs={(packs := rng.random() < 0.5)}")
        with packing(packs):
            try:
                passed, differs = compare(state, spec)
            except AssertionError as error:
                error.add_note(f"seed {seed}: {sorted(features)}")
                raise
        verdicts.update((feature, passed) for feature in features)
        differences += differs
        if differs:
            print(f"seed {seed}: ours {passed}, stock {not passed}: {sorted(features)}")

    print(f"{CASES} cases, {differences} differ; verdicts: {sorted(verdicts.items())}")
    assert differences <= CASES // 100
    rare = {feature for feature, _ in verdicts if min(verdicts[feature, True], verdicts[feature, False]) < CASES // 100}
    assert not rare


def test_predicts_the_claim_where_the_stock_search_is_least_reliable():
    outcomes = Counter()
    for seed in range(CASES // 5):
        rng = random.Random(seed)
        size = rng.randint(4, 5)
        cells = [cell(rng.choice([2, 4, 6, 6]), shared=4, networks=rng.sample("abc", 1)) for _ in range(size)]
        state = host(cells, [pool(rng.randrange(size), product=product) for product in ("a", "b")])
        cpus = [rng.choice([2, 4, 6]) for _ in range(rng.randint(2, size - 1))]
        policy = rng.choice([DEDICATED, {"cpu_policy": "mixed", "cpu_dedicated_mask": "^0"}])
        pci = [devices(1, "required", "a")] * rng.randint(0, 1)
        spec = guest(cpus, pci=pci, networks=rng.sample("abc", rng.randint(0, 2)), **policy)
        if rng.random() < 0.3:  # a moving guest's cells are named after its old host's
            for each, id_ in zip(spec.numa_topology.cells, rng.sample(range(size), len(cpus)), strict=True):
                each.id = id_
        with packing(rng.random() < 0.5):
            claimed = claimed_cells(state, spec)
            assert predicted_cells(state, spec, {}) == claimed, f"seed {seed}"
            outcomes["claimed" if claimed else "botched" if stock_fit(state, spec) else "refused"] += 1
    print(outcomes)
    assert min(outcomes[each] for each in ("claimed", "botched", "refused")) >= CASES // 400
