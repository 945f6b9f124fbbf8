import io
import json

import numpy as np
import pytest
import torch
from PIL import Image

from hires_splat.export.run import export_scene
from splat_core.ply import read_ply
from tests.browser import needs_chromium, needs_npm_packages, new_page, serve_npm_packages
from tests.hires_splat.export.conftest import STORED
from tests.hires_splat.export.scenes import capture_views, picture, psnr

pytestmark = [needs_chromium, needs_npm_packages]
TITLE = '</title><script>window.ran = 1</script><b id="bold">Tom & "Jerry" {{ 7 }} é'
VIEWS = capture_views(STORED / "format-2/capture", zoom=4)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a page #1")
    export_scene(STORED / "format-2/outputs/capture/rosplat/run", [folder / "a.html", folder / "a.ply"], TITLE)
    return folder / "a.html"


def state_after_opening(page, path):
    page.goto(path.as_uri())
    page.wait_for_selector("body:not([data-state=loading])", state="attached", timeout=120_000)
    return page.get_attribute("body", "data-state")


def frame(page):
    """Without the labels, once no frame is due."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    shot = page.screenshot(style=".card { visibility: hidden }")
    return torch.from_numpy(np.array(Image.open(io.BytesIO(shot)).convert("RGB"))) / 255


def test_the_page_opens_at_a_photo_and_orbits_by_mouse_and_touch(exported):
    scene, width, height = read_ply(exported.with_suffix(".ply")), VIEWS[0].width, VIEWS[0].height
    with new_page(width, height) as page:
        serve_npm_packages(page)
        assert state_after_opening(page, exported) == "shown", page.text_content("#message")
        first = frame(page)
        *others, best = sorted(psnr(first, picture(scene, view)) for view in VIEWS)
        assert best > 35 and others[-1] < 25
        assert page.title() == page.text_content("h1") == TITLE and page.evaluate("!window.ran && !window.bold")
        assert page.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [width, width]

        page.mouse.move(width / 2, height / 2)
        page.mouse.down()
        page.mouse.move(width / 2 + 15, height / 2)
        page.mouse.up()
        assert psnr(frame(page), first) < 25
        page.click("#reset")
        # The order of drawing follows a moment later.
        assert any(psnr(frame(page), first) > 45 for _ in range(20))

        screen = page.context.new_cdp_session(page)
        for kind, shifts in (("touchStart", [0]), ("touchMove", [-20]), ("touchEnd", [])):
            fingers = [{"x": width / 2 + shift, "y": height / 2} for shift in shifts]
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        assert psnr(frame(page), first) < 25


def test_the_page_says_what_it_lacks(exported):
    with new_page(360, 640) as page:

        def message():
            assert state_after_opening(page, exported) == "failed" and page.is_visible("#message")
            return page.text_content("#message")

        assert "viewer could not be loaded" in message()
        serve_npm_packages(page, change=lambda content: content + b"\n")  # It would run, but for its hash.
        assert "viewer could not be loaded" in message()
        import_map = json.loads(page.text_content("script[type=importmap]"))
        assert set(import_map["imports"].values()) <= import_map["integrity"].keys()
        page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
        assert "needs WebGL" in message()
