"""Recognizing a capture's format, and running nerfstudio's parser on it without prompts or writes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from nerfstudio.cameras.cameras import CAMERA_MODEL_TO_TYPE
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParser, ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import Nerfstudio, NerfstudioDataParserConfig
from nerfstudio.process_data.colmap_utils import create_ply_from_colmap
from torch import Tensor

from splat_core.capture.points import read_points
from splat_core.capture.transforms_json import read_frames, read_nerfstudio
from splat_core.errors import UserError

_COLMAP_FOLDERS = ("colmap/sparse/0", "sparse/0", "sparse")
_OLD_COLMAP_TRANSFORM = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]  # Implied where transforms.json states none.


class _NerfstudioParser(Nerfstudio):
    def _load_3D_points(self, ply_file_path: Path, transform_matrix: Tensor, scale_factor: float) -> dict[str, Tensor]:
        """The host's reader takes seconds to import, and passes over a missing file."""
        positions, colors = read_points(ply_file_path)
        positions = (positions @ transform_matrix[:, :3].T + transform_matrix[:, 3]) * scale_factor
        return {"points3D_xyz": positions, "points3D_rgb": colors}


class _ColmapParser(ColmapDataParser):
    def _load_3D_points(self, colmap_path: Path, transform_matrix: Tensor, scale_factor: float) -> dict[str, Tensor]:
        """The host's reader fails on a model of known poses with no points."""
        return super()._load_3D_points(colmap_path, transform_matrix, scale_factor) if _has_points(colmap_path) else {}


def _has_points(model: Path) -> bool:
    binary, text = model / "points3D.bin", model / "points3D.txt"
    if binary.exists():
        return binary.stat().st_size > 8  # The count alone.
    return text.exists() and any(line.strip()[:1].isdigit() for line in text.read_text().splitlines())


def _colmap_folder(data: Path) -> Path | None:
    return next((Path(name) for name in _COLMAP_FOLDERS if any((data / name).glob("cameras.*"))), None)


def _recognized(config: Any) -> Any:
    """The default parser stands for whichever format the folder holds."""
    data = config.data
    if not data.exists():
        raise UserError(f"The capture {data} does not exist. Give its folder with --data.")
    if type(config) is ColmapDataParserConfig and not (data / config.colmap_path).exists():
        return replace(config, colmap_path=_colmap_folder(data) or config.colmap_path)
    if type(config) is not NerfstudioDataParserConfig or data.is_file() or (data / "transforms.json").exists():
        return config
    if colmap_path := _colmap_folder(data):
        shared = {field.name for field in fields(config)} & {field.name for field in fields(ColmapDataParserConfig)}
        options = {name: getattr(config, name) for name in shared - {"_target"}}
        masks = Path("masks") if (data / "masks").is_dir() else None
        return ColmapDataParserConfig(**options, colmap_path=colmap_path, masks_path=masks)
    if (data / "transforms_train.json").exists():
        return BlenderDataParserConfig(data=data, scale_factor=config.scale_factor, alpha_color=None)
    raise UserError(
        f"{data} holds no transforms.json, COLMAP model ({', '.join(_COLMAP_FOLDERS)}) or transforms_train.json. "
        "Make one from photos with ns-process-data."
    )


def _clean_nerfstudio(config: NerfstudioDataParserConfig, scratch: Path) -> NerfstudioDataParserConfig:
    path = config.data if config.data.is_file() else config.data / "transforms.json"
    content = read_nerfstudio(path)
    if content.get("camera_model", "PINHOLE") not in CAMERA_MODEL_TO_TYPE:
        raise UserError(f"{path}: the camera model {content['camera_model']} is not supported.")
    model = path.parent / _COLMAP_FOLDERS[0]
    if model.exists():
        applied = torch.tensor(content.setdefault("applied_transform", _OLD_COLMAP_TRANSFORM)).float()
        if config.load_3D_points and "ply_file_path" not in content and _has_points(model):
            content["ply_file_path"] = "points.ply"
            create_ply_from_colmap("points.ply", model, scratch, applied[:3])
    (scratch / "transforms.json").write_text(json.dumps(content))
    return replace(
        config,
        _target=_NerfstudioParser,
        data=scratch,
        load_3D_points=config.load_3D_points and "ply_file_path" in content,
    )


def _clean_blender(config: BlenderDataParserConfig, scratch: Path) -> BlenderDataParserConfig:
    for split, sources in {"train": ["train"], "val": ["val", "test"], "test": ["test", "val"]}.items():
        paths = [config.data / f"transforms_{source}.json" for source in sources]
        content = read_frames(next((path for path in paths if path.exists()), paths[0]))
        for frame in content["frames"]:
            frame["file_path"] = str(Path(frame["file_path"]).resolve()).removesuffix(".png")
        (scratch / f"transforms_{split}.json").write_text(json.dumps(content))
    return replace(config, data=scratch, ply_path=config.ply_path and config.data / config.ply_path)


@contextmanager
def _cleaned(config: Any) -> Iterator[Any]:
    """The host's JSON parsers read only files, so they get a checked copy in a temporary folder."""
    with TemporaryDirectory() as scratch:
        if type(config) is NerfstudioDataParserConfig:
            config = _clean_nerfstudio(config, Path(scratch))
        elif type(config) is BlenderDataParserConfig:
            config = _clean_blender(config, Path(scratch))
        elif type(config) is ColmapDataParserConfig:
            config = replace(config, _target=_ColmapParser)
        yield config


def parse(config: Any, eval_split: str) -> tuple[DataparserOutputs, DataparserOutputs]:
    """The training and evaluation splits, always at full size: choosing smaller files is left to the caller."""
    config = _recognized(replace(config, data=config.data.absolute()))
    if hasattr(config, "downscale_factor"):
        config = replace(config, downscale_factor=1)
    try:
        with _cleaned(config) as clean:
            train = clean.setup().get_dataparser_outputs("train")
            if hasattr(clean, "load_3D_points"):
                clean = replace(clean, load_3D_points=False)
            return train, clean.setup().get_dataparser_outputs(eval_split)
    except UserError:
        raise
    except ZeroDivisionError as error:  # From scaling the poses to a unit box.
        raise UserError(f"{config.data} has one posed photo, or all its cameras stand at one point.") from error
    except Exception as error:  # The parsers report bad files through assertions and whatever their readers raise.
        raise UserError(f"The capture {config.data} cannot be read: {type(error).__name__}: {error}") from error
