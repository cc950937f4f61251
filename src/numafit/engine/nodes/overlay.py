"""Changes that can be undone."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

_CONTAINERS = (dict, set, list)


class Overlay:
    """What is changed inside `with` is undone at its end, unless it is kept. Overlays nest."""

    def __init__(self, stack: list["Overlay"]) -> None:
        self.undo: list[Callable[[], object]] = []
        self.saved: set[object] = set()
        self._stack, self._kept = stack, False

    def __enter__(self) -> Self:
        self._stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.pop()
        if not self._kept:
            for undo in reversed(self.undo):
                undo()
        elif self._stack:
            self._stack[-1].undo += self.undo

    def keep(self) -> None:
        self._kept = True

    def save(self, owner: object) -> None:
        """Its attributes come back as they are now. Meanwhile it works on copies, so hold no reference to them."""
        if owner not in self.saved:
            self.saved.add(owner)
            state = vars(owner)
            self.undo.append(partial(state.update, state.copy()))
            state.update({name: _copy(value) for name, value in state.items() if isinstance(value, _CONTAINERS)})


def _copy(container: Any) -> Any:
    copy = container.copy()
    if isinstance(copy, dict) and isinstance(next(iter(copy.values()), None), _CONTAINERS):
        copy.update({key: _copy(value) for key, value in copy.items()})
    return copy
