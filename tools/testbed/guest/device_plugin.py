"""A device plugin for devices that do not exist. It registers again whenever the kubelet restarts.

Devices are named after their NUMA node: nic1a, nic1b, nic2a. A container finds its own in $DEVICE_IDS.
"""

import argparse
import string
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from wire import every, field

SOCKETS = Path("/var/lib/kubelet/device-plugins")
NIC = "example.com/nic"


def call(socket, method, request=b""):
    with grpc.insecure_channel(f"unix://{socket}") as channel:
        return channel.unary_unary(method)(request, timeout=120, wait_for_ready=True)


class DevicePlugin:
    def __init__(self, nodes, resource=NIC, per_node=2):
        kind = resource.rpartition("/")[2]
        self.resource = resource
        self.socket = SOCKETS / f"{kind}.sock"
        self.devices = {f"{kind}{node}{letter}": node for node in nodes for letter in string.ascii_lowercase[:per_node]}
        self.server = None

    def start(self):
        methods = {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
            "Allocate": grpc.unary_unary_rpc_method_handler(self._allocate),
        }
        handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
        self.server = grpc.server(ThreadPoolExecutor(4), [handler])
        self.server.add_insecure_port(f"unix://{self.socket}")
        self.server.start()
        request = field(1, "v1beta1") + field(2, self.socket.name) + field(3, self.resource)
        call(SOCKETS / "kubelet.sock", "/v1beta1.Registration/Register", request)

    def stop(self):
        self.server.stop(0).wait()

    def _list_and_watch(self, request, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        yield b"".join(
            field(1, field(1, name) + field(2, "Healthy") + field(3, field(1, field(1, node))))
            for name, node in self.devices.items()
        )
        ended.wait()

    def _allocate(self, request, context):
        granted = (b",".join(sorted(every(container, 1))) for container in every(request, 1))
        return b"".join(field(1, field(1, field(1, "DEVICE_IDS") + field(2, ids))) for ids in granted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", nargs="+", type=int, help="the NUMA nodes that have devices")
    parser.add_argument("--resource", default=NIC)
    parser.add_argument("--per-node", type=int, default=2)
    plugin = DevicePlugin(**vars(parser.parse_args()))
    while True:
        plugin.start()
        while plugin.socket.exists():  # a starting kubelet deletes every plugin's socket
            time.sleep(2)
        plugin.stop()


if __name__ == "__main__":
    main()
