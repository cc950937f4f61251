"""One HTTP request to a pod's own loopback, through the API server and its kubelet."""

import asyncio
import http.client
import io
import socket
from typing import cast

from numafit.kube.client import ApiError, Client
from numafit.kube.resources import PODS

_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = 0, 1  # a message's first byte is its channel, and each channel begins with the port's two bytes
_LARGEST_REPLY = 16 << 20


async def get_from_pod(client: Client, namespace: str, pod: str, port: int, target: str, patience: float) -> bytes:
    """The body of a 200. Anything else raises ApiError, whose status is 0 unless the API server refused."""
    received = {_DATA: bytearray(), _ERROR: bytearray()}
    try:
        async with (
            asyncio.timeout(patience),
            client.websocket(PODS.path(pod, namespace, "portforward"), {"ports": port}, _PROTOCOL) as channel,
        ):
            await channel.send_bytes(bytes([_DATA]) + f"GET {target} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            async for message in channel:
                if isinstance(message.data, bytes) and message.data and message.data[0] in received:
                    received[message.data[0]] += message.data[1:]
                if sum(map(len, received.values())) > _LARGEST_REPLY:
                    raise ApiError(0, "", "its reply is too large")
    except TimeoutError:
        raise ApiError(0, "", f"it did not answer within {patience:g} s") from None
    reply = http.client.HTTPResponse(cast(socket.socket, _Received(received[_DATA][2:])))
    try:
        reply.begin()
        body = reply.read()
    except (http.client.HTTPException, OSError):
        cause = received[_ERROR][2:].decode(errors="replace")
        text = f"nothing listens on its port {port}" if "refused" in cause else cause[:200] or "it gave no whole reply"
        raise ApiError(0, "", text) from None
    if reply.status != http.client.OK:
        raise ApiError(0, "", body[:200].decode(errors="replace").strip())
    return body


class _Received(io.BytesIO):
    def makefile(self, _mode: str) -> io.BytesIO:
        return self
