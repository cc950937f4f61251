"""What the readers of slices and claims share."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import msgspec

from numafit.formats.parsing.schema import Document, at
from numafit.model.dra import NANO, NanoAmounts
from numafit.model.errors import InputError, shown
from numafit.model.resources import Quantity, format_bytes, parse_quantity

_OLD_VERSIONS = ("v1alpha1", "v1alpha2", "v1beta1")  # they nest their fields otherwise


def check_version(document: Document) -> None:
    if (version := str(document.get("apiVersion", ""))).rpartition("/")[2] in _OLD_VERSIONS:
        raise InputError(f"apiVersion is {shown(version)}, which numafit does not read; write it as resource.k8s.io/v1")


def nanos(value: Quantity, path: str) -> int:
    return at(path, parse_quantity, value, NANO)


def nano_amounts(values: Mapping[str, Quantity], path: str) -> NanoAmounts:
    return tuple((name, nanos(value, f"{path}.{name}")) for name, value in sorted(values.items()))


def format_nanos(amount: int) -> str:
    return f"{amount}n" if amount % NANO else format_bytes(amount // NANO)


def unknown_field(value: object, target: type, path: str) -> str:
    """The path of the first field that `target` lacks. A newer or misspelt field may limit an allocation."""
    return next((path + rest for rest in _finder(target)(value)), "")


@cache
def _finder(target: type) -> Callable[[Any], Iterator[str]]:
    return _compile(msgspec.inspect.type_info(target)) or (lambda _: iter(()))


def _compile(schema: Any) -> Callable[[Any], Iterator[str]] | None:
    """None for a part that has no named fields. It is built once, as a fleet has tens of thousands of devices."""
    schema = next((each for each in getattr(schema, "types", ()) if hasattr(each, "fields")), schema)
    if hasattr(schema, "fields"):
        known = {field.encode_name: _compile(field.type) for field in schema.fields}

        def in_fields(value: Any) -> Iterator[str]:
            for key, item in value.items():
                if item is not None and key not in known:
                    yield f".{key}"
                elif item and (inner := known[key]):
                    yield from (f".{key}{rest}" for rest in inner(item))

        return in_fields
    if not (nested := getattr(schema, "item_type", None) or getattr(schema, "value_type", None)):
        return None
    if not (find := _compile(nested)):
        return None

    def in_items(value: Any) -> Iterator[str]:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            for rest in find(item or {}):
                yield f"[{key}]{rest}"

    return in_items
