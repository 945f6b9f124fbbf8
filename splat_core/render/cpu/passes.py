"""The passes over all Gaussians. Each takes them a chunk at a time, so that its stages meet in the cache."""

import numpy as np
from numba import prange

from splat_core.kernels.lanes import LANES
from splat_core.kernels.launch import inlined, kernel, on_lanes, on_scalars, share, subroutine
from splat_core.kernels.memory import load_first, store_first
from splat_core.render.arithmetic import learning
from splat_core.render.cpu.project import project, project_backward
from splat_core.render.cpu.rows import Array, Arrays
from splat_core.render.cpu.shade import shade, shade_backward

Form = tuple[bool, bool, bool, int, int]
"""A `Setup`'s antialiased, stored, shaded, skipped and slots."""
_CHUNK = 128
_adam, _observed = on_lanes(learning.adam), on_scalars(learning.observed)


@subroutine
def _forward(start: int, stop: int, camera: Array, form: Form, fields: Arrays, splats: Array, radii: Array) -> None:
    antialiased, stored, shaded, skipped, slots = form
    for first in range(start, stop, _CHUNK):
        last = min(first + _CHUNK, stop)
        project(first, last, camera, antialiased, stored, fields, splats, radii)
        if shaded:
            shade(first, last, camera, skipped, slots, fields, splats)


@kernel(parallel=True)
def forward(workers: int, camera: Array, form: Form, fields: Arrays, splats: Array, radii: Array) -> None:
    for worker in prange(workers):
        start, stop = share(len(splats), worker, workers)
        _forward(start, stop, camera, form, fields, splats, radii)


@subroutine
def _backward(
    start: int, stop: int, camera: Array, form: Form, fields: Arrays, splats: Array, d_splats: Array,
    gradients: Arrays, first: int, d_pose: Array,
) -> None:  # fmt: skip
    antialiased, stored, shaded, skipped, slots = form
    if shaded:
        shade_backward(start, stop, camera, skipped, slots, fields, splats, d_splats, gradients, first)
    project_backward(start, stop, camera, antialiased, stored, fields, splats, d_splats, gradients, first, d_pose)


@kernel(parallel=True)
def backward(
    camera: Array, form: Form, fields: Arrays, splats: Array, d_splats: Array, gradients: Arrays, d_poses: Array
) -> None:
    """The geometry's gradients start at zero. `d_poses` has a matrix, or an empty one, for each worker."""
    for worker in prange(len(d_poses)):
        start, stop = share(len(splats), worker, len(d_poses))
        _backward(start, stop, camera, form, fields, splats, d_splats, gradients, np.int64(0), d_poses[worker])


@inlined
def _update(
    start: int, stop: int, values: Array, firsts: Array, seconds: Array, gradients: Array, others: Array, row: Array
) -> None:
    """`gradients` holds only the rows from `start` on. `others` holds all, or none."""
    settings, width = (row[0], row[1], row[2], row[3], row[4]), values.shape[1]
    for at in range(start * width, stop * width, LANES):
        left = stop * width - at
        gradient = load_first(gradients, at - start * width, left)
        if len(others):
            gradient += load_first(others, at, left)
        value, first, second = _adam(
            load_first(values, at, left),
            load_first(firsts, at, left),
            load_first(seconds, at, left),
            gradient,
            settings,
        )
        store_first(values, at, left, value)
        store_first(firsts, at, left, first)
        store_first(seconds, at, left, second)


@subroutine
def _learn(
    start: int, stop: int, camera: Array, form: Form, fields: Arrays, splats: Array, d_splats: Array,
    firsts: Arrays, seconds: Arrays, others: Arrays, settings: Array, d_pose: Array,
) -> None:  # fmt: skip
    gradients = (
        np.zeros((_CHUNK, 3), np.float32), np.zeros((_CHUNK, 4), np.float32), np.zeros((_CHUNK, 3), np.float32),
        np.zeros((_CHUNK, 1), np.float32), np.zeros((_CHUNK, 3), np.float32),
        np.zeros((_CHUNK, fields[5].shape[1]), np.float32),
    )  # fmt: skip
    for first in range(start, stop, _CHUNK):
        last = min(first + _CHUNK, stop)
        for k in range(4):
            gradients[k].fill(0)
        _backward(first, last, camera, form, fields, splats, d_splats, gradients, first, d_pose)
        for k in range(len(settings)):
            _update(first, last, fields[k], firsts[k], seconds[k], gradients[k], others[k], settings[k])


@subroutine
def _observe(start: int, stop: int, camera: Array, radii: Array, d_splats: Array, column: int, sums: Arrays) -> None:
    frame = camera[4, 0], camera[4, 1], max(camera[4, 0], camera[4, 1])
    gradient_sums, view_counts, screen_sizes = sums
    for i in range(start, min(stop, len(gradient_sums))):
        before = gradient_sums[i] * 1.0, view_counts[i] * 1.0, screen_sizes[i] * 1.0
        after = _observed(before, radii[i], d_splats[i, column], d_splats[i, column + 1], frame)
        gradient_sums[i], view_counts[i], screen_sizes[i] = after


@kernel(parallel=True)
def learn(
    camera: Array, form: Form, fields: Arrays, splats: Array, radii: Array, d_splats: Array, centre_column: int,
    firsts: Arrays, seconds: Arrays, others: Arrays, settings: Array, statistics: Arrays, d_poses: Array,
) -> None:  # fmt: skip
    """As `backward`, but the gradients go straight into Adam, and the statistics unless those are empty."""
    for worker in prange(len(d_poses)):
        start, stop = share(len(splats), worker, len(d_poses))
        _learn(start, stop, camera, form, fields, splats, d_splats, firsts, seconds, others, settings, d_poses[worker])
        _observe(start, stop, camera, radii, d_splats, centre_column, statistics)
