"""Reading RealEstate10K and DL3DV in pixelSplat's form: chunk files of many clips, and JSON indexes."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor

from splat_core.capture.frame import Frame
from splat_core.capture.lens import Lens
from splat_core.capture.pixels import Pixels
from splat_core.errors import UserError
from splat_core.files.json_files import read_json_object
from splat_core.files.torch_files import read_torch_file

SHORTEST_FOCAL = 0.5 / math.tan(math.radians(100 / 2))  # The published protocols skip clips wider than 100 degrees.
FARTHEST_CAMERA = 100
"""From the middle of a clip, in units of the distance within which three quarters of its cameras stand."""
CROP_ONLY_WITHIN = 1.1
"""Frames this close to the wanted size are cropped unscaled, as DepthSplat does with DL3DV's 270 x 480."""


@dataclass(frozen=True, kw_only=True)
class ChunkFrame(Frame):
    """A frame whose file lies inside a chunk. Its paths serve as names only."""

    encoded: UInt8[Tensor, " bytes"]
    uncropped_size: tuple[int, int]
    mirrored: bool

    def read(self, scale: int = 1, path: Path | None = None) -> Pixels:
        left, top = ((whole - kept) // 2 for whole, kept in zip(self.uncropped_size, self.size, strict=True))
        try:
            image = _open(self.encoded, self.path).convert("RGB").resize(self.uncropped_size, Image.Resampling.LANCZOS)
        except (OSError, SyntaxError, ValueError) as error:
            raise _damaged(self.path) from error
        rgb = torch.from_numpy(np.array(image.crop((left, top, left + self.size[0], top + self.size[1]))))
        return Pixels(rgb.flip(1) if self.mirrored else rgb)


@dataclass(frozen=True)
class Clip:
    path: Path
    """The chunk's, with the clip's key added."""
    cameras: Float[Tensor, "frames 18"]
    """Normalized fx, fy, cx and cy, two zeros, and the 3x4 OpenCV world-to-camera matrix."""
    images: list[UInt8[Tensor, " bytes"]]

    @property
    def positions(self) -> Float[Tensor, "frames 3"]:
        rotations, offsets = self.cameras[:, 6:].unflatten(1, (3, 4)).split(3, dim=2)
        return -(rotations * offsets).sum(1)

    def check_cameras(self) -> None:
        """Whole data sets are posed unattended, and some clips come out wrong."""
        if len(self.images) < 2:
            raise UserError(f"{self.path} has fewer than 2 frames.")
        lenses, rotations = self.cameras[:, :4], self.cameras[:, 6:].unflatten(1, (3, 4))[..., :3]
        distances = (self.positions - self.positions.median(0).values).norm(dim=1)
        usual_distance = distances.quantile(0.75, interpolation="lower")
        faults = {
            "that is not finite": not (self.cameras.isfinite().all() and distances.isfinite().all()),
            "wider than 100 degrees": (lenses[:, :2] < SHORTEST_FOCAL).any(),
            "whose centre is outside its image": ((lenses[:, 2:] - 0.5).abs() > 0.5).any(),
            "whose pose is no rotation": not torch.allclose(rotations @ rotations.mT, torch.eye(3), atol=0.02),
            "far from all the others": usual_distance > 0 and distances.max() > FARTHEST_CAMERA * usual_distance,
        }
        if fault := next((fault for fault, found in faults.items() if found), None):
            raise UserError(f"{self.path} has a camera {fault}.")

    def frames(self, indices: Iterable[int], crop: tuple[int, int] | None, mirrored: bool = False) -> list[Frame]:
        """`crop` is a height and a width. Mirroring flips the world's x axis along with the images."""
        positions = self.positions
        return [self._frame(index, positions[index], crop, mirrored) for index in indices]

    def _frame(self, index: int, position: Tensor, crop: tuple[int, int] | None, mirrored: bool) -> Frame:
        name = self.path / f"{index:05d}.jpg"
        stored_width, stored_height = _open(self.images[index], name).size
        height, width = crop or (stored_height, stored_width)
        shrink = min(stored_width / width, stored_height / height)
        shrink = 1 if 1 <= shrink < CROP_ONLY_WITHIN else shrink
        whole_width, whole_height = round(stored_width / shrink), round(stored_height / shrink)
        fx, fy, cx, cy = self.cameras[index, :4].tolist()
        fx, cx = fx * whole_width / width, (cx * whole_width - (whole_width - width) // 2) / width
        fy, cy = fy * whole_height / height, (cy * whole_height - (whole_height - height) // 2) / height
        right, down, forward = self.cameras[index, 6:].view(3, 4)[:, :3]
        pose = torch.stack([-right if mirrored else right, -down, -forward, position], dim=1)
        if mirrored:
            pose[0], cx = -pose[0], 1 - cx
        return ChunkFrame(
            name,
            name,
            None,
            pose,
            Lens(fx, fy, cx, cy, (0.0,) * 6, fisheye=False),
            (width, height),
            name=f"{self.path.name}/{index}",
            encoded=self.images[index],
            uncropped_size=(whole_width, whole_height),
            mirrored=mirrored,
        )


def read_chunk(path: Path) -> dict[str, Clip]:
    """The file is mapped, so that only the frames that are used are read."""
    stored = read_torch_file(path, mmap=True)
    try:
        clips = {each["key"]: Clip(path / each["key"], each["cameras"].float(), each["images"]) for each in stored}
        if any(clip.cameras.shape != (len(clip.images), 18) for clip in clips.values()):
            raise ValueError("18 camera values are needed for each image")
    except (TypeError, KeyError, IndexError, AttributeError, ValueError) as error:
        raise UserError(f"{path} is not a list of scenes, each with a key, cameras and images ({error!r}).") from error
    return clips


def read_chunk_index(folder: Path) -> dict[str, Path]:
    """Each clip's chunk, in chunk order. Chunks that are absent, as in a part of a data set, are left out."""
    index = folder / "index.json"
    if not index.exists():
        return {}
    names, present = read_json_object(index), {path.name: path for path in folder.iterdir()}
    if not all(isinstance(name, str) for name in names.values()):
        raise UserError(f"{index} must map each scene's key to the name of a chunk file.")
    return {key: present[name] for key, name in sorted(names.items(), key=lambda item: item[1]) if name in present}


def read_evaluation_index(path: Path) -> dict[str, tuple[list[int], list[int]]]:
    """Each usable clip's input and target frames."""
    entries = {key: entry for key, entry in read_json_object(path).items() if entry is not None}
    try:
        return {key: ([*map(int, each["context"])], [*map(int, each["target"])]) for key, each in entries.items()}
    except (TypeError, KeyError, ValueError) as error:
        raise UserError(f'{path} must map each key to null, or to lists of "context" and "target" frames.') from error


def _open(encoded: UInt8[Tensor, " bytes"], name: Path) -> Image.Image:
    try:
        return Image.open(io.BytesIO(encoded.numpy().tobytes()))
    except (OSError, AttributeError, Image.DecompressionBombError) as error:
        raise _damaged(name) from error


def _damaged(name: Path) -> UserError:
    return UserError(f"The frame {name} cannot be decoded. Fetch or convert that chunk again.")
