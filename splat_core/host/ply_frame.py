"""A PLY file does not say which coordinates it is in, and tools differ. The training photos tell."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.capture.image_files import ExifRule
from splat_core.errors import UserError
from splat_core.files.json_files import read_json_object
from splat_core.gaussians import Gaussians
from splat_core.geometry.transform import transform_gaussians
from splat_core.host.capture import Capture
from splat_core.host.parsers import host_placement, read_listing
from splat_core.scoring.fit_to_photos import gain_from_moving, likeness, probes_of

Similarity = Float[Tensor, "4 4"]

_LEAST_LIKENESS = 0.7
_MOST_GAIN_FROM_MOVING = 3.0  # dB: half of the squared error is then owed to the frame.
_WORDS = {
    "capture": "the capture's coordinates",
    "original": "the capture's original coordinates",
    "nerfstudio": "nerfstudio's coordinates",
}


@dataclass(frozen=True)
class Placed:
    gaussians: Gaussians
    """In the frame that we train in."""
    frame: str
    """In words, the one that it came from."""
    lines_up: bool
    """With the training photos."""


def into_training_frame(
    gaussians: Gaussians,
    capture: Capture,
    parser: Any,
    exif: ExifRule,
    frame: str | None = None,
    transform: Path | None = None,
) -> Placed:
    """From the frame of this name or this dataparser_transforms.json, or else from the one that fits best."""
    from_original = _similarity(capture.parsed.dataparser_transform, capture.parsed.dataparser_scale)
    if transform:
        candidates = [(f"the coordinates of {transform}", from_original @ read_run_transform(transform).inverse())]
    else:
        known = _known_frames(capture, parser, from_original, exif)
        candidates = [(_WORDS[name], similarity) for name, similarity in known if frame in (None, name)]
    probes = probes_of(capture.train, gaussians.means.device)
    plain = replace(gaussians, colors=gaussians.colors[:, :1])
    likenesses = [likeness(_moved(plain, similarity), probes) for _, similarity in candidates]
    words, similarity = candidates[likenesses.index(max(likenesses))]
    gaussians = _moved(gaussians, similarity)
    lines_up = max(likenesses) > _LEAST_LIKENESS and gain_from_moving(gaussians, probes) < _MOST_GAIN_FROM_MOVING
    return Placed(gaussians, words, lines_up)


def _known_frames(
    capture: Capture, parser: Any, from_original: Similarity, exif: ExifRule
) -> list[tuple[str, Similarity]]:
    """Each leads to ours. Other methods' frame is ours too, unless it would not suit the scene."""
    from_capture = capture.record.placement.way_back().inverse()
    of_other_methods = host_placement(parser, read_listing(parser, exif)).way_back()
    return [
        ("capture", from_capture),
        ("original", from_original),
        ("nerfstudio", torch.eye(4, dtype=torch.double)),
        ("nerfstudio", from_capture @ of_other_methods),
    ]


def _similarity(transform: Float[Tensor, "3 4"], scale: float) -> Similarity:
    return torch.cat([scale * transform.double(), torch.eye(4, dtype=torch.double)[3:]])


def read_run_transform(path: Path) -> Similarity:
    content = read_json_object(path)
    try:
        transform = torch.tensor(content["transform"], dtype=torch.double)[:3].view(3, 4)
        similarity = _similarity(transform, float(content["scale"]))
    except (KeyError, TypeError, ValueError, IndexError, RuntimeError) as error:
        raise UserError(f'{path} must hold a 3x4 "transform" and a "scale", as a run writes them.') from error
    linear = similarity[:3, :3] / similarity[:3, :3].det() ** (1 / 3)
    if not similarity.isfinite().all() or not torch.allclose(linear @ linear.T, torch.eye(3).double(), atol=1e-3):
        raise UserError(f"{path} must hold a rotation, a shift and a positive scale.")
    return similarity


def _moved(gaussians: Gaussians, similarity: Similarity) -> Gaussians:
    return transform_gaussians(gaussians, similarity).map(Tensor.float)
