"""The table of fields against the published schemas and against the readers.

tools/published_fields.py renews the lists of other projects.
"""

import pytest
import yaml
from msgspec import inspect

from numafit.formats.core import constraints
from numafit.formats.dra import pod_claims
from numafit.formats.fields import keys
from numafit.formats.fields.rules import Handling, Part
from numafit.formats.fields.table import FIELDS, UNREAD_KINDS
from numafit.formats.fields.workloads import OPERATORS
from numafit.formats.kinds import READERS
from numafit.formats.workloads.catalog import EXPANDERS, described_kinds
from numafit.planner.kinds import DEFINITIONS
from tests.support import dra
from tests.support.controlplane import CRDS, ControlPlane, kubernetes_from
from tests.support.paths import ROOT
from tests.support.readers import SCHEMAS

PUBLISHED = ROOT / "tests" / "data" / "published"


def listed(name):
    return (PUBLISHED / name).read_text().splitlines()[1:]


@pytest.fixture(scope="module")
def published():
    """Each kind's fields as a tree. None stands for a field whose own fields are not listed."""
    with ControlPlane(*(dra.GATES, dra.ALPHA_API) * kubernetes_from("1.34")) as plane:
        definitions, version = plane.api.get("/openapi/v2")["definitions"], plane.api.get("/version")
    if int(version["minor"].rstrip("+")) < 34:
        pytest.skip("the list of newer fields starts from 1.34")
    newer = [line.split(".") for line in listed("kubernetes-newer.txt")]

    def tree(schema, type_name=""):
        schema = schema.get("items", schema)
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            return tree(definitions[name], name.rpartition(".")[2])
        fields = {name: tree(child) for name, child in schema.get("properties", {}).items()}
        return {name: None for owner, name in newer if owner == type_name} | fields

    trees = {
        (kind["group"], kind["kind"]): tree({"$ref": name})
        for name, schema in definitions.items()
        for kind in schema.get("x-kubernetes-group-version-kind", ())
        if (kind["group"], kind["kind"]) in FIELDS
    }
    for own in (yaml.safe_load(path.read_text())["spec"] for path in CRDS.iterdir()):
        trees[own["group"], own["names"]["kind"]] = dict.fromkeys(
            own["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        )
    for path in PUBLISHED.glob("*_*.txt"):
        trees[tuple(path.stem.split("_"))] = root = {}
        for line in listed(path.name):
            *above, last = line.split(".")
            parent = root
            for name in above:
                parent[name] = parent[name] or {}
                parent = parent[name]
            parent[last] = None
    return trees


def paths(part, tree, above=()):
    """Each field that the table or the schema has, with its rule and its own fields. `...` marks a lack."""
    for name in {**tree, **part.rules}:
        rule, below = part.rules.get(name, ...), tree.get(name, ...)
        yield (*above, name), rule, below
        if isinstance(rule, Part) and rule.closed and isinstance(below, dict):
            yield from paths(rule, below, (*above, name))


def test_the_table_has_every_kind_that_is_read():
    read = {*READERS, *EXPANDERS, *described_kinds(), *DEFINITIONS}
    assert READERS.keys() <= FIELDS.keys() == SCHEMAS.keys()
    assert {*FIELDS, *OPERATORS} <= read
    assert {kind for kind in read if "." not in kind[0] or kind[0].endswith(".k8s.io")} <= FIELDS.keys()
    assert FIELDS.keys().isdisjoint(UNREAD_KINDS)


@pytest.mark.parametrize("kind", FIELDS, ids="/".join)
def test_every_published_field_has_a_row(published, kind):
    assert [".".join(path) for path, rule, _ in paths(FIELDS[kind], published[kind]) if rule is ...] == []


def test_every_row_is_a_published_field(published):
    """A part that several fields share has the fields of them all."""
    found, lacking = set(), {}
    for kind, part in FIELDS.items():
        for path, _, below in paths(part, published[kind]):
            row = id(rule_at(part, path[:-1])), path[-1]
            found.add(row) if below is not ... else lacking.setdefault(row, (kind, path))
    assert [where for row, where in lacking.items() if row not in found] == []


def rule_at(part, path):
    return rule_at(part.rules[path[0]], path[1:]) if path else part


def reaches(schema, path):
    """Whether a reader's type has the field, or takes whatever stands there."""
    if not path or isinstance(schema, inspect.AnyType | inspect.DictType):
        return True
    if hasattr(schema, "fields"):
        return any(field.encode_name == path[0] and reaches(field.type, path[1:]) for field in schema.fields)
    inner = [schema.item_type] if hasattr(schema, "item_type") else getattr(schema, "types", ())
    return any(reaches(each, path) for each in inner)


def leaves(path, below):
    if not isinstance(below, dict) or not below:
        return [path]
    return [leaf for name, child in below.items() for leaf in leaves((*path, name), child)]


@pytest.mark.parametrize("kind", FIELDS, ids="/".join)
def test_what_is_marked_as_read_is_in_its_reader(published, kind):
    reader, pod_spec = inspect.type_info(SCHEMAS[kind]), inspect.type_info(constraints._ConstraintSpec)
    read = (each for each in paths(FIELDS[kind], published[kind]) if each[1] is Handling.READ)
    unread = {
        ".".join(leaf)
        for path, _, below in read
        for leaf in leaves(path, below)
        if not (reaches(reader, leaf) or (kind == ("", "Pod") and leaf[0] == "spec" and reaches(pod_spec, leaf[1:])))
        and not (kind == ("", "Pod") and reaches(inspect.type_info(pod_claims._ClaimingPod), leaf))
    }
    by_hand = {"apiVersion", "kind", "spec.runtimeClassName", "status.nodeInfo.kubeletVersion"}
    by_hand |= {"status.reason", "status.message", "spec.activeDeadlineSeconds"}  # by `audit`, and by quotas
    assert {each for each in unread - by_hand if ".volumeClaimTemplates." not in each} == set()


def all_keys(part):
    for rule in part.rules.values():
        if isinstance(rule, Part):
            yield from all_keys(rule) if rule.closed else rule.rules


@pytest.mark.parametrize("name", ["volcano.keys", "koordinator.keys"])
def test_every_published_label_and_annotation_has_a_row(name):
    ruled = {*keys.RESOURCES.rules, *(key for part in FIELDS.values() for key in all_keys(part))}
    assert set(listed(name)) - ruled - keys.HARMLESS_KEYS == set()
    assert ruled.isdisjoint(keys.HARMLESS_KEYS)
