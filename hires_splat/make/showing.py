"""A trained run as a fly-through video, and beside one of its photos."""

from collections.abc import Mapping
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont

from hires_splat.make.flight import flight
from hires_splat.make.movies import write_movie
from hires_splat.make.verdict import unseen_frames
from splat_core.capture.viewpoints import pose_distances
from splat_core.files.atomic import atomic_write
from splat_core.host.capture import Capture
from splat_core.images.resampling import Size, to_bytes
from splat_core.progress import progress
from splat_core.stored.scene import StoredScene
from splat_core.view import View

_SIDES = (640, 1920)  # Of a video, and of each half of the picture.
_ZOOM, _HEADER, _GAP = 2, 30, 4


class Showing:
    def __init__(self, scene: StoredScene, capture: Capture, device: torch.device) -> None:
        views = [scene.cameras[frame.name] for frame in capture.train]
        self._scene, self._views = scene.shown(device), [view.to(device) for view in views]
        self._distances = pose_distances(views, scene.gaussians).numpy()
        self._central = int(self._distances.mean(1).argmin())
        self._frame = capture.train[self._central]
        self._unseen = unseen_frames(capture)
        square, scale = self._frame.view().with_square_pixels(), capture.record.scale
        self._size = scale * square.width, scale * square.height

    def write_fly_through(self, path: Path) -> None:
        central = self._views[self._central]
        views = flight(self._views, self._distances, central.resized(*shown_size(self._size)))
        write_movie(path, (self._draw(view).numpy() for view in progress(views, "Filming", len(views))))

    def write_before_and_after(self, path: Path) -> None:
        """From a frame that the scene never saw, if there is one."""
        frame, view, label = self._frame, self._views[self._central], "The scene, from there"
        if self._unseen:
            frame, label = self._unseen[len(self._unseen) // 2], "The scene, which never saw that frame"
            view = frame.view().to(self._scene.background.device)
        size = shown_size(self._size, _ZOOM)
        photo = to_bytes(frame.read().over(self._scene.background.cpu()))
        before = Image.fromarray(photo.numpy()).resize(size, Image.Resampling.BICUBIC)
        after = Image.fromarray(self._draw(view.resized(*size)).numpy())
        _write_side_by_side(path, {"Input, enlarged": before, label: after})

    def _draw(self, view: View) -> torch.Tensor:
        return to_bytes(self._scene.draw(view).rgb).cpu().contiguous()


def shown_size(trained: Size, zoom: int = 1) -> Size:
    """With even sides. `zoom` leaves room for the detail of an enlarged part."""
    side = min(max(max(trained), _SIDES[0]), zoom * _SIDES[1])
    width, height = (2 * max(1, round(each * side / max(trained) / 2)) for each in trained)
    return width, height


def _write_side_by_side(path: Path, pictures: Mapping[str, Image.Image]) -> None:
    """Pictures of one size under their labels, above their centres enlarged."""
    full = next(iter(pictures.values())).size
    shrink = max(1.0, max(full) / _SIDES[1])
    width, height = size = round(full[0] / shrink), round(full[1] / shrink)
    left, top, right, bottom = (side * (0.5 + sign / (2 * _ZOOM)) for sign in (-1, 1) for side in full)
    sheet = Image.new("RGB", (len(pictures) * (width + _GAP) - _GAP, _HEADER + 2 * height + _GAP), "white")
    for column, (label, picture) in enumerate(pictures.items()):
        x = column * (width + _GAP)
        ImageDraw.Draw(sheet).text((x + _GAP, 6), label, "black", ImageFont.load_default(16))
        sheet.paste(picture.resize(size, Image.Resampling.BICUBIC), (x, _HEADER))
        centre = picture.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom))
        sheet.paste(centre, (x, _HEADER + height + _GAP))
    with atomic_write(path) as file:
        sheet.save(file, "JPEG", quality=90, subsampling=0)
