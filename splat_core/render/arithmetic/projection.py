"""EWA projection of a 3D Gaussian, and its gradient. Each test is phrased so that NaN fails it."""

from typing import TypeAlias

from splat_core.kernels.portable import Scalar, ceil, floor, log, maximum, minimum, sqrt, where
from splat_core.render.arithmetic.vectors import (
    Matrix,
    Quaternion,
    Vector,
    add,
    apply,
    apply_transposed,
    cross,
    dot,
    mix,
    product,
    quaternion_axes,
    scaled,
)
from splat_core.render.records import LOG_MIN_ALPHA, MIN_ALPHA, NEAR_PLANE

Numbers: TypeAlias = tuple[Scalar, ...]
Camera: TypeAlias = tuple[Matrix, Vector, Numbers, Numbers]
"""The world-to-camera rotation's rows and the translation; fx, fy, cx and cy; the width, height and dilation."""
Gaussian: TypeAlias = tuple[Vector, Quaternion, Vector, Scalar]
"""Its mean, rotation, standard deviations and opacity."""

# Past the image by this share of its size, the projection is linearized at that margin instead.
_MARGIN = 0.15


def eye_of(pose: Numbers) -> Vector:
    """From a camera, or just its rotation and translation."""
    return scaled(-1.0, apply_transposed(pose[0], pose[1]))


def _in_camera(camera: Camera, mean: Vector) -> Vector:
    return add(apply(camera[0], mean), camera[1])


def _clamped_slope(slope: Scalar, focal: Scalar, centre: Scalar, side: Scalar) -> Scalar:
    return minimum(maximum(slope, (side * -_MARGIN - centre) / focal), (side * (1 + _MARGIN) - centre) / focal)


def _linearize(camera: Camera, point: Vector) -> tuple[Scalar, Scalar, Vector, Vector]:
    """The clamped x/z and y/z, and the world-frame gradients of the pixel's column and row."""
    right, down, forward = camera[0]
    fx, fy, cx, cy = camera[2]
    inverse_z = 1.0 / point[2]
    u = _clamped_slope(point[0] * inverse_z, fx, cx, camera[3][0])
    v = _clamped_slope(point[1] * inverse_z, fy, cy, camera[3][1])
    zoom_x, zoom_y = fx * inverse_z, fy * inverse_z
    return u, v, mix(zoom_x, right, -zoom_x * u, forward), mix(zoom_y, down, -zoom_y * v, forward)


def outline_of(camera: Camera, gaussian: Gaussian) -> tuple[Scalar, Vector, Numbers]:
    """Its radius, 0 if it is out of view or broken; its pixel and depth; and its covariance, for `splat_of`."""
    mean, quat, scale, _opacity = gaussian
    fx, fy, cx, cy = camera[2]
    width, height, dilation = camera[3]
    point = _in_camera(camera, mean)
    _u, _v, along_x, along_y = _linearize(camera, point)
    axes = quaternion_axes(quat)
    p, q = product(scale, apply(axes, along_x)), product(scale, apply(axes, along_y))
    normal = cross(p, q)
    xx, xy, yy, area = dot(p, p) + dilation, dot(p, q), dot(q, q) + dilation, dot(normal, normal)
    # The textbook forms of these two cancel in single precision.
    determinant, half_gap = area + dilation * (xx + yy - dilation), 0.5 * (xx - yy)
    radius = ceil(3 * sqrt(0.5 * (xx + yy) + sqrt(maximum(half_gap * half_gap + xy * xy, 0.01))))
    inverse_z = 1.0 / point[2]
    x, y = fx * point[0] * inverse_z + cx, fy * point[1] * inverse_z + cy
    seen = (point[2] >= NEAR_PLANE) & (point[2] <= 1e10) & (determinant > 1e-30) & (determinant < 1e36)
    seen = seen & (x > -radius) & (x < width + radius) & (y > -radius) & (y < height + radius)
    return where(seen, minimum(radius, 1e9), 0.0), (x, y, point[2]), (xx, xy, yy, area, determinant)


def splat_of(place: Vector, covariance: Numbers, opacity: Scalar, antialiased: int) -> tuple[Scalar, Numbers, Numbers]:
    """Whether it can show; the first six columns of its row in the table of splats; and its box."""
    x, y, _depth = place
    xx, xy, yy, area, determinant = covariance
    inverse = 1.0 / determinant
    if antialiased:
        opacity = opacity * sqrt(area * inverse)
    log_opacity = log(opacity)
    reach_squared = maximum(2 * (log_opacity - LOG_MIN_ALPHA), 0.0)
    reach_x, reach_y = sqrt(reach_squared * xx), sqrt(reach_squared * yy)
    box = ceil(x - reach_x - 0.5), ceil(y - reach_y - 0.5), floor(x + reach_x - 0.5), floor(y + reach_y - 0.5)
    shape = x, y, yy * inverse, -xy * inverse, xx * inverse, log_opacity
    return (opacity >= MIN_ALPHA) & (opacity < 1e30), shape, box


def is_pulled(d_shape: Numbers, d_depth: Scalar, d_look: Vector) -> Scalar:
    """If not, it is hidden or not drawn, and its gradients are zero whatever `projection_backward` says."""
    by_shape = (d_shape[0] != 0) | (d_shape[5] != 0) | (d_depth != 0)
    return by_shape | (d_look[0] != 0) | (d_look[1] != 0) | (d_look[2] != 0)


def projection_backward(
    camera: Camera, gaussian: Gaussian, conic: Vector, d_shape: Numbers, d_depth: Scalar, d_look: Vector,
    antialiased: int, stored: int,
) -> tuple[Gaussian, Matrix, Vector]:  # fmt: skip
    """The gradients of the Gaussian, and of the camera's rotation and translation.

    `d_look` is the mean's gradient through its colour. With `stored`, the scales' gradient is that of their
    logarithms, and the opacity's that of its logit.
    """
    mean, quat, scale, opacity = gaussian
    rotation, translation, lens, _size = camera
    point = _in_camera(camera, mean)
    u, v, along_x, along_y = _linearize(camera, point)
    axes = quaternion_axes(quat)
    unit_p, unit_q = apply(axes, along_x), apply(axes, along_y)
    p, q = product(scale, unit_p), product(scale, unit_q)

    a, b, c = conic
    d_column, d_row, d_a, d_b, d_c, d_log_opacity = d_shape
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
    d_along_x, d_along_y = apply_transposed(axes, product(scale, d_p)), apply_transposed(axes, product(scale, d_q))
    d_width, d_height, d_length = add(product(d_p, unit_p), product(d_q, unit_q))
    if stored:
        d_width, d_height, d_length = product(scale, (d_width, d_height, d_length))
        d_opacity = d_log_opacity * (1 - opacity)
    else:
        d_opacity = d_log_opacity / opacity
    # Turning the Gaussian is the same as turning the two pixel gradients the other way.
    torque = add(cross(d_along_x, along_x), cross(d_along_y, along_y))
    imaginary = quat[1], quat[2], quat[3]
    gain = 2.0 / (quat[0] * quat[0] + dot(imaginary, imaginary))
    d_imaginary = mix(gain * quat[0], torque, gain, cross(torque, imaginary))
    d_quat = -gain * dot(torque, imaginary), d_imaginary[0], d_imaginary[1], d_imaginary[2]

    inverse_z = 1.0 / point[2]
    zoom_x, zoom_y = lens[0] * inverse_z, lens[1] * inverse_z
    d_x = zoom_x * (d_column - where(u == point[0] * inverse_z, inverse_z * dot(d_along_x, rotation[2]), 0.0))
    d_y = zoom_y * (d_row - where(v == point[1] * inverse_z, inverse_z * dot(d_along_y, rotation[2]), 0.0))
    shrinking = d_x * point[0] + d_y * point[1] + dot(d_along_x, along_x) + dot(d_along_y, along_y)
    d_point = d_x, d_y, d_depth - shrinking * inverse_z
    d_mean = add(apply_transposed(rotation, d_point), d_look)

    # The colour depends on the mean less the eye, which is minus the transposed rotation times the translation.
    d_rotation = (
        add(mix(d_x, mean, translation[0], d_look), scaled(zoom_x, d_along_x)),
        add(mix(d_y, mean, translation[1], d_look), scaled(zoom_y, d_along_y)),
        add(mix(d_point[2], mean, translation[2], d_look), mix(-zoom_x * u, d_along_x, -zoom_y * v, d_along_y)),
    )
    d_gaussian = d_mean, d_quat, (d_width, d_height, d_length), d_opacity
    return d_gaussian, d_rotation, add(d_point, apply(rotation, d_look))
