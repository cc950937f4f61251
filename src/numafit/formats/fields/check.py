"""Finds in an object the fields that the table warns of, and those that it does not know."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from numafit.formats.fields.rules import Part, Unmet
from numafit.formats.parsing.schema import Document


class UnmetField(NamedTuple):
    name: str  # its path, or a label's or an annotation's key
    rule: Unmet

    def __str__(self) -> str:
        if self.rule.waits:
            return f"numafit does not support {self.rule.waits}; {self.rule.effect}"
        return f"{self.name} is not honoured: {self.rule.effect}"


class UnknownField(NamedTuple):
    path: str  # of its part, with a final dot
    key: str
    part: Part


def unmet_fields(document: Document, part: Part) -> list[UnmetField]:
    found: list[UnmetField] = []
    if _may_have_unmet(document, part):
        _find_unmet(document, part, (), document, found)
    return found


def _may_have_unmet(document: Document, part: Part) -> bool:
    """All that a plain object costs: a few look-ups."""
    try:
        for path, names in part.probes:
            value: Any = document
            for key in path:
                value = value.get(key)
                if not value:
                    break
            else:
                if not names.isdisjoint(value.keys()):
                    return True
    except AttributeError:  # a list, or a value of the wrong type
        return True
    return False


def _find_unmet(value: object, part: Part, path: tuple[str, ...], document: Document, found: list[UnmetField]) -> None:
    if isinstance(value, Mapping):
        watched = part.watched
        for key in filter(watched.__contains__, value):
            rule, item = watched[key], value[key]
            if isinstance(rule, Unmet):
                if item is not None and rule.when(item, document):
                    found.append(UnmetField(_name(part, path, key), rule))
            else:
                _find_unmet(item, rule, (*path, key), document, found)
    elif isinstance(value, list):
        for item in value:
            _find_unmet(item, part, path, document, found)
    elif isinstance(value, str) and isinstance(decoded := _json(value), dict):
        _find_unmet(decoded, part, path, document, found)


def _name(part: Part, path: tuple[str, ...], key: str) -> str:
    if part.closed:
        return ".".join((*path, key))
    return f"{key} in {path[-1]}" if path and "/" in path[-1] else key


def _json(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None  # its reader says so


def unknown_fields(value: object, part: Part, path: str = "") -> Iterator[UnknownField]:
    if _is_known(value, part) or not isinstance(value, Mapping):
        return
    for key, item in value.items():
        if key in part.leaves:
            continue
        if not isinstance(child := part.rules.get(key), Part):
            yield UnknownField(path, str(key), part)
        elif isinstance(item, list):
            for index, each in enumerate(item):
                yield from unknown_fields(each, child, f"{path}{key}[{index}].")
        else:
            yield from unknown_fields(item, child, f"{path}{key}.")


def _is_known(value: object, part: Part) -> bool:
    """The quick way to find nothing."""
    if not part.closed:
        return True
    if type(value) is not dict:
        return type(value) is list and all(_is_known(item, part) for item in value)
    for key in value.keys() - part.leaves:
        if type(child := part.rules.get(key)) is not Part or not _is_known(value[key], child):
            return False
    return True
