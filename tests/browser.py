"""Headless Chromium."""

import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")
NPM_PACKAGES = Path(__file__).parents[1] / ".venv/viewer/node_modules"
needs_npm_packages = pytest.mark.skipif(not NPM_PACKAGES.is_dir(), reason="needs `scripts/setup dev`")
_ON_THE_CDN = re.compile(r"^https://cdn\.jsdelivr\.net/npm/(.+)@([\d.]+)/(.+)")


@contextmanager
def new_page(width, height):
    """Every request beyond loopback is blocked."""
    flags = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--disable-quic",
        "--enable-unsafe-swiftshader",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        page = browser.new_page(viewport={"width": width, "height": height}, is_mobile=width < 500)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        yield page


def serve_npm_packages(page, change=lambda content: content):
    """Answers for the CDN from the installed packages, and only at their versions."""

    def answer(route):
        package, version, file = _ON_THE_CDN.match(route.request.url).groups()
        if json.loads((NPM_PACKAGES / package / "package.json").read_bytes())["version"] != version:
            return route.abort()
        content, headers = change((NPM_PACKAGES / package / file).read_bytes()), {"Access-Control-Allow-Origin": "*"}
        return route.fulfill(body=content, content_type="text/javascript", headers=headers)

    page.route(_ON_THE_CDN, answer)
