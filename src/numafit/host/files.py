"""The files, folders and standard input that a command is given."""

import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from numafit.formats.parsing.documents import parse_documents
from numafit.model.errors import InputError
from numafit.model.resources import format_bytes

MAX_FILE_BYTES = 256 << 20
STDIN = "-"
_SUFFIXES = (".yaml", ".yml", ".json")
_CHUNK_BYTES = 1 << 20

log = logging.getLogger(__name__)


def read_documents(paths: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every object in the files, the folders and `-`, in order, each with the place where it stands."""
    files = [file for path in paths for file in _files_in(path)]
    for file in files:
        data, name = read_file(file), "standard input" if file == STDIN else file
        if not data or data.isspace():  # what a failed export leaves behind
            if len(files) == 1:
                raise InputError(f"{name}: is empty; check the command that wrote it")
            log.warning("%s is empty, so it adds nothing", name)
        yield from parse_documents(data, name)


def read_file(path: str | Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path == STDIN:
            return _read_stream(sys.stdin.buffer, "standard input", limit)
        if Path(path).stat().st_size > limit:
            raise _too_large(path, limit)
        with Path(path).open("rb") as stream:
            return _read_stream(stream, path, limit)
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: str | Path, error: OSError) -> InputError:
    return InputError(f"{path}: cannot be read ({error.strerror or error}); check the path and its permissions")


def _read_stream(stream: BinaryIO, name: str | Path, limit: int) -> bytes:
    """A pipe has no size to ask for."""
    data = bytearray()
    while chunk := stream.read(_CHUNK_BYTES):
        data += chunk
        if len(data) > limit:
            raise _too_large(name, limit)
    return bytes(data)


def _too_large(name: str | Path, limit: int) -> InputError:
    return InputError(f"{name}: is larger than the limit of {format_bytes(limit)}B a file; trim it or split it")


def _files_in(path: str) -> list[str]:
    try:
        if path == STDIN or not Path(path).is_dir():
            return [path]
        files = [str(file) for file in _manifests(Path(path), set())]
    except OSError as error:
        raise unreadable(error.filename or path, error) from None
    if not files:
        raise InputError(f"{path}: has no .yaml, .yml or .json file; name the files, or another folder")
    return files


def _manifests(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    # Hidden entries are editors' and version control's, or the second copy in a mounted ConfigMap.
    for entry in sorted(entry for entry in folder.iterdir() if not entry.name.startswith(".")):
        if entry.is_dir():
            if entry.resolve() not in seen:
                yield from _manifests(entry, seen)
        elif entry.suffix.lower() in _SUFFIXES:
            yield entry
