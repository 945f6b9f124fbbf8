"""A first look at a few photos: do the cameras make sense, and how far away is what they see?"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.cache import load_all
from splat_core.capture.frame import Frame
from splat_core.capture.lens import pinhole_zoom
from splat_core.capture.listing import OTHER_AXES, Listing, Poses
from splat_core.capture.placement import Placement, in_sight, seen_depth
from splat_core.errors import UserError
from splat_core.geometry.cameras import CameraBatch
from splat_core.geometry.triangulation import Features, find_features, triangulate
from splat_core.images.resampling import resize_bytes
from splat_core.view import View

_Mistakes = dict[str, Callable[[Poses], Poses]]
"""What the poses seem to be and what to do about it, with the function that does it."""
_JSON_MISTAKES: _Mistakes = {
    "in OpenCV's axes (y down, z forward). Negate the second and third column of each transform_matrix": (
        lambda poses: poses @ OTHER_AXES
    ),
    "world-to-camera. Invert each transform_matrix": np.linalg.inv,
    "world-to-camera, in OpenCV's axes. Invert each transform_matrix, then negate its second and third column": (
        lambda poses: np.linalg.inv(poses) @ OTHER_AXES
    ),
}
_MODEL_MISTAKES: _Mistakes = {
    "inverted, camera-to-world for world-to-camera. Invert each": lambda poses: (
        np.linalg.inv(poses @ OTHER_AXES) @ OTHER_AXES
    )
}
_MOST_ZOOM = 1.3  # No real lens needs over about 1.15.
_GROUPS, _GROUP_PHOTOS = 3, 3
_MATCHING_SIDE, _COLOR_SIDE = 400, 48
_LEAST_AGREEMENT = 0.3  # A correlation of colours. Unrelated ones stay well under it.
_FEWEST_POINTS = 20
_GUESSED_DEPTH = 1.5  # With nothing to go by, in units of the cameras' usual distance from their middle.


def survey(listing: Listing, frames: Sequence[Frame], usable: Sequence[int]) -> float:
    """The usual depth, in the capture's units. `frames` go with the shots, and only the `usable` ones are read."""
    _check_lenses(listing)
    _check_poses_differ(listing)
    sample, poses = _Sample(listing, frames, usable), listing.poses
    agreement = sample.color_agreement(poses)
    if agreement < _LEAST_AGREEMENT:
        _check_convention(listing, sample, agreement)
    placement = Placement.around(poses)
    if listing.points is not None and len(listing.points[0]) >= _FEWEST_POINTS:
        views = _views(frames, placement.poses(poses))
        if (depth := seen_depth(views, placement.points(listing.points[0]))) is None:
            raise UserError(
                f"{listing.source}: no camera sees any of the sparse points, so the two are not in the same "
                'coordinates. Export both from one model, or remove the points ("ply_file_path", or points3D).'
            )
    else:
        points = sample.matches(poses)
        depth = seen_depth(sample.views(poses), points) if len(points) >= _FEWEST_POINTS else None
    return (depth or _GUESSED_DEPTH) / placement.scale


def _check_lenses(listing: Listing) -> None:
    for shot in listing.shots:
        if pinhole_zoom(shot.lens) > _MOST_ZOOM:
            k1, k2 = shot.lens.distortion[:2]
            raise UserError(
                f"{listing.source}: the lens of {shot.path.name} (k1 = {k1:.3g}, k2 = {k2:.3g}) folds or crushes its "
                "image, as no real lens does. The calibration has likely failed, and the poses with it. Find them "
                "again from more or larger photos, or with a simpler camera model."
            )


def _check_poses_differ(listing: Listing) -> None:
    poses = listing.poses
    if np.ptp(poses[:, :3, 3], axis=0).max() <= 1e-9 * np.abs(poses[:, :3, 3]).max():
        fault = "all its cameras stand at one point"
    elif (most := max(Counter(pose.tobytes() for pose in poses).values())) > len(poses) / 2:
        fault = f"{most} of its {len(poses)} photos have the very same pose"
    else:
        return
    raise UserError(
        f"{listing.source}: {fault}, so depth cannot be found. Finding the poses has likely failed, or the camera did "
        "not move. Use photos taken from different places, each with its own pose."
    )


def _check_convention(listing: Listing, sample: "_Sample", agreement: float) -> None:
    """Stops only if a known mistake explains the photos far better than the poses as they are."""
    poses, mistakes = listing.poses, _JSON_MISTAKES if listing.source.is_file() else _MODEL_MISTAKES
    by_color = {mistake: sample.color_agreement(mend(poses)) for mistake, mend in mistakes.items()}
    mistake = max(by_color, key=by_color.__getitem__)
    if by_color[mistake] < max(agreement, 0) + _LEAST_AGREEMENT:
        enough = _FEWEST_POINTS + 3 * len(sample.matches(poses))
        by_matches = {mistake: len(sample.matches(mend(poses))) for mistake, mend in mistakes.items()}
        mistake = max(by_matches, key=by_matches.__getitem__)
        if by_matches[mistake] < enough:
            return
    raise UserError(f"{listing.source}: the poses do not fit the photos. They seem to be {mistake}.")


def _views(frames: Sequence[Frame], poses: Float[Tensor, "n 3 4"]) -> list[View]:
    return [replace(frame, camera_to_world=pose).view() for frame, pose in zip(frames, poses, strict=True)]


class _Sample:
    """A few runs of photos that follow each other by name, and so are likely to overlap whatever the poses say."""

    def __init__(self, listing: Listing, frames: Sequence[Frame], usable: Sequence[int]) -> None:
        starts = np.linspace(0, max(0, len(usable) - _GROUP_PHOTOS), _GROUPS).astype(int)
        self._places = sorted({place for start in starts for place in usable[start : start + _GROUP_PHOTOS]})
        self._frames, self._points = [frames[place] for place in self._places], listing.points
        width, height = (round(side * _MATCHING_SIDE / max(self._frames[0].size)) or 1 for side in self._frames[0].size)
        self._photos = list(load_all(lambda frame: resize_bytes(frame.read().rgb, (width, height)), self._frames))

    def views(self, poses: Poses) -> list[View]:
        return _views(self._frames, Placement.around(poses).poses(poses[self._places]))

    def color_agreement(self, poses: Poses) -> float:
        """The median correlation of the nearest points' colours with the pixels that they land on."""
        if self._points is None:
            return 0.0
        positions, colors = Placement.around(poses).points(self._points[0]), torch.from_numpy(self._points[1])
        correlations = []
        for view, photo in zip(self.views(poses), self._photos, strict=True):
            seen, pixels, depths = in_sight(view.resized(_COLOR_SIDE, _COLOR_SIDE), positions)
            nearest = depths.new_zeros(_COLOR_SIDE**2).scatter_reduce(0, pixels, depths, "amin", include_self=False)
            shown = resize_bytes(photo, (_COLOR_SIDE, _COLOR_SIDE)).flatten(0, 1)[pixels]
            pairs = torch.stack([colors[seen], shown]).float()[:, depths == nearest[pixels]]
            first, second = (pairs - pairs.mean(1, keepdim=True)).flatten(1)
            enough = pairs.shape[1] >= _FEWEST_POINTS
            correlations.append(torch.cosine_similarity(first, second, dim=0).item() if enough else 0.0)
        return float(np.median(correlations))

    def matches(self, poses: Poses) -> Float[Tensor, "points 3"]:
        """The features that two photos share and that the poses explain."""
        return triangulate(self._features, CameraBatch.of(self.views(poses)))

    @cached_property
    def _features(self) -> list[Features]:
        return [find_features(photo.permute(2, 0, 1) / 255) for photo in self._photos]
