"""A snapshot has the fields that numafit reads or warns of and nothing else, so a new field cannot leak into it."""

from typing import Any

from numafit.formats.annotations.dialects import native
from numafit.formats.annotations.placement import POLICY_MET
from numafit.formats.core.volumes import VOLUME_KEYS
from numafit.formats.fields.rules import FieldRule, Handling, Part
from numafit.formats.fields.table import FIELDS
from numafit.formats.kinds import kind_of
from numafit.kube.client import Object

_CONDITIONS = ("PodScheduled", "PodResizePending", POLICY_MET)


def reduced(document: Object) -> Object:
    kept: Object = _reduce(document, FIELDS[kind_of(document)])
    return kept


def _reduce(value: Any, rule: FieldRule, name: str = "") -> Any:
    if not isinstance(rule, Part) or name == "labels":
        return value
    if isinstance(value, list):
        return [_reduce(item, rule) for item in value if _matters(name, item)]
    if not isinstance(value, dict):
        return value  # of the wrong type, which its reader reports
    if name == "annotations":  # a misspelt one of ours counts too, since it keeps its pod Pending
        return {key: text for key, text in value.items() if key in rule.rules or key.startswith(native.PREFIX)}
    return {
        key: _reduce(item, child, key)
        for key, item in value.items()
        if item is not None and (child := rule.rules.get(key, Handling.HARMLESS)) is not Handling.HARMLESS
    }


def _matters(list_name: str, item: Any) -> bool:
    if list_name == "volumes":
        return not VOLUME_KEYS.isdisjoint(item)
    return list_name != "conditions" or item.get("type") in _CONDITIONS
