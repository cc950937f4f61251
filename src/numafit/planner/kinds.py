"""Tells the manifests that play no part in a plan from those that were meant to and are misspelt."""

import difflib
from collections.abc import Mapping

from numafit.formats.admission.limit_range import LIMIT_RANGE
from numafit.formats.admission.resource_quota import RESOURCE_QUOTA
from numafit.formats.admission.runtime_class import RUNTIME_CLASS
from numafit.formats.fields.table import FIELDS
from numafit.formats.kinds import NODE_TOPOLOGY, READERS, Kind, describe, kind_of
from numafit.formats.parsing.schema import Document
from numafit.formats.workloads.catalog import EXPANDERS, REFERRED_TO, described_kinds
from numafit.formats.workloads.described import WORKLOAD_KIND
from numafit.model.errors import InputError, shown

DEFINITIONS = frozenset((RUNTIME_CLASS, LIMIT_RANGE, RESOURCE_QUOTA, WORKLOAD_KIND, *REFERRED_TO))
"""The kinds that say what other objects' pods are like."""

# A kind that is spelt nearly like one of these is taken for a slip. Operators have too many of their own for that.
_KNOWN = dict.fromkeys((*READERS, *FIELDS, WORKLOAD_KIND, (NODE_TOPOLOGY[0], "NodeMeasurement")))


def checked_kind(manifest: Document) -> Kind:
    if not isinstance(manifest, Mapping):
        raise InputError(f"{shown(manifest)} is not a manifest; pass a mapping with apiVersion, kind and metadata")
    kind = group, name = kind_of(manifest)
    meta = manifest.get("metadata")
    if kind in _KNOWN or kind in EXPANDERS or kind in DEFINITIONS or kind in described_kinds():
        if not (isinstance(meta, Mapping) and (meta.get("name") or meta.get("generateName"))):
            raise InputError(f"{name}: metadata.name is missing; add it")
        return kind
    if not name:
        remedy = "pass a scheduler configuration with --config" if "tiers" in manifest else "add it, as in `kind: Pod`"
        raise InputError(f"{describe(manifest)}: kind is missing; {remedy}")
    groups = [known_group for known_group, known in _KNOWN if known == name]
    if groups and (not group or name == NODE_TOPOLOGY[1] or difflib.get_close_matches(group, groups, 1, 0.85)):
        version = shown(manifest.get("apiVersion") or "")
        raise InputError(f"{describe(manifest)}: apiVersion is {version}; write one of the group {groups[0] or 'core'}")
    siblings = {known.lower(): known for known_group, known in _KNOWN if known_group == group}
    for close in difflib.get_close_matches(name[:100].lower(), siblings, 1, 0.6 if group == NODE_TOPOLOGY[0] else 0.85):
        raise InputError(f"{describe(manifest)}: the kind {shown(name)} is unknown; did you mean {siblings[close]}?")
    if group == NODE_TOPOLOGY[0] or not (name.isascii() and name.isalnum()):
        raise InputError(f"{describe(manifest)}: the kind {shown(name)} is unknown; check it, and use plain letters")
    return kind
