"""The ways in which people and tools get a pose's convention wrong."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from splat_core.capture.listing import OTHER_AXES, Poses


class Mistake(NamedTuple):
    mend: Callable[[Poses], Poses]
    in_json: str
    """What the poses seem to be, and what to do about it."""
    in_model: str = "in another convention than the format's. Export them again"


def _flipped(axes: str, kind: str, columns: str) -> Mistake:
    signs = [-1 if axis in axes else 1 for axis in "xyzw"]
    return Mistake(
        lambda poses: poses * signs,
        f"{kind}. Negate the {columns} column of each transform_matrix",
        f"in other axes. Reverse each camera's {' and '.join(axes)}",
    )


def _with_rotation_transposed(poses: Poses) -> Poses:
    mended = poses.copy()
    mended[:, :3, :3] = poses[:, :3, :3].swapaxes(1, 2)
    return mended


MISTAKES = [
    _flipped("yz", "in OpenCV's axes (y down, z forward)", "second and third"),
    _flipped("xz", "in PyTorch3D's axes (x left, z forward)", "first and third"),
    _flipped("xy", "upside down", "first and second"),
    _flipped("x", "mirrored (x left)", "first"),
    _flipped("y", "mirrored (y down)", "second"),
    _flipped("z", "mirrored (z forward)", "third"),
    Mistake(_with_rotation_transposed, "turned the wrong way. Transpose the 3x3 rotation in each transform_matrix"),
    Mistake(np.linalg.inv, "world-to-camera. Invert each transform_matrix"),
    Mistake(
        lambda poses: np.linalg.inv(poses) @ OTHER_AXES,
        "world-to-camera, in OpenCV's axes. Invert each transform_matrix, then negate its second and third column",
    ),
    Mistake(
        lambda poses: np.linalg.inv(poses @ OTHER_AXES) @ OTHER_AXES,
        "inverted before their axes were changed. Negate the second and third column of each transform_matrix, invert "
        "it, and negate them again",
        "inverted, camera-to-world for world-to-camera. Invert each",
    ),
]
