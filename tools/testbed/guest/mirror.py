"""Answers containerd's pull of `nginx` with busybox, on the guest's loopback.

An image named without a tag is pulled at every start, so importing one of that name would not be enough.
"""

import hashlib
import json
import tarfile
from http.server import BaseHTTPRequestHandler, HTTPServer

COMMAND = ["sh", "-c", "trap exit TERM; sleep inf & wait"]
REPOSITORY = "/v2/library/nginx"


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def routes():
    """URL path -> (media type, content)."""
    found = {}

    def publish(folder, kind, data):
        media_type = f"application/vnd.oci.image.{kind}"
        found[f"{REPOSITORY}/{folder}/{digest(data)}"] = media_type, data
        return {"mediaType": media_type, "digest": digest(data), "size": len(data)}

    with tarfile.open("/var/lib/images.tar") as images:
        config = json.load(images.extractfile("busybox.json"))
        layer = publish("blobs", "layer.v1.tar", images.extractfile("layer.tar").read())
    config["config"]["Cmd"] = COMMAND
    config = publish("blobs", "config.v1+json", json.dumps(config).encode())
    manifest = json.dumps({"schemaVersion": 2, "config": config, "layers": [layer]}).encode()
    found[f"{REPOSITORY}/manifests/latest"] = publish("manifests", "manifest.v1+json", manifest)["mediaType"], manifest
    return found


class Mirror(BaseHTTPRequestHandler):
    routes = routes()

    def do_GET(self):
        found = self.routes.get(self.path.partition("?")[0])
        if not found:
            self.send_error(404)
            return
        media_type, data = found
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", len(data))
        self.send_header("Docker-Content-Digest", digest(data))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    do_HEAD = do_GET


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 5000), Mirror).serve_forever()
