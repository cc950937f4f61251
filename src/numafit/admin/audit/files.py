"""The evidence in files, beside the cluster that they describe."""

from numafit.admin.audit.evidence import AuditEvidence
from numafit.admin.audit.rejections import Rejection, distinct, rejection_in
from numafit.cycle.cache.cluster import Cluster
from numafit.formats.kinds import kind_of
from numafit.formats.measurement import MEASUREMENT, NodeMeasurement, read_measurement
from numafit.formats.parsing.schema import Document

_NOT_IN_FILES = "the files have no measurement; audit the live cluster, with the agents running"


class FileEvidence:
    def __init__(self) -> None:
        self._rejections: list[Rejection] = []
        self._measurements: dict[str, NodeMeasurement] = {}

    def notice(self, manifest: Document) -> None:
        if kind_of(manifest) == ("numafit.io", MEASUREMENT):
            found = read_measurement(manifest)
            self._measurements[found.metadata.name] = found
        elif rejection := rejection_in(manifest):
            self._rejections.append(rejection)

    def beside(self, cluster: Cluster) -> AuditEvidence:
        unmeasured = dict.fromkeys(cluster.ledger.entries.keys() - self._measurements.keys(), _NOT_IN_FILES)
        return AuditEvidence(cluster, distinct(self._rejections), self._measurements, unmeasured)
