"""The label values by which controllers tell one group of pods from all others."""

from hashlib import sha1

from numafit.formats.core.pod import DEFAULT_NAMESPACE


def sha1_key(namespace: str, name: str) -> str:
    """It must be the controller's own, or the running pods of a group would repel its new ones."""
    return sha1_of(f"{namespace or DEFAULT_NAMESPACE}/{name}")


def sha1_of(text: str) -> str:
    return sha1(text.encode(errors="replace"), usedforsecurity=False).hexdigest()
