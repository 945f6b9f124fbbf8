"""Projecting Gaussians into the table of splats, and the gradient of that: written out, or straight into Adam."""

import triton.language as tl

from splat_core.kernels.gpu import Block, Pointer, kernel
from splat_core.render.arithmetic.learning import observed
from splat_core.render.arithmetic.projection import (
    Camera,
    Gaussian,
    Numbers,
    is_pulled,
    outline_of,
    projection_backward,
    splat_of,
)
from splat_core.render.gpu.rows import Learned, camera_at, gaussians_at, rows_of, three, update
from splat_core.render.layout import COLUMNS, CONIC_XX, CONIC_XY, DEPTH, LEFT

BLOCK = 128
"""As many as a program has threads, so that no thread reads a Gaussian that another one updates."""


@kernel()
def project(
    means: Pointer, quats: Pointer, scales: Pointer, opacities: Pointer,
    pose: Pointer, intrinsics: Pointer, width: int, height: int, dilation: float, antialiased: int, stored: int,
    count: int, splats: Pointer, radii: Pointer,
) -> None:  # fmt: skip
    i, real = rows_of(count, BLOCK)
    gaussian = gaussians_at(means, quats, scales, opacities, i, stored)
    radius, place, covariance = outline_of(camera_at(pose, intrinsics, width, height, dilation), gaussian)
    shows, shape, box = splat_of(place, covariance, gaussian[3], antialiased)
    tl.store(radii + i, radius, real)
    column = tl.arange(0, COLUMNS)[None, :]
    row = tl.where(column == DEPTH, place[2][:, None], 0.0)
    for k in tl.static_range(6):
        row = tl.where(column == k, shape[k][:, None], row)
    for k in tl.static_range(4):
        row = tl.where(column == LEFT + k, box[k][:, None], row)
    row = tl.where((shows & (radius > 0))[:, None], row, tl.where(column == LEFT, 1.0, 0.0))
    tl.store(splats + i[:, None] * COLUMNS + column, row, real[:, None])


def _gradients(
    camera: Camera, gaussian: Gaussian, antialiased: int, stored: int, i: Block, real: Block,
    splats: Pointer, d_splats: Pointer, d_looks: Pointer, looks: int, d_poses: Pointer, with_pose: int,
) -> tuple[Gaussian, Block]:  # fmt: skip
    """Also which of them count. The pose's gradient goes to this program's own matrix, which needs no atomics."""
    d_row = d_splats + i * COLUMNS
    d_x, d_y, d_xx = three(d_row)
    d_xy, d_yy, d_log_opacity = three(d_row + CONIC_XY)
    d_shape, d_depth = (d_x, d_y, d_xx, d_xy, d_yy, d_log_opacity), tl.load(d_row + DEPTH)
    look, has_look = d_looks + 3 * i, real & (looks != 0)
    d_look = tl.load(look, has_look, 0.0), tl.load(look + 1, has_look, 0.0), tl.load(look + 2, has_look, 0.0)
    pulled = real & is_pulled(d_shape, d_depth, d_look)
    d_gaussian, d_rotation, d_translation = projection_backward(
        camera, gaussian, three(splats + i * COLUMNS + CONIC_XX), d_shape, d_depth, d_look, antialiased, stored
    )
    if with_pose:
        d_pose = d_poses + tl.program_id(0) * 16
        for row in tl.static_range(3):
            for k in tl.static_range(3):
                tl.store(d_pose + 4 * row + k, tl.sum(tl.where(pulled, d_rotation[row][k], 0.0), 0))
            tl.store(d_pose + 4 * row + 3, tl.sum(tl.where(pulled, d_translation[row], 0.0), 0))
    return d_gaussian, pulled


def _write(out: Pointer, gradient: Numbers, width: tl.constexpr, i: Block, real: Block, pulled: Block) -> None:
    for k in tl.static_range(width):
        tl.store(out + width * i + k, tl.where(pulled, gradient[k], 0.0), real)


@kernel()
def project_backward(
    means: Pointer, quats: Pointer, scales: Pointer, opacities: Pointer,
    pose: Pointer, intrinsics: Pointer, width: int, height: int, dilation: float, antialiased: int, stored: int,
    count: int, splats: Pointer, d_splats: Pointer, d_looks: Pointer, looks: int, d_poses: Pointer, with_pose: int,
    d_means: Pointer, d_quats: Pointer, d_scales: Pointer, d_opacities: Pointer,
) -> None:  # fmt: skip
    i, real = rows_of(count, BLOCK)
    camera = camera_at(pose, intrinsics, width, height, dilation)
    gaussian = gaussians_at(means, quats, scales, opacities, i, stored)
    d_gaussian, pulled = _gradients(
        camera, gaussian, antialiased, stored, i, real, splats, d_splats, d_looks, looks, d_poses, with_pose
    )
    _write(d_means, d_gaussian[0], 3, i, real, pulled)
    _write(d_quats, d_gaussian[1], 4, i, real, pulled)
    _write(d_scales, d_gaussian[2], 3, i, real, pulled)
    _write(d_opacities, (d_gaussian[3],), 1, i, real, pulled)


def _learn(
    field: Learned, others: Pointer, gradient: Numbers, width: tl.constexpr, number: tl.constexpr,
    rows: Numbers, settings: Pointer,
) -> None:  # fmt: skip
    i, real, pulled, has_others = rows
    for k in tl.static_range(width):
        at = width * i + k
        total = tl.where(pulled, gradient[k], 0.0) + tl.load(others + at, has_others, 0.0)
        update(field, at, real, total, settings, number)


@kernel()
def project_learn(
    means: Pointer, quats: Pointer, scales: Pointer, opacities: Pointer,
    pose: Pointer, intrinsics: Pointer, width: int, height: int, dilation: float, antialiased: int, stored: int,
    count: int, splats: Pointer, d_splats: Pointer, d_looks: Pointer, looks: int, d_poses: Pointer, with_pose: int,
    first_means: Pointer, first_quats: Pointer, first_scales: Pointer, first_opacities: Pointer,
    second_means: Pointer, second_quats: Pointer, second_scales: Pointer, second_opacities: Pointer,
    other_means: Pointer, other_quats: Pointer, other_scales: Pointer, other_opacities: Pointer, with_others: int,
    gradient_sums: Pointer, view_counts: Pointer, screen_sizes: Pointer, observes: int,
    settings: Pointer, radii: Pointer, centre_column: int,
) -> None:  # fmt: skip
    """The projection's gradient, Adam and densification's statistics, in one pass over the Gaussians."""
    i, real = rows_of(count, BLOCK)
    camera = camera_at(pose, intrinsics, width, height, dilation)
    gaussian = gaussians_at(means, quats, scales, opacities, i, stored)
    d_gaussian, pulled = _gradients(
        camera, gaussian, antialiased, stored, i, real, splats, d_splats, d_looks, looks, d_poses, with_pose
    )
    rows = i, real, pulled, real & (with_others != 0)
    _learn((means, first_means, second_means), other_means, d_gaussian[0], 3, 0, rows, settings)
    _learn((quats, first_quats, second_quats), other_quats, d_gaussian[1], 4, 1, rows, settings)
    _learn((scales, first_scales, second_scales), other_scales, d_gaussian[2], 3, 2, rows, settings)
    _learn((opacities, first_opacities, second_opacities), other_opacities, (d_gaussian[3],), 1, 3, rows, settings)
    if observes:
        before = tl.load(gradient_sums + i), tl.load(view_counts + i), tl.load(screen_sizes + i)
        centre, frame = d_splats + i * COLUMNS + centre_column, (camera[3][0], camera[3][1], tl.maximum(width, height))
        after = observed(before, tl.load(radii + i), tl.load(centre), tl.load(centre + 1), frame)
        tl.store(gradient_sums + i, after[0], real)
        tl.store(view_counts + i, after[1], real)
        tl.store(screen_sizes + i, after[2], real)
