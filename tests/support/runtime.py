"""A container runtime's side of NRI, on a scratch node. It shares no codec or field table with the plugin."""

import socket
import struct
import time

from tests.support.node import id_of, uid_of
from tools.testbed.guest.wire import every, field, get

CHUNK = 4096
_WRAP = 1 << 64  # a negative number travels as its two's complement


class Refused(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


def frame(conn, stream, kind, body, chunk=CHUNK):
    data = struct.pack(">IIBB", len(body), stream, kind, 0) + body
    parts = (data[start : start + chunk] for start in range(0, len(data), chunk))
    return b"".join(struct.pack(">II", conn, len(part)) + part for part in parts)


def request(method, payload):
    return field(1, "nri.pkg.api.v1alpha1.Plugin") + field(2, method) + field(3, payload)


def _resources(held):
    cpu = field(1, field(1, held["shares"])) + field(6, held.get("cpus", "")) + field(7, held.get("mems", ""))
    return field(2, cpu + (field(2, field(1, held["quota"] % _WRAP)) if "quota" in held else b""))


def _values(resources):
    found = {"cpus": get(resources, 2, 6).decode(), "mems": get(resources, 2, 7).decode()}
    quota = get(resources, 2, 2, 1, default=0)
    return {key: value for key, value in (found | {"quota": -1 if quota == _WRAP - 1 else quota}).items() if value}


def _sized(cpu):
    return {"shares": cpu * 1024, "quota": cpu * 100_000} if cpu else {"shares": 2}


class Runtime:
    """`held` is what it holds for each (pod, container), and `reply_seconds` how long the last reply took."""

    def __init__(self, node, chunk=CHUNK):
        self.node, self.chunk = node, chunk
        self.pods, self.held, self._keys = {}, {}, {}
        self._listener, self._plugin = socket.socket(socket.AF_UNIX), None
        self._listener.bind(str(node.paths.nri_socket))
        self._listener.listen()
        self._listener.settimeout(90)

    def close(self):
        self.hang_up()
        self._listener.close()
        self.node.paths.nri_socket.unlink(missing_ok=True)

    def hang_up(self):
        if self._plugin:
            self._reader.close()
            self._plugin.close()
        self._plugin = None

    def accept(self, split=False):
        """Take a plugin through registration, and return the updates of its Synchronize reply."""
        plugin, _ = self._listener.accept()
        self.hang_up()
        self._plugin = plugin
        self._plugin.settimeout(90)
        self._reader, self._stream = self._plugin.makefile("rb"), -1
        stream, body = self._read(2)
        assert (get(body, 1), get(body, 2)) == (b"nri.pkg.api.v1alpha1.Runtime", b"RegisterPlugin")
        self.registration = get(body, 3, 1).decode(), get(body, 3, 2).decode()
        self._plugin.sendall(frame(2, stream, 2, b""))
        self.events = get(self.call("Configure", field(2, "mock")), 2)
        parts = [field(2, self._container(key)) for key in self.held] + [field(1, pod) for pod in self.pods.values()]
        while split and len(parts) > 1:
            reply = self.call("Synchronize", parts.pop(0) + field(3, 1))
            assert get(reply, 2) == 1 and not every(reply, 1)
        return self._apply(every(self.call("Synchronize", b"".join(parts)), 1))

    def call(self, method, payload=b""):
        self._stream += 2
        data = frame(1, self._stream, 1, request(method, payload), self.chunk)
        began = time.perf_counter()
        self._plugin.sendall(data)
        stream, body = self._read(1)
        self.reply_seconds = time.perf_counter() - began
        assert stream == self._stream
        if code := get(body, 1, 1):
            raise Refused(code, get(body, 1, 2).decode())
        return get(body, 2)

    def run(self, pod, cpu=0, annotations=None, *, container="app", uid=None):
        """Start a container, and its pod if need be. Returns the updates for the other containers."""
        key, updates = (pod, container), {}
        if pod not in self.pods:
            notes = b"".join(field(6, field(1, name) + field(2, text)) for name, text in (annotations or {}).items())
            self.pods[pod] = field(1, pod) + field(2, pod) + field(3, uid or uid_of(pod)) + field(4, "default") + notes
            self.node.start_pod(pod, cpu, uid=uid)
        self.held[key], self._keys[id_of(*key)] = _sized(cpu), key
        if self._plugin:
            try:
                reply = self.call("CreateContainer", self._about(key))
            except Refused:
                self.call("StopContainer", self._about(key))
                del self.held[key]
                raise
            self.held[key] |= _values(get(reply, 1, 6, 2))
            updates = self._apply(every(reply, 2))
        self.node.start_container(pod, container, **{k: v for k, v in self.held[key].items() if k != "shares"})
        self._event(7, key)
        return updates

    def resize(self, pod, cpu, container="app"):
        """As runc does, it writes back everything that it holds."""
        key = pod, container
        reply = self.call("UpdateContainer", self._about(key) + field(3, _resources(_sized(cpu))))
        self.held[key] |= _sized(cpu)
        self._apply(every(reply, 1))
        self._write(key, self.held[key])

    def stop(self, pod):
        for key in [key for key in self.held if key[0] == pod]:
            if self._plugin:
                self._apply(every(self.call("StopContainer", self._about(key)), 1))
                self._event(2, key)
            del self.held[key]
        del self.pods[pod]
        self.node.stop(pod)

    def _event(self, event, key):
        if self._plugin and self.events >> event - 1 & 1:
            self.call("StateChange", field(1, event) + field(2, self.pods[key[0]]) + field(3, self._container(key)))

    def _apply(self, updates):
        applied = {self._keys[get(update, 1).decode()]: _values(get(update, 2, 1)) for update in updates}
        for key, values in applied.items():
            self.held[key] |= values
            self._write(key, values)
        return applied

    def _write(self, key, values):
        for kind in values.keys() - {"shares"}:
            self.node.set(kind, values[kind], *key)

    def _about(self, key):
        return field(1, self.pods[key[0]]) + field(2, self._container(key))

    def _container(self, key):
        environment = b"".join(field(8, f"SERVICE_{n}_PORT=tcp://10.96.0.{n}:443") for n in range(40))
        identity = field(1, id_of(*key)) + field(2, key[0]) + field(3, key[1]) + field(4, 3)
        return identity + environment + field(11, field(3, _resources(self.held[key])))

    def _read(self, wanted_conn):
        data = b""
        while len(data) < 10 or len(data) < 10 + int.from_bytes(data[:4]):
            header = self._reader.read(8)
            if not header:
                raise ConnectionError("the plugin hung up")
            conn, size = struct.unpack(">II", header)
            assert conn == wanted_conn and size <= CHUNK
            data += self._reader.read(size)
        return int.from_bytes(data[4:8]), data[10:]
