"""The subcommand's options. Importing this costs nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from hires_splat.prepare.options import FootageOptions
from splat_core.errors import UserError


@dataclass(frozen=True)
class MakeOptions(FootageOptions):
    """Pose, train and export: from a video or photos to a PLY, an SPZ, a web page and a fly-through."""

    source: tyro.conf.Positional[Annotated[Path, tyro.conf.arg(metavar="INPUT")]]
    """A video file, a folder of photos, or a capture that has poses already. Nothing is written there."""
    output: Annotated[Path, tyro.conf.arg(metavar="FOLDER")]
    """A new or empty folder, or one that this command has worked in: it goes on where it stopped."""
    fast: bool = False
    """Predict the scene with RoSplat alone, with no training and no super-resolution."""
    steps: int | None = None
    """Training steps. Unset, what suits the frames and the device, and none with --fast."""
    upsampler: str = "auto"
    """As ns-train's --pipeline.upsampler.name, but auto is builtin on every device. stablesr-turbo is a 7.4 GB
    download, for non-commercial use only."""
    exif: Literal["auto", "stored", "upright"] = "auto"
    """For a capture with poses: whether they describe a photo's stored pixels, or the photo after its EXIF turn."""

    @property
    def names_transforms(self) -> bool:
        return self.source.suffix.lower() == ".json"

    @property
    def method(self) -> str:
        return "rosplat" if self.fast else "splatsure"

    def check(self) -> None:
        self.check_footage(self.source)
        if self.steps is not None and self.steps < (0 if self.fast else 1):
            raise UserError(f"--steps must be positive, not {self.steps}.")
        if self.fast and self.upsampler != "auto":
            raise UserError("--fast uses no upsampler. Leave one of the two out.")
