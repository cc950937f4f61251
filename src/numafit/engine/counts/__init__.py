"""Reports that count use by cell without saying which pod holds what."""

from numafit.engine.counts.explain import Explanation, explain_counts
from numafit.engine.counts.fingerprint import fingerprint

__all__ = ["Explanation", "explain_counts", "fingerprint"]
