"""numafit's own annotations."""

import difflib
from collections.abc import Mapping

from numafit.formats.annotations.dialects.wishes import POLICIES, Wishes, choose
from numafit.formats.annotations.placement import ANNOTATION as PLACEMENT
from numafit.model.errors import InputError, shown
from numafit.model.request import CpuBindPolicy, Smt

PREFIX = "numafit.io/"
POLICY = "numafit.io/policy"
BIND = "numafit.io/bind"
SMT = "numafit.io/smt"
ISOLATED = "numafit.io/isolated"
LEND = "numafit.io/lend"
INTERRUPTS = "numafit.io/interrupts"
APART = "numafit.io/apart"
MOVE = "numafit.io/move"
WITHIN = "numafit.io/within"
PREFER_WITHIN = "numafit.io/prefer-within"

_KNOWN = {
    key.removeprefix(PREFIX)
    for key in (POLICY, BIND, SMT, ISOLATED, LEND, INTERRUPTS, APART, MOVE, WITHIN, PREFER_WITHIN, PLACEMENT)
}
_BORROW = "borrow"
_BINDS = {bind.value: bind for bind in CpuBindPolicy} | {_BORROW: None}
_LONGEST_NAME = 63
_SMTS = {smt.value: smt for smt in Smt}


def read(annotations: Mapping[str, str], _labels: Mapping[str, str], wishes: Wishes) -> bool:
    for key in annotations:
        if key.startswith(PREFIX) and (name := key.removeprefix(PREFIX)) not in _KNOWN:
            for close in difflib.get_close_matches(name.lower(), _KNOWN, n=1):
                raise InputError(f"the annotation {shown(key)} is unknown; did you mean {PREFIX}{close}?")
    wishes.policy = choose(POLICY, annotations.get(POLICY), POLICIES)
    wishes.bind = choose(BIND, annotations.get(BIND), _BINDS)
    wishes.smt = choose(SMT, annotations.get(SMT), _SMTS)
    wishes.isolated = bool(choose(ISOLATED, annotations.get(ISOLATED), {"required": True}))
    wishes.lends = bool(choose(LEND, annotations.get(LEND), {"idle": True}))
    wishes.quiet = bool(choose(INTERRUPTS, annotations.get(INTERRUPTS), {"away": True}))
    wishes.borrows = annotations.get(BIND, "").strip() == _BORROW
    wishes.apart = annotations.get(APART, "").strip()
    if len(wishes.apart) > _LONGEST_NAME:
        raise InputError(f"{APART} is longer than {_LONGEST_NAME} characters; give the replicas a short name")
    if wishes.borrows and (own := [key for key in (SMT, ISOLATED, LEND, INTERRUPTS) if annotations.get(key)]):
        raise InputError(f"a borrower has no CPUs of its own for {own[0]} to apply to; remove one of the two")
    return False
