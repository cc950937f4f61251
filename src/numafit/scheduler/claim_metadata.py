"""Edits the metadata of a ResourceClaim that has opaque parameters.

The API server compares those parameters byte for byte and refuses a change, and any trip through JSON may change their
spaces or their order. Protobuf carries them as they are.
"""

from functools import cache
from typing import Any

from numafit.kube.client import PROTOBUF, Client, Object

_MAGIC = b"k8s\0"


async def edit_metadata(client: Client, path: str, metadata: Object) -> Object:
    """As a merge patch of `resourceVersion`, `annotations` and `finalizers`."""
    envelope = _envelope().FromString((await client.send("GET", path, None, PROTOBUF)).removeprefix(_MAGIC))
    stored = envelope.claim.metadata
    stored.resource_version = metadata.get("resourceVersion", stored.resource_version)
    stored.finalizers[:] = metadata.get("finalizers", list(stored.finalizers))
    for key, value in metadata.get("annotations", {}).items():
        stored.annotations.add(key=key, value=value)  # of two entries with one key, the last counts
    return await client.replace(path, _MAGIC + envelope.SerializeToString(), PROTOBUF)


@cache
def _envelope() -> Any:
    """Fields that are not declared pass through."""
    from numafit.host.protobuf import declare

    return declare(
        Entry={"key": (1, "string"), "value": (2, "string")},
        Meta={"resource_version": (6, "string"), "annotations": (12, "[]Entry"), "finalizers": (14, "[]string")},
        Claim={"metadata": (1, "Meta")},
        Envelope={"claim": (2, "Claim")},
    )["Envelope"]
