"""What the dialects' readers share."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

from numafit.formats.parsing.schema import convert, suggestion
from numafit.model.errors import InputError, shown
from numafit.model.request import CpuBindPolicy, Policy, Smt

T = TypeVar("T")

POLICIES = {policy.value: policy for policy in Policy}


class Wishes(msgspec.Struct):
    """What has been said so far. A reader fills only what is still open."""

    policy: Policy | None = None
    bind: CpuBindPolicy | None = None
    smt: Smt | None = None
    smt_required: bool = True
    isolated: bool = False
    lends: bool = False
    borrows: bool = False
    may_borrow: bool = False  # Koordinator's class, which asks for it only where it can be had
    quiet: bool = False
    apart: str = ""


def choose(key: str, value: str | None, valid: Mapping[str, T]) -> T | None:
    if not value:
        return None
    if value.strip() not in valid:
        raise InputError(f"{key} has the unknown value {shown(value)}; {suggestion(value, valid)}")
    return valid[value.strip()]


def json_value(annotations: Mapping[str, str], key: str, target: type[T]) -> T | None:
    if not annotations.get(key):
        return None
    try:
        document = msgspec.json.decode(annotations[key])
    except (ValueError, RecursionError):
        raise InputError(f"{key} is not JSON: {shown(annotations[key])}; correct or remove it") from None
    return convert(document, target, key)
