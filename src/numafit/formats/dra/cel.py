"""Device selectors. The CEL library is large, so it is loaded when a selector first meets a device."""

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from msgspec import Struct

from numafit.formats.dra.cel_library import environment, quantity_value, version_value
from numafit.model.dra import Attribute, SliceDevice
from numafit.model.errors import InputError

_MOST_ANSWERS = 50_000  # for one expression
_STRING = r"""(?:'[^'\\]*'|"[^"\\]*")"""
_LITERAL = re.compile(_STRING)
_VARIABLE = re.compile(r"\bdevice\b")
_LOOK_UP = re.compile(r"\bdevice\s*\.\s*(attributes|capacity)\s*\[(?!\s*\?)")
_ONE_VALUE = re.compile(
    r"\bdevice\.(?:driver\b|allowMultipleAllocations\b"
    rf"|(attributes|capacity)\[({_STRING})\](?:\.\??(\w+)\b(?!\s*\()|\[\??({_STRING})\]))"
)


class CelSelector(Struct, frozen=True):
    expression: str

    def test(self, device: SliceDevice) -> bool | str:
        return _program(self.expression).test(device)


@lru_cache(maxsize=512)
def _program(expression: str) -> "_CelProgram":
    return _CelProgram(expression)


class _CelProgram:
    """Devices that agree in all that the expression reads share one answer, though each has its own serial number."""

    def __init__(self, expression: str) -> None:
        self._answers: dict[Hashable, bool | str] = {}
        self._domains = [literal[1:-1] for literal in _LITERAL.findall(expression)]
        reads = _ONE_VALUE.findall(expression)
        self._reads_all = len(reads) < len(_VARIABLE.findall(expression))
        names = [(part, f"{domain[1:-1]}/{name or quoted[1:-1]}") for part, domain, name, quoted in reads if part]
        self._attributes = [name for part, name in names if part == "attributes"]
        self._reads_capacity = self._reads_all or any(part == "capacity" for part, _ in names)
        self._compiled, self._error = None, ""
        try:
            # An unknown domain is an empty map when it is looked up, but is not `in` the map of domains.
            self._compiled = environment().compile(_LOOK_UP.sub(r"device.any_\1[", expression))
        except ImportError:
            self._error = "the package cel-expr-python is missing; install it, on a system that has glibc"
        except RuntimeError as error:
            self._error = _first_line(error)

    def test(self, device: SliceDevice) -> bool | str:
        attributes = device.attributes
        read = attributes.items() if self._reads_all else map(attributes.get, self._attributes)
        key = device.id.driver, device.shared, *read, *(device.capacities.items() if self._reads_capacity else ())
        if (answer := self._answers.get(key)) is None:
            if len(self._answers) >= _MOST_ANSWERS:
                self._answers.clear()
            answer = self._answers[key] = self._evaluate(device)
        return answer

    def _evaluate(self, device: SliceDevice) -> bool | str:
        if self._compiled is None:
            return self._error
        try:
            result = self._compiled.eval(data={"device": self._variable(device)})
        except (RuntimeError, InputError) as error:
            return _first_line(error)
        kind = result.type().name()
        if kind == "BOOL":
            return bool(result.value())
        return _first_line(result.value()) if kind == "ERROR" else f"its result is of type {kind.lower()}, not bool"

    def _variable(self, device: SliceDevice) -> dict[str, Any]:
        driver = device.id.driver
        names = device.attributes if self._reads_all else device.attributes.keys() & self._attributes
        values: dict[str, dict[str, Any]] = {
            "attributes": {name: _value(device.attributes[name]) for name in names},
            "capacity": {name: quantity_value(each.value) for name, each in device.capacities.items()},
        }
        variable: dict[str, Any] = {"driver": driver, "allowMultipleAllocations": device.shared}
        for part, by_name in values.items():
            domains: dict[str, dict[str, Any]] = {}
            for full_name, value in by_name.items():
                domain, _, name = full_name.rpartition("/")
                domains.setdefault(domain or driver, {})[name] = value
            variable[part] = domains
            variable[f"any_{part}"] = {domain: {} for domain in (driver, *self._domains)} | domains
        return variable


def _value(attribute: Attribute) -> object:
    values = [version_value(str(each)) if attribute.kind == "version" else each for each in attribute.values]
    return values if attribute.listed else values[0]


def _first_line(error: object) -> str:
    line = str(error).partition("\n")[0]
    return re.sub(r"^([A-Z_]+: )+(<input>:[-\d:]+ )?| \[[A-Z_]+\]$| \(in container ''\)", "", line)[:200]
