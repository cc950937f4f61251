"""Reports that count use by cell without saying which pod holds what."""

from numafit.engine.counts.fingerprint import fingerprint

__all__ = ["fingerprint"]
