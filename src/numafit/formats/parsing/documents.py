"""A YAML or JSON file as a series of objects."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from numafit.formats.parsing.yamltext import MAX_DEPTH, TOO_DEEP, TextError, load_yaml, repeated_key
from numafit.model.errors import InputError, shown

_JSON_START = re.compile(r'[\s\[]*\{\s*"')
_MANIFEST_KEY = re.compile(r"""\b(apiVersion|kind|metadata)["']?:[\s"{]""")
_LOOKED_AT = 1 << 16
_SPACE = re.compile(r"\s*")
_HELM_PULL = {"Pulled", "Digest"}  # `helm template oci://...` prints these two lines above the objects


def parse_documents(data: bytes, source: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object with its place, such as "pods.yaml, document 3". Lists are opened and empty documents skipped."""
    try:
        for number, value in enumerate(_load(_decode(data)), 1):
            yield from _objects(value, f"{source}, document {number}")
    except TextError as error:
        raise InputError(f"{source}, line {error.line}: {error}") from None


def is_manifest(data: bytes) -> bool:
    """Whether the file holds Kubernetes objects, and not a table."""
    start = data[:_LOOKED_AT].decode(json.detect_encoding(data), errors="ignore")
    return bool(_MANIFEST_KEY.search(start))


def _decode(data: bytes) -> str:
    try:
        # Files joined with `cat` keep their byte order marks, which would become part of a key.
        return data.decode(json.detect_encoding(data)).replace("\ufeff", "")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TextError(line, "is not UTF-8 or UTF-16 text; save the file as UTF-8") from None


def _load(text: str) -> Iterable[object]:
    if not _JSON_START.match(text):
        return load_yaml(text)
    try:
        return list(_load_json(text))
    except TextError as as_json:
        try:
            return list(load_yaml(text))  # YAML's flow style starts the same way
        except TextError as as_yaml:
            raise (as_yaml if as_yaml.line > as_json.line else as_json) from None


def _load_json(text: str) -> Iterator[object]:
    """One value after another, as `jq` and `kubectl get --watch` print them. Fractions stay text, as in YAML."""
    decoder = json.JSONDecoder(object_pairs_hook=_mapping, parse_float=str, parse_constant=str)
    position = 0
    while (space := _SPACE.match(text, position)) and (start := space.end()) < len(text):
        try:
            value, position = decoder.raw_decode(text, start)
            _check_depth(value)
            msgspec.json.encode(value)  # refuses half a surrogate pair, which nothing could print
        except json.JSONDecodeError as error:
            message = f"is not valid JSON at column {error.colno} ({error.msg}); check the commas, quotes and brackets"
            raise TextError(error.lineno, message) from None
        except (ValueError, RecursionError) as error:
            raise TextError(text.count("\n", 0, start) + 1, _json_fault(error)) from None
        yield value


def _json_fault(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, RecursionError):
        return TOO_DEEP
    return "has a broken \\u escape or a number with thousands of digits; remove it"


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise InputError(repeated_key(Counter(key for key, _ in pairs).most_common(1)[0][0]))
    return mapping


def _check_depth(value: object) -> None:
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise InputError(TOO_DEEP)


def _objects(value: object, where: str, implied: dict[str, Any] | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _objects(item, f"{where}, item {number}", implied)
    elif isinstance(value, dict):
        kind = str(value.get("kind"))
        named = kind.endswith("List")
        if isinstance(value.get("items"), list) or (named and "items" in value):  # kubectl too goes by `items`
            # The API server leaves kind and apiVersion out of the items of a typed list, such as PodList.
            typed = {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
            yield from _objects(value["items"], where, typed if named and typed["kind"] else None)
        elif value and value.keys() != _HELM_PULL:
            yield where, implied | value if implied and "kind" not in value else value
    elif value is not None:
        raise InputError(f"{where}: {shown(value)} is not an object; write a mapping with fields such as `kind: Pod`")
