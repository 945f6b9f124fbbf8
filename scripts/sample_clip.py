"""Films the sample scene: python -m scripts.sample_clip FILE.mp4"""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tyro
from jaxtyping import UInt8

from hires_splat.make.movies import write_movie
from splat_core.images.resampling import to_bytes
from splat_core.scenes.raycast import RayCaster
from splat_core.scenes.scene import look_at
from splat_core.scenes.still_life import TABLE, still_life
from splat_core.view import View


def still_life_walk(count: int, width: int, height: int) -> list[View]:
    """The frames of a video: a walk past the table, which comes close halfway."""
    views = []
    for share in np.linspace(0, 1, count).tolist():
        angle, distance = math.radians(100) * (share - 0.5), 1.7 - 0.7 * math.sin(math.pi * share)
        target = (0.15 * math.sin(7 * share), 0.0, TABLE + 0.17)
        rise = 0.36 + 0.08 * math.sin(11 * share)
        position = (distance * math.sin(angle), -distance * math.cos(angle), target[2] + distance * rise)
        views.append(look_at(position, target, 55, width, height))
    return views


def sample_frames(count: int, width: int, height: int, supersampling: int = 2) -> Iterator[UInt8[np.ndarray, "h w 3"]]:
    caster = RayCaster(still_life())
    for view in still_life_walk(count, width, height):
        yield to_bytes(caster.color(view, supersampling)).contiguous().numpy()


def write_sample_clip(
    path: Path, /, frames: int = 36, width: int = 128, height: int = 96, crf: int = 20, supersampling: int = 4
) -> None:
    write_movie(path, sample_frames(frames, width, height, supersampling), crf)


if __name__ == "__main__":
    tyro.cli(write_sample_clip)
