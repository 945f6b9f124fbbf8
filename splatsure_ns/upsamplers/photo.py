"""The record of one loaded photo."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jaxtyping import Bool, UInt8
from torch import Tensor


@dataclass(frozen=True)
class Photo:
    path: Path
    pixels: UInt8[Tensor, "height width 3"]
    """Undistorted and over black. Masked areas are filled from their surroundings."""
    mask: Bool[Tensor, "height width"] | None
    """False where the photo must be ignored."""
    read_aligned: Callable[[Path, int], UInt8[Tensor, "scaled_height scaled_width 3"]]
    """Reads another file that shows this photo at any size, onto the grid of `pixels` made so many times finer."""
