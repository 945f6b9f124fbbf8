"""Films the sample scene: python -m scripts.sample_clip FILE.mp4"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tyro
from jaxtyping import UInt8

from hires_splat.make.movies import write_movie
from splat_core.images.resampling import to_bytes
from splat_core.scenes.raycast import RayCaster
from splat_core.scenes.still_life import still_life, still_life_walk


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
