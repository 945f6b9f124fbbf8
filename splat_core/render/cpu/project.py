"""Projecting and shading Gaussians into the table of splats, and the gradient of that."""

import numpy as np

from splat_core.kernels.lanes import LANES, Lanes, lane, spread, totals, where
from splat_core.kernels.launch import inlined, on_lanes, subroutine
from splat_core.kernels.memory import load, load_columns, store_columns, store_first
from splat_core.render import layout as col
from splat_core.render.arithmetic import projection
from splat_core.render.arithmetic.vectors import Vector
from splat_core.render.cpu.rows import Array, Arrays, Form, camera_of, gaussians_of
from splat_core.render.cpu.shade import SCRATCH_SIZE, shade, shade_backward

_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)
_eye_of, _outline_of = on_lanes(projection.eye_of), on_lanes(projection.outline_of)
_splat_of, _is_pulled = on_lanes(projection.splat_of), on_lanes(projection.is_pulled)
_backward = on_lanes(projection.projection_backward)


@inlined
def _only(mask: Lanes, values: Vector) -> Vector:
    return where(mask, values[0], 0.0), where(mask, values[1], 0.0), where(mask, values[2], 0.0)


@subroutine
def project(start: int, stop: int, numbers: Array, form: Form, fields: Arrays, splats: Array, radii: Array) -> None:
    (antialiased, stored, shaded, skipped, slots), camera = form, camera_of(numbers)
    scratch, zero = np.empty(SCRATCH_SIZE, np.float32), spread(0.0)
    for row in range(start, stop, LANES):
        rows = min(stop - row, LANES)
        gaussian = gaussians_of(fields, row, rows, stored)
        radius, place, covariance = _outline_of(camera, gaussian)
        shows, shape, box = _splat_of(place, covariance, gaussian[3], antialiased)
        color = zero, zero, zero
        if shaded:
            color = shade(row, rows, gaussian[0], _eye_of(camera), fields[4], fields[5], skipped, slots, scratch)
        drawn = shows & (radius > 0)
        columns = _only(drawn, shape[:3]) + _only(drawn, shape[3:]) + _only(drawn, color)
        columns_after = (where(drawn, place[2], 0.0), zero, zero, where(drawn, box[0], 1.0)) + _only(drawn, box[1:])
        store_columns(splats, row, rows, 0, col.COLUMNS, columns + columns_after)
        store_first(radii, row, rows, radius)


@subroutine
def project_backward(
    start: int, stop: int, numbers: Array, form: Form, fields: Arrays,
    splats: Array, d_splats: Array, gradients: Arrays, first: int, d_pose: Array,
) -> None:  # fmt: skip
    """The gradients' rows begin with Gaussian `first`. `d_pose` is added to, unless it is empty."""
    (antialiased, stored, shaded, skipped, slots), camera = form, camera_of(numbers)
    d_means, d_quats, d_scales, d_opacities, d_dc, d_rest = gradients
    scratch, zero = np.empty(SCRATCH_SIZE, np.float32), spread(0.0)
    for row in range(start, stop, LANES):
        rows, at = min(stop - row, LANES), row - first
        splat, d_splat = load_columns(splats, row, rows, 0, LANES), load_columns(d_splats, row, rows, 0, LANES)
        gaussian, d_look = gaussians_of(fields, row, rows, stored), (zero, zero, zero)
        if shaded:
            colors = splat[col.RED], splat[col.GREEN], splat[col.BLUE]
            d_colors = d_splat[col.RED], d_splat[col.GREEN], d_splat[col.BLUE]
            d_look = shade_backward(
                row, rows, gaussian[0], _eye_of(camera), fields[5], skipped, slots, scratch,
                colors, d_colors, at, d_dc, d_rest,
            )  # fmt: skip
        conic = splat[col.CONIC_XX], splat[col.CONIC_XY], splat[col.CONIC_YY]
        d_shape, d_depth = d_splat[:6], d_splat[col.DEPTH]
        pulled = _is_pulled(d_shape, d_depth, d_look) & (load(_LANE_NUMBERS, 0) < rows)
        (d_mean, d_quat, d_scale, d_opacity), d_rotation, d_translation = _backward(
            camera, gaussian, conic, d_shape, d_depth, d_look, antialiased, stored
        )
        store_columns(d_means, at, rows, 0, 3, _only(pulled, d_mean))
        store_columns(d_quats, at, rows, 0, 4, (where(pulled, d_quat[0], 0.0),) + _only(pulled, d_quat[1:]))
        store_columns(d_scales, at, rows, 0, 3, _only(pulled, d_scale))
        store_first(d_opacities, at, rows, where(pulled, d_opacity, 0.0))
        if len(d_pose):
            turning = _only(pulled, d_rotation[0]) + _only(pulled, d_rotation[1]) + _only(pulled, d_rotation[2])
            sums = totals(turning + _only(pulled, d_translation))
            for k in range(9):
                d_pose[k // 3, k % 3] += lane(sums, k)
            for k in range(3):
                d_pose[k, 3] += lane(sums, 9 + k)
