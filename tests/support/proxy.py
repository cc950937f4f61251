"""A loopback proxy in front of a test's API server, for the faults that the real one cannot be made to show."""

import asyncio
import json
import ssl
import threading
from collections import Counter
from dataclasses import dataclass

import aiohttp
from aiohttp import web


def status(code, message=""):
    return {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message}


@dataclass
class Fault:
    """`kind` is one of:

    refuse: answer `code` without forwarding.  lose-reply: forward, then hang up.  lose-request: hang up.
    hold: forward only after `release` is set.  late: hang up, and forward after `release` is set.
    pass: forward, so that a later fault meets a later request.
    """

    kind: str
    matches: str
    times: int = 1
    code: int = 0

    def __post_init__(self):
        self.hit, self.release, self.done = threading.Event(), threading.Event(), threading.Event()
        self.line = self.upstream_status = None


class Proxy:
    """Runs on its own thread. `valid_tokens`, once set, are the only ones accepted, and stand for `token`."""

    def __init__(self, plane, token=None):
        self._plane, self._token = plane, token or plane.token
        self._faults, self._streams = [], {}
        self.requests = []
        self.injected = Counter()
        self.valid_tokens = None

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def kubeconfig(self, user=None):
        return self._plane.write_kubeconfig(f"proxy-{self.port}", user or {"token": self._token}, self.server)

    def inject(self, kind, text="", *, times=1, code=0):
        """Apply a fault to the next requests whose "METHOD path?query" contains `text`."""
        self._faults.append(fault := Fault(kind, text, times, code))
        return fault

    def clear(self):
        for fault in self._faults:
            fault.times = 0
            fault.release.set()

    def watching(self, text=""):
        return any(text in line for line in list(self._streams.values()))

    def break_watches(self, how, text=""):
        """End open watches: "close" cleanly, "cut" in mid-line, "expire" with a 410 event, or fall "silent"."""

        async def tell():
            for orders, line in list(self._streams.items()):
                if text in line:
                    self.injected[how] += 1
                    del self._streams[orders]
                    orders.set_result(how)

        self._call(tell())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        client_tls = ssl.create_default_context(cafile=self._plane.ca_file)
        server_tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        server_tls.load_cert_chain(self._plane.ca_file, self._plane.key_file)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=client_tls, limit=0), timeout=aiohttp.ClientTimeout()
        )
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=server_tls).start()
        self.port = self._runner.addresses[0][1]
        self.server = f"https://127.0.0.1:{self.port}"

    async def _stop(self):
        self.clear()
        await self._runner.cleanup()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._session.close()

    async def _handle(self, request):
        try:
            return await self._serve(request)
        except (aiohttp.ClientError, ConnectionError):
            return _hang_up(request)

    async def _serve(self, request):
        line, body = f"{request.method} {request.path_qs}", await request.read()
        self.requests.append(line)
        headers = {
            key: request.headers[key] for key in ("Authorization", "Content-Type", "Accept") if key in request.headers
        }
        if self.valid_tokens is not None:
            if headers.get("Authorization", "").removeprefix("Bearer ") not in self.valid_tokens:
                self.injected["401"] += 1
                return web.json_response(status(401, "Unauthorized"), status=401)
            headers["Authorization"] = f"Bearer {self._token}"
        fault = next((fault for fault in self._faults if fault.times and fault.matches in line), None)
        if fault:
            fault.times -= 1
            fault.line = line
            fault.hit.set()
            self.injected[str(fault.code or fault.kind)] += 1
            if fault.kind == "refuse":
                return web.json_response(status(fault.code), status=fault.code, headers={"Retry-After": "1"})
            if fault.kind == "lose-request":
                return _hang_up(request)
            if fault.kind == "late":
                _hang_up(request)
            if fault.kind in ("hold", "late"):
                await asyncio.to_thread(fault.release.wait)
        url = self._plane.server + request.path_qs
        async with self._session.request(request.method, url, data=body, headers=headers) as upstream:
            if "watch" in request.query and upstream.status == 200:
                return await self._stream(request, upstream, line)
            reply = web.Response(body=await upstream.read(), status=upstream.status, content_type="application/json")
        if fault:
            fault.upstream_status = upstream.status
            fault.done.set()
        return _hang_up(request) if fault and fault.kind == "lose-reply" else reply

    async def _stream(self, request, upstream, line):
        response = web.StreamResponse()
        await response.prepare(request)
        orders = self._loop.create_future()
        self._streams[orders] = line
        copying = asyncio.create_task(_copy_lines(upstream, response))
        try:
            await asyncio.wait([orders, copying], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._streams.pop(orders, None)
            if not copying.cancel():
                copying.result()
        upstream.close()
        how = orders.result() if orders.done() else "close"
        if how == "silent":
            await self._loop.create_future()
        elif how == "expire":
            await response.write(json.dumps({"type": "ERROR", "object": status(410)}).encode() + b"\n")
        elif how == "cut":
            await response.write(b'{"type":"ADDED","obj')
            _hang_up(request)
        return response


async def _copy_lines(upstream, response):
    rest = b""
    async for chunk in upstream.content.iter_any():
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        await response.write(lines + newline)


def _hang_up(request):
    if request.transport:
        request.transport.abort()
    return web.Response()
