"""Reports each device that two claims hold, as happens when two schedulers allocate from one pool."""

import logging

from numafit.cycle.cache.cluster import Cluster
from numafit.scheduler.reporter import Reporter

log = logging.getLogger(__name__)


class DoubleOwners:
    def __init__(self, cluster: Cluster, reporter: Reporter) -> None:
        self._cluster, self._reporter = cluster, reporter
        self._suspected: set[str] = set()
        self._reported: set[str] = set()

    def report(self) -> None:
        """Only what the last look found too, since a listing may show a device's new owner before it drops the old."""
        books = self._cluster.ledger.devices
        found = {f"the device {id_} is allocated to {' and '.join(keys)}": keys for id_, keys in books.double_owners()}
        for text in sorted(found.keys() & self._suspected - self._reported):
            log.warning("a device has two owners", extra={"cause": text})
            users = (self._cluster.pods.get(each.uid) for key in found[text] for each in books.claims[key].consumers)
            for pod in filter(None, users):
                self._reporter.allocated_twice(
                    pod, f"{text}; delete one of their pods, and give the pool one scheduler"
                )
        self._reported, self._suspected = found.keys() & self._suspected, set(found)
