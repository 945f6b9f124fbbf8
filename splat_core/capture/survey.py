"""A first look at a few photos: do the cameras make sense, and how far away is what they see?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.cache import load_all
from splat_core.capture.conventions import MISTAKES
from splat_core.capture.frame import Frame
from splat_core.capture.lens import pinhole_zoom
from splat_core.capture.listing import Listing, Poses
from splat_core.capture.placement import Placement, in_sight, seen_depth
from splat_core.errors import UserError
from splat_core.geometry.cameras import CameraBatch
from splat_core.geometry.triangulation import Features, find_features, match_features, triangulate
from splat_core.images.resampling import resize_bytes
from splat_core.view import View

MOST_ZOOM = 1.3  # No real lens needs over about 1.15.
_GROUPS, _GROUP_PHOTOS = 3, 3
_MATCHING_SIDE, _COLOR_SIDE = 400, 48
LEAST_AGREEMENT = 0.3  # A correlation of colours. Real captures give 0.45 to 0.75.
_CLEARLY_BETTER = 0.15
_PLENTY_MATCHED = 0.15  # Of all features, which a wrong convention does not come near.
_LEAST_BASELINE = 1e-4  # Of the depth: a fraction of a pixel of parallax.
_COMPARED_POINTS = 50_000
_FEWEST_POINTS = 20
_ONE_POINT = "all its cameras stand at one point"
_GUESSED_DEPTH = 1.5  # With nothing to go by, in units of the cameras' usual distance from their middle.


def survey(listing: Listing, frames: Sequence[Frame], usable: Sequence[int]) -> float:
    """The usual depth, in the capture's units. `frames` go with the shots, and only the `usable` ones are read."""
    _check_lenses(listing)
    _check_poses_differ(listing)
    sample, poses = _Sample(listing, frames, usable), listing.poses
    _check_convention(listing, sample)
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
    depth = (depth or _GUESSED_DEPTH) / placement.scale
    if np.ptp(poses[:, :3, 3], axis=0).max() < _LEAST_BASELINE * depth:
        raise _no_depth(listing, _ONE_POINT)
    return depth


def _check_lenses(listing: Listing) -> None:
    for shot in listing.shots:
        lens, (width, height) = shot.lens, shot.size
        if min(lens.fx, lens.fy) < 0.05 or all(abs(abs(centre - 0.5) - 0.5) < 0.02 for centre in (lens.cx, lens.cy)):
            raise UserError(
                f"{listing.source}: a focal length of {lens.fx * width:g} and a centre of ({lens.cx * width:g}, "
                f"{lens.cy * height:g}) cannot be meant for {shot.path.name}. Give them in pixels of its "
                f"{width}x{height}."
            )
        if pinhole_zoom(shot.lens) > MOST_ZOOM:
            k1, k2 = shot.lens.distortion[:2]
            raise UserError(
                f"{listing.source}: the lens of {shot.path.name} (k1 = {k1:.3g}, k2 = {k2:.3g}) folds or crushes its "
                "image, as no real lens does. The calibration has likely failed, and the poses with it. Find them "
                "again from more or larger photos, or with a simpler camera model."
            )


def _check_poses_differ(listing: Listing) -> None:
    poses = listing.poses
    spread, largest = np.ptp(poses[:, :3, 3], axis=0).max(), np.abs(poses[:, :3, 3]).max()
    # Any less is rounding: of single precision near the origin, and of double on a map's grid.
    if spread <= max(min(1e-5 * largest, 1e-4), 1e-12 * largest):
        raise _no_depth(listing, _ONE_POINT)
    if (most := max(Counter(pose.tobytes() for pose in poses).values())) > len(poses) / 2:
        raise _no_depth(listing, f"{most} of its {len(poses)} photos have the very same pose")


def _no_depth(listing: Listing, fault: str) -> UserError:
    return UserError(
        f"{listing.source}: {fault}, so depth cannot be found. Finding the poses has likely failed, or the camera did "
        "not move. Use photos taken from different places, each with its own pose."
    )


def _check_convention(listing: Listing, sample: "_Sample") -> None:
    """Stops only if a known mistake explains the photos clearly better than the poses as they are.

    Colours are quick and work on tiny photos, but a bright sky over dark ground can fool them. So features overrule.
    """
    candidates = [listing.poses, *(mistake.mend(listing.poses) for mistake in MISTAKES)]
    agreement, *agreements = map(sample.color_agreement, candidates)
    colors_object = max(agreements) > max(agreement + _CLEARLY_BETTER, LEAST_AGREEMENT)
    if not colors_object and (agreement >= LEAST_AGREEMENT or sample.matches_plenty(listing.poses)):
        return
    count, *counts = (len(sample.matches(poses)) for poses in candidates)
    if max(counts) > _FEWEST_POINTS + 3 * count:
        # Some mistakes differ only by a turn of the whole world, which only the points can tell.
        mistake = MISTAKES[np.argmax(np.where(np.array(counts) > 0.9 * max(counts), agreements, -np.inf))]
    elif colors_object and count < max(_FEWEST_POINTS, counts[np.argmax(agreements)]):
        mistake = MISTAKES[np.argmax(agreements)]
    else:
        return
    advice = mistake.in_json if listing.source.is_file() else mistake.in_model
    raise UserError(f"{listing.source}: the poses do not fit the photos. They seem to be {advice}.")


def color_agreement(listing: Listing, frames: Sequence[Frame]) -> float:
    """How well the listing's points show what its photos do, up to 1."""
    return _Sample(listing, frames, range(len(frames))).color_agreement(listing.poses)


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
        self._small_photos = [resize_bytes(photo, (_COLOR_SIDE, _COLOR_SIDE)) for photo in self._photos]
        self._match = cache(match_features)  # Each convention that is tried would repeat it.

    def views(self, poses: Poses) -> list[View]:
        return _views(self._frames, Placement.around(poses).poses(poses[self._places]))

    def color_agreement(self, poses: Poses) -> float:
        """The median correlation of the nearest points' colours with the pixels that they land on."""
        if self._points is None:
            return 0.0
        positions, colors = (part[:: 1 + len(part) // _COMPARED_POINTS] for part in self._points)
        points, shades = Placement.around(poses).points(positions), torch.from_numpy(colors)
        correlations = []
        for view, photo in zip(self.views(poses), self._small_photos, strict=True):
            seen, pixels, depths = in_sight(view.resized(_COLOR_SIDE, _COLOR_SIDE), points)
            nearest = depths.new_zeros(_COLOR_SIDE**2).scatter_reduce(0, pixels, depths, "amin", include_self=False)
            shown = photo.flatten(0, 1)[pixels]
            pairs = torch.stack([shades[seen], shown]).float()[:, depths == nearest[pixels]]
            first, second = (pairs - pairs.mean(1, keepdim=True)).flatten(1)
            enough = pairs.shape[1] >= _FEWEST_POINTS
            correlations.append(torch.cosine_similarity(first, second, dim=0).item() if enough else 0.0)
        return float(np.median(correlations))

    def matches(self, poses: Poses) -> Float[Tensor, "points 3"]:
        """The features that two photos share and that the poses explain."""
        return triangulate(self._features, CameraBatch.of(self.views(poses)), self._match)

    def matches_plenty(self, poses: Poses) -> bool:
        return len(self.matches(poses)) > _PLENTY_MATCHED * sum(len(each.places) for each in self._features)

    @cached_property
    def _features(self) -> list[Features]:
        return [find_features(photo.permute(2, 0, 1) / 255) for photo in self._photos]
