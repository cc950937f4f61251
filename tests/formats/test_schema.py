from enum import StrEnum
from typing import Annotated, Any

import pytest
from msgspec import Meta, Struct

from numafit.formats.parsing.documents import parse_documents
from numafit.formats.parsing.schema import Metadata, convert
from numafit.model.errors import InputError


class Colour(StrEnum):
    RED = "red"
    GREEN = "green"


class Thing(Struct, forbid_unknown_fields=True):
    name: str = ""
    count: Annotated[int, Meta(ge=0)] = 0
    share: float = 0.0
    ready: bool | None = None
    colour: Colour | None = None
    values: list[str] = []
    selector: dict[str, str] = {}
    labels: dict[str, Any] = {}
    parts: Annotated[list["Thing"], Meta(max_length=2)] = []


def read(text):
    [(_, document)] = parse_documents(text.encode(), "f")
    return convert(document, Thing)


MEANT = {
    "name: 123": Thing(name="123"),
    "name: true": Thing(name="true"),
    "values: [1, 1.10, no, false, 010]": Thing(values=["1", "1.10", "no", "false", "010"]),
    "selector: {gpu: true, 1: 2}": Thing(selector={"gpu": "true", "1": "2"}),
    "ready: yes": Thing(ready=True),
    "ready: Off": Thing(ready=False),
    "ready: True": Thing(ready=True),
    "count: '3'": Thing(count=3),
    "count: 1e3": Thing(count=1000),
    "count: 1_000": Thing(count=1000),
    "count: 0x10": Thing(count=16),
    "share: 0.50": Thing(share=0.5),
    "parts: [{name: 7, values: null}, null]": Thing(parts=[Thing(name="7")]),
    "{name: null, labels: {empty: null}}": Thing(labels={"empty": None}),
}


@pytest.mark.parametrize(("text", "expected"), MEANT.items(), ids=list(MEANT))
def test_a_scalar_is_read_as_its_field_calls_for(text, expected):
    assert read(text) == expected


REFUSED = {
    "count: 010": "count: '010' could be octal or decimal",
    "count: 1:30": "count: '1:30' is not valid here; write a whole number",
    "count: 1.5": "count: '1.5' is not valid here; write a whole number",
    "count: -1": "count: -1 is out of range; write at least 0",
    "parts: [{}, {}, {}]": "parts: is too long; its length must be at most 2",
    "ready: maybe": "ready: 'maybe' is not valid here; write true or false",
    "colour: gren": "colour: 'gren' is not valid here; did you mean green?",
    "parts: [{}, {nmae: a}]": "parts[1]: unknown field 'nmae'; did you mean name?",
    "selector: {a: b, c: [d]}": "selector.c: ['d'] is not valid here; write text",
}


@pytest.mark.parametrize(("text", "message"), REFUSED.items(), ids=list(REFUSED))
def test_an_error_names_the_field_and_the_value(text, message):
    with pytest.raises(InputError) as caught:
        read(text)
    assert str(caught.value).startswith(message)


@pytest.mark.parametrize(("text", "seconds"), [("1970-01-01T01:00:00", 3600), ("1970-01-01T02:00:00+01:00", 3600)])
def test_a_time_without_a_zone_is_utc(text, seconds):
    assert convert({"creationTimestamp": text}, Metadata).created == seconds
