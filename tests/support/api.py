"""A small synchronous Kubernetes client that shares no code with the one under test."""

import http.client
import json
import select
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode, urlsplit


class ApiFailure(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class Api:
    """Methods take a path, or a manifest that stands for its own path. Safe to share among threads."""

    def __init__(self, server, token, ca_file):
        self._address, self._token, self._ca_file = urlsplit(server).netloc, token, ca_file
        self._local = threading.local()
        self._resources = {}

    def request(self, method, path, body=None, content_type="application/json", **params):
        response = self._send(self._connection(), method, path, body, content_type, params)
        data = response.read()
        return json.loads(data) if "json" in response.getheader("Content-Type", "") else data.decode()

    def path(self, api_version, kind, name="", namespace="default"):
        """`namespace=None` spans all namespaces."""
        base = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
        if (api_version, kind) not in self._resources:
            listed = self.request("GET", base)["resources"]
            self._resources |= {(api_version, entry["kind"]): entry for entry in listed if "/" not in entry["name"]}
        resource = self._resources[api_version, kind]
        scope = f"/namespaces/{namespace}" if resource["namespaced"] and namespace else ""
        return f"{base}{scope}/{resource['name']}/{name}".rstrip("/")

    def path_of(self, target):
        if isinstance(target, str):
            return target
        meta = target["metadata"]
        return self.path(target["apiVersion"], target["kind"], meta["name"], meta.get("namespace", "default"))

    def get(self, target, **params):
        return self.request("GET", self.path_of(target), **params)

    def find(self, target):
        """The object, or None if there is none."""
        try:
            return self.get(target)
        except ApiFailure as failure:
            if failure.status != 404:
                raise
            return None

    def list(self, api_version, kind, namespace=None, **params):
        items = self.get(self.path(api_version, kind, namespace=namespace), **params)["items"]
        return [{"apiVersion": api_version, "kind": kind} | item for item in items]

    def create(self, manifest, **params):
        namespace = manifest["metadata"].get("namespace", "default")
        path = self.path(manifest["apiVersion"], manifest["kind"], namespace=namespace)
        return self.request("POST", path, manifest, **params)

    def create_all(self, manifests):
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.create, manifests))

    def replace(self, manifest):
        version = {"resourceVersion": self.get(manifest)["metadata"]["resourceVersion"]}
        return self.request("PUT", self.path_of(manifest), manifest | {"metadata": manifest["metadata"] | version})

    def patch(self, target, changes, subresource=""):
        path = f"{self.path_of(target)}/{subresource}".rstrip("/")
        return self.request("PATCH", path, changes, "application/merge-patch+json")

    def delete(self, target, grace=0):
        """With no kubelet to confirm it, a bound pod goes only if `grace` is 0."""
        return self.request("DELETE", self.path_of(target), {"gracePeriodSeconds": grace})

    def delete_all(self, api_version, kind, namespace="default"):
        self.delete(self.path(api_version, kind, namespace=namespace))

    def watch(self, path, version, **params):
        """Yield events until the server ends the stream."""
        connection = self._connect()
        try:
            params |= {"watch": "true", "resourceVersion": version}
            yield from map(json.loads, self._send(connection, "GET", path, None, "application/json", params))
        finally:
            connection.close()

    def _send(self, connection, method, path, body, content_type, params):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        try:
            url = f"{path}?{urlencode(params)}" if params else path
            connection.request(method, url, None if body is None else json.dumps(body).encode(), headers)
            response = connection.getresponse()
        except OSError:
            connection.close()
            raise
        if response.status >= 400:
            raise ApiFailure(response.status, response.read().decode())
        return response

    def _connection(self):
        connection = getattr(self._local, "connection", None)
        if connection is None:
            connection = self._local.connection = self._connect()
        elif connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()  # an idle connection is readable only when the server has hung up
        return connection

    def _connect(self):
        context = ssl.create_default_context(cafile=self._ca_file)
        return http.client.HTTPSConnection(self._address, context=context, timeout=120)
