"""Opening a PLY file or a run, with the photos that it is scored on."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import torch

from hires_splat.runs import load_run
from hires_splat.score.options import ScoreOptions
from splat_core.capture.frame import Frame
from splat_core.errors import UserError
from splat_core.host.capture import default_parser, load_capture
from splat_core.host.datamanager import SplatDataManagerConfig
from splat_core.host.model import VIEWER_BACKGROUND
from splat_core.host.ply_frame import into_training_frame
from splat_core.photometric.ssim import WINDOW
from splat_core.ply import read_ply
from splat_core.render import RenderOptions
from splat_core.scoring.shown import ShownScene

_BACKGROUNDS = {"black": (0.0, 0.0, 0.0), "white": (1.0, 1.0, 1.0), "grey": VIEWER_BACKGROUND}


@dataclass(frozen=True)
class Subject:
    scene: ShownScene
    held_out: list[Frame]
    """In the scene's frame, at the size to score at."""
    notes: tuple[str, ...]


def open_subject(options: ScoreOptions, device: torch.device) -> Subject:
    subject = _open_run(options, device) if options.is_run else _open_ply(options, device)
    if options.background is None:
        return subject
    background = torch.tensor(_BACKGROUNDS[options.background], device=device)
    return replace(subject, scene=replace(subject.scene, background=background))


def _check_held_out(frames: list[Frame], options: ScoreOptions) -> None:
    if not frames:
        raise UserError(f"{options.capture} has no held-out photo to score {options.scene} on.")
    limit = SplatDataManagerConfig.max_megapixels
    for frame in frames:
        if frame.size[0] * frame.size[1] > limit * 1e6:
            raise UserError(f"{frame.path} is over the limit of {limit:g} megapixels. Give a --downscale-factor.")
        if min(frame.size) < len(WINDOW):
            raise UserError(f"{frame.path} would be scored at under {len(WINDOW)} px, the size of SSIM's window.")


def _open_ply(options: ScoreOptions, device: torch.device) -> Subject:
    gaussians = read_ply(options.scene)
    parser: Any = replace(default_parser(options.capture), eval_interval=options.eval_interval)
    parser.downscale_factor = options.downscale_factor
    capture = load_capture(parser, sys.maxsize, options.exif)
    _check_held_out(capture.held_out, options)
    gaussians = gaussians.map(lambda part: part.to(device))
    placed = into_training_frame(gaussians, capture, parser, options.exif, options.frame, options.transform)
    notes = [f"The scene is taken to be in {placed.frame}."]
    if not placed.lines_up:
        if not (options.frame or options.transform):
            raise UserError(
                f"{options.scene} does not line up with the photos of {options.capture} in any usual frame; it comes "
                f"nearest in {placed.frame}. If it is of this capture, give its run's dataparser_transforms.json as "
                "--transform, or insist on a --frame."
            )
        notes.append("Warning: it does not line up with the training photos there.")
    scene = ShownScene(placed.gaussians, RenderOptions(antialiased=options.antialiased), torch.zeros(3, device=device))
    split = f"The scores hold only if it was not made from the {len(capture.held_out)} photos below."
    return Subject(scene, capture.held_out, (*capture.notes, *notes, split))


def _open_run(options: ScoreOptions, device: torch.device) -> Subject:
    """With the run's own split and cameras, so that no photo that it trained on is scored."""
    pipeline = load_run(options.scene, options.capture, device)
    manager, model = pipeline.datamanager, pipeline.model
    manager.check_photos()
    if seen := {frame.name for frame in manager.capture.held_out} & set(manager.capture.record.split["train"]):
        raise UserError(f"{options.scene} holds no photo out: it was trained on {min(seen)}, which it evaluates on.")
    has_originals = any(frame.original.exists() for frame in manager.capture.held_out)
    factor = options.downscale_factor or (1 if has_originals else manager.capture.record.factor)
    parser, record = replace(manager.config.dataparser), replace(manager.capture.record, factor=factor)
    if hasattr(parser, "downscale_factor"):
        parser.downscale_factor = None
    capture = load_capture(parser, exif=manager.config.exif, record=record)
    _check_held_out(capture.held_out, options)
    return Subject(model.shown(model.stored_scene().map(torch.Tensor.detach)), capture.held_out, capture.notes)
