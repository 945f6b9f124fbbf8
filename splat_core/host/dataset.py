"""A capture's frames as the dataset that ns-render and the viewer read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from torch import Tensor

from splat_core.capture.frame import Frame
from splat_core.capture.pixels import Pixels


class _PathCameras(Cameras):
    def get_intrinsics_matrices(self) -> Float[Tensor, "*cameras 3 3"]:
        """Centred, for `ns-render interpolate`, which takes its frame size from twice the principal point."""
        matrices = super().get_intrinsics_matrices()
        matrices[..., :2, 2] = torch.cat([self.width, self.height], dim=-1) / 2
        return matrices


def cameras_of(frames: Sequence[Frame], scale: int) -> Cameras:
    views = [frame.view(scale) for frame in frames]
    intrinsics = torch.stack([view.intrinsics for view in views])
    fx, fy, cx, cy = intrinsics[:, [0, 1, 0, 1], [0, 1, 2, 2]].unbind(1)
    width, height = torch.tensor([[view.width, view.height] for view in views]).unbind(1)
    return _PathCameras(torch.stack([frame.camera_to_world for frame in frames]), fx, fy, cx, cy, width, height)


def read_best(frame: Frame, scale: int) -> Pixels:
    """From the larger original if there is one; otherwise the input, enlarged."""
    return frame.read(scale, frame.original if scale > 1 and frame.original.exists() else None)


class FrameDataset(InputDataset):
    """Undistorted, at `scale` times the input size."""

    def __init__(self, frames: Sequence[Frame], spares: Sequence[Frame], parsed: DataparserOutputs, scale: int) -> None:
        """`spares` pad the cameras and file names to two, fewer than which ns-render cannot handle."""
        self.frames, self.image_scale = frames, scale
        listed = [*frames, *spares][: max(2, len(frames))]
        names, cameras = [frame.original for frame in listed], cameras_of(listed, scale)
        super().__init__(replace(parsed, image_filenames=names, cameras=cameras, mask_filenames=None, metadata={}))

    def __len__(self) -> int:
        return len(self.frames)

    def get_data(self, image_idx: int, image_type: str = "float32") -> dict[str, Any]:
        pixels = read_best(self.frames[image_idx], self.image_scale)
        data = {"image_idx": image_idx, "image": pixels.over(torch.zeros(3))}
        return data if pixels.mask is None else data | {"mask": pixels.mask[..., None]}
