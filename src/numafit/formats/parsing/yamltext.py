"""YAML text as plain values, built from libyaml's events so that limits hold before anything recurses.

An unquoted scalar becomes a number or a boolean only if printing that gives the same text back. So `1.10`, `010`,
`1:30`, `no` and dates stay as typed, and `schema.convert` reads them as whatever the field calls for.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from numafit.model.errors import InputError, shown

MAX_DEPTH = 200
MAX_ALIAS_VALUES = 2_000_000
_CHARACTERS_PER_VALUE = 64  # a long text counts as many values, or one alias could stand for megabytes

TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, which no manifest needs; check that this is the right file"

_WORDS = {"": None, "~": None, "null": None, "Null": None, "NULL": None, "true": True, "false": False}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_TEXT_TAGS = {"!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "binary", "timestamp", "merge"))}
_FALSE_SPACES = tuple("\u00a0\u2002\u2003\u2007\u2009\u200b\u202f\u3000")
_REMEDIES = {
    r"\{\{": "if this is a template, render it first",
    r"^```": "remove the Markdown fence (```) around it",
    r"^[ \t]*/[/*]": "remove the // or /* comment",
    f"[{''.join(_FALSE_SPACES)}]": "retype the no-break or wide space as an ordinary one",
    r"\t": "indent with spaces, not tabs",
}
_MERGE = object()
_NO_KEY = object()


class TextError(InputError):
    """A fault at a line of a file, counted from 1."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not been reached."""

    value: Any
    anchor: str | None = None
    values_before: int = 0
    flow: bool = False
    key: Any = _NO_KEY
    height: int = 0
    merged: tuple[dict[str, Any], ...] = ()


def load_yaml(text: str) -> Iterator[object]:
    try:
        yield from _Builder().documents(yaml.CBaseLoader(text))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise TextError(line, "has a control character; remove it, or give a YAML or JSON text file") from None


class _Builder:
    def __init__(self) -> None:
        self._stack = [_Open([])]
        self._anchors: dict[str, tuple[object, int, int]] = {}  # (value, values in it, height)
        self._values = 0
        self._aliased = 0

    def documents(self, parser: Any) -> Iterator[object]:
        while event := parser.get_event():
            kind = type(event)
            if kind is yaml.ScalarEvent:
                self._scalar(event)
            elif kind is yaml.MappingStartEvent:
                self._open({}, event)
            elif kind is yaml.SequenceStartEvent:
                self._open([], event)
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._close(event)
            elif kind is yaml.AliasEvent:
                self._alias(event)
            elif kind is yaml.DocumentEndEvent:
                yield self._stack[0].value.pop()

    def _scalar(self, event: Any) -> None:
        text, top = event.value, self._stack[-1]
        size = 1 + len(text) // _CHARACTERS_PER_VALUE
        self._values += size
        value = text
        if top.key is _NO_KEY and type(top.value) is dict:
            if text == "<<" and not event.style:
                top.key = _MERGE
                return
            if text.startswith(_FALSE_SPACES):
                raise _fault(event, f"is indented with U+{ord(text[0]):04X}; retype the indentation as ordinary spaces")
        elif not (event.style or event.tag) or event.tag in _TYPED_TAGS:
            if not text and top.flow and isinstance(top.key, str):
                _check_bare_key(top.key, event)
            value = int(text) if _INTEGER.fullmatch(text) else _WORDS.get(text, text)
        elif event.tag and event.tag not in _TEXT_TAGS:
            raise _fault(event, f"has the tag {shown(event.tag)}; remove it, or quote the value")
        if event.anchor:
            self._anchors[event.anchor] = (value, size, 0)
        self._add(value, event)

    def _open(self, value: object, event: Any) -> None:
        if len(self._stack) > MAX_DEPTH:
            raise _fault(event, TOO_DEEP)
        self._stack.append(_Open(value, event.anchor, self._values, event.flow_style))
        self._values += 1

    def _close(self, event: Any) -> None:
        done = self._stack.pop()
        for source in done.merged:
            for key, item in source.items():
                done.value.setdefault(key, item)
        if done.anchor:
            self._anchors[done.anchor] = (done.value, self._values - done.values_before, done.height + 1)
        self._add(done.value, event, done.height + 1)

    def _alias(self, event: Any) -> None:
        if event.anchor not in self._anchors:
            raise _fault(event, f"*{event.anchor[:60]} names no complete anchor above it; add one, or quote the value")
        value, size, height = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIAS_VALUES:
            raise _fault(event, f"aliases expand to more than {MAX_ALIAS_VALUES:,} values; use fewer or split the file")
        if len(self._stack) - 1 + height > MAX_DEPTH:
            raise _fault(event, TOO_DEEP)
        self._add(value, event, height)

    def _add(self, value: Any, event: Any, height: int = 0) -> None:
        top = self._stack[-1]
        if height > top.height:
            top.height = height
        if type(top.value) is list:
            top.value.append(value)
        elif top.key is _NO_KEY:
            if height:
                raise _fault(event, "has a list or mapping as a key; if this is a template, render it first")
            top.key = str(value)
            if top.key in top.value:
                raise _fault(event, repeated_key(top.key))
        elif top.key is _MERGE:
            sources = value if type(value) is list else [value]
            if not all(type(source) is dict for source in sources):
                raise _fault(event, "<< merges something that is not a mapping; give it an alias of a mapping")
            top.merged, top.key = (*top.merged, *sources), _NO_KEY
        else:
            top.value[top.key], top.key = value, _NO_KEY


def _check_bare_key(key: str, event: Any) -> None:
    """YAML reads `{cpu:4}` and the tail of `{cpus: 0-3,8-11}` as keys with no value, which would count as absent."""
    if ":" in key:
        raise _fault(event, f"{shown(key)} is a key with no value; put a space after the colon")
    if key[:1].isdigit():
        raise _fault(event, f"a comma cuts {shown(key)} off the value before it; put quotes around the whole value")


def repeated_key(key: str) -> str:
    remedy = "put a line with --- between objects" if key in ("apiVersion", "kind") else "keep one"
    return f"the key {shown(key)} appears twice in one mapping; {remedy}"


def _fault(event: Any, message: str) -> TextError:
    return TextError(event.start_mark.line + 1, message)


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> TextError:
    line = error.problem_mark.line if error.problem_mark else 0
    if "nesting depth" in str(error.problem):  # a recent libyaml has its own limit, and reads ahead of us
        return TextError(line + 1, TOO_DEEP)
    start = error.context_mark.line if error.context_mark else line
    nearby = "\n".join(text.split("\n", line + 1)[max(0, line - 2) : line + 1])  # a fault may show late
    general = "check the indentation, quotes and brackets" + (f" from line {start + 1} on" if start < line else "")
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if re.search(sign, nearby, re.MULTILINE)), general)
    return TextError(line + 1, f"is not valid YAML ({error.problem}); {remedy}")
