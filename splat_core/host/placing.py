"""A splat file does not say which coordinates it is in, and tools differ. The training photos tell."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from splat_core.capture.image_files import ExifRule
from splat_core.errors import UserError
from splat_core.gaussians import Gaussians
from splat_core.geometry.transform import Similarity, transform_gaussians
from splat_core.host.capture import Capture
from splat_core.host.parsers import host_placement, read_listing
from splat_core.scoring.fit_to_photos import gain_from_moving, likeness, probes_of
from splat_core.stored.run import read_run_transform, similarity_of
from splat_core.stored.scene import StoredScene, trained_view

_LEAST_LIKENESS = 0.7
_MOST_GAIN_FROM_MOVING = 3.0  # dB: half of the squared error is then owed to the frame.
_HALF_TURN = torch.diag(torch.tensor([1.0, -1, -1, 1], dtype=torch.double))
_WORDS = {
    "capture": "the capture's coordinates",
    "original": "the capture's original coordinates",
    "nerfstudio": "nerfstudio's coordinates",
}


def placed(
    scene: StoredScene,
    capture: Capture,
    parser: Any,
    exif: ExifRule,
    way_out: str,
    device: torch.device,
    frame: str | None = None,
    transform: Path | None = None,
) -> StoredScene:
    """The scene in the frame that we train in, with the capture's cameras, and a note on where it came from.

    Unless it lines up with the training photos it is refused, and `way_out` ends the message. A user who names its
    `frame` or its dataparser_transforms.json is only warned.
    """
    from_original = similarity_of(capture.parsed.dataparser_transform, capture.parsed.dataparser_scale)
    of_run = scene.run.transform if scene.run and scene.run.transform.exists() else None
    if stated := transform or of_run:
        candidates = [(f"the coordinates of {stated}", from_original @ read_run_transform(stated).inverse())]
    else:
        known = _known_frames(capture, parser, from_original, exif)
        candidates = [(_WORDS[name], similarity) for name, similarity in known if frame in (None, name)]
    if scene.run is None:
        turns = [scene.way_back, _HALF_TURN] if scene.may_be_turned else [scene.way_back]
        candidates = [(words, similarity @ turn) for turn in turns for words, similarity in candidates]
    gaussians, probes = (
        scene.gaussians.map(lambda part: part.to(device)),
        probes_of(capture.train, device),
    )
    plain = replace(gaussians, colors=gaussians.colors[:, :1])
    likenesses = [likeness(_moved(plain, similarity), probes) for _, similarity in candidates]
    words, similarity = candidates[likenesses.index(max(likenesses))]
    gaussians, notes = _moved(gaussians, similarity), [f"The scene is taken to be in {words}."]
    if not (max(likenesses) > _LEAST_LIKENESS and gain_from_moving(gaussians, probes) < _MOST_GAIN_FROM_MOVING):
        if not (frame or transform):
            raise UserError(
                f"{scene.path} does not line up with the photos of {parser.data}; it comes nearest in {words}. "
                + way_out
            )
        notes.append("Warning: it does not line up with the training photos there.")
    return replace(
        scene,
        gaussians=gaussians.map(Tensor.cpu),
        way_back=capture.record.placement.way_back(),
        cameras={each.name: trained_view(each.camera_to_world, each.lens, scene.look) for each in capture.train},
        up=None,
        opening=None,
        notes=tuple(notes),
    )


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


def _moved(gaussians: Gaussians, similarity: Similarity) -> Gaussians:
    return transform_gaussians(gaussians, similarity).map(Tensor.float)
