"""Reading transforms.json and its relatives, as nerfstudio, instant-ngp and Blender's scripts write them."""

import math
from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from splat_core.capture.image_files import ExifRule, ImageFinder, image_size
from splat_core.capture.lens import DISTORTION_NAMES, LISTED_DISTORTION, Lens
from splat_core.capture.listing import Listing, Poses, Shot, joined, places_of
from splat_core.capture.points import read_points
from splat_core.errors import UserError
from splat_core.files.json_files import read_json_object

SPLITS = ("train", "val", "test")
_MODEL_FLAGS = {
    "is_fisheye": "OPENCV_FISHEYE",
    "latlong": "LATLONG",
    "equirectangular": "EQUIRECTANGULAR",
    "ftheta_p1": "FTHETA",
}
"""How instant-ngp marks a camera model."""


def read_transforms(
    path: Path, exif: ExifRule, with_points: bool, skip_missing: bool = False, unstated_transform: Poses | None = None
) -> Listing:
    """The photos come in the order of their names."""
    content, finder = read_json_object(path), ImageFinder()
    shots = _shots(path, content, finder, exif, skip_missing)
    return _listing(path, content, shots, finder, with_points, unstated_transform)


def read_split_transforms(folder: Path, exif: ExifRule, with_points: bool) -> Listing:
    """From transforms_train.json and, if they exist, the files for val and test."""
    paths = {split: folder / f"transforms_{split}.json" for split in SPLITS}
    content, finder = read_json_object(paths["train"]), ImageFinder()
    train = _shots(paths["train"], content, finder, exif, skip_missing=False)
    listing = _listing(paths["train"], content, train, finder, with_points)
    others = {
        split: _shots(paths[split], read_json_object(paths[split]), finder, exif, skip_missing=False)
        for split in SPLITS[1:]
        if paths[split].exists()
    }
    if not others:
        return listing
    shots, lists = joined({"train": train} | others)
    return replace(listing, shots=shots, lists=lists)


def _listing(
    path: Path,
    content: dict[str, Any],
    shots: list[Shot],
    finder: ImageFinder,
    with_points: bool,
    unstated_transform: Poses | None = None,
) -> Listing:
    shots = sorted(shots, key=lambda shot: shot.path)
    lists = {}
    for split in SPLITS:
        if (names := content.get(f"{split}_filenames")) is not None:
            if not isinstance(names, list):
                raise UserError(f'{path}: "{split}_filenames" must be a list of file paths.')
            lists[split] = places_of([finder.find(_beside(path, name)) for name in names], shots, path)
    applied = np.eye(4) if unstated_transform is None else unstated_transform
    if "applied_transform" in content:
        applied = _matrix(content["applied_transform"], f'{path}: "applied_transform"')
    if content.get("orientation_override") not in (None, "pca", "up", "vertical", "none"):
        raise UserError(f'{path}: "orientation_override" must be pca, up, vertical or none.')
    points_name = content.get("ply_file_path") if with_points else None
    points_file = _beside(path, points_name) if points_name else None
    return Listing(
        path,
        shots,
        lists,
        read_points(points_file) if points_file else None,
        applied,
        _positive(content.get("applied_scale", 1), f'{path}: "applied_scale"'),
        content.get("orientation_override"),
        points_file=points_file,
    )


def _shots(path: Path, content: dict[str, Any], finder: ImageFinder, exif: ExifRule, skip_missing: bool) -> list[Shot]:
    frames = content.get("frames")
    if not isinstance(frames, list) or not frames:
        raise UserError(f'{path} has no list of "frames".')
    shots, shared = [], _spelled_out(content, str(path), _says_fisheye(content))
    for number, frame in enumerate(frames):
        if not isinstance(frame, dict) or not isinstance(frame.get("file_path"), str):
            raise UserError(f'{path}: frame {number} has no "file_path".')
        photo = finder.find(_beside(path, frame["file_path"]))
        if photo.exists() or not skip_missing:
            own = _spelled_out(frame, str(path), _says_fisheye(content | frame))
            shots.append(_shot(path, photo, ChainMap(own, shared), exif))
    if not shots:
        raise UserError(f"{path}: none of its photos exists, such as {photo}.")
    if len(shots) < len(frames):
        print(f"{len(frames) - len(shots)} of the {len(frames)} photos in {path} do not exist, and are left out.")
    if unmasked := any(shot.mask_path for shot in shots) and [shot for shot in shots if not shot.mask_path]:
        raise UserError(f'{path}: {unmasked[0].path.name} has no "mask_path", though other frames do.')
    return shots


def _spelled_out(entries: dict[str, Any], source: str, is_fisheye: bool) -> dict[str, Any]:
    """With one spelling for each thing, so that a frame's own values hide the shared ones."""
    entries = {key: value for key, value in entries.items() if value is not None}
    if (listed := entries.get("distortion_params")) is not None and "624" not in str(entries.get("camera_model")):
        # Four values are a fisheye's k1 to k4, but OpenCV's k1, k2, p1 and p2: only zeros mean the same in any order.
        is_plain = isinstance(listed, list) and (not any(listed[2:]) or (len(listed) == 4 and is_fisheye))
        padded = (listed + [0] * 6)[:6] if is_plain else listed
        what = f'{source}: "distortion_params" ({", ".join(LISTED_DISTORTION)})'
        entries |= dict(zip(LISTED_DISTORTION, _numbers(padded, [(6,)], what), strict=True))
    if "is_fisheye" in entries:
        entries.setdefault("camera_model", "OPENCV")
    for flag, model in _MODEL_FLAGS.items():
        if _is_set(entries.get(flag)):
            entries["camera_model"] = model
    return entries


def _says_fisheye(entries: dict[str, Any]) -> bool:
    return "FISHEYE" in str(entries.get("camera_model")).upper() or _is_set(entries.get("is_fisheye"))


def _is_set(flag: Any) -> bool:
    return str(flag).strip().lower() not in ("none", "false", "0", "0.0", "")


def _shot(path: Path, photo: Path, entries: ChainMap[str, Any], exif: ExifRule) -> Shot:
    def named(key: str) -> str:
        return f'{path}: "{key}" of {photo.name}'

    pose = _matrix(entries.get("transform_matrix"), named("transform_matrix"))
    if not np.allclose(pose[:3, :3].T @ pose[:3, :3], np.eye(3), atol=0.02):
        raise UserError(f"{named('transform_matrix')} must be a rotation and a translation, but it scales or shears.")
    if "w" in entries and "h" in entries:
        width, height = (max(1, round(_positive(entries[key], named(key)))) for key in "wh")
    else:
        width, height = image_size(photo, None, exif)
    fx = _focal_length(entries, "x", width, named)
    if fx is None:
        raise UserError(f'{named("fl_x")} must be a finite number, unless "camera_angle_x" is given.')
    has_own_angle = "fl_x" not in entries.maps[0] and entries.maps[0].keys() & {"x_fov", "camera_angle_x"}
    fy = _focal_length(ChainMap(entries.maps[0]) if has_own_angle else entries, "y", height, named)
    values = {"fx": fx, "fy": fy or fx, "cx": width / 2, "cy": height / 2}
    stated = (key for key in ("cx", "cy", *DISTORTION_NAMES) if key in entries)
    values |= {key: _numbers(entries[key], [()], named(key)).item() for key in stated}
    lens = Lens.of(str(entries.get("camera_model", "OPENCV")).strip().upper(), values, (width, height), path)
    mask = _beside(path, entries["mask_path"]) if entries.get("mask_path") else None
    return Shot(photo, mask, pose, lens, (width, height))


def _focal_length(entries: ChainMap[str, Any], axis: str, side: int, named: Callable[[str], str]) -> float | None:
    for level in entries.maps:
        if (key := f"fl_{axis}") in level:
            return _positive(level[key], named(key))
        for key, half_turn in {f"{axis}_fov": 180, f"camera_angle_{axis}": math.pi}.items():
            if key in level:
                if (angle := _positive(level[key], named(key))) >= half_turn:
                    raise UserError(f"{named(key)} must be under {half_turn:.5g}, a half turn, not {angle:g}.")
                return side / 2 / math.tan(angle / half_turn * math.pi / 2)
    return None


def _beside(path: Path, name: Any) -> Path:
    return path.parent / str(name).strip().replace("\\", "/")


def _numbers(value: Any, shapes: list[tuple[int, ...]], what: str) -> np.ndarray:
    try:
        numbers = np.array(value, dtype=float)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if numbers.shape not in shapes or not np.isfinite(numbers).all():
        kind = "a finite number" if shapes == [()] else "x".join(map(str, shapes[0])) + " finite numbers"
        raise UserError(f"{what} must be {kind}, not {value!r}.")
    return numbers


def _positive(value: Any, what: str) -> float:
    if (number := _numbers(value, [()], what).item()) <= 0:
        raise UserError(f"{what} must be positive, not {number}.")
    return number


def _matrix(value: Any, what: str) -> Poses:
    rows = _numbers(value, [(4, 4), (3, 4)], what)
    if np.abs(rows[3:, :3]).max(initial=0) > 1e-4:
        raise UserError(f"{what} must have its translation in the last column, not the last row. Transpose it.")
    return np.vstack([rows[:3], [0, 0, 0, 1]])
