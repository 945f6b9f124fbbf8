"""Honouring nerfstudio's data parser options: the format, the split and the frame.

Its parsers for the common formats round poses to single precision, misread lenses, and prompt, so we read those
formats ourselves. Any other parser runs as it is.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.cameras.camera_utils import auto_orient_and_center_poses
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.instant_ngp_dataparser import InstantNGPDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.utils import dataparsers_utils as host_splits

from splat_core.capture import colmap
from splat_core.capture.image_files import ExifRule
from splat_core.capture.lens import LISTED_DISTORTION, Lens
from splat_core.capture.listing import Listing, Shot, joined
from splat_core.capture.placement import Placement
from splat_core.capture.points import read_points
from splat_core.capture.transforms_json import SPLITS, read_split_transforms, read_transforms
from splat_core.errors import UserError
from splat_core.host.command_line import given

_OURS = (NerfstudioDataParserConfig, ColmapDataParserConfig, BlenderDataParserConfig, InstantNGPDataParserConfig)
_OLD_COLMAP_TRANSFORM = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1.0]])
"""Implied where transforms.json states none."""
_COLMAP_UPRIGHT = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0.0]])
_MAKE_ONE = "Make a capture from photos or a video with `hires-splat prepare`."


def root_of(parser: Any) -> Path:
    return (parser.data.parent if parser.data.is_file() else parser.data).absolute()


def read_listing(parser: Any, exif: ExifRule, model: Path | None = None, by_name: bool = True) -> Listing:
    """The default parser stands for whichever format the folder holds. `model` settles a choice of COLMAP models."""
    data, root, kind = parser.data.absolute(), root_of(parser), type(parser)
    if not data.exists():
        raise UserError(
            f"The capture {data} does not exist. If a run's has moved, set the top-level data in its config.yml."
        )
    if kind not in _OURS:
        return _host_listing(parser)
    if data.is_file() and data.suffix.lower() != ".json":
        raise UserError(f"{data} is not a capture, which is a folder of photos with their camera poses. {_MAKE_ONE}")
    with_points, path = getattr(parser, "load_3D_points", True), data if data.is_file() else data / "transforms.json"
    if kind is InstantNGPDataParserConfig and path.exists():
        return read_transforms(path, exif, with_points, skip_missing=True)
    if kind is NerfstudioDataParserConfig and path.exists():
        return _nerfstudio_listing(path, exif, with_points)
    if kind is ColmapDataParserConfig:
        is_chosen = parser.colmap_path != ColmapDataParserConfig.colmap_path or given("--colmap-path")
        model = model or (None if is_chosen else colmap.largest_model(root)) or root / parser.colmap_path
        masks = parser.masks_path and root / parser.masks_path
        return colmap.read_colmap(root, model, root / parser.images_path, masks, with_points, by_name)
    if kind is NerfstudioDataParserConfig and (model := model or colmap.largest_model(root)):
        masks = root / "masks" if (root / "masks").is_dir() else None
        return colmap.read_colmap(root, model, root / "images", masks, with_points, by_name)
    if (root / "transforms_train.json").exists():
        listing, points = read_split_transforms(root, exif, with_points), getattr(parser, "ply_path", None)
        return replace(listing, points=read_points(root / points)) if points else listing
    raise UserError(
        f"{data} holds no transforms.json, COLMAP model (in sparse or colmap/sparse) or transforms_train.json. "
        + _MAKE_ONE
    )


def _nerfstudio_listing(path: Path, exif: ExifRule, with_points: bool) -> Listing:
    """Older captures keep their points only in the COLMAP model that they were made from."""
    model = path.parent / colmap.USUAL_PLACES[0]
    listing = read_transforms(
        path, exif, with_points, unstated_transform=_OLD_COLMAP_TRANSFORM if model.exists() else None
    )
    if listing.points is None and with_points and (points := colmap.read_model_points(model)):
        positions = points[0] @ listing.applied_transform[:3, :3].T + listing.applied_transform[:3, 3]
        return replace(listing, points=(listing.applied_scale * positions, points[1]))
    return listing


def _host_listing(parser: Any) -> Listing:
    """At full size, in the frame that the parser chose."""
    parser = replace(
        parser, data=parser.data.absolute(), **{"downscale_factor": 1} if hasattr(parser, "downscale_factor") else {}
    )
    try:
        parsed: dict[str, DataparserOutputs] = {"train": parser.setup().get_dataparser_outputs("train")}
    except Exception as error:  # The parsers report bad files through assertions and whatever their readers raise.
        raise UserError(f"The capture {parser.data} cannot be read: {type(error).__name__}: {error}") from error
    for split in SPLITS[1:]:
        with suppress(Exception):  # Many know only one of the two.
            parsed[split] = parser.setup().get_dataparser_outputs(split)
    shots, lists = joined({split: _host_shots(outputs) for split, outputs in parsed.items()})
    train, points = parsed["train"], None
    if "points3D_xyz" in train.metadata:
        points = train.metadata["points3D_xyz"].double().numpy(), train.metadata["points3D_rgb"].numpy()
    applied = np.vstack([train.dataparser_transform[:3], [0, 0, 0, 1]])
    return Listing(parser.data, shots, lists, points, applied, train.dataparser_scale)


def _host_shots(parsed: DataparserOutputs) -> list[Shot]:
    return [_host_shot(parsed, index) for index in range(len(parsed.image_filenames))]


def _host_shot(parsed: DataparserOutputs, index: int) -> Shot:
    path, camera = Path(parsed.image_filenames[index]), parsed.cameras[index]
    if not camera.camera_to_worlds.isfinite().all():
        raise UserError(f"The pose of {path} is not finite.")
    model, size = CameraType(camera.camera_type.item()).name, (int(camera.width), int(camera.height))
    values = {name: getattr(camera, name).item() for name in ("fx", "fy", "cx", "cy")}
    if camera.distortion_params is not None:
        values |= dict(zip(LISTED_DISTORTION, camera.distortion_params.tolist(), strict=False))
    lens = Lens.of({"PERSPECTIVE": "OPENCV", "FISHEYE": "OPENCV_FISHEYE"}.get(model, model), values, size, path)
    mask = parsed.mask_filenames[index] if parsed.mask_filenames else None
    return Shot(path, mask, np.vstack([camera.camera_to_worlds, [0, 0, 0, 1]]), lens, size)


def split_of(parser: Any, listing: Listing) -> dict[str, list[int]]:
    """The shots for train, val and test. A list that the capture leaves out is made from the others."""
    lists, everything = listing.lists or _split_by_options(parser, listing), range(len(listing.shots))
    listed = {place for places in lists.values() for place in places}
    rest = [place for place in everything if place not in listed]
    train = lists.get("train", rest)
    held_out = lists.get("val") or lists.get("test") or (rest if "train" in lists else [])
    if len(train) < 2:  # None can be spared.
        train, held_out, lists = list(dict.fromkeys(held_out + train)), [], {}
    if len(train) < 2:
        raise UserError(f"{listing.source} has one posed photo, and a 3D scene needs at least two.")
    return {"train": train, "val": held_out, "test": lists.get("test") or held_out}


def _split_by_options(parser: Any, listing: Listing) -> dict[str, list[int]]:
    paths, mode = [shot.path for shot in listing.shots], getattr(parser, "eval_mode", "interval")
    interval, fraction = getattr(parser, "eval_interval", 8), getattr(parser, "train_split_fraction", 1)
    if interval < 1 or not 0 < fraction <= 1:
        raise UserError("--eval-interval must be at least 1, and --train-split-fraction above 0 and at most 1.")
    arguments = {"interval": [interval], "fraction": [fraction]}.get(mode, [])
    try:
        train, held_out = getattr(host_splits, f"get_train_eval_split_{mode}")(paths, *arguments)
    except ValueError as error:
        raise UserError(f"{listing.source}: for --eval-mode filename, each name must hold train or eval.") from error
    return {"train": train.tolist(), "val": held_out.tolist()}


def upright_turn(parser: Any, listing: Listing) -> np.ndarray:
    """The host takes a COLMAP model's y for down."""
    is_turned = listing.source.is_dir() and getattr(parser, "assume_colmap_world_coordinate_convention", True)
    return _COLMAP_UPRIGHT if is_turned else np.eye(3)


def host_placement(parser: Any, listing: Listing) -> Placement:
    """The frame that nerfstudio's own methods give this capture, before the parser's scale factor."""
    if type(parser) is InstantNGPDataParserConfig:
        return Placement(np.eye(3), np.zeros(3), parser.scene_scale)
    if type(parser) not in (NerfstudioDataParserConfig, ColmapDataParserConfig):
        return Placement(np.eye(3), np.zeros(3), 1.0)
    # The host's function works in single precision, so it gets poses that are near the origin already.
    near = replace(Placement.around(listing.poses), rotation=upright_turn(parser, listing))
    poses = torch.cat([near.poses(listing.poses), torch.eye(4)[3:].expand(len(listing.shots), 1, 4)], dim=1)
    method: Any = listing.orientation or parser.orientation_method
    turn, shift = np.split(
        auto_orient_and_center_poses(poses, method, parser.center_method)[1].double().numpy(), [3], 1
    )
    if not np.isfinite(turn).all():  # The cameras' up directions cancel.
        return near
    rotation = turn @ near.rotation
    origin = np.zeros(3) if parser.center_method == "none" else near.origin - shift[:, 0] @ rotation / near.scale
    extent = np.abs((listing.poses[:, :3, 3] - origin) @ rotation.T).max()
    return Placement(rotation, origin, 1 / float(extent or 1) if parser.auto_scale_poses else 1.0)


def choose_placement(parser: Any, listing: Listing, depth: float) -> Placement:
    """The host's frame, so that camera paths and exports line up between methods, unless the scene would not train."""
    placement = host_placement(parser, listing)
    if type(parser) not in _OURS:
        return placement
    may_scale, may_centre = getattr(parser, "auto_scale_poses", True), getattr(parser, "center_method", "") != "none"
    placement = placement.suited(listing.poses, depth, may_scale, may_centre)
    return replace(placement, scale=placement.scale * getattr(parser, "scale_factor", 1.0))
