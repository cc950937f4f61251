"""Turns parsed documents into typed values, with errors that name the field and the bad value."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeAlias, TypeVar

import msgspec

from numafit.model.cpuset import CpuSet, parse_list
from numafit.model.errors import InputError, shown
from numafit.model.resources import HUGEPAGES, Quantity, hugepages_resource, parse_amount, parse_quantity

T = TypeVar("T")
Document: TypeAlias = Mapping[str, Any]
ListText: TypeAlias = str | int  # YAML reads the CPU list `5` as a number

_STEP = re.compile(r"\.(\w+)|\[(\d+|\.\.\.)\]")
_KINDS = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false"}
_KINDS |= {"object": "a mapping", "array": "a list", "datetime": "a time such as 2026-01-31T12:00:00Z"}
_BOOLEANS = {"y": True, "yes": True, "on": True, "n": False, "no": False, "off": False}  # as kubectl reads them
_SPELLED_INTEGER = re.compile(r"[+-]?(0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21}|[1-9](_?[0-9]){0,18})")

_SCALARS = (msgspec.inspect.IntType, msgspec.inspect.StrType)

_schema_of: Callable[[Any], Any] = cache(msgspec.inspect.type_info)


class Owner(msgspec.Struct):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str | int = ""
    labels: dict[Any, Any] = {}
    annotations: dict[Any, Any] = {}
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    owner_references: list[Owner] = []

    @property
    def created(self) -> float:
        return epoch_seconds(self.creation_timestamp)


def epoch_seconds(time: datetime | None) -> float:
    """0 for no time. One typed without a zone is UTC, so that a plan is the same on every machine."""
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() if time else 0.0


def convert(value: object, target: type[T], path: str = "") -> T:
    """`value` as `target`. A null field counts as absent. `path` says where `value` stands in its object."""
    try:
        return msgspec.convert(value, target, strict=False)
    except msgspec.ValidationError:
        value = _as_meant(value, _schema_of(target))  # rare, so the common case does not pay for the copy
    try:
        return msgspec.convert(value, target, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(_explain(str(error), value, target, path)) from None


def at(path: str, parse: Callable[..., T], *arguments: Any) -> T:
    """Call `parse`, and put `path` in front of any complaint."""
    try:
        return parse(*arguments)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def cpu_list(value: ListText, path: str) -> CpuSet:
    return at(path, parse_list, str(value))


def resource_list(values: Mapping[str, Quantity | None], path: str) -> dict[str, int]:
    """Amounts by resource. Hugepage sizes get one spelling."""
    found = {}
    for name, value in values.items():
        if value is not None:
            try:
                found[resource_name(name)] = parse_amount(name, value)
            except InputError as error:
                raise InputError(f"{path}.{name}: {error}") from None
    return found


def resource_name(name: str) -> str:
    return hugepages_resource(parse_quantity(name.removeprefix(HUGEPAGES))) if name.startswith(HUGEPAGES) else name


def text_of(value: object) -> str:
    """A label or annotation value as its author meant it, although YAML read an unquoted one as something else."""
    if isinstance(value, str):
        return value
    return "" if value is None else msgspec.json.encode(value, enc_hook=str).decode().strip('"')


def texts(values: Mapping[Any, Any]) -> dict[str, str]:
    return {text_of(key): text_of(value) for key, value in values.items()} if values else {}


def suggestion(word: str, valid: Iterable[str]) -> str:
    """The remedy for a word that is not among the valid ones."""
    by_lower = {name.lower(): name for name in valid}
    close = difflib.get_close_matches(word[:100].lower(), by_lower, n=1)
    listed = f"use one of {', '.join(by_lower.values())}"
    return f"did you mean {by_lower[close[0]]}? Otherwise {listed}" if close else listed


def _as_meant(value: object, schema: Any) -> object:
    """Without nulls, and with each unquoted scalar as the type that its field calls for."""
    if schema is None or isinstance(schema, msgspec.inspect.AnyType):
        return value
    if isinstance(value, dict):
        named = hasattr(_container(schema), "fields")
        return {
            key: _as_meant(item, _child(schema, str(key) if named else ""))
            for key, item in value.items()
            if item is not None or isinstance(_child(schema, ""), msgspec.inspect.AnyType)
        }
    if isinstance(value, list):
        # Dropping a null from a list of ids or words would change its meaning.
        keep_nulls = isinstance(child := _child(schema, ""), _SCALARS)
        return [_as_meant(item, child) for item in value if item is not None or keep_nulls]
    return _scalar_as_meant(value, {type(member) for member in getattr(schema, "types", (schema,))})


def _scalar_as_meant(value: object, wanted: set[type]) -> object:
    kinds = msgspec.inspect
    if kinds.StrType in wanted:
        own = {bool: kinds.BoolType, int: kinds.IntType, float: kinds.FloatType}.get(type(value))
        return text_of(value) if own and own not in wanted else value
    if isinstance(value, str) and kinds.BoolType in wanted:
        return _BOOLEANS.get(value.lower(), value)
    if isinstance(value, str) and kinds.IntType in wanted and _SPELLED_INTEGER.fullmatch(value):
        return int(value, 0)
    return value


def _explain(message: str, value: Any, target: type, path: str) -> str:
    cause, _, location = message.partition(" - at `")
    schema = _schema_of(target)
    for name, index in _STEP.findall(location.rpartition("$")[2]):
        schema = _child(schema, name)
        key = name or (int(index) if index != "..." else _bad_key(value, schema))
        try:
            path, value = (f"{path}[{key}]" if isinstance(value, list) else f"{path}.{key}"), value[key]
        except (LookupError, TypeError):
            break
    where = f"{path.lstrip('.')}: " if path else ""
    if unknown := re.match(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        fields = [field.encode_name for field in getattr(_container(schema), "fields", ())]
        return f"{where}unknown field {shown(unknown[1])}; {suggestion(unknown[1], fields)}"
    if missing := re.match(r"Object missing required field `(.*)`", cause):
        return f"{where}{missing[1]} is missing; add it"
    if cause.startswith("Invalid enum value") and (choices := _choices(schema)):
        return f"{where}{shown(value)} is not valid here; {suggestion(str(value), choices)}"
    if isinstance(value, str) and re.fullmatch(r"0[0-9]+", value) and cause.startswith("Expected `int"):
        return f"{where}{shown(value)} could be octal or decimal; write it without the leading zero"
    if bound := re.match(r"Expected `(\w+)`( of length)? ([<>])= (\S+)", cause):
        limit = f"{'at most' if bound[3] == '<' else 'at least'} {bound[4]}"
        if not bound[2]:
            return f"{where}{shown(value)} is out of range; write {limit}"
        return f"{where}is too {'long' if bound[3] == '<' else 'short'}; its length must be {limit}"
    if wanted := re.match(r"Expected `([^`]*)`, got", cause):
        kinds = [_KINDS.get(kind, kind) for kind in wanted[1].split(" | ") if kind != "null"]
        fault = "is empty" if value is None else f"{shown(value)} is not valid here"
        return f"{where}{fault}; write {' or '.join(kinds)}"
    return f"{where}{shown(value)} is not valid here: {cause.replace('`', '')}"


def _choices(schema: Any) -> list[str]:
    for member in getattr(schema, "types", (schema,)):
        if isinstance(member, msgspec.inspect.EnumType):
            return [str(choice.value) for choice in member.cls]
        if isinstance(member, msgspec.inspect.LiteralType):
            return [str(choice) for choice in member.values]
    return []


def _container(schema: Any) -> Any:
    """The member of a union that has fields or items."""
    for member in getattr(schema, "types", ()):
        if hasattr(member, "fields") or hasattr(member, "item_type") or hasattr(member, "value_type"):
            return member
    return schema


def _child(schema: Any, name: str) -> Any:
    schema = _container(schema)
    if name:
        return next((field.type for field in getattr(schema, "fields", ()) if field.encode_name == name), None)
    return getattr(schema, "item_type", None) or getattr(schema, "value_type", None)


def _bad_key(mapping: Any, item_schema: Any) -> Any:
    """msgspec does not say which entry of a mapping it refused: find the first of the wrong shape."""
    nested = _container(item_schema)
    shape = list if hasattr(nested, "item_type") else dict if {"fields", "value_type"} & set(dir(nested)) else None
    entries = list(mapping.items()) if isinstance(mapping, dict) else []
    for key, item in entries:
        if not isinstance(item, shape) if shape else isinstance(item, dict | list | bool):
            return key
        if isinstance(nested, msgspec.inspect.IntType) and not str(item).isdecimal():
            return key
    return entries[0][0] if len(entries) == 1 else "..."
