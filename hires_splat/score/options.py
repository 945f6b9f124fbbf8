"""The subcommand's options. Importing this costs nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from splat_core.errors import UserError
from splat_core.files.outputs import Outputs

FrameName = Literal["capture", "original", "nerfstudio"]
_OF_A_FILE = ("eval_interval", "frame", "transform", "antialiased", "exif")
_REPORTS = Outputs(
    "--json", "scores of this command", {".json": rb'{\n  "scene": .*\n  "capture": .*\n  "gaussians": '}
)


@dataclass(frozen=True)
class ScoreOptions:
    """Score a splat file or a run on a capture's held-out photos: PSNR, SSIM and LPIPS, raw and aligned."""

    scene: tyro.conf.Positional[Annotated[Path, tyro.conf.arg(metavar="SCENE")]]
    """A Gaussian splat PLY or SPZ file from any tool; or a run of splatsure or rosplat, as its folder or config.yml."""
    capture: tyro.conf.Positional[Annotated[Path, tyro.conf.arg(metavar="CAPTURE")]]
    """The nerfstudio, COLMAP or Blender capture that the scene was made from."""
    json: Path | None = None
    """Also write the scores to this file."""
    pictures: Path | None = None
    """Leave paired pictures in this folder's truth, raw and aligned. It must be new or empty."""
    downscale_factor: float | None = None
    """Score at this many times less than the photos' size. Unset, at the largest size that the capture has."""
    lpips: bool = True
    """Whether to report LPIPS (VGG), whose weights are a 550 MB download on first use."""
    background: Literal["black", "white", "grey"] | None = None
    """Behind the scene and behind transparent photos. Unset, a run's or an export's own, or else black. A run that was
    trained over random colours has the viewer's grey."""
    eval_interval: int = 8
    """For a file: every this-many-th photo by name is held out, unless the capture has its own lists."""
    frame: FrameName | None = None
    """For a file: the capture's coordinates, those from before ns-process-data, or those of ns-export. Unset,
    whichever make the scene look like the photos."""
    transform: Path | None = None
    """For a file in any other frame: the dataparser_transforms.json of the run that it was exported from."""
    antialiased: bool = False
    """For a file: it was trained in the antialiased mode, though it does not say so."""
    exif: Literal["auto", "stored", "upright"] = "auto"
    """For a file: whether the poses describe a photo's stored pixels, or the photo after its EXIF turn."""
    overwrite: bool = False
    """Replace the --json file even if this command did not write it."""

    @property
    def is_run(self) -> bool:
        return self.scene.is_dir() or self.scene.suffix.lower() in (".yml", ".yaml")

    def check(self) -> None:
        """Before anything slow."""
        for path in (self.scene, self.capture):
            if not path.exists():
                raise UserError(f"{path} does not exist. Give the scene first, then its capture.")
        if not (self.downscale_factor is None or self.downscale_factor >= 1):
            raise UserError(f"--downscale-factor must be at least 1, not {self.downscale_factor}.")
        if self.eval_interval < 2:
            raise UserError("--eval-interval must be at least 2: a scene is made from the other photos.")
        if self.frame and self.transform:
            raise UserError("Give either --frame or --transform.")
        changed = [name for name in _OF_A_FILE if getattr(self, name) != getattr(ScoreOptions, name)]
        if self.is_run and changed:
            raise UserError(
                f"--{changed[0].replace('_', '-')} is for PLY files and SPZ files. The run {self.scene} has its own."
            )
        if self.json:
            inputs = self.capture, *self.capture.glob("transforms*.json"), self.transform
            _REPORTS.check(self.json, inputs, self.overwrite)
        if self.pictures and self.pictures.exists() and (self.pictures.is_file() or any(self.pictures.iterdir())):
            raise UserError(f"--pictures {self.pictures} must be a new or empty folder, so that no old pairs mix in.")
