"""The `rosplat-predict` command."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import torch
import tyro

from rosplat_ns.backbones.config import BackboneConfig
from rosplat_ns.data.captures import scene_of
from rosplat_ns.data.options import InputConfig
from rosplat_ns.data.scene import Sizing
from rosplat_ns.options import NormalizationConfig
from rosplat_ns.prediction import ScenePredictor
from splat_core.cache import BudgetCache
from splat_core.capture.digests import photo_digests
from splat_core.capture.image_files import ExifRule
from splat_core.device.choice import announced_device
from splat_core.errors import UserError, exit_on_user_error, with_short_option_names, writing
from splat_core.files.outputs import Outputs
from splat_core.geometry.transform import transform_gaussians
from splat_core.host.capture import default_parser, load_capture
from splat_core.ply import write_ply
from splat_core.stored.header import PLY_START, photo_comments

CACHE_BYTES = 2**30
_MARK = "rosplat-predict"
_OUTPUTS = Outputs("--output", "an earlier prediction", {".ply": PLY_START + _MARK.encode()})


@dataclass
class Predict:
    """Turn posed photos into a Gaussian splat PLY in seconds, in the capture's own coordinates."""

    capture: tyro.conf.Positional[Path]
    """A nerfstudio, COLMAP or Blender capture."""
    output: Path = Path("scene.ply")
    """The file to write."""
    inputs: InputConfig = field(default_factory=InputConfig)
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    normalization: NormalizationConfig = field(default_factory=NormalizationConfig)
    backdrop: bool | None = None
    """Whether soft Gaussians fill the places that no photo saw. None: unless the photos show a cut-out object."""
    fit_photos: bool = True
    """In the surface mode, merge the prediction and fit it briefly to the photos. Without, it is feed-forward."""
    exif: ExifRule = "auto"
    """Whether the poses describe a photo's stored pixels, or the photo after its EXIF turn."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """'auto' is CUDA where there is one."""
    overwrite: bool = False
    """Replace the output even if this command did not write it."""

    @torch.no_grad()
    def run(self) -> None:
        self.inputs.check()
        self.normalization.check()
        device = announced_device("cpu" if self.device == "cpu" else "cuda")
        if self.device == "cuda" and device.type != "cuda":
            raise UserError("--device is cuda, but PyTorch finds no CUDA device that it can use. Use --device cpu.")
        # The units stay, since backbone.scene-scale counts in them.
        parser = replace(default_parser(self.capture), eval_mode="fraction", train_split_fraction=1.0)
        capture = load_capture(replace(parser, orientation_method="none", auto_scale_poses=False), exif=self.exif)
        _OUTPUTS.check(self.output, [capture.points_file], self.overwrite)
        for note in capture.notes:
            print(note)
        backbone = self.backbone.build().to(device).eval()
        scene = scene_of(capture, Sizing(self.inputs, backbone.size_multiple), BudgetCache(CACHE_BYTES))
        predictor = ScenePredictor(backbone, scene, device, self.normalization, self.backdrop, self.fit_photos)
        predicted, used = predictor.whole(scene.covering_count())
        gaussians = transform_gaussians(predicted.gaussians, capture.record.placement.way_back())
        sources = photo_digests([scene.frames[index] for index in used], capture.record.placement)
        with writing(self.output):
            write_ply(self.output, gaussians, [_MARK, *photo_comments(sources)])
        width, height = scene.size
        print(f"Wrote {len(gaussians):,} Gaussians from {len(used)} photos at {width}x{height} to {self.output}")


@exit_on_user_error()
@with_short_option_names()
def main() -> None:
    tyro.cli(Predict).run()
