"""NodeResourceTopology, as node-feature-discovery and Koordinator publish it."""

from numafit.formats.reports.nrt.read import read_nrt
from numafit.formats.reports.nrt.write import write_nrt
from numafit.formats.reports.nrt.zones import API_VERSION, KIND

__all__ = ["API_VERSION", "KIND", "read_nrt", "write_nrt"]
