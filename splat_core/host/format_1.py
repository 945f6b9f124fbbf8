"""The capture record of a checkpoint of format 1, which holds none, from the rules of its day and its run's folder."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.capture.colmap import USUAL_PLACES, find_models
from splat_core.capture.image_files import ExifRule
from splat_core.capture.lens import Lens
from splat_core.capture.listing import Listing, Poses, Shot
from splat_core.capture.placement import Placement
from splat_core.capture.points import FilePoints
from splat_core.capture.sizes import fitting_factor, frames_of, still_there
from splat_core.capture.survey import LEAST_AGREEMENT, color_agreement
from splat_core.files.json_files import read_json_object
from splat_core.gaussians import SH_C0
from splat_core.host.capture import record_of
from splat_core.host.parsers import host_placement, read_listing, root_of, split_of, upright_turn
from splat_core.images.resampling import to_bytes
from splat_core.stored.record import CaptureRecord, another_capture
from splat_core.stored.run import Run

_UNCHANGED = 1e-3
"""How far the frame that the capture would get today may be from the run's, in units of the cameras' extent."""


def migrated_record(run: Run, parser: Any, max_side: int, exif: ExifRule, scale: int) -> CaptureRecord:
    """Those runs took the first COLMAP model, split it by image ID, and kept the frame of that format's own parser."""
    root, chosen = root_of(parser), getattr(parser, "colmap_path", USUAL_PLACES[0])
    models = [root / chosen] if (root / chosen).exists() else find_models(root)
    listing = read_listing(parser, exif, models[0] if models else None, by_name=False)
    is_blender = listing.source.name == "transforms_train.json" and not parser.data.is_file()
    listing = _with_old_lenses(listing, is_blender)
    split, factor = split_of(parser, listing), getattr(parser, "downscale_factor", None)
    # The first training photo decided the size.
    factor = factor or fitting_factor([listing.shots[split["train"][0]]], root, max_side, exif, keep_pixels=False)
    today = Placement(np.eye(3), np.zeros(3), 1.0) if is_blender else host_placement(parser, listing)
    today = replace(today, scale=today.scale * getattr(parser, "scale_factor", 1.0))
    placement = _stored_placement(run, listing) or today

    positions = listing.poses[:, :3, 3]
    rounding = 8 * np.finfo("f4").eps * np.abs(positions).max() * placement.scale
    then, now = (each.points(positions) for each in (placement, today))
    if (then - now).abs().median(0).values.max() > _UNCHANGED * now.abs().max() + rounding:
        shown = replace(
            listing,
            shots=still_there(listing.shots, root, factor) or listing.shots,
            points=_scene_points(run, placement),
        )
        if color_agreement(shown, frames_of(shown.shots, root, factor, exif)) < LEAST_AGREEMENT:
            raise another_capture(root, "its cameras stand elsewhere, and its photos do not show the run's scene")
        print(
            f"{root} has changed since this run was trained. The run keeps its frame, but stored no split: photos that "
            "are held out now may have been trained on."
        )
    record = record_of(listing, root, placement, split, factor)
    rounded = _in_single_precision(listing.poses, placement, upright_turn(parser, listing))
    return replace(record, scale=scale, rounded_poses=dict(zip(record.poses, rounded, strict=True)))


def _in_single_precision(poses: Poses, placement: Placement, turn: np.ndarray) -> Float[Tensor, "n 3 4"]:
    """The host's own arithmetic, which moves cameras on a map's grid by decimetres."""
    turned = poses.copy()
    turned[:, :3] = turn @ poses[:, :3]
    transform = placement.rotation @ np.hstack([turn.T, -placement.origin[:, None]])
    placed = torch.from_numpy(transform).float() @ torch.from_numpy(turned).float()
    return placed * torch.tensor([1, 1, 1, placement.scale])


def _stored_placement(run: Run, listing: Listing) -> Placement | None:
    if not run.transform.exists():
        return None
    stored = read_json_object(run.transform)
    rotation, shift = np.split(np.array(stored["transform"])[:3] @ np.linalg.inv(listing.applied_transform), [3], 1)
    return Placement(rotation, -np.linalg.solve(rotation, shift[:, 0]), stored["scale"] / listing.applied_scale)


def _scene_points(run: Run, placement: Placement) -> FilePoints:
    """The more opaque half of the Gaussians, in the capture's coordinates."""
    means, shades, opacities = (run.tensors("gauss_params.")[name] for name in ("means", "features_dc", "opacities"))
    solid, back = opacities[:, 0] >= opacities.nanmedian(), placement.way_back()
    return (means[solid].double() @ back[:3, :3].T + back[:3, 3]).numpy(), to_bytes(shades[solid] * SH_C0 + 0.5).numpy()


def _with_old_lenses(listing: Listing, is_blender: bool) -> Listing:
    """Only a shared camera model counted, and of split files only the angle. The scene was fitted to those."""
    if listing.source.suffix != ".json":
        return listing
    content = read_json_object(listing.source)

    def old(shot: Shot) -> Lens:
        if is_blender and "camera_angle_x" in content:
            fx, (width, height) = 0.5 / math.tan(float(content["camera_angle_x"]) / 2), shot.size
            return Lens(fx, fx * width / height, 0.5, 0.5, (0.0,) * 6, fisheye=False)
        return replace(shot.lens, fisheye="FISHEYE" in str(content.get("camera_model")))

    return replace(listing, shots=[replace(shot, lens=old(shot)) for shot in listing.shots])
