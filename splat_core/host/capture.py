"""Loading a capture: which files to read, at what size, with which cameras."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from splat_core.capture.frame import Frame
from splat_core.capture.image_files import ExifRule, image_size
from splat_core.capture.lens import Lens
from splat_core.capture.points import Points, usable_points
from splat_core.errors import UserError
from splat_core.host.parsers import parse


@dataclass(frozen=True)
class Capture:
    """Poses and points are in the parser's frame; `parsed` holds the transform from the capture's own."""

    train: list[Frame]
    held_out: list[Frame]
    points: Points | None
    parsed: DataparserOutputs
    factor: float
    """How many times smaller than the originals the inputs are."""


def default_parser(data: Path = Path()) -> NerfstudioDataParserConfig:
    """Recognizes nerfstudio, COLMAP and Blender captures, and holds out every eighth view."""
    return NerfstudioDataParserConfig(data=data, load_3D_points=True, eval_mode="interval")


def _smaller_copy(path: Path, root: Path, prefix: str, factor: float) -> Path:
    """The file's copy in a folder such as images_4, if the capture has that folder."""
    if factor == 1:
        return path
    parts = path.relative_to(root).parts if path.is_relative_to(root) else (path.name,)
    # COLMAP captures keep subfolders; nerfstudio's own lie flat.
    options = [root.joinpath(f"{parts[0]}_{factor:g}", *parts[1:])] if len(parts) > 1 else []
    options.append(root / f"{prefix}_{factor:g}" / path.name)
    return next((option for option in options if option.parent.is_dir()), path)


def _frames(parsed: DataparserOutputs, root: Path, factor: float, exif: ExifRule) -> list[Frame]:
    frames = []
    for index, name in enumerate(parsed.image_filenames):
        original, cameras = Path(str(name).replace("\\", "/")), parsed.cameras
        model = CameraType(cameras.camera_type[index].item())
        if model not in (CameraType.PERSPECTIVE, CameraType.FISHEYE):
            raise UserError(
                f"{original}: the camera model {model.name} is not supported, only perspective and fisheye."
            )
        if not cameras.camera_to_worlds[index].isfinite().all():
            raise UserError(f"{root}: a camera pose is not finite.")
        width, height = int(cameras.width[index]), int(cameras.height[index])
        fx, fy, cx, cy = (values[index].item() for values in (cameras.fx, cameras.fy, cameras.cx, cameras.cy))
        distortion = [0.0] * 6 if cameras.distortion_params is None else cameras.distortion_params[index].tolist()
        lens = Lens(fx / width, fy / height, cx / width, cy / height, tuple(distortion), model == CameraType.FISHEYE)

        path = _smaller_copy(original, root, "images", factor)
        size = image_size(path, (width, height), exif)
        if path == original:
            size = max(1, int(size[0] / factor)), max(1, int(size[1] / factor))
        mask_path = None
        if parsed.mask_filenames:
            mask_path = _smaller_copy(_mask_file(parsed.mask_filenames[index], original), root, "masks", factor)
            image_size(mask_path, size, exif)
        backdrop = None if parsed.alpha_color is None else tuple(parsed.alpha_color.tolist())
        frames.append(Frame(path, original, mask_path, cameras.camera_to_worlds[index], lens, size, exif, backdrop))
    return frames


def _mask_file(path: Path, photo: Path) -> Path:
    """COLMAP itself names the mask of a.jpg a.jpg.png, where nerfstudio expects a.png."""
    colmap_style = path.with_name(f"{photo.name}.png")
    return colmap_style if not path.exists() and colmap_style.exists() else path


def _fitting_factor(parsed: DataparserOutputs, root: Path, max_side: int, exif: ExifRule) -> int:
    """The largest images_N within `max_side`, or else the whole factor that shrinks the photos to fit."""
    first = replace(parsed, image_filenames=parsed.image_filenames[:1])
    stored = sorted(int(path.name[7:]) for path in root.glob("images_*") if path.name[7:].isdecimal())
    if stored and not (root / "images").exists() and not parsed.image_filenames[0].parent.exists():
        side = max(_frames(first, root, stored[0], exif)[0].size) * stored[0]
    else:
        side = max(_frames(first, root, 1, exif)[0].size)
        stored.insert(0, 1)
    return next((factor for factor in stored if side <= max_side * factor), -(-side // max_side))


def load_capture(parser: Any, max_side: int = 1600, exif: ExifRule = "auto", eval_split: str = "test") -> Capture:
    """Checks every file's header but decodes none. `max_side` applies if the parser config names no factor."""
    train, held_out = parse(parser, eval_split)
    root = (parser.data.parent if parser.data.is_file() else parser.data).absolute()
    factor = getattr(parser, "downscale_factor", None)
    if factor is None:
        factor = _fitting_factor(train if train.image_filenames else held_out, root, max_side, exif)
    if factor <= 0:
        raise UserError(f"--downscale-factor must be positive, not {factor}.")
    train_frames, held_out_frames = _frames(train, root, factor, exif), _frames(held_out, root, factor, exif)
    if len(train_frames) < 2:  # None can be spared.
        train_frames, held_out_frames = held_out_frames + train_frames, []
    if len(train_frames) < 2:
        raise UserError(f"{root} has one posed photo, and a 3D scene needs at least two.")
    points = None
    if "points3D_xyz" in train.metadata:
        points = usable_points((train.metadata["points3D_xyz"], train.metadata["points3D_rgb"]))
    return Capture(train_frames, held_out_frames, points, train, factor)
