"""The capture record of a checkpoint of format 1, which holds none, from the rules of its day and its run's folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from splat_core.capture.colmap import USUAL_PLACES, find_models
from splat_core.capture.image_files import ExifRule
from splat_core.capture.placement import Placement
from splat_core.capture.sizes import fitting_factor
from splat_core.files.json_files import read_json_object
from splat_core.host.capture import record_of
from splat_core.host.parsers import host_placement, read_listing, root_of, split_of
from splat_core.host.record import CaptureRecord, another_capture

_UNCHANGED, _SAME_SCENE = 1e-3, 0.4
"""How far the frame that the capture would get today may be from the run's, in units of the cameras' extent."""


def migrated_record(run: Path, parser: Any, max_side: int, exif: ExifRule) -> CaptureRecord:
    """Those runs took the first COLMAP model, split it by image ID, and were always in the host's frame."""
    root, chosen = root_of(parser), getattr(parser, "colmap_path", USUAL_PLACES[0])
    models = [root / chosen] if (root / chosen).exists() else find_models(root)
    listing = read_listing(parser, exif, models[0] if models else None, by_name=False)
    today = host_placement(parser, listing)
    placement = today = replace(today, scale=today.scale * getattr(parser, "scale_factor", 1.0))
    if (path := run / "dataparser_transforms.json").exists():
        stored = read_json_object(path)
        rotation, shift = np.split(np.array(stored["transform"])[:3] @ np.linalg.inv(listing.applied_transform), [3], 1)
        placement = Placement(
            rotation, -np.linalg.solve(rotation, shift[:, 0]), stored["scale"] / listing.applied_scale
        )
        then, now = (each.points(listing.poses[:, :3, 3]) for each in (placement, today))
        change = (then - now).abs().median(0).values.max() / now.abs().max()
        if change > _SAME_SCENE:
            raise another_capture(root, "its cameras stand elsewhere")
        if change > _UNCHANGED:
            print(
                f"{root} seems to have changed since this run was trained. The run keeps its frame, but stored no "
                "split: photos that are held out now may have been trained on."
            )
    # The first training photo decided the size.
    split = split_of(parser, listing)
    factor = getattr(parser, "downscale_factor", None)
    factor = factor or fitting_factor([listing.shots[split["train"][0]]], root, max_side, exif, keep_pixels=False)
    return record_of(listing, root, placement, split, factor)
