"""`defrag` moves a running container to another cell, with its pages."""

import re
from collections import Counter

import pytest

from tests.support.live import STRICT, placement_of
from tests.support.site import container_id, cpus_of, evidence, sleeper

pytestmark = pytest.mark.e2e


def pages(site):
    """Of the first process's own memory, by cell. Those of its program file are shared with other containers."""
    lines = site.guest.kubectl("exec", "db", "--", "cat", "/proc/1/numa_maps").splitlines()
    found = Counter()
    for line in (line for line in lines if "anon=" in line and "file=" not in line):
        found.update({int(cell): int(count) for cell, count in re.findall(r"N(\d+)=(\d+)", line)})
    return dict(found)


def test_a_repinned_container_keeps_its_process_and_its_pages_follow(site):
    site.start_both()
    db = sleeper("db", 2, annotations=STRICT | {"numafit.io/move": "repin"})
    command = db["spec"]["containers"][0]["command"]
    command[-1] = (
        f"data=$(seq 400000); {command[-1].replace('sleep inf & wait', 'mkfifo /dev/never; read x </dev/never')}"
    )
    # The first three leave it a cell to itself, and the first then makes room elsewhere.
    others = [sleeper(name, cpus, annotations=STRICT) for name, cpus in (("first", 2), ("b", 4), ("c", 4))]
    for each in others:
        site.create(each)
        site.bound(each["metadata"]["name"])
    (db,) = site.run(db)
    site.born_with(db)
    (old,), (new,) = placement_of(db)["cells"], placement_of(site.pod("first"))["cells"]
    site.remove(site.pod("first"))
    site.create(sleeper("large", 4, annotations=STRICT))
    site.refused("large")
    before = pages(site)
    assert before.keys() == {old} and before[old] > 500

    result = site.guest.numafit("defrag", "--apply", "--wait", "600")
    assert (result.returncode, "Done" in result.stdout) == (0, True), result.stdout + result.stderr
    assert placement_of(site.running("large"))["cells"] == [old]
    now, after = site.pod("db"), pages(site)
    assert (container_id(now), now["status"]["containerStatuses"][0]["restartCount"]) == (container_id(db), 0)
    assert site.status_of(now) == (cpus_of(now), str(new))
    assert after == {new: before[old]}
    evidence("a repin", result.stdout, f"pages by cell: {before} before, {after} after")
