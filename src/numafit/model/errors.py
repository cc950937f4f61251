"""Exceptions are for bad input and faults. A full node is a `Refusal`."""


class NumafitError(Exception):
    """A fault whose message names the object, the cause and the remedy. The command line prints it and exits 2."""


class InputError(NumafitError, ValueError):
    """A manifest, file or argument that cannot be used as it is."""


def shown(value: object, limit: int = 60) -> str:
    """A user's value as it appears in a message: quoted, escaped and short."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
