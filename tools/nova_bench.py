"""NumaFitFilter against Nova's NUMATopologyFilter, through Nova's filter handler, by CPU time.

Run `python -m tools.nova_bench` from the project's root. It exits 1 if a target is missed.
"""

import logging
import random
import sys
import time

from tests.support.nova_objects import DEDICATED, OURS, STOCK, cell, devices, guest, host, passing, pool

ROUNDS = 3


def fleet(size=1000):
    """Hosts of 2 or 4 cells, each with 48 dedicated and 16 shared threads, filled to a random level."""
    rng = random.Random(0)

    def used_cell():
        pinned = range(rng.randrange(0, 49, 2))
        pages = {2048: (32768, rng.randrange(32769))}
        return cell(48, shared=16, threads=2, pinned=pinned, mib=65536, huge=pages, cpu_usage=rng.randrange(65))

    return [
        host([used_cell() for _ in range(rng.choice([2, 4]))], [pool(0, rng.randrange(9))], name=f"host-{number}")
        for number in range(size)
    ]


def scenarios():
    hosts = fleet()
    with_nic = guest([8, 8], mib=8192, pci=[devices()], mem_page_size="2MB", **DEDICATED)
    yield "1,000 hosts, 1 shared cell", hosts, guest([4]), 5
    yield "1,000 hosts, 1 dedicated cell", hosts, guest([8], **DEDICATED), 5
    yield "1,000 hosts, 1 cell, sibling threads", hosts, guest([8], cpu_thread_policy="require", **DEDICATED), 5
    yield "1,000 hosts, 2 cells, hugepages, NIC", hosts, with_nic, 5
    yield "8 cells on 8, room on 7", [host([cell()] * 7 + [cell(pinned=range(8))])], guest([4] * 8, **DEDICATED), 100


def measure(path, hosts, spec):
    """The CPU seconds of one pass, and the hosts that passed."""
    for state in hosts:
        state.allocation_candidates, state.limits = [{"mappings": {}}], {}
    start = time.process_time()
    passed = passing(hosts, spec, path)
    return time.process_time() - start, [state.host for state in passed]


def main():
    logging.disable(logging.INFO)  # the stock filter logs every pinning that it tries
    missed = False
    print(f"{'':38}{'passed':>7}{'stock ms':>10}{'ours ms':>9}{'ratio':>8}{'target':>8}")
    for name, hosts, spec, target in scenarios():
        rounds = [(measure(STOCK, hosts, spec), measure(OURS, hosts, spec)) for _ in range(ROUNDS)]
        (_, expected), (_, passed) = rounds[0]
        if passed != expected:
            sys.exit(f"{name}: the filters disagree on {sorted(set(passed) ^ set(expected))}")
        stock, ours = (min(seconds for seconds, _ in side) for side in zip(*rounds, strict=True))
        print(f"{name:38}{len(passed):7}{stock * 1000:10.1f}{ours * 1000:9.1f}{stock / ours:8.1f}{target:8}")
        missed |= stock / ours < target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
