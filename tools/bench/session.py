"""A bare HTTP session with the API server, shared by the benchmark and its ceiling."""

import asyncio
import json
import ssl
from pathlib import Path

import aiohttp
import msgspec


def connect(kubeconfig):
    config = json.loads(Path(kubeconfig).read_text())
    cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
    return aiohttp.ClientSession(
        cluster["server"],
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster["certificate-authority"])),
        headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json", "Accept-Encoding": "identity"},
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
    )


async def call(api, method, path, body=None, **params):
    data = None if body is None else msgspec.json.encode(body)
    async with api.request(method, path, data=data, params=params) as response:
        reply = await response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {reply[:300]!r}")
        return reply


async def listing(api, path, **params):
    return msgspec.json.decode(await call(api, "GET", path, **params))


async def post_all(api, requests, workers=16, method="POST"):
    """`requests` has (path, body) pairs."""
    requests = iter(requests)

    async def work():
        for path, body in requests:
            await call(api, method, path, body)

    await asyncio.gather(*(work() for _ in range(workers)))
