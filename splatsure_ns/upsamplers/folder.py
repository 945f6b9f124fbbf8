"""Images that the user has already upscaled."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch

from splat_core.cache import LazySequence
from splat_core.capture.image_files import IMAGE_SUFFIXES, opened_image
from splat_core.errors import UserError
from splatsure_ns.upsamplers.interface import ByteImage, Photo, SrImage, WeightMaps, naming_alternatives


class UpscaledFolder:
    """Read in place, with no cache and no selection."""

    @naming_alternatives()
    def __init__(self, folder: Path, photos: Sequence[Photo], scale: int) -> None:
        self._photos, self._paths, self._scale = photos, _match(folder, photos), scale
        self._readers = [photo.read_aligned for photo in photos]  # Taking a photo may move it to the GPU.

    @naming_alternatives()
    def check(self) -> None:
        for photo, path in zip(self._photos, self._paths, strict=True):
            _check_size(path, photo)

    def whole(self, index: int) -> ByteImage:
        return self._readers[index](self._paths[index], self._scale)

    def upscale(self, weights: WeightMaps | None = None) -> Sequence[SrImage]:
        def read(index: int) -> SrImage:
            pixels = self.whole(index)
            return SrImage(pixels, torch.ones(pixels.shape[:2], dtype=torch.bool))

        return LazySequence(len(self._photos), read)


def _check_size(path: Path, photo: Photo) -> None:
    width, height = _verified_size(path)
    with opened_image(photo.path) as original:
        photo_width, photo_height = original.size
    if width <= photo.pixels.shape[1]:
        raise UserError(f"{path} is {width}x{height}, no larger than the photo. Upscale it first.")
    # Either file may have been rounded to whole pixels at the other's size.
    if abs(width / height - photo_width / photo_height) > 2 * (width / height + 1) / min(height, photo_height):
        raise UserError(
            f"{path} is {width}x{height}, but {photo.path} is {photo_width}x{photo_height}. "
            "Upscale the photo without cropping, padding or rotating it."
        )


def _verified_size(path: Path) -> tuple[int, int]:
    with opened_image(path) as image:
        size = image.size
        if image.format == "PNG":
            image.verify()
        else:
            image.draft(None, (1, 1))  # Reads all of a JPEG, at an eighth of the size.
            image.load()
    return size


def _match(folder: Path, photos: Sequence[Photo]) -> list[Path]:
    """By file stem. Where stems repeat, as in a camera rig's subfolders, the parent folders' names decide."""
    by_stem = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            by_stem[path.stem].append(path)
    if missing := [photo.path.name for photo in photos if photo.path.stem not in by_stem]:
        raise UserError(
            f"{folder} has no image for {len(missing)} of the {len(photos)} training photos, such as {missing[0]}. "
            "Each needs a file of the same name, with any image extension."
        )
    matches = []
    owners: dict[Path, Path] = {}
    for photo in photos:
        likeness = {path: _shared_parents(path, photo.path) for path in by_stem[photo.path.stem]}
        match, *rivals = [path for path, shared in likeness.items() if shared == max(likeness.values())]
        if rivals:
            raise UserError(f"Both {match} and {rivals[0]} could be {photo.path} upscaled. Remove one.")
        if owners.setdefault(match, photo.path) != photo.path:
            raise UserError(
                f"{match} could be {owners[match]} or {photo.path} upscaled. Give {folder} the photos' subfolders."
            )
        matches.append(match)
    return matches


def _shared_parents(first: Path, second: Path) -> int:
    pairs = list(zip(reversed(first.parent.parts), reversed(second.parent.parts), strict=False))
    return next((depth for depth, (one, other) in enumerate(pairs) if one != other), len(pairs))
