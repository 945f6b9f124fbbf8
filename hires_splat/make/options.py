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
    minutes: float | None = None
    """The time to train. Unset, at most 10 on a CPU and 5 on a GPU. More than the run has had train it further."""
    steps: int | None = None
    """Training steps, in place of --minutes. With --fast, none unless given."""
    scale: int | None = None
    """How many times larger than the frames the scene is, from 1 to 8. Unset, as much as it can hold, up to 4."""
    max_gaussians: int | None = None
    """Unset, what the frames support and the time can fit."""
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
        if self.minutes is not None and not 0 < self.minutes < float("inf"):
            raise UserError(f"--minutes must be positive, not {self.minutes}.")
        if self.scale is not None and not 1 <= self.scale <= 8:
            raise UserError(f"--scale must be from 1 to 8, not {self.scale}.")
        if self.max_gaussians is not None and self.max_gaussians < 4:
            raise UserError(f"--max-gaussians must be at least 4, not {self.max_gaussians}.")
        if self.fast and (self.minutes or self.scale or self.max_gaussians):
            raise UserError("--minutes, --scale and --max-gaussians are for training, which --fast leaves out.")
        if self.fast and self.upsampler != "auto":
            raise UserError("--fast uses no upsampler. Leave one of the two out.")
