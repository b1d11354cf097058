"""Builds the live page as one document that may load nothing and run only its own script."""

import base64
import hashlib
from importlib.resources import files
from string import Template
from typing import NamedTuple

SCRIPTS = ("text.js", "chart.js", "figures.js", "example.js", "page.js")


class Page(NamedTuple):
    html: str
    policy: str
    """Its Content-Security-Policy."""


def build_page() -> Page:
    style = _asset("page.css")
    script = "\n".join(map(_asset, SCRIPTS))
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    return Page(Template(_asset("page.html")).substitute(style=style, script=script), policy)


def _asset(name: str) -> str:
    return (files("stream_svm.web") / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
