"""The kubelet's half of a DRA driver for devices that do not exist. Whoever runs it writes the ResourceSlices.

Each claim that the kubelet has prepared is a file in /run/dra-prepared, named after the claim's UID.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from wire import every, field, get

KUBELET = Path("/var/lib/kubelet")
PREPARED = Path("/run/dra-prepared")


def prepare(request, context):
    for claim in every(request, 1):
        (PREPARED / get(claim, 2).decode()).write_bytes(get(claim, 3))
    return _no_errors(request)


def unprepare(request, context):
    for claim in every(request, 1):
        (PREPARED / get(claim, 2).decode()).unlink(missing_ok=True)
    return _no_errors(request)


def _no_errors(request):
    return b"".join(field(1, field(1, get(claim, 2)) + field(2, b"")) for claim in every(request, 1))


def serve(socket, service, **methods):
    handlers = {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()}
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(service, handlers)])
    socket.parent.mkdir(parents=True, exist_ok=True)
    server.add_insecure_port(f"unix://{socket}")
    server.start()
    return server


def start(driver):
    endpoint = KUBELET / "plugins" / driver / "dra.sock"
    service = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
    yield serve(endpoint, service, NodePrepareResources=prepare, NodeUnprepareResources=unprepare)
    info = field(1, "DRAPlugin") + field(2, driver) + field(3, str(endpoint)) + field(4, "v1.DRAPlugin")
    yield serve(
        KUBELET / "plugins_registry" / f"{driver}-reg.sock",
        "pluginregistration.Registration",
        GetInfo=lambda request, context: info,
        NotifyRegistrationStatus=lambda request, context: b"",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drivers", nargs="+")
    PREPARED.mkdir(exist_ok=True)
    servers = [server for driver in parser.parse_args().drivers for server in start(driver)]
    servers[0].wait_for_termination()


if __name__ == "__main__":
    main()
