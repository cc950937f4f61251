"""Headless Chromium, driven over its DevTools pipe."""

import base64
import json
import os
import shutil
import subprocess
from itertools import count

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="no chromium on PATH")

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--remote-debugging-pipe"),
)


class Browser:
    """One tab. `problems` has the page's exceptions and the browser's complaints, and `requests` what it fetched."""

    def __init__(self, profile, width=1400, height=1000):
        root = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [CHROMIUM, *_FLAGS, *root, f"--user-data-dir={profile}"]
        # Chromium reads commands from descriptor 3 and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *command]
        self._process = subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._ids, self._unread, self._session = count(1), b"", {}
        self.problems, self.requests, self._loaded = [], [], False
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = {"sessionId": self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]}
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(width, height)

    def close(self):
        self._process.stdin.close()  # it exits when its pipe does
        self._process.wait()
        self._process.stdout.close()

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def open(self, path):
        self.problems, self.requests, self._loaded = [], [], False
        self.call("Page.navigate", url=path.as_uri())
        while not (self._loaded and self.evaluate("location.href + document.readyState") == f"{path.as_uri()}complete"):
            self._receive()

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        """Of the elements that are on view."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.filter(each => each.checkVisibility()).map(each => each.textContent)")

    def type(self, selector, text):
        self.evaluate(f"(each => (each.focus(), each.select()))(document.querySelector({json.dumps(selector)}))")
        self.call("Input.insertText", text=text)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def call(self, method, **params):
        id_ = next(self._ids)
        self._process.stdin.write(json.dumps({"id": id_, "method": method, "params": params, **self._session}).encode())
        self._process.stdin.write(b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != id_:
            pass
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium has exited"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        method, params = message.get("method"), message.get("params")
        if method in ("Runtime.exceptionThrown", "Log.entryAdded"):
            self.problems.append(params)
        elif method == "Network.requestWillBeSent":
            self.requests.append(params["request"]["url"])
        self._loaded |= method == "Page.loadEventFired"
        return message
