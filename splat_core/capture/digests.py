"""Telling which photos a scene was made from, in a file that others get to see.

A photo has two digests, and either gives it away. That of its content survives a new name, and that of its camera
survives resizing or converting it. They are short, since some viewers read only 10 kB of a header.
"""

from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor

from splat_core.cache import load_all
from splat_core.capture.frame import Frame
from splat_core.capture.placement import Placement
from splat_core.files.digests import digest, file_sha256

_LENGTH = 8


def photo_digests(frames: Sequence[Frame], placement: Placement) -> frozenset[str]:
    of_cameras = (camera_digest(frame.name, frame.camera_to_world, placement) for frame in frames)
    return frozenset(filter(None, load_all(_content_digest, frames, "Reading photos"))).union(of_cameras)


def among(digests: frozenset[str], frames: Sequence[Frame], placement: Placement) -> list[Frame]:
    """The frames that have one of these digests."""
    return [frame for frame in frames if digests and digests & photo_digests([frame], placement)]


def camera_digest(name: str, pose: Float[Tensor, "3 4"], placement: Placement) -> str:
    """Of its name, and roughly where it looks: in another selection of the photos, the same name may be another's."""
    direction = pose[:, 2].double().numpy() @ placement.rotation  # In the capture's own coordinates.
    return digest(name, [round(10 * part) for part in direction.tolist()])[:_LENGTH]


def _content_digest(frame: Frame) -> str | None:
    """None for a photo that is part of a larger file."""
    path = frame.original if frame.original.is_file() else frame.path
    return file_sha256(path)[:_LENGTH] if path.is_file() else None
