"""Kubernetes' additions to CEL. The evaluator takes no objects, so quantities and versions are tagged bytes."""

import operator
import re
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

from numafit.model.dra import NANO
from numafit.model.errors import InputError, shown
from numafit.model.resources import parse_quantity

_QUANTITY, _VERSION = b"q", b"v"
_VALUES = ("STRING", "INT", "BOOL", "BYTES")
_NUMBER = r"(0|[1-9][0-9]*)"
_WORDS = r"([0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_WORDS})?(?:\+{_WORDS})?")


def quantity_value(nanos: int) -> bytes:
    return b"%s%d" % (_QUANTITY, nanos)


def version_value(text: str, normalize: bool = False) -> bytes:
    """Without the build, which plays no part in comparisons."""
    if normalize and (loose := re.fullmatch(r"v?([0-9]+(?:\.[0-9]+){0,2})(.*)", text)):
        text = ".".join(str(int(part)) for part in f"{loose[1]}.0.0".split(".")[:3]) + loose[2]
    if not _SEMVER.fullmatch(text):
        raise InputError(f"{shown(text)} is not a semantic version; write one such as 1.2.0")
    return _VERSION + text.partition("+")[0].encode()


def _quantity(text: str) -> bytes:
    negative = text.startswith("-")
    return quantity_value((-1) ** negative * parse_quantity(text[negative:], NANO))


def _nanos(value: bytes | int) -> int:
    if isinstance(value, int):
        return value * NANO
    if not value.startswith(_QUANTITY):
        raise InputError("a quantity is needed here")
    return int(value[1:])


def _precedence(value: bytes) -> tuple[Any, ...]:
    if not (value.startswith(_VERSION) and (match := _SEMVER.fullmatch(value[1:].decode()))):
        raise InputError("a version is needed here")
    words = [(0, int(word), "") if word.isdecimal() else (1, 0, word) for word in (match[4] or "").split(".")]
    return int(match[1]), int(match[2]), int(match[3]), not match[4], words


def _compare(left: bytes, right: bytes) -> int:
    key: Callable[[bytes], Any] = _nanos if left.startswith(_QUANTITY) else _precedence
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _integer(value: bytes) -> int:
    if _nanos(value) % NANO:
        raise InputError("the quantity is not a whole number")
    return _nanos(value) // NANO


def _parses(parse: Callable[..., bytes]) -> Callable[..., bool]:
    def check(*arguments: object) -> bool:
        try:
            return bool(parse(*arguments))
        except InputError:
            return False

    return check


_FUNCTIONS: dict[str, Callable[..., Any]] = {  # a leading dot marks a method
    "quantity STRING BYTES": _quantity,
    "isQuantity STRING BOOL": _parses(_quantity),
    "semver STRING BYTES": version_value,
    "semver STRING BOOL BYTES": version_value,
    "isSemver STRING BOOL": _parses(version_value),
    "isSemver STRING BOOL BOOL": _parses(version_value),
    ".compareTo BYTES BYTES INT": _compare,
    ".isLessThan BYTES BYTES BOOL": lambda left, right: _compare(left, right) < 0,
    ".isGreaterThan BYTES BYTES BOOL": lambda left, right: _compare(left, right) > 0,
    **{f".add BYTES {kind} BYTES": lambda a, b: quantity_value(_nanos(a) + _nanos(b)) for kind in ("BYTES", "INT")},
    **{f".sub BYTES {kind} BYTES": lambda a, b: quantity_value(_nanos(a) - _nanos(b)) for kind in ("BYTES", "INT")},
    "sign BYTES INT": lambda value: _compare(value, quantity_value(0)),
    ".isInteger BYTES BOOL": lambda value: _nanos(value) % NANO == 0,
    ".asInteger BYTES INT": _integer,
    ".asApproximateFloat BYTES DOUBLE": lambda value: _nanos(value) / NANO,
    ".major BYTES INT": lambda value: _precedence(value)[0],
    ".minor BYTES INT": lambda value: _precedence(value)[1],
    ".patch BYTES INT": lambda value: _precedence(value)[2],
    ".isSorted LIST BOOL": lambda items: all(left <= right for left, right in pairwise(items)),
    ".sum LIST DYN": sum,
    ".min LIST DYN": min,
    ".max LIST DYN": max,
    **{f".includes LIST {kind} BOOL": operator.contains for kind in _VALUES},
    **{f".includes {kind} {kind} BOOL": operator.eq for kind in _VALUES},
    "sets.contains LIST LIST BOOL": lambda items, others: all(each in items for each in others),
    "sets.intersects LIST LIST BOOL": lambda items, others: any(each in items for each in others),
    "sets.equivalent LIST LIST BOOL": lambda a, b: all(each in a for each in b) and all(each in b for each in a),
}


@cache
def environment() -> Any:
    from cel_expr_python import cel  # type: ignore[import-untyped]
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings  # type: ignore[import-untyped]

    overloads: dict[str, list[Any]] = {}
    for signature, function in _FUNCTIONS.items():
        name, *kinds = signature.split()
        *parameters, result = (getattr(cel.Type, kind) for kind in kinds)
        overload = cel.Overload(signature, result, parameters, is_member=name[0] == ".", impl=function)
        overloads.setdefault(name.lstrip("."), []).append(overload)
    return cel.NewEnv(
        variables={"device": cel.Type.DYN},
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )
