"""Which file to read for each photo, and at what size."""

from collections import Counter
from pathlib import Path

import torch

from splat_core.capture.frame import Frame
from splat_core.capture.image_files import ExifRule, ImageFinder, image_size
from splat_core.capture.listing import Shot


def frames_of(shots: list[Shot], root: Path, factor: float, exif: ExifRule) -> list[Frame]:
    """`factor` times smaller than the originals, and not yet posed. Checks every file's header but decodes none."""
    originals = [shot.path for shot in shots]
    masks = _smaller_copies([shot.mask_path for shot in shots if shot.mask_path], root, "masks", factor)
    frames = []
    for place, (shot, path) in enumerate(zip(shots, _smaller_copies(originals, root, "images", factor), strict=True)):
        size = image_size(path, shot.size, exif)
        if path == shot.path:
            size = max(1, int(size[0] / factor + 1e-6)), max(1, int(size[1] / factor + 1e-6))
        if masks:
            image_size(masks[place], size, exif)
        frames.append(Frame(path, shot.path, masks[place] if masks else None, torch.eye(4)[:3], shot.lens, size, exif))
    return frames


def still_there(shots: list[Shot], root: Path, factor: float) -> list[Shot]:
    copies = _smaller_copies([shot.path for shot in shots], root, "images", factor)
    return [shot for shot, copy in zip(shots, copies, strict=True) if copy.exists()]


def names_of(shots: list[Shot], root: Path) -> list[str]:
    """Without the extension, which converting the photos changes. A repeat gets a number."""
    names, counts = [], Counter[str]()
    for shot in shots:
        name = Path(*_parts(shot.path, root)).with_suffix("").as_posix()
        counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return names


def fitting_factor(shots: list[Shot], root: Path, max_side: int, exif: ExifRule, keep_pixels: bool) -> float:
    """The least shrink that brings the photos within `max_side`.

    With `keep_pixels` it is exact. Otherwise it is that of the largest images_N that fits, or else a whole number.
    """
    largest = [max(shots, key=lambda shot: max(shot.size))]
    stored = sorted(int(path.name[7:]) for path in root.glob("images_*") if path.name[7:].isdecimal())
    if stored and not (root / "images").exists() and not largest[0].path.parent.exists():
        side = max(frames_of(largest, root, stored[0], exif)[0].size) * stored[0]
    else:
        side = max(frames_of(largest, root, 1, exif)[0].size)
        if keep_pixels:
            return max(1, side / max_side)
        stored.insert(0, 1)
    return next((factor for factor in stored if side <= max_side * factor), -(-side // max_side))


def _smaller_copies(paths: list[Path], root: Path, prefix: str, factor: float) -> list[Path]:
    """Those in a folder such as images_4. One that names its files otherwise is passed over: their order is a guess."""
    if factor == 1:
        return paths
    finder, copies = ImageFinder(), []
    for path in paths:
        top, *rest = _parts(path, root)
        # COLMAP captures keep subfolders; nerfstudio's own lie flat.
        options = [root.joinpath(f"{top}_{factor:g}", *rest)] if rest else []
        options.append(root / f"{prefix}_{factor:g}" / path.name)
        copy = next((option for option in options if option.parent.is_dir()), path)
        copies.append(finder.find(copy, any_extension=True))
    if len(set(copies)) < len(set(paths)):  # Flat copies cannot tell left/1.png from right/1.png.
        return paths
    return copies if any(copy.exists() for copy in copies) or not any(path.exists() for path in paths) else paths


def _parts(path: Path, root: Path) -> tuple[str, ...]:
    return path.relative_to(root).parts if path.is_relative_to(root) else (path.name,)
