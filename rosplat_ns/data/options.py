"""How input views are chosen and training samples drawn."""

from dataclasses import dataclass
from pathlib import Path

from rosplat_ns.inputs.images import WORKING_PIXELS
from splat_core.errors import UserError

MOST_VIEWS = 256
"""Every view is compared with every other, so time grows with the square."""


@dataclass
class InputConfig:
    """The photos that a scene is predicted from."""

    views: int | None = None
    """How many photos to use, chosen to cover the capture; all of them if it has fewer. From 2 to 256. None: as many
    as that takes, from 16 up to what max-megapixels allows."""
    pixels: int = WORKING_PIXELS
    """Larger photos are shrunk to about this many pixels (paper: 256 x 448). Each pixel gives one Gaussian."""
    max_megapixels: float = 16.0
    """Refuse to predict from more pixels than this in all views together, as memory grows with them."""

    def check(self) -> None:
        if self.views is not None and not 2 <= self.views <= MOST_VIEWS:
            raise UserError(f"The option inputs.views is {self.views}. Give 2 to {MOST_VIEWS}.")
        if self.pixels < 16 * 16:
            raise UserError(f"The option inputs.pixels is {self.pixels}. It is width times height: give 256 or more.")


@dataclass
class SamplingConfig:
    """What one training step sees."""

    batch_size: int = 1
    """Samples per step on each device (paper: 32 in all for RealEstate10K, 8 for DL3DV)."""
    views: tuple[int, int] = (2, 6)
    """The fewest and the most input views of a sample (paper: 2 for RealEstate10K, 2 to 6 for DL3DV)."""
    targets: int = 2
    """Views rendered and compared in each sample (DepthSplat: 4 for RealEstate10K, 8 for DL3DV)."""
    workers: int | None = None
    """Processes on each device that read many scenes ahead. By default 4 with a GPU, and none without."""

    def check(self) -> None:
        if not 2 <= self.views[0] <= self.views[1] <= MOST_VIEWS:
            raise UserError(f"The option sampling.views is {self.views}. Give two rising numbers, 2 to {MOST_VIEWS}.")
        for name, least in (("batch_size", 1), ("targets", 1), ("workers", 0)):
            if (value := getattr(self, name)) is not None and value < least:
                raise UserError(f"The option sampling.{name.replace('_', '-')} is {value}. Give {least} or more.")


@dataclass
class ChunkConfig:
    """For RealEstate10K and DL3DV chunks. The gaps default to DepthSplat's for RealEstate10K."""

    crop: tuple[int, int] | None = None
    """Height and width to scale and centre-crop the frames to (paper: 256 256, or 256 448 for DL3DV)."""
    first_gap: tuple[int, int] = (25, 45)
    """The least and greatest number of frames between a sample's outer inputs, at the first step."""
    last_gap: tuple[int, int] = (45, 135)
    """The same once `gap_steps` have passed. Samples with few inputs span a matching part of it."""
    gap_steps: int = 30_000
    """The steps over which the gap widens."""
    mirror: bool = True
    """Whether to flip half of the training samples from left to right."""
    depth_range: tuple[float, float] | None = None
    """Nearest and farthest depth in the data set's units. By default, found for each sample by matching features."""
    evaluation_index: Path | None = None
    """A JSON file that gives each test scene's context and target frames. By default they are drawn as in training."""

    def check(self) -> None:
        for name in ("first_gap", "last_gap", "depth_range"):
            if (pair := getattr(self, name)) is not None and not 0 < pair[0] <= pair[1]:
                raise UserError(
                    f"The option chunks.{name.replace('_', '-')} is {pair}. Give two rising numbers over 0."
                )
        if self.crop is not None and min(self.crop) < 16:
            raise UserError(f"The option chunks.crop is {self.crop}. Give a height and a width of 16 or more.")
