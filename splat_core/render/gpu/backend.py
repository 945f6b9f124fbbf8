"""`Passes` in Triton. With a `Capacity`, none waits for the GPU or has a shape that depends on the view."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.kernels.gpu import programs_for
from splat_core.render import layout as col
from splat_core.render.arithmetic.harmonics import factor_table
from splat_core.render.gpu import composite as tiles
from splat_core.render.gpu import project as geometry
from splat_core.render.gpu import shade as colors
from splat_core.render.gpu.tiling import list_by_tile
from splat_core.render.passes import GEOMETRY, Fields, Lesson, Planes, PoseGradient, Radii, Setup, Splats
from splat_core.render.records import RenderOptions
from splat_core.view import View

_MOST_SPLATS = 2**31 // col.COLUMNS  # Compositing finds a row in 32 bits.


@functools.cache
def _table(device: torch.device) -> Float[Tensor, "3 4 slots"]:
    return torch.from_numpy(factor_table(colors.SLOTS)).to(device)


def _dense(matrix: Tensor) -> Tensor:
    return matrix.float().contiguous()


def _projecting(setup: Setup, fields: Fields) -> tuple[Any, ...]:
    """The number of programs, and the arguments that every projection kernel begins with."""
    view, options, count = setup.view, setup.options, len(fields.means)
    camera = _dense(view.world_to_camera), _dense(view.intrinsics), view.width, view.height, options.dilation
    return programs_for(count, geometry.BLOCK), *fields[:GEOMETRY], *camera, options.antialiased, setup.stored, count


def _shading(setup: Setup, splats: Splats) -> tuple[Any, ...]:
    """The arguments that every shading kernel has after the harmonics."""
    return setup.slots, _dense(setup.view.world_to_camera), _table(splats.device), len(splats), splats


def _pose_sums(splats: Splats, wanted: bool) -> Float[Tensor, "programs 4 4"]:
    shape = programs_for(len(splats), geometry.BLOCK), 4, 4
    return splats.new_zeros(shape) if wanted else splats.new_empty(shape)


def project(setup: Setup, fields: Fields) -> tuple[Splats, Radii]:
    means, count = fields.means, len(fields.means)
    splats, radii = means.new_empty(count, col.COLUMNS), means.new_empty(count)
    geometry.project(*_projecting(setup, fields), splats, radii)
    if setup.shaded:
        harmonics = fields.dc, fields.rest, fields.dc.shape[1], fields.rest.shape[1], setup.skipped
        colors.shade(programs_for(count, colors.BLOCK), means, *harmonics, *_shading(setup, splats))
    return splats, radii


def project_backward(
    setup: Setup, fields: Fields, splats: Splats, d_splats: Splats, gradients: Fields, with_pose: bool
) -> PoseGradient:
    d_looks, d_poses = torch.empty_like(fields.means), _pose_sums(splats, with_pose)
    if setup.shaded:
        colors.shade_backward(
            programs_for(len(splats), colors.BLOCK), fields.means, fields.dc, *_shading(setup, splats),
            d_splats, d_looks, gradients.dc,
        )  # fmt: skip
    geometry.project_backward(
        *_projecting(setup, fields), splats, d_splats, d_looks, setup.shaded, d_poses, with_pose, *gradients[:GEOMETRY]
    )
    return d_poses.sum(0) if with_pose else None


def learn(
    setup: Setup, fields: Fields, splats: Splats, radii: Radii, d_splats: Splats,
    others: Sequence[Tensor] | None, lesson: Lesson, with_pose: bool,
) -> PoseGradient:  # fmt: skip
    d_looks, d_poses = torch.empty_like(fields.means), _pose_sums(splats, with_pose)
    colors.shade_learn(
        programs_for(len(splats), colors.BLOCK), fields.means, fields.dc, fields.rest, fields.rest.shape[1],
        *_shading(setup, splats), d_splats, d_looks,
        *lesson.firsts[GEOMETRY:], *lesson.seconds[GEOMETRY:], lesson.settings,
    )  # fmt: skip
    # Any tensor stands in for those that a flag turns off, so that one compiled kernel serves every step.
    geometry.project_learn(
        *_projecting(setup, fields), splats, d_splats, d_looks, True, d_poses, with_pose,
        *lesson.firsts[:GEOMETRY], *lesson.seconds[:GEOMETRY],
        *(others or [d_looks] * GEOMETRY), others is not None,
        *(lesson.statistics or [d_looks] * 3), lesson.statistics is not None,
        lesson.settings, radii, setup.centre_column,
    )  # fmt: skip
    return d_poses.sum(0) if with_pose else None


def composite(splats: Splats, view: View, options: RenderOptions, tilted: bool) -> tuple[Planes, Any]:
    if len(splats) > _MOST_SPLATS:
        raise ValueError(f"At most {_MOST_SPLATS:,} Gaussians can be drawn at once, not {len(splats):,}.")
    tiling = list_by_tile(splats, view.width, view.height, tilted, options.capacity)
    stops = tiling.starts.new_empty(len(tiling.starts) - 1)
    image = splats.new_empty(5 if options.depth else 4, view.height, view.width)
    variant = view.width, view.height, bool(options.depth), tilted
    tiles.composite(len(stops), splats, *tiling, stops, image, *variant)
    return image, (tiling, stops, variant)


def composite_backward(splats: Splats, tiling: Any, image: Planes, d_image: Planes) -> Splats:
    lists, stops, variant = tiling
    d_splats = torch.zeros_like(splats)
    tiles.composite_backward(len(stops), splats, *lists, stops, image, d_image, d_splats, *variant)
    return d_splats
