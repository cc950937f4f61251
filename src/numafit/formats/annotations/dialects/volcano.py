"""Volcano's pod annotations."""

import re
from collections.abc import Mapping

from numafit.formats.annotations.dialects.wishes import POLICIES, Wishes, choose

POLICY = "volcano.sh/numa-topology-policy"
GROUP = "scheduling.k8s.io/group-name"
TASK = "volcano.sh/task-spec"
TASK_PRIORITY = "volcano.sh/task-priority"
MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
QUEUE = "scheduling.volcano.sh/queue-name"
PREEMPTABLE = "volcano.sh/preemptable"
NETWORK_MODE = "volcano.sh/network-topology-mode"
HIGHEST_TIER = "volcano.sh/network-topology-highest-tier"
PARTITION = "volcano.sh/partition-id"

_TRUE = frozenset(("1", "t", "T", "true", "True", "TRUE"))


def is_true(value: str) -> bool:
    """As Go's ParseBool, with which Volcano takes an invalid value for false."""
    return value in _TRUE


def task_priority(annotations: Mapping[str, str]) -> int | None:
    """Volcano passes over a value that is no number."""
    text = annotations.get(TASK_PRIORITY)
    return int(text) if text and re.fullmatch(r"[+-]?[0-9]{1,10}", text) else None


def is_preemptable(annotations: Mapping[str, str], labels: Mapping[str, str]) -> bool:
    return annotations.get(PREEMPTABLE, labels.get(PREEMPTABLE, "true")) in _TRUE


def read(annotations: Mapping[str, str], _labels: Mapping[str, str], wishes: Wishes) -> bool:
    wishes.policy = wishes.policy or choose(POLICY, annotations.get(POLICY), POLICIES)
    return False
