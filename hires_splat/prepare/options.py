"""The subcommand's options. Importing this costs nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from splat_core.errors import UserError

FEWEST_STILLS, MOST_STILLS = 3, 3000
"""Two photos leave the focal length open."""


@dataclass(frozen=True, kw_only=True)
class FootageOptions:
    """Those that `make` shares."""

    start: float = 0.0
    """Use a video from this second on."""
    end: float | None = None
    """Use a video up to this second."""
    frames: int | None = None
    """The most frames to pick from a video. Unset, 150, or more where the picture moves a long way."""
    least_posed: float = 0.5
    """Stop if less than this share of the frames or photos can be posed. 0 also tries footage that shows no depth."""

    def check_footage(self, source: Path) -> None:
        if not source.exists():
            raise UserError(f"{source} does not exist.")
        if not 0 <= self.start < (float("inf") if self.end is None else self.end):
            raise UserError("--start must be 0 or more, and --end later than that.")
        if self.frames is not None and not FEWEST_STILLS <= self.frames <= MOST_STILLS:
            raise UserError(f"--frames must be from {FEWEST_STILLS} to {MOST_STILLS}, not {self.frames}.")
        if not 0 <= self.least_posed <= 1:
            raise UserError(f"--least-posed must be a share from 0 to 1, not {self.least_posed}.")
        if (source.is_dir() or source.suffix.lower() == ".json") and (self.start or self.end or self.frames):
            raise UserError(f"--start, --end and --frames are for a video, and {source} is none.")


@dataclass(frozen=True)
class PrepareOptions(FootageOptions):
    """Find the camera poses of a video or a folder of photos, and write a nerfstudio capture."""

    source: tyro.conf.Positional[Annotated[Path, tyro.conf.arg(metavar="INPUT")]]
    """A video file, or a folder of photos. Nothing is written there."""
    output: Annotated[Path, tyro.conf.arg(metavar="CAPTURE")]
    """A new or empty folder, or one where this command was interrupted."""
