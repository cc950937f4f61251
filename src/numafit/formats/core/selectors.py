"""Label selectors and node selector terms."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from msgspec import Struct

from numafit.formats.parsing.schema import Document, convert, suggestion, text_of, texts
from numafit.model.constraints import NOTHING, NodeTerm, Operator, Requirement, Selector
from numafit.model.errors import InputError, shown

Scalar: TypeAlias = str | bool | int | float  # YAML reads the unquoted label value `true` or `3` as another type

_LABEL_OPERATORS = (Operator.IN, Operator.NOT_IN, Operator.EXISTS, Operator.DOES_NOT_EXIST)
_NAME_FIELD = "metadata.name"

_WORD = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD}"
_VALUE = rf"\s*(?:{_WORD}\s*)?"
_TERM = re.compile(
    rf"""\s*(?: !\s*(?P<absent>{_KEY})
      | (?P<key>{_KEY}) (?: \s*(?P<sign>==?|!=)(?P<value>{_VALUE})
                          | \s*(?P<order>[<>])\s*(?P<bound>\d{{1,18}})
                          | \s+(?P<set>in|notin)\s*\((?P<values>{_VALUE}(?:,{_VALUE})*)\) )?
    )\s*(?:,(?!\s*\Z)|\Z)""",
    re.VERBOSE | re.ASCII,
)
_SIGNS = {"=": Operator.IN, "==": Operator.IN, "in": Operator.IN, "!=": Operator.NOT_IN, "notin": Operator.NOT_IN}
_SIGNS |= {">": Operator.GT, "<": Operator.LT}


class Strict(Struct, rename="camel", forbid_unknown_fields=True):
    """A misspelt or newer field may be a constraint, so it is never passed over."""


class _Expression(Strict):
    key: str
    operator: str
    values: list[Scalar] = []


class LabelSelector(Strict):
    match_labels: dict[Any, Scalar | None] = {}
    match_expressions: list[_Expression] = []


class NodeSelectorTerm(Strict):
    match_expressions: list[_Expression] = []
    match_fields: list[_Expression] = []


class NodeSelector(Strict):
    node_selector_terms: list[NodeSelectorTerm]


def read_selector(document: Document | None, path: str = "spec.selector") -> Selector:
    """An empty selector matches everything, and an absent one nothing."""
    return NOTHING if document is None else label_selector(convert(document, LabelSelector, path), path)


def parse_selector(text: str) -> Selector:
    """As kubectl's -l takes it."""
    requirements, rest = [], " ".join(text.split())
    while rest:
        if not (term := _TERM.match(rest)):
            raise InputError(
                f"the selector {shown(text)} cannot be read from {shown(rest)} on; write terms such as "
                "key=value, key!=value, 'key in (a,b)', 'key notin (a)', key and '!key', with commas between them"
            )
        if sign := term["sign"] or term["order"] or term["set"]:
            values = (term["value"] or term["bound"] or term["values"] or "").split(",")
            requirements.append(Requirement(term["key"], _SIGNS[sign], frozenset(map(str.strip, values))))
        elif term["absent"]:
            requirements.append(Requirement(term["absent"], Operator.DOES_NOT_EXIST))
        else:
            requirements.append(Requirement(term["key"], Operator.EXISTS))
        rest = rest[term.end() :]
    return Selector(tuple(requirements))


def label_selector(found: LabelSelector | None, path: str) -> Selector:
    if found is None:
        return NOTHING
    expressions = _requirements(found.match_expressions, _LABEL_OPERATORS, f"{path}.matchExpressions")
    return Selector(equal_to(found.match_labels) + expressions)


def equal_to(labels: Mapping[Any, Any]) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, Operator.IN, frozenset([value])) for key, value in sorted(texts(labels).items()))


def node_terms(found: NodeSelector | None, path: str) -> tuple[NodeTerm, ...] | None:
    if found is None:
        return None
    return tuple(node_term(term, f"{path}.nodeSelectorTerms[{i}]") for i, term in enumerate(found.node_selector_terms))


def node_term(found: NodeSelectorTerm, path: str) -> NodeTerm:
    if not found.match_expressions and not found.match_fields:
        return NodeTerm(NOTHING)
    for i, expression in enumerate(found.match_fields):
        one_of(expression.key, [_NAME_FIELD], f"{path}.matchFields[{i}].key")
    return NodeTerm(
        Selector(_requirements(found.match_expressions, tuple(Operator), f"{path}.matchExpressions")),
        _requirements(found.match_fields, (Operator.IN, Operator.NOT_IN), f"{path}.matchFields"),
    )


def one_of(word: str, valid: Iterable[str], path: str) -> str:
    if word not in valid:
        raise InputError(f"{path}: {shown(word)} is not valid here; {suggestion(word, valid)}")
    return word


def _requirements(found: list[_Expression], operators: tuple[Operator, ...], path: str) -> tuple[Requirement, ...]:
    return tuple(_requirement(expression, operators, f"{path}[{i}]") for i, expression in enumerate(found))


def _requirement(found: _Expression, operators: tuple[Operator, ...], path: str) -> Requirement:
    operator = Operator(one_of(found.operator, operators, f"{path}.operator"))
    if operator in (Operator.IN, Operator.NOT_IN) and not found.values:
        raise InputError(f"{path}.values: {operator} has nothing to compare with; list at least one value")
    if operator in (Operator.EXISTS, Operator.DOES_NOT_EXIST) and found.values:
        raise InputError(f"{path}.values: {operator} takes no values; remove them, or use In or NotIn")
    if operator in (Operator.GT, Operator.LT) and len(found.values) != 1:
        raise InputError(f"{path}.values: {operator} compares with one whole number; list exactly one")
    return Requirement(found.key, operator, frozenset(map(text_of, found.values)))
