"""The pod fingerprint of a NodeResourceTopology, which says which pods its counts cover."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations, islice

from xxhash import xxh64_hexdigest, xxh64_intdigest

MAX_GUESSES = 256


def fingerprint(pods: Iterable[tuple[str, str]]) -> str:
    """Of (namespace, name) pairs."""
    return _combine(_hash(*pod) for pod in pods)


def fingerprinted(
    wanted: str, pods: Sequence[tuple[str, str]], guesses: Sequence[frozenset[int]]
) -> frozenset[int] | None:
    """The indexes of the pods that give that fingerprint: one of the guesses, or the first with a few pods changed.

    Later pods are changed first.
    """
    hashes = [_hash(*pod) for pod in pods]
    for guess in chain(guesses, islice(_near(guesses[0], len(pods)), len(pods) + MAX_GUESSES)):
        if _combine(hashes[index] for index in guess) == wanted:
            return guess
    return None


def _near(guess: frozenset[int], count: int) -> Iterator[frozenset[int]]:
    """Every single change; then every change among the last two pods, the last three, and so on."""
    yield from (guess ^ {index} for index in reversed(range(count)))
    for first in reversed(range(count)):
        for size in range(1, count - first):
            yield from (guess ^ {first, *others} for others in combinations(range(first + 1, count), size))


def _hash(namespace: str, name: str) -> int:
    return xxh64_intdigest(name.encode(), xxh64_intdigest(namespace.encode()))


def _combine(hashes: Iterable[int]) -> str:
    ordered = sorted(hashes)
    return "pfp0v001" + xxh64_hexdigest(struct.pack(f"<{len(ordered)}Q", *ordered))
