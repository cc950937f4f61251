"""The CSV files of a simulation: a trace of pods, and a list of nodes."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from msgspec import Struct

from numafit.formats.parsing.schema import at
from numafit.model.errors import InputError, shown
from numafit.model.pod import Pod

T = TypeVar("T")

MAX_LINES = 1_000_000
MAX_NODES = 50_000
_MAX_NODE_CPUS, _MAX_NODE_GPUS = 8192, 1024
_SIZES = ("cpu_milli", "memory_mib", "gpu")
_ALIASES = {"num_gpu": "gpu", "gpus": "gpu", "creation_time": "created_s", "deletion_time": "deleted_s"}
_DELIMITERS = ",;\t|"
_PACKED = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # .xlsx, .ods and .zip; .xls; .gz
_HEADER_WITHIN = 20  # rows
_NUMBER = re.compile(r"\+?([0-9]{1,18}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")


class Size(Struct, frozen=True, order=True):
    cpus: float  # whole, but for a snapshot's pods
    memory_mib: int
    gpus: int


class TracePod(Struct, frozen=True):
    size: Size
    created: float = 0.0  # seconds
    deleted: float = math.inf
    pod: Pod | None = None  # a snapshot's; without it, a Guaranteed pod of that size


def read_trace(data: bytes, source: str) -> list[TracePod]:
    return list(_read(data, source, _pod))


def read_nodes(data: bytes, source: str) -> list[Size]:
    nodes: list[Size] = []
    for size, count in _read(data, source, _nodes):
        if len(nodes) + count > MAX_NODES:
            raise InputError(f"{source}: has more than the limit of {MAX_NODES:,} nodes; list fewer")
        nodes += [size] * count
    if not nodes:
        raise InputError(f"{source}: every count is 0; list at least one node")
    return nodes


def _pod(row: Mapping[str, str]) -> TracePod:
    # A pod is pinned, so it takes whole CPUs, and it is Guaranteed, so it takes some memory.
    size = Size(max(1, -(-_whole(row, "cpu_milli") // 1000)), max(1, _mebibytes(row)), _whole(row, "gpu"))
    created = _number(row, "created_s") if row.get("created_s") else 0.0
    deleted = _number(row, "deleted_s") if row.get("deleted_s") else math.inf
    if deleted < created:
        raise InputError(f"deleted_s is {row['deleted_s']}, before created_s; write a time from the trace's start")
    return TracePod(size, created, deleted)


def _nodes(row: Mapping[str, str]) -> tuple[Size, int]:
    size = Size(_whole(row, "cpu_milli") // 1000, _mebibytes(row), _whole(row, "gpu"))
    if not 1 <= size.cpus <= _MAX_NODE_CPUS:
        raise InputError(f"cpu_milli is {row['cpu_milli']}; write millicores, from 1000 to {_MAX_NODE_CPUS * 1000}")
    if not 2 <= size.memory_mib <= 1 << 30:
        raise InputError(f"memory_mib is {row['memory_mib']}; write the node's memory in MiB")
    if size.gpus > _MAX_NODE_GPUS:
        raise InputError(f"gpu is {row['gpu']}; write at most {_MAX_NODE_GPUS}")
    return size, _whole(row, "count") if "count" in row else 1


def _read(data: bytes, source: str, parse: Callable[[Mapping[str, str]], T]) -> Iterator[T]:
    if data.startswith(_PACKED):
        raise InputError(f"{source}: is a workbook or an archive, not text; save it as CSV, or unpack it")
    # Only the header and numbers are read, so names in another encoding do no harm.
    text = data.decode(json.detect_encoding(data), errors="replace")
    if not text or text.isspace():
        raise InputError(f"{source}: is empty; check the command that wrote it")
    if max(text.count(end, 0, len(text.rstrip())) for end in "\r\n") > MAX_LINES:
        raise InputError(f"{source}: has more than the limit of {MAX_LINES:,} lines below the first; trim it")
    row = None
    try:
        for line, row in _rows(text, source):
            yield at(f"{source}, line {line}", parse, row)
    except csv.Error as error:
        raise InputError(f"{source}: is not CSV ({error}); save it as CSV") from None
    if row is None:
        raise InputError(f"{source}: has no rows below its header; add some")


def _rows(text: str, source: str) -> Iterator[tuple[int, dict[str, str]]]:
    delimiter, header = _header(text, source)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    next(cells for cells in reader if _names(cells) == header)
    for cells in reader:
        values = [cell.strip() for cell in cells]
        if not any(values) or _is_remark(values) or _names(values) == header:
            continue
        if values[0].startswith("#"):  # a row put aside, a name such as #1, or a spreadsheet's #N/A
            raise InputError(
                f"{source}, line {reader.line_num}: starts with {shown(values[0])}; "
                "remove the #, or put a space after it to skip the row"
            )
        if any(values[len(header) :]):
            raise InputError(
                f"{source}, line {reader.line_num}: has {len(values)} values for {len(header)} columns; "
                f"quote any value that contains {shown(delimiter)}"
            )
        row = dict.fromkeys(header, "") | dict(zip(header, values, strict=False))
        if row.get("name", "").lower() in ("total", "sum", "grand total"):
            raise InputError(f"{source}, line {reader.line_num}: looks like a row of totals; remove or rename it")
        yield reader.line_num, row


def _is_remark(values: list[str]) -> bool:
    """A comment, or the fence around a table that was pasted from Markdown."""
    return values[0].startswith(("# ", "```")) or (values[0].startswith("#") and not any(values[1:]))


def _header(text: str, source: str) -> tuple[str, list[str]]:
    """The first row that names the size columns, and the delimiter by which it does."""
    missing = set(_SIZES)
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text[: 1 << 16], newline=""), delimiter=delimiter, skipinitialspace=True)
        for _, cells in zip(range(_HEADER_WITHIN), reader, strict=False):
            names = _names(cells)
            missing = min(missing, set(_SIZES) - set(names), key=len)
            if not missing:
                for name in (name for name in (*_SIZES, "created_s", "deleted_s", "count") if names.count(name) > 1):
                    raise InputError(f"{source}: has two columns for {name}; remove one")
                return delimiter, names
    raise InputError(f"{source}: has no column {' or '.join(sorted(missing))}; its header needs {', '.join(_SIZES)}")


def _names(cells: list[str]) -> list[str]:
    names = ("_".join(cell.replace("\ufeff", "").lower().replace("-", " ").split()) for cell in cells)
    return [_ALIASES.get(name, name) for name in names]


def _number(row: Mapping[str, str], column: str) -> float:
    if not _NUMBER.fullmatch(row[column]):
        raise InputError(
            f"{column} is {shown(row[column]) if row[column] else 'empty'}; "
            "write a plain number of 0 or more, with no unit, comma or thousands separator"
        )
    return float(row[column])


def _amount(row: Mapping[str, str], column: str) -> float:
    if _GROUPED.fullmatch(text := row[column]):
        raise InputError(f"{column} is {text}, which could be {text.replace('.', '')}; write it without the point")
    if (amount := _number(row, column)) > 1e12:
        raise InputError(f"{column} is {shown(text)}, which is too large; check its unit")
    return amount


def _mebibytes(row: Mapping[str, str]) -> int:
    return math.ceil(_amount(row, "memory_mib"))


def _whole(row: Mapping[str, str], column: str) -> int:
    if not (amount := _amount(row, column)).is_integer():
        raise InputError(f"{column} is {shown(row[column])}; write a whole number")
    return int(amount)
