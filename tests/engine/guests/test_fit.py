"""Large hosts, where Nova's own search is too slow to be the reference. tests/nova compares with it on small ones."""

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.engine.guests.affinity import Affinities
from numafit.engine.guests.claim import TOO_LONG
from numafit.engine.guests.fit import fit_guest
from numafit.engine.guests.values import (
    CpuPolicy,
    DeviceAffinity,
    DeviceRequest,
    Guest,
    GuestCell,
    Host,
    HostCell,
    Pool,
)
from numafit.model.cpuset import ids_of, mask_of
from numafit.model.refusal import Reason, Refusal


def host(free=(4,) * 16, pools=(), networks=()):
    """Cells 2n and 2n+1 share a socket. Each cell in `networks` is the only one on the physnet named after it."""
    cells = []
    for id_, count in enumerate(free):
        cpus = (1 << count) - 1 << 8 * id_
        cores = tuple(1 << cpu for cpu in ids_of(cpus))
        physnets = frozenset([str(id_)] if id_ in networks else [])
        cells.append(HostCell(id_, 4096, dedicated=cpus, cores=cores, socket=id_ // 2, physnets=physnets))
    return Host(tuple(cells), tuple(pools))


def guest(cpus=(4,) * 8, networks=()):
    cells = tuple(GuestCell(1024, dedicated=count, cpu_policy=CpuPolicy.DEDICATED) for count in cpus)
    return Guest(cells, tuple(range(len(cpus))), frozenset(map(str, networks)))


def wants(count, pools=range(16), affinity=DeviceAffinity.REQUIRED):
    return DeviceRequest(count, tuple(pools), affinity=affinity)


ONE_EACH = [Pool(id_, 1) for id_ in range(16)]
FIRST, LAST = tuple(range(8)), tuple(range(8, 16))
UNMET = Reason.CELL_RESOURCE

CASES = {
    "seven cells have room": (host([0] * 9 + [4] * 7), guest(), [], Reason.TOO_MANY_CELLS),  # LP#1978372
    "eight cells have room": (host([0] * 8 + [4] * 8), guest(), [], LAST),
    "two large guest cells, one large host cell": (
        host([6] + [4] * 15),
        guest([4] * 6 + [6, 6]),
        [],
        Reason.TOO_MANY_CELLS,
    ),
    "unequal cells in the order tried": (host([6] + [4] * 15), guest([6] + [4] * 7), [], FIRST),
    "eight devices, one a cell": (host(pools=ONE_EACH), guest(), [wants(8)], FIRST),
    "nine devices, one a cell": (host(pools=ONE_EACH), guest(), [wants(9)], UNMET),
    "nine ports, one a cell": (host(pools=ONE_EACH), guest(), [wants(1)] * 9, UNMET),
    "two kinds that need nine cells": (host(pools=ONE_EACH), guest(), [wants(5, FIRST), wants(4, LAST)], UNMET),
    "devices on the cells tried last": (host(pools=ONE_EACH), guest(), [wants(8, LAST)], LAST),
    "a cell on every socket": (
        host(pools=ONE_EACH),
        guest(),
        [wants(16, affinity=DeviceAffinity.SOCKET)],
        tuple(range(0, 16, 2)),
    ),
    "networks on the cells tried last": (host(networks=LAST), guest(networks=LAST), [], LAST),
    "nine networks": (host(networks=range(7, 16)), guest(networks=range(7, 16)), [], UNMET),
    "devices and networks need nine cells": (
        host(pools=ONE_EACH, networks=LAST[4:]),
        guest(networks=LAST[4:]),
        [wants(5, range(12))],
        UNMET,
    ),
    "sixty-four cells": (
        host([4] * 64, networks=range(56, 64)),
        guest(networks=range(56, 64)),
        [],
        tuple(range(56, 64)),
    ),
}


@pytest.mark.parametrize(("machine", "wanted", "requests", "expected"), CASES.values(), ids=list(CASES))
def test_large_hosts(machine, wanted, requests, expected):
    outcome = fit_guest(machine, wanted, requests)
    assert (outcome.reason if isinstance(outcome, Refusal) else outcome.cells) == expected


def test_unequal_cells_are_refused_where_the_claim_cannot_be_followed():
    machine = host([4] * 15 + [6], networks=LAST)
    assert fit_guest(machine, guest([4] * 7 + [6], networks=LAST)) == TOO_LONG


CELL_IDS = st.integers(0, 5)
POOL_IDS = st.frozensets(st.integers(0, 5))
POOLS = st.tuples(*(st.builds(Pool, st.none() | CELL_IDS, st.integers(1, 3), st.just(str(i))) for i in range(6)))
REQUESTS = st.builds(
    DeviceRequest,
    count=st.integers(1, 3),
    matching=POOL_IDS.map(lambda absent: tuple(sorted(set(range(6)) - absent))),
    withheld=st.frozensets(st.integers(0, 5), max_size=1),
    affinity=st.sampled_from(DeviceAffinity),
    providers=st.just(()) | st.lists(st.sampled_from("012345"), max_size=3).map(tuple),
)


@given(
    POOLS, st.lists(REQUESTS, max_size=3), st.sets(CELL_IDS, max_size=2), st.permutations(range(6)), st.integers(1, 4)
)
def test_pruning_never_skips_a_set_that_works(pools, requests, networks, order, size):
    affinities = Affinities(host([4] * 6, pools, networks), guest(networks=networks), requests)
    working = (cells for cells in combinations(order, size) if affinities.devices_on(mask_of(cells)) is not None)
    assert affinities.first_set(order, size) == next(working, ())
