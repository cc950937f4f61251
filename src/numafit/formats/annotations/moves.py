"""How a pod may be moved, and when it last was."""

from collections.abc import Mapping
from datetime import datetime

from numafit.formats.annotations.dialects.native import MOVE
from numafit.formats.annotations.dialects.wishes import choose
from numafit.formats.parsing.schema import epoch_seconds
from numafit.model.moves import MovePolicy

MOVED = "defrag.numafit.io/moved"  # on a repinned pod, and on an evicted one's replacement: when its order started

_POLICIES = {each.value: each for each in MovePolicy}


def read_move_policy(annotations: Mapping[str, str]) -> MovePolicy | None:
    return choose(MOVE, annotations.get(MOVE), _POLICIES)


def read_moved(annotations: Mapping[str, str]) -> float:
    try:
        return epoch_seconds(datetime.fromisoformat(annotations[MOVED])) if MOVED in annotations else 0.0
    except ValueError:
        return 0.0  # the scheduler did not write that
