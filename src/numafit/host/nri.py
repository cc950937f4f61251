"""The plugin's side of the container runtime's Node Resource Interface.

Updates only ever ride on replies. The unsolicited `UpdateContainers` call can deadlock containerd (containerd#13733).
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from google.protobuf.message import DecodeError
from msgspec import Struct

from numafit.host import ttrpc
from numafit.host.protobuf import declare
from numafit.host.setting import UNLIMITED, Setting
from numafit.model.cpuset import format_list, parse_list
from numafit.model.errors import NumafitError

PLUGIN_NAME = "numafit"
_PLUGIN_INDEX = "90"  # late, to see whether another plugin has set a cpuset
_RUNTIME_SERVICE = "nri.pkg.api.v1alpha1.Runtime"
_HANDSHAKE_SECONDS = 60

_STOP_SANDBOX, _REMOVE_SANDBOX, _CREATE, _POST_START, _UPDATE, _STOP, _REMOVE = 2, 3, 4, 7, 8, 10, 11
_EVENTS = sum(1 << (n - 1) for n in (_STOP_SANDBOX, _REMOVE_SANDBOX, _CREATE, _POST_START, _UPDATE, _STOP, _REMOVE))
# From NRI 0.12 each has a call of its own; before, StateChange carries them.
_NOTICES = {
    "StopPodSandbox": _STOP_SANDBOX,
    "RemovePodSandbox": _REMOVE_SANDBOX,
    "PostStartContainer": _POST_START,
    "RemoveContainer": _REMOVE,
}
_STOPPED_STATE = 4
_UNKNOWN, _UNIMPLEMENTED = 2, 12  # gRPC status codes

MESSAGES = declare(
    Entry={"key": (1, "string"), "value": (2, "string")},
    Signed={"value": (1, "int64")},
    Unsigned={"value": (1, "uint64")},
    Cpu={"shares": (1, "Unsigned"), "quota": (2, "Signed"), "cpus": (6, "string"), "mems": (7, "string")},
    Resources={"cpu": (2, "Cpu")},
    Pod={
        "id": (1, "string"),
        "name": (2, "string"),
        "uid": (3, "string"),
        "namespace": (4, "string"),
        "annotations": (6, "[]Entry"),
    },
    LinuxContainer={"resources": (3, "Resources")},
    Container={
        "id": (1, "string"),
        "sandbox": (2, "string"),
        "name": (3, "string"),
        "state": (4, "int32"),
        "linux": (11, "LinuxContainer"),
    },
    LinuxAdjustment={"resources": (2, "Resources")},
    Adjustment={"linux": (6, "LinuxAdjustment")},
    LinuxUpdate={"resources": (1, "Resources")},
    Update={"container": (1, "string"), "linux": (2, "LinuxUpdate"), "ignore_failure": (3, "bool")},
    Register={"name": (1, "string"), "index": (2, "string")},
    ConfigureReply={"events": (2, "int32")},
    Synchronize={"pods": (1, "[]Pod"), "containers": (2, "[]Container"), "more": (3, "bool")},
    ContainerCall={"pod": (1, "Pod"), "container": (2, "Container"), "resources": (3, "Resources")},
    StateChange={"event": (1, "int32"), "pod": (2, "Pod"), "container": (3, "Container")},
    CreateReply={"adjust": (1, "Adjustment"), "updates": (2, "[]Update")},
    UpdatesReply={"updates": (1, "[]Update"), "more": (2, "bool")},
)

# Most containers of a call hold the same shared pool, whose list may have dozens of ranges.
_parsed, _formatted = lru_cache(16)(parse_list), lru_cache(16)(format_list)

Updates: TypeAlias = Mapping[str, Setting]  # by container id


class RuntimePod(Struct, frozen=True):
    uid: str
    namespace: str
    name: str
    annotations: dict[str, str]


class RuntimeContainer(Struct, frozen=True):
    id: str
    sandbox: str
    name: str
    pod: RuntimePod
    setting: Setting  # as the runtime holds it; an empty set is no restriction
    request: int  # millicores, from its CPU shares


class NriPlugin(Protocol):
    """Every method answers at once: after 2 s the runtime goes on without the plugin."""

    def synchronize(self, containers: Sequence[RuntimeContainer]) -> Updates: ...

    def create(self, container: RuntimeContainer) -> Updates:
        """A NumafitError keeps the container from starting."""

    def resize(self, container: RuntimeContainer) -> Updates: ...

    def stop(self, container_id: str) -> Updates: ...

    def forget(self, id_: str) -> None:
        """A container, or a sandbox with all its containers, is gone."""

    def started(self) -> None: ...


class Session:
    """One registration with the runtime. `replied` gets each call's method and how many seconds its reply took."""

    def __init__(self, plugin: NriPlugin, replied: Callable[[str, float], None]) -> None:
        self.synchronized = asyncio.Event()
        self._plugin, self._replied = plugin, replied
        self._listing = MESSAGES["Synchronize"]()
        self._methods: dict[str, Callable[[bytes], Any]] = {
            "Configure": lambda _: MESSAGES["ConfigureReply"](events=_EVENTS),
            "Synchronize": self._synchronize,
            "CreateContainer": self._create,
            "UpdateContainer": self._update,
            "StopContainer": self._stop,
            "StateChange": self._state_change,
            **{method: partial(self._notice, event) for method, event in _NOTICES.items()},
            "Shutdown": lambda _: _reply({}),
        }

    async def run(self, socket: Path) -> None:
        """Serve until the runtime hangs up. Raises OSError if it cannot be reached or refuses the plugin."""
        reader, writer = await asyncio.open_unix_connection(socket)
        try:
            await self.serve(reader, writer.write)
        finally:
            writer.close()

    async def serve(self, reader: asyncio.StreamReader, send: Callable[[bytes], None]) -> None:
        payload = MESSAGES["Register"](name=PLUGIN_NAME, index=_PLUGIN_INDEX).SerializeToString()
        call = ttrpc.Request(service=_RUNTIME_SERVICE, method="RegisterPlugin", payload=payload)
        send(ttrpc.encode(ttrpc.Frame(ttrpc.RUNTIME_CONN, 1, ttrpc.REQUEST, call.SerializeToString())))
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS) as handshake:
                async for frame in ttrpc.read_frames(reader):
                    self._receive(frame, send)
                    if self.synchronized.is_set():
                        handshake.reschedule(None)
        except DecodeError as error:
            raise ttrpc.ProtocolError(f"the runtime sent a frame that is not ttrpc: {error}") from None

    def _receive(self, frame: ttrpc.Frame, send: Callable[[bytes], None]) -> None:
        if frame.conn == ttrpc.RUNTIME_CONN:
            if (status := ttrpc.Response.FromString(frame.body).status).code:
                raise ttrpc.ProtocolError(f"the runtime refused the plugin: {status.message}")
        elif frame.kind == ttrpc.REQUEST:
            began = time.perf_counter()
            request = ttrpc.Request.FromString(frame.body)
            body = self._answer(request).SerializeToString()
            send(ttrpc.encode(frame._replace(kind=ttrpc.RESPONSE, body=body)))
            if request.method in self._methods:
                self._replied(request.method, time.perf_counter() - began)

    def _answer(self, request: Any) -> Any:
        if request.method not in self._methods:
            return ttrpc.Response(status={"code": _UNIMPLEMENTED, "message": "unimplemented"})
        try:
            return ttrpc.Response(payload=self._methods[request.method](request.payload).SerializeToString())
        except (NumafitError, DecodeError) as error:
            return ttrpc.Response(status={"code": _UNKNOWN, "message": f"{PLUGIN_NAME}: {error}"})

    def _synchronize(self, payload: bytes) -> Any:
        part = MESSAGES["Synchronize"].FromString(payload)
        part.DiscardUnknownFields()  # environments and mounts are most of the bytes
        self._listing.MergeFrom(part)
        if part.more:
            return MESSAGES["UpdatesReply"](more=True)
        listing, self._listing = self._listing, MESSAGES["Synchronize"]()
        pods = {pod.id: _pod(pod) for pod in listing.pods}
        updates = self._plugin.synchronize(
            [
                _container(found, pods[found.sandbox], found.linux.resources)
                for found in listing.containers
                if found.sandbox in pods and found.state != _STOPPED_STATE
            ]
        )
        self.synchronized.set()
        return _reply(updates)

    def _create(self, payload: bytes) -> Any:
        call = MESSAGES["ContainerCall"].FromString(payload)
        updates = dict(self._plugin.create(_container(call.container, _pod(call.pod), call.container.linux.resources)))
        reply = MESSAGES["CreateReply"]()
        if own := updates.pop(call.container.id, None):
            _fill(reply.adjust.linux.resources.cpu, own)
        _add_updates(reply, updates)
        return reply

    def _update(self, payload: bytes) -> Any:
        call = MESSAGES["ContainerCall"].FromString(payload)
        resources = call.container.linux.resources
        resources.MergeFrom(call.resources)
        return _reply(self._plugin.resize(_container(call.container, _pod(call.pod), resources)))

    def _stop(self, payload: bytes) -> Any:
        return _reply(self._plugin.stop(MESSAGES["ContainerCall"].FromString(payload).container.id))

    def _state_change(self, payload: bytes) -> Any:
        change = MESSAGES["StateChange"].FromString(payload)
        return self._happened(change.event, change)

    def _notice(self, event: int, payload: bytes) -> Any:
        return self._happened(event, MESSAGES["ContainerCall"].FromString(payload))

    def _happened(self, event: int, call: Any) -> Any:
        if event in (_STOP_SANDBOX, _REMOVE_SANDBOX):
            self._plugin.forget(call.pod.id)
        elif event == _REMOVE:
            self._plugin.forget(call.container.id)
        elif event == _POST_START:
            self._plugin.started()
        return _reply({})


def _pod(pod: Any) -> RuntimePod:
    return RuntimePod(pod.uid, pod.namespace, pod.name, {entry.key: entry.value for entry in pod.annotations})


def _container(container: Any, pod: RuntimePod, resources: Any) -> RuntimeContainer:
    cpu = resources.cpu
    quota = cpu.quota.value if cpu.quota.value > 0 else UNLIMITED
    setting = Setting(_parsed(cpu.cpus), _parsed(cpu.mems), quota)
    return RuntimeContainer(
        container.id, container.sandbox, container.name, pod, setting, cpu.shares.value * 1000 // 1024
    )


def _reply(updates: Updates) -> Any:
    reply = MESSAGES["UpdatesReply"]()
    _add_updates(reply, updates)
    return reply


def _add_updates(reply: Any, updates: Updates) -> None:
    for container_id, setting in updates.items():
        # A neighbour that has just exited must not fail the call; the reconciler reads every value back.
        _fill(reply.updates.add(container=container_id, ignore_failure=True).linux.resources.cpu, setting)


def _fill(cpu: Any, setting: Setting) -> None:
    cpu.cpus, cpu.mems = _formatted(setting.cpus or 0), _formatted(setting.mems or 0)
    if setting.quota is not None:
        cpu.quota.value = setting.quota
