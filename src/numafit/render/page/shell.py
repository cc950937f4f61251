"""The file around a page's data: its style, its scripts, and the policy that lets nothing else load or run."""

import base64
import hashlib
from importlib.resources import files
from string import Template

import msgspec


def page(name: str, data: object, *scripts: str) -> str:
    """`name` is the command's, and that of the page's own markup and last script."""
    css = _asset("page.css")
    js = "\n".join(['"use strict";', *(_asset(f"{each}.js") for each in ("dom", *scripts, name))])
    return Template(_asset("page.html")).substitute(
        name=name,
        body=_asset(f"{name}.html"),
        css=css,
        js=js,
        css_hash=_digest(css),
        js_hash=_digest(js),
        # With no "<", nothing in a name can end the element that holds the data.
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
