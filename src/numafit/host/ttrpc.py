"""ttrpc frames on NRI's socket, which carries two byte streams in chunks."""

import asyncio
import struct
from collections.abc import AsyncIterator
from typing import NamedTuple

from numafit.host.protobuf import declare

PLUGIN_CONN, RUNTIME_CONN = 1, 2  # calls to the plugin, and calls to the runtime
REQUEST, RESPONSE = 1, 2
MAX_CHUNK = 4096  # containerd hangs up on a larger one
MAX_FRAME = 4 << 20

_CHUNK = struct.Struct(">II")
_FRAME = struct.Struct(">IIBB")

_MESSAGES = declare(
    Request={"service": (1, "string"), "method": (2, "string"), "payload": (3, "bytes")},
    Status={"code": (1, "int32"), "message": (2, "string")},
    Response={"status": (1, "Status"), "payload": (2, "bytes")},
)
Request, Response = _MESSAGES["Request"], _MESSAGES["Response"]


class ProtocolError(ConnectionError):
    """The peer broke the protocol, so the connection is of no further use."""


class Frame(NamedTuple):
    conn: int
    stream: int
    kind: int
    body: bytes


def encode(frame: Frame) -> bytes:
    data = _FRAME.pack(len(frame.body), frame.stream, frame.kind, 0) + frame.body
    chunks = (data[start : start + MAX_CHUNK] for start in range(0, len(data), MAX_CHUNK))
    return b"".join(_CHUNK.pack(frame.conn, len(chunk)) + chunk for chunk in chunks)


async def read_frames(reader: asyncio.StreamReader) -> AsyncIterator[Frame]:
    """Ends when the peer hangs up."""
    pending = {PLUGIN_CONN: bytearray(), RUNTIME_CONN: bytearray()}
    while True:
        try:
            conn, size = _CHUNK.unpack(await reader.readexactly(_CHUNK.size))
            if conn not in pending or size > MAX_FRAME + _FRAME.size:
                raise ProtocolError(f"a chunk of {size} bytes on connection {conn} is not NRI")
            buffer = pending[conn]
            buffer += await reader.readexactly(size)
        except asyncio.IncompleteReadError:
            return
        while len(buffer) >= _FRAME.size:
            length, stream, kind, _flags = _FRAME.unpack_from(buffer)
            if length > MAX_FRAME:
                raise ProtocolError(f"a frame of {length} bytes is past ttrpc's limit of {MAX_FRAME}")
            end = _FRAME.size + length
            if len(buffer) < end:
                break
            body = bytes(buffer[_FRAME.size : end])
            del buffer[:end]
            yield Frame(conn, stream, kind, body)
