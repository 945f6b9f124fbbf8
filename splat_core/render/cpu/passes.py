"""The passes over all Gaussians, with a lane for each of 16 at a time."""

import numpy as np
from numba import prange

from splat_core.kernels.lanes import LANES
from splat_core.kernels.launch import inlined, kernel, on_lanes, share, subroutine
from splat_core.kernels.memory import load_columns, load_first, store_first
from splat_core.render.arithmetic import learning
from splat_core.render.cpu.project import project, project_backward
from splat_core.render.cpu.rows import Array, Arrays, Form

_CHUNK = 8 * LANES  # Its gradients wait for Adam in the first-level cache.
_adam, _observed = on_lanes(learning.adam), on_lanes(learning.observed)


@inlined
def _part(count: int, worker: int, workers: int) -> tuple[int, int]:
    """In whole vectors, so that the same lanes are summed on any number of threads."""
    start, stop = share((count + LANES - 1) // LANES, worker, workers)
    return start * LANES, min(stop * LANES, count)


@kernel(parallel=True)
def forward(workers: int, camera: Array, form: Form, fields: Arrays, splats: Array, radii: Array) -> None:
    for worker in prange(workers):
        start, stop = _part(len(splats), worker, workers)
        project(start, stop, camera, form, fields, splats, radii)


@kernel(parallel=True)
def backward(
    camera: Array, form: Form, fields: Arrays, splats: Array, d_splats: Array, gradients: Arrays, d_poses: Array
) -> None:
    """Each worker adds to its own one of `d_poses`."""
    for worker in prange(len(d_poses)):
        start, stop = _part(len(splats), worker, len(d_poses))
        project_backward(start, stop, camera, form, fields, splats, d_splats, gradients, np.int64(0), d_poses[worker])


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
        project_backward(first, last, camera, form, fields, splats, d_splats, gradients, first, d_pose)
        for k in range(len(settings)):
            _update(first, last, fields[k], firsts[k], seconds[k], gradients[k], others[k], settings[k])


@subroutine
def _observe(start: int, stop: int, camera: Array, radii: Array, d_splats: Array, column: int, sums: Arrays) -> None:
    frame = camera[4, 0], camera[4, 1], max(camera[4, 0], camera[4, 1])
    gradient_sums, view_counts, screen_sizes = sums
    for i in range(start, min(stop, len(gradient_sums)), LANES):
        left = stop - i
        d_x, d_y = load_columns(d_splats, i, left, column, 2)[:2]
        before = load_first(gradient_sums, i, left), load_first(view_counts, i, left), load_first(screen_sizes, i, left)
        after = _observed(before, load_first(radii, i, left), d_x, d_y, frame)
        for k in range(3):
            store_first(sums[k], i, left, after[k])


@kernel(parallel=True)
def learn(
    camera: Array, form: Form, fields: Arrays, splats: Array, radii: Array, d_splats: Array, centre_column: int,
    firsts: Arrays, seconds: Arrays, others: Arrays, settings: Array, statistics: Arrays, d_poses: Array,
) -> None:  # fmt: skip
    """As `backward`, but the gradients go straight into Adam, and the statistics unless those are empty."""
    for worker in prange(len(d_poses)):
        start, stop = _part(len(splats), worker, len(d_poses))
        _learn(start, stop, camera, form, fields, splats, d_splats, firsts, seconds, others, settings, d_poses[worker])
        _observe(start, stop, camera, radii, d_splats, centre_column, statistics)
