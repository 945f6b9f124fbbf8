"""The subcommand's options. Importing this costs nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

Axis = Literal["x", "y", "z", "minus-x", "minus-y", "minus-z"]


@dataclass(frozen=True)
class ExportOptions:
    """Write a run or a splat file as a PLY, a small SPZ, or a web page with the scene inside."""

    scene: tyro.conf.Positional[Annotated[Path, tyro.conf.arg(metavar="SCENE")]]
    """A run of splatsure or rosplat, as its folder or its config.yml; or a splat PLY or SPZ from any tool."""
    output: Annotated[Path, tyro.conf.arg(metavar="FILE")]
    """A .ply file, in the capture's own frame and units; or an .spz or .html file, which stands upright."""
    title: str | None = None
    """The page's title. Unset, the name of the run's capture or of the file."""
    capture: Path | None = None
    """For a file or a run of format 1, which hold no cameras: the capture to take them from."""
    up: Axis | None = None
    """The axis that points up, in the capture's or the file's coordinates. Unset, the cameras tell; without any,
    the file's header; or else minus-y for a PLY file, and y for an SPZ."""
    prune: bool = True
    """Whether to drop the Gaussians that no photo sees or that add nothing, and the halo around the scene."""
    overwrite: bool = False
    """Replace the output even if this command did not write it."""
