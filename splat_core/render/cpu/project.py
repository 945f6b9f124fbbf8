"""EWA projection of 3D Gaussians into the table of splats, and its gradient."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import prange

from splat_core.kernels.lanes import spread
from splat_core.kernels.launch import inlined, kernel, share, subroutine
from splat_core.kernels.memory import store
from splat_core.render.cpu import layout as col
from splat_core.render.cpu.vectors import apply, apply_transposed, cross, dot, mix, product, quaternion_axes, row
from splat_core.render.records import MIN_ALPHA, NEAR_PLANE

Array = np.ndarray
_LOG_MIN_ALPHA = math.log(MIN_ALPHA)
# Past the image by this share of its size, the projection is linearized at that margin instead.
_MARGIN = 0.15


class Camera(NamedTuple):
    rotation: Any
    translation: Any
    fx: float
    fy: float
    cx: float
    cy: float
    width: float
    height: float
    dilation: float


@inlined
def _linearize(camera: Camera, point: Any) -> Any:
    """The clamped x/z and y/z, and the world-frame gradients of the pixel's column and row."""
    inverse_z = 1.0 / point[2]
    u_low, v_low = -_MARGIN * camera.width - camera.cx, -_MARGIN * camera.height - camera.cy
    u_high, v_high = (1 + _MARGIN) * camera.width - camera.cx, (1 + _MARGIN) * camera.height - camera.cy
    u = min(max(point[0] * inverse_z, u_low / camera.fx), u_high / camera.fx)
    v = min(max(point[1] * inverse_z, v_low / camera.fy), v_high / camera.fy)
    right, down, forward = camera.rotation
    zoom_x, zoom_y = camera.fx * inverse_z, camera.fy * inverse_z
    return u, v, mix(zoom_x, right, -zoom_x * u, forward), mix(zoom_y, down, -zoom_y * v, forward)


@subroutine
def _project_range(
    start: int, stop: int, camera: Camera, antialiased: bool,
    means: Array, quats: Array, scales: Array, opacities: Array, splats: Array, radii: Array,
) -> None:  # fmt: skip
    for i in range(start, stop):
        store(splats, i * col.COLUMNS, spread(0.0))
        splats[i, col.LEFT], radii[i] = 1.0, 0
        point = mix(1.0, apply(camera.rotation, row(means, i)), 1.0, camera.translation)
        # Each test is phrased so that NaN fails it.
        if not NEAR_PLANE <= point[2] <= 1e10:
            continue
        _, _, along_x, along_y = _linearize(camera, point)
        axes = quaternion_axes(quats[i, 0], (quats[i, 1] * 1.0, quats[i, 2] * 1.0, quats[i, 3] * 1.0))
        p, q = product(row(scales, i), apply(axes, along_x)), product(row(scales, i), apply(axes, along_y))
        xx, xy, yy = dot(p, p) + camera.dilation, dot(p, q), dot(q, q) + camera.dilation
        determinant, middle = xx * yy - xy * xy, 0.5 * (xx + yy)
        if not 0 < determinant < 1e36:
            continue
        radius = np.ceil(3 * math.sqrt(middle + math.sqrt(max(0.01, middle * middle - determinant))))
        x, y = camera.fx * point[0] / point[2] + camera.cx, camera.fy * point[1] / point[2] + camera.cy
        if not (-radius < x < camera.width + radius and -radius < y < camera.height + radius):
            continue
        radii[i] = min(radius, 1e9)
        opacity = opacities[i] * 1.0
        if antialiased:
            normal = cross(p, q)
            opacity *= math.sqrt(dot(normal, normal) / determinant)
        if not MIN_ALPHA <= opacity < 1e30:
            continue
        log_opacity = math.log(np.float32(opacity))
        reach_squared = max(2 * (log_opacity - _LOG_MIN_ALPHA), 0.0)
        reach_x, reach_y = math.sqrt(reach_squared * xx), math.sqrt(reach_squared * yy)
        splats[i, col.X], splats[i, col.Y], splats[i, col.DEPTH] = x, y, point[2]
        inverse = 1.0 / determinant
        splats[i, col.CONIC_XX], splats[i, col.CONIC_YY] = yy * inverse, xx * inverse
        splats[i, col.CONIC_XY], splats[i, col.LOG_OPACITY] = -xy * inverse, log_opacity
        splats[i, col.LEFT], splats[i, col.RIGHT] = np.ceil(x - reach_x - 0.5), np.floor(x + reach_x - 0.5)
        splats[i, col.TOP], splats[i, col.BOTTOM] = np.ceil(y - reach_y - 0.5), np.floor(y + reach_y - 0.5)


@kernel(parallel=True)
def project(
    workers: int, camera_numbers: Array, antialiased: bool,
    means: Array, quats: Array, scales: Array, opacities: Array, splats: Array, radii: Array,
) -> None:  # fmt: skip
    for worker in prange(workers):
        start, stop = share(len(means), worker, workers)
        _project_range(
            start, stop, _camera(camera_numbers), antialiased, means, quats, scales, opacities, splats, radii
        )


@inlined
def _camera(numbers: Array) -> Camera:
    """From the world-to-camera matrix's three rows, then (fx, fy, cx, cy), then (width, height, dilation, 0)."""
    return Camera(
        (row(numbers, 0), row(numbers, 1), row(numbers, 2)),
        (numbers[0, 3], numbers[1, 3], numbers[2, 3]),
        numbers[3, 0], numbers[3, 1], numbers[3, 2], numbers[3, 3], numbers[4, 0], numbers[4, 1], numbers[4, 2],
    )  # fmt: skip


@subroutine
def _project_backward_range(
    start: int, stop: int, camera: Camera, antialiased: bool,
    means: Array, quats: Array, scales: Array, opacities: Array, splats: Array, d_splats: Array,
    d_means: Array, d_quats: Array, d_scales: Array, d_opacities: Array, d_pose: Array,
) -> None:  # fmt: skip
    for i in range(start, stop):
        d_log_opacity = d_splats[i, col.LOG_OPACITY] * 1.0
        if d_log_opacity == 0 and d_splats[i, col.DEPTH] == 0 and d_splats[i, col.X] == 0:
            continue  # Not drawn, or hidden.
        mean, scale = row(means, i), row(scales, i)
        point = mix(1.0, apply(camera.rotation, mean), 1.0, camera.translation)
        u, v, along_x, along_y = _linearize(camera, point)
        w, imaginary = quats[i, 0] * 1.0, (quats[i, 1] * 1.0, quats[i, 2] * 1.0, quats[i, 3] * 1.0)
        axes = quaternion_axes(w, imaginary)
        unit_p, unit_q = apply(axes, along_x), apply(axes, along_y)
        p, q = product(scale, unit_p), product(scale, unit_q)

        a, b, c = splats[i, col.CONIC_XX] * 1.0, splats[i, col.CONIC_XY] * 1.0, splats[i, col.CONIC_YY] * 1.0
        d_a, d_b, d_c = d_splats[i, col.CONIC_XX], d_splats[i, col.CONIC_XY], d_splats[i, col.CONIC_YY]
        d_xx = -(a * a * d_a + a * b * d_b + b * b * d_c)
        d_xy = -(2 * a * b * d_a + (a * c + b * b) * d_b + 2 * b * c * d_c)
        d_yy = -(b * b * d_a + b * c * d_b + c * c * d_c)
        if antialiased:
            normal = cross(p, q)
            inverse_area = 1.0 / dot(normal, normal)
            d_xx += 0.5 * d_log_opacity * (dot(q, q) * inverse_area - a)
            d_xy -= d_log_opacity * (dot(p, q) * inverse_area + b)
            d_yy += 0.5 * d_log_opacity * (dot(p, p) * inverse_area - c)
        d_p, d_q = mix(2 * d_xx, p, d_xy, q), mix(d_xy, p, 2 * d_yy, q)
        d_scale = mix(1.0, product(d_p, unit_p), 1.0, product(d_q, unit_q))
        d_along_x, d_along_y = apply_transposed(axes, product(scale, d_p)), apply_transposed(axes, product(scale, d_q))
        # Turning the Gaussian is the same as turning the two pixel gradients the other way.
        torque = mix(1.0, cross(d_along_x, along_x), 1.0, cross(d_along_y, along_y))
        gain = 2.0 / (w * w + dot(imaginary, imaginary))
        d_imaginary = mix(gain * w, torque, gain, cross(torque, imaginary))

        inverse_z = 1.0 / point[2]
        zoom_x, zoom_y = camera.fx * inverse_z, camera.fy * inverse_z
        d_x, d_y = d_splats[i, col.X] * zoom_x, d_splats[i, col.Y] * zoom_y
        if u == point[0] * inverse_z:
            d_x -= zoom_x * inverse_z * dot(d_along_x, camera.rotation[2])
        if v == point[1] * inverse_z:
            d_y -= zoom_y * inverse_z * dot(d_along_y, camera.rotation[2])
        shrinking = d_x * point[0] + d_y * point[1] + dot(d_along_x, along_x) + dot(d_along_y, along_y)
        d_point = d_x, d_y, d_splats[i, col.DEPTH] - shrinking * inverse_z
        d_mean = apply_transposed(camera.rotation, d_point)

        d_opacities[i], d_quats[i, 0] = d_log_opacity / opacities[i], -gain * dot(torque, imaginary)
        for k in range(3):
            d_means[i, k] += d_mean[k]
            d_scales[i, k], d_quats[i, k + 1] = d_scale[k], d_imaginary[k]
        if len(d_pose):
            for k in range(3):
                d_pose[0, k] += d_x * mean[k] + zoom_x * d_along_x[k]
                d_pose[1, k] += d_y * mean[k] + zoom_y * d_along_y[k]
                d_pose[2, k] += d_point[2] * mean[k] - zoom_x * u * d_along_x[k] - zoom_y * v * d_along_y[k]
                d_pose[k, 3] += d_point[k]


@kernel(parallel=True)
def project_backward(
    workers: int, camera_numbers: Array, antialiased: bool,
    means: Array, quats: Array, scales: Array, opacities: Array, splats: Array, d_splats: Array,
    d_means: Array, d_quats: Array, d_scales: Array, d_opacities: Array, d_poses: Array,
) -> None:  # fmt: skip
    """The outputs start at zero, except `d_means`, which is added to. `d_poses` has a matrix, or none, per worker."""
    for worker in prange(workers):
        start, stop = share(len(means), worker, workers)
        _project_backward_range(
            start, stop, _camera(camera_numbers), antialiased, means, quats, scales, opacities, splats, d_splats,
            d_means, d_quats, d_scales, d_opacities, d_poses[worker],
        )  # fmt: skip
