"""One HTML file with the scene inside. viewer.json pins the libraries that it loads, by version and by hash."""

import base64
import json
from pathlib import Path

import jinja2

from splat_core.stored.header import EXPORT_MARK
from splat_core.stored.look import Look
from splat_core.stored.opening import Opening

_HERE = Path(__file__).parent
_CDN = "https://cdn.jsdelivr.net/npm"


def encode_page(spz: bytes, opening: Opening, title: str, look: Look) -> bytes:
    """`opening` is in the frame of the SPZ."""
    pins = json.loads((_HERE / "viewer.json").read_bytes())
    modules = {
        f"{_CDN}/{module['package']}@{pins['dependencies'][module['package']]}/{module['file']}": module
        for module in pins["modules"]
    }
    import_map = {
        "imports": {module["name"]: url for url, module in modules.items() if module["name"]},
        "integrity": {url: module["integrity"] for url, module in modules.items()},
    }
    settings = {name: getattr(opening, name).tolist() for name in ("eye", "target", "top", "up")}
    settings |= {"lens": opening.lens, **vars(look)}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("page.html").render(
        mark=EXPORT_MARK, title=title, import_map=import_map, settings=settings, scene=base64.b64encode(spz).decode()
    )
    return page.encode(errors="replace")  # A file's name need not be Unicode.
