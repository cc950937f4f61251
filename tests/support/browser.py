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

DESKTOP, PHONE = (1400, 1000), (390, 800)

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--remote-debugging-pipe"),
)
_KEY_CODES = {"Tab": 9, "Enter": 13, "End": 35, "Home": 36, "ArrowUp": 38, "ArrowDown": 40, "/": 191}
_FOCUS = """(each => {
    const box = each.getClientRects()[0];
    const top = document.elementFromPoint(box.x + 5, Math.max(0, box.y) + 5);
    return [each.textContent || each.id, each !== document.body && each.contains(top)];
})(document.activeElement)"""
# A canvas turns any colour into numbers, and lays one over another.
_CONTRAST = """(() => {
    const pen = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
    const luminance = (colour, opacity) => {
        Object.assign(pen, {fillStyle: colour, globalAlpha: opacity}).fillRect(0, 0, 1, 1);
        const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
        const [red, green, blue] = [...pen.getImageData(0, 0, 1, 1).data].map((value) => linear(value / 255));
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const hasText = (each) => [...each.childNodes].some((child) => child instanceof Text && child.data.trim());
    const ratios = [...document.body.querySelectorAll("*")].filter((each) => each.checkVisibility() && hasText(each))
        .map((each) => {
            const styles = [];
            for (let at = each; at; at = at.parentElement) styles.unshift(getComputedStyle(at));
            const behind = styles.map((style) => luminance(style.backgroundColor, 1)).at(-1);
            const ink = luminance(styles.at(-1).color, styles.reduce((all, style) => all * style.opacity, 1));
            return [Math.max(ink / behind, behind / ink), each.textContent];
        });
    return ratios.sort(([a], [b]) => a - b)[0];
})()"""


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

    def open(self, path, fragment=""):
        self._go("about:blank")  # or a new fragment alone would load nothing
        self._go(path.as_uri() + fragment)

    def _go(self, url):
        self.problems, self.requests, self._loaded = [], [], False
        self.call("Page.navigate", url=url)
        while not (self._loaded and self.evaluate("location.href + document.readyState") == f"{url}complete"):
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

    def press(self, key, *, shift=False):
        event = {"key": key, "windowsVirtualKeyCode": _KEY_CODES[key], "modifiers": 8 * shift}
        self.call("Input.dispatchKeyEvent", type="keyDown", text={"Enter": "\r", "/": "/"}.get(key, ""), **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)
        self.settle()

    def click(self, selector):
        """With the mouse, so it misses what is covered."""
        middle = "each.scrollIntoView({block: 'nearest'}), (box => [box.x + 5, box.y + 5])(each.getClientRects()[0])"
        x, y = self.evaluate(f"(each => ({middle}))(document.querySelector({json.dumps(selector)}))")
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)
        self.settle()

    def choose(self, selector, value):
        change = f"each.value = {json.dumps(value)}, each.dispatchEvent(new Event('input', {{bubbles: true}}))"
        self.evaluate(f"(each => ({change}))(document.querySelector({json.dumps(selector)}))")

    def back(self):
        self.evaluate("new Promise(done => (addEventListener('popstate', () => done(), {once: true}), history.back()))")
        self.settle()

    def settle(self):
        """Scroll events come with the next frame."""
        self.evaluate("new Promise(done => requestAnimationFrame(() => done()))")

    def focus(self):
        """The focused element's text, which must be on view and not covered."""
        text, on_view = self.evaluate(_FOCUS)
        assert on_view, f"the focus is hidden, on {text[:80]!r}"
        return text

    def least_contrast(self, scheme):
        """WCAG's ratio for the text that is hardest to read, and that text."""
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        try:
            return self.evaluate(_CONTRAST)
        finally:
            self.call("Emulation.setEmulatedMedia", features=[])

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
