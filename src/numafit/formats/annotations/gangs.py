"""The labels and annotations that put a pod into a gang, and that keep the gang close together."""

import re
from collections.abc import Mapping

from numafit.formats.annotations.dialects import koordinator, native, volcano
from numafit.formats.annotations.dialects.wishes import choose, json_value
from numafit.formats.parsing.schema import Metadata
from numafit.model.batch import GroupApi, PodGroup
from numafit.model.errors import InputError, shown
from numafit.model.network import NetworkLimit

COSCHEDULING_GROUP = "scheduling.x-k8s.io/pod-group"

NETWORK_KEYS = frozenset((native.WITHIN, native.PREFER_WITHIN, volcano.NETWORK_MODE, volcano.HIGHEST_TIER))
_LABEL_KEY = re.compile(r"([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9][-\w.]{0,62}", re.ASCII)


def group_of(annotations: Mapping[str, str], labels: Mapping[str, str]) -> str:
    return (
        annotations.get(volcano.GROUP)
        or labels.get(COSCHEDULING_GROUP)
        or labels.get(koordinator.GROUP_LABEL)
        or labels.get(koordinator.OLD_GANG_LABEL)
        or annotations.get(koordinator.GANG, "")
    )


def read_gang(
    meta: Metadata, namespace: str, annotations: Mapping[str, str], labels: Mapping[str, str]
) -> tuple[str, PodGroup | None, tuple[NetworkLimit, ...]]:
    """The name of the pod's group, the group itself if it needs no PodGroup object, and the pod's own limits."""
    name = group_of(annotations, labels)
    limits = () if NETWORK_KEYS.isdisjoint(annotations) else _limits(annotations)
    if not name:
        name = _controllers_group(meta) if limits else ""
        return name, PodGroup(namespace, name, implied=True) if limits else None, limits
    if labels.get(koordinator.GROUP_LABEL) or labels.get(COSCHEDULING_GROUP):
        return name, None, limits
    minimum = _number(labels, koordinator.OLD_MIN_LABEL)
    if minimum is None and (minimum := _number(annotations, koordinator.GANG_MIN)) is None:
        return name, None, limits
    peers = gang_group(annotations, namespace)
    return name, PodGroup(namespace, name, GroupApi.KOORDINATOR, minimum, peers=peers, implied=True), limits


def gang_group(annotations: Mapping[str, str], namespace: str) -> tuple[str, ...]:
    """The gangs that start together, as namespace/name."""
    listed = json_value(annotations, koordinator.GANG_GROUP, list[str]) or ()
    return tuple(sorted({name if "/" in name else f"{namespace}/{name}" for name in listed}))


def _limits(annotations: Mapping[str, str]) -> tuple[NetworkLimit, ...]:
    limits = []
    for key, hard in ((native.WITHIN, True), (native.PREFER_WITHIN, False)):
        if label := annotations.get(key, "").strip():
            if not _LABEL_KEY.fullmatch(label):
                raise InputError(f"{key} is {shown(label)}; write the key of one node label, with no value")
            limits.append(NetworkLimit(hard, label=label))
    mode, tier = annotations.get(volcano.NETWORK_MODE, "").lower(), _number(annotations, volcano.HIGHEST_TIER)
    if choose(volcano.NETWORK_MODE, mode, {"hard": False, "soft": True}):
        limits.append(NetworkLimit(hard=False))
    elif mode or tier is not None:
        limits.append(NetworkLimit(tier=tier))
    return tuple(limits)


def _controllers_group(meta: Metadata) -> str:
    """Named as Volcano's controller names it, so that the pods stay one gang while it marks them one by one."""
    if owner := next((ref for ref in meta.owner_references if ref.controller), None):
        return f"podgroup-{owner.uid}" if owner.uid else f"{owner.name}-{owner.kind.lower()}"
    return f"podgroup-{meta.uid}" if meta.uid else f"{meta.name}-pod"


def _number(keys: Mapping[str, str], key: str) -> int | None:
    if not (text := keys.get(key, "").strip()):
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise InputError(f"{key} is {shown(text)}; write a whole number")
    return int(text)
