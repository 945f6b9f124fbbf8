"""From a folder of photos to upright stills that nerfstudio can read."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pillow_heif
from PIL import ExifTags, Image

from hires_splat.prepare.metadata import without_metadata
from hires_splat.prepare.options import FEWEST_STILLS, MOST_STILLS
from hires_splat.prepare.stills import Still, StillFiles
from splat_core.cache import thread_pool
from splat_core.capture.image_files import IMAGE_SUFFIXES, image_size, opened_image, read_image
from splat_core.errors import UserError
from splat_core.images.resampling import Size
from splat_core.progress import printable, progress

_SUFFIXES = {*IMAGE_SUFFIXES, ".heif", ".hif", ".jfif"} - {".exr"}
_COPIED = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png"}
_LENS_TAGS = [ExifTags.Base[name] for name in ("Make", "Model", "FocalLength", "FocalLengthIn35mmFilm")]
_FILM_DIAGONAL = math.hypot(36, 24)  # In mm.
_LEAST_SIDE = 32
_LONGEST_STEM = 40

pillow_heif.register_heif_opener()


def find_photos(folder: Path) -> list[Path]:
    """In the order of their numbers. Subfolders are the last resort, since they often hold masks or smaller copies."""
    for pattern in ("*", "images/**/*", "**/*"):
        found = [path for path in folder.glob(pattern) if _is_photo(path, folder)]
        if len(found) >= FEWEST_STILLS:
            break
    if len(found) < FEWEST_STILLS:
        raise UserError(
            f"{folder} holds {len(found) or 'no'} photo{'s' * (len(found) != 1)} (JPEG, PNG, HEIC, TIFF, WebP, AVIF "
            f"or BMP). Give a folder with at least {FEWEST_STILLS}, or a video file itself."
        )
    if len(found) > MOST_STILLS:
        raise UserError(f"{folder} holds {len(found)} photos, over the limit of {MOST_STILLS}. Give fewer.")
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()))


def _is_photo(path: Path, folder: Path) -> bool:
    is_hidden = any(part.startswith((".", "__MACOSX", "@eaDir")) for part in path.relative_to(folder).parts)
    return path.suffix.lower() in _SUFFIXES and not is_hidden and path.is_file()


def usual_size(paths: Sequence[Path]) -> Size:
    """That of the first one that can be read."""
    for path in paths:
        with suppress(UserError):
            return image_size(path, None, "upright")
    return _LEAST_SIDE, _LEAST_SIDE


def import_photos(folder: Path, paths: Sequence[Path], files: StillFiles) -> tuple[list[Still], dict[str, str]]:
    """Also why each of the other files cannot be used."""
    stills, faults = [], {}
    with thread_pool() as pool:
        jobs = [pool.submit(_import_photo, folder, path, number, files) for number, path in enumerate(paths)]
        for path, job in zip(paths, progress(jobs, "Reading photos", len(jobs)), strict=True):
            try:
                stills.append(job.result())
            except UserError as error:
                faults[path.relative_to(folder).as_posix()] = str(error)
    if len(stills) < FEWEST_STILLS:
        raise UserError(f"Only {len(stills)} of the photos in {folder} can be used. {next(iter(faults.values()))}")
    print(f"Read {len(stills)} photos from {printable(os.path.commonpath(paths))}.")
    return stills, faults


def _import_photo(folder: Path, path: Path, number: int, files: StillFiles) -> Still:
    size = image_size(path, None, "upright")
    if min(size) < _LEAST_SIDE:
        raise UserError(f"{path} is under {_LEAST_SIDE} pixels a side.")
    with opened_image(path) as image:
        tags = image.getexif()
        is_plain = image.mode in ("RGB", "RGBA", "L") and tags.get(ExifTags.Base.Orientation, 1) == 1
        copied_as = _COPIED.get(image.format or "") if is_plain else None
        camera, focal = _lens(dict(tags) | tags.get_ifd(ExifTags.IFD.Exif))
    stem = re.sub(r"[^\w.-]+", "_", path.stem)[:_LONGEST_STEM]
    name = f"{number:04d}_{stem}{copied_as or '.png'}"
    still = Still(name, path.relative_to(folder).as_posix(), *size, camera=camera, focal=focal)
    if not files.has(still):
        pixels = read_image(path, size, "upright")
        is_opaque = pixels.shape[2] == 3
        picture = (
            Image.fromarray(pixels) if is_opaque else Image.frombytes("RGBa", size, pixels.tobytes()).convert("RGBA")
        )
        files.write(still, picture, without_metadata(path.read_bytes()) if copied_as else None)
    return still


def _lens(tags: dict[int, Any]) -> tuple[str, float | None]:
    """What tells it from others, and its focal length as a share of the diagonal."""
    on_film = tags.get(ExifTags.Base.FocalLengthIn35mmFilm)
    focal = on_film / _FILM_DIAGONAL if isinstance(on_film, int) and on_film else None
    return " ".join(str(tags.get(tag)) for tag in _LENS_TAGS), focal
