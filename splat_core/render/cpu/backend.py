"""`Passes` on a CPU."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.kernels.launch import workers
from splat_core.render import layout as col
from splat_core.render.cpu import composite as tiles
from splat_core.render.cpu import passes
from splat_core.render.cpu.rows import Form
from splat_core.render.cpu.tile_state import STATE_SIZE
from splat_core.render.cpu.tiling import list_by_tile
from splat_core.render.passes import Fields, Lesson, Planes, PoseGradient, Radii, Setup, Splats
from splat_core.render.records import RenderOptions
from splat_core.view import View

# glibc hands freed memory back to the system above twice the largest block (up to 32 MiB) that it has ever mapped and
# freed. After this one, never touched, a small step no longer faults its images' pages in anew each time.
torch.empty(31 << 20, dtype=torch.uint8)


def _camera_and_form(setup: Setup) -> tuple[Float[Tensor, "5 4"], Form]:
    view, options = setup.view, setup.options
    (fx, _, cx), (_, fy, cy), _ = view.intrinsics.tolist()
    rows = [*view.world_to_camera[:3].tolist(), [fx, fy, cx, cy], [view.width, view.height, options.dilation, 0]]
    form = bool(options.antialiased), setup.stored, setup.shaded, setup.skipped, setup.slots
    return torch.tensor(rows, dtype=torch.float32), form


def _pose_sums(wanted: bool) -> Float[Tensor, "workers _ 4"]:
    return torch.zeros(workers(), 4 if wanted else 0, 4, dtype=torch.double)


def project(setup: Setup, fields: Fields) -> tuple[Splats, Radii]:
    count = len(fields.means)
    splats, radii = torch.empty(count, col.COLUMNS), torch.empty(count)
    passes.forward(workers(), *_camera_and_form(setup), fields, splats, radii)
    return splats, radii


def project_backward(
    setup: Setup, fields: Fields, splats: Splats, d_splats: Splats, gradients: Fields, with_pose: bool
) -> PoseGradient:
    d_poses = _pose_sums(with_pose)
    passes.backward(*_camera_and_form(setup), fields, splats, d_splats, gradients, d_poses)
    return d_poses.sum(0).float() if with_pose else None


def learn(
    setup: Setup, fields: Fields, splats: Splats, radii: Radii, d_splats: Splats,
    others: Sequence[Tensor] | None, lesson: Lesson, with_pose: bool,
) -> PoseGradient:  # fmt: skip
    nothing, d_poses = torch.empty(0, 1), _pose_sums(with_pose)
    padded = (*(others or ()), *[nothing] * len(fields))[: len(fields)]
    passes.learn(
        *_camera_and_form(setup), fields, splats, radii, d_splats, setup.centre_column,
        lesson.firsts, lesson.seconds, padded, lesson.settings, lesson.statistics or (torch.empty(0),) * 3, d_poses,
    )  # fmt: skip
    return d_poses.sum(0).float() if with_pose else None


def composite(splats: Splats, view: View, options: RenderOptions, tilted: bool) -> tuple[Planes, Any]:
    starts, entries = list_by_tile(splats, view.width, view.height)
    image = torch.empty(5 if options.depth else 4, view.height, view.width)
    stops = torch.empty(len(starts) - 1, dtype=torch.int64)
    tiles.composite(splats, starts, entries, tilted, torch.empty(workers(), STATE_SIZE), image, stops)
    return image, (starts, stops, entries, tilted)


def composite_backward(splats: Splats, tiling: Any, image: Planes, d_image: Planes) -> Splats:
    d_entries, d_splats = torch.empty(len(tiling[2]), col.COLUMNS), torch.zeros_like(splats)
    tiles.composite_backward(splats, *tiling, torch.empty(workers(), STATE_SIZE), image, d_image, d_entries, d_splats)
    return d_splats
