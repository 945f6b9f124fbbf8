"""Reading the camera files of nerfstudio and Blender captures as people save them."""

from pathlib import Path
from typing import Any

import numpy as np

from splat_core.errors import UserError
from splat_core.files.json_files import read_json_object

_REQUIRED = ("fl_x", "fl_y", "cx", "cy", "w", "h")
_DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")


def _absolute(name: str, folder: Path) -> str:
    return str(folder / name.strip().replace("\\", "/"))


def _numbers(value: Any, shapes: list[tuple[int, ...]], what: str) -> np.ndarray:
    try:
        numbers = np.array(value, dtype=float)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if numbers.shape not in shapes or not np.isfinite(numbers).all():
        kind = "a finite number" if shapes == [()] else "x".join(map(str, shapes[0])) + " finite numbers"
        raise UserError(f"{what} must be {kind}, not {value!r}.")
    return numbers


def read_frames(path: Path) -> dict[str, Any]:
    """The file's content, with checked 4x4 poses and absolute paths."""
    content = read_json_object(path)
    frames = content.get("frames")
    if not isinstance(frames, list) or not frames:
        raise UserError(f'{path} has no list of "frames".')
    for number, frame in enumerate(frames):
        if not isinstance(frame, dict) or not isinstance(frame.get("file_path"), str):
            raise UserError(f'{path}: frame {number} has no "file_path".')
        what = f'{path}: "transform_matrix" of {frame["file_path"]}'
        pose = _numbers(frame.get("transform_matrix"), [(4, 4), (3, 4)], what)[:3]
        if not np.allclose(pose[:, :3].T @ pose[:, :3], np.eye(3), atol=0.02):
            raise UserError(f"{what} must be a rotation and a translation, but it scales or shears.")
        frame["transform_matrix"] = [*pose.tolist(), [0, 0, 0, 1]]
        frame.pop("depth_file_path", None)
        for key in ("file_path", "mask_path"):
            if name := frame.pop(key, None):
                frame[key] = _absolute(name, path.parent)
    return content


def read_nerfstudio(path: Path) -> dict[str, Any]:
    """As `read_frames`, with all intrinsics in the frames: the host lets shared values override a frame's own."""
    content = read_frames(path)
    shared = {key: content.pop(key) for key in (*_REQUIRED, *_DISTORTION, "distortion_params") if key in content}
    masked = any("mask_path" in frame for frame in content["frames"])
    for frame in content["frames"]:
        frame.update({key: value for key, value in shared.items() if frame.get(key) is None})
        for key in (*_REQUIRED, *(key for key in _DISTORTION if key in frame)):
            what = f'{path}: "{key}" of {Path(frame["file_path"]).name}'
            frame[key] = _numbers(frame.get(key), [()], what).item()
            if key in ("fl_x", "fl_y", "w", "h") and frame[key] <= 0:
                raise UserError(f"{what} must be positive, not {frame[key]}.")
        if masked and "mask_path" not in frame:
            raise UserError(f'{path}: {Path(frame["file_path"]).name} has no "mask_path", though other frames do.')
    for split in ("train", "val", "test"):
        if f"{split}_filenames" in content:
            content[f"{split}_filenames"] = [_absolute(name, path.parent) for name in content[f"{split}_filenames"]]
    if name := content.pop("ply_file_path", None):
        content["ply_file_path"] = _absolute(name, path.parent)
    return content
