"""Projecting Gaussians into the table of splats, and the gradient of that."""

from splat_core.kernels.lanes import spread
from splat_core.kernels.launch import on_scalars, subroutine
from splat_core.kernels.memory import store
from splat_core.render import layout as col
from splat_core.render.arithmetic import projection
from splat_core.render.cpu.rows import Array, Arrays, camera_of, gaussian_of, three

_outline_of, _splat_of = on_scalars(projection.outline_of), on_scalars(projection.splat_of)
_is_pulled, _backward = on_scalars(projection.is_pulled), on_scalars(projection.projection_backward)


@subroutine
def project(
    start: int, stop: int, numbers: Array, antialiased: bool, stored: bool, fields: Arrays, splats: Array, radii: Array
) -> None:
    camera = camera_of(numbers)
    for i in range(start, stop):
        store(splats, i * col.COLUMNS, spread(0.0))
        gaussian = gaussian_of(fields, i, stored)
        radius, place, covariance = _outline_of(camera, gaussian)
        splats[i, col.LEFT], radii[i] = 1.0, radius
        if radius == 0:
            continue
        shows, shape, box = _splat_of(place, covariance, gaussian[3], antialiased)
        if shows:
            splats[i, col.DEPTH] = place[2]
            for k in range(6):
                splats[i, k] = shape[k]
            for k in range(4):
                splats[i, col.LEFT + k] = box[k]


@subroutine
def project_backward(
    start: int, stop: int, numbers: Array, antialiased: bool, stored: bool, fields: Arrays,
    splats: Array, d_splats: Array, gradients: Arrays, first: int, d_pose: Array,
) -> None:  # fmt: skip
    """The gradients' rows begin with Gaussian `first`. They hold zeros, but for the means' gradient through colour.

    `d_pose` is added to, unless it is empty.
    """
    camera = camera_of(numbers)
    d_means, d_quats, d_scales, d_opacities = gradients[:4]
    for i in range(start, stop):
        at = i - first
        d_shape = three(d_splats, i, col.X) + three(d_splats, i, col.CONIC_XY)
        d_depth, d_look = d_splats[i, col.DEPTH] * 1.0, three(d_means, at, 0)
        if not _is_pulled(d_shape, d_depth, d_look):
            continue
        gaussian, conic = gaussian_of(fields, i, stored), three(splats, i, col.CONIC_XX)
        d_gaussian, d_rotation, d_translation = _backward(
            camera, gaussian, conic, d_shape, d_depth, d_look, antialiased, stored
        )
        d_mean, d_quat, d_scale, d_opacities[at, 0] = d_gaussian
        for k in range(3):
            d_means[at, k], d_scales[at, k] = d_mean[k], d_scale[k]
        for k in range(4):
            d_quats[at, k] = d_quat[k]
        if len(d_pose):
            for row in range(3):
                d_pose[row, 3] += d_translation[row]
                for k in range(3):
                    d_pose[row, k] += d_rotation[row][k]
