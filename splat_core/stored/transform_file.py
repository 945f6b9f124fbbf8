"""The dataparser_transforms.json in which nerfstudio notes a run's frame."""

from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.errors import UserError
from splat_core.files.json_files import read_json_object
from splat_core.geometry.transform import Similarity


def similarity_of(transform: Float[Tensor, "3 4"], scale: float) -> Similarity:
    return torch.cat([scale * transform.double(), torch.eye(4, dtype=torch.double)[3:]])


def read_run_transform(path: Path) -> Similarity:
    content = read_json_object(path)
    try:
        transform = torch.tensor(content["transform"], dtype=torch.double)[:3].view(3, 4)
        similarity = similarity_of(transform, float(content["scale"]))
    except (KeyError, TypeError, ValueError, IndexError, RuntimeError) as error:
        raise UserError(f'{path} must hold a 3x4 "transform" and a "scale", as a run writes them.') from error
    linear = similarity[:3, :3] / similarity[:3, :3].det() ** (1 / 3)
    if not similarity.isfinite().all() or not torch.allclose(linear @ linear.T, torch.eye(3).double(), atol=1e-3):
        raise UserError(f"{path} must hold a rotation, a shift and a positive scale.")
    return similarity
